//! The [pages](crate::pages) of a registry or a ledger. They came with protocol 3.

use serde::{Deserialize, Serialize};

/// Names a page: its snapshot, and how many entries come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub version: u64,
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotPage<T> {
    pub at: Bookmark,
    /// The position of the next page, unless this is the last.
    pub next: Option<u64>,
    pub content: T,
}

impl<T> SnapshotPage<T> {
    /// The first version of the protocol that has pages.
    pub const PROTOCOL: u8 = 3;

    pub fn only(version: u64, content: T) -> Self {
        Self { at: Bookmark { version, position: 0 }, next: None, content }
    }

    /// Such a page goes as the message that protocol 2 has for the whole.
    pub fn is_only(&self) -> bool {
        self.at.position == 0 && self.next.is_none()
    }

    pub fn following(&self) -> Option<Bookmark> {
        self.next.map(|position| Bookmark { position, ..self.at })
    }

    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<SnapshotPage<U>, E> {
        Ok(SnapshotPage { at: self.at, next: self.next, content: convert(self.content)? })
    }
}
