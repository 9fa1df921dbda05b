//! One version of an app, as the log of `main` records it.

use std::sync::Arc;

use dunlin_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::crdt::Version;

const FASTEST_LEVEL: u8 = 1;
/// Above the limit of an app's text.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// An app's text, compressed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Text(Arc<ByteBuf>);

impl Text {
    pub fn pack(text: &str) -> Self {
        let mut bytes = miniz_oxide::deflate::compress_to_vec(text.as_bytes(), FASTEST_LEVEL);
        bytes.shrink_to_fit();
        Self(Arc::new(bytes.into()))
    }

    /// None if it is damaged.
    pub fn unpack(&self) -> Option<String> {
        let bytes = miniz_oxide::inflate::decompress_to_vec_with_limit(&self.0, MAX_TEXT_BYTES).ok()?;
        String::from_utf8(bytes).ok()
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }
}

/// An edit of one query, as its user gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryEdit {
    pub name: Arc<str>,
    /// None removes the query.
    pub text: Option<Arc<str>>,
    /// It goes to the end of the app's text, because it uses something that is defined after its old place.
    pub moves_to_end: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppVersion {
    /// The edit that made it. That of a proposal has a random counter.
    pub edit: Version,
    pub is_proposed: bool,
    /// None for a text that an earlier release took.
    pub stamp: Option<Timestamp>,
    /// The name of the token that made it.
    pub author: Option<Arc<str>>,
    /// None if a whole text was submitted.
    pub query: Option<QueryEdit>,
    /// The parts of the app that it has changed, as in [`Scope`](crate::crdt::Scope). None stands for all.
    pub touches: Option<Box<[u64]>>,
    /// How many queries the app has.
    pub queries: usize,
    /// The app's streams with `@spool('false')`.
    pub unspooled: Box<[Arc<str>]>,
    /// The sum of [`AppVersion::size_bytes`] over the app's versions before this one.
    pub earlier_bytes: u64,
}

impl AppVersion {
    /// About what it takes in memory, without a whole text.
    pub fn size_bytes(&self) -> usize {
        let query =
            self.query.as_ref().map_or(0, |it| it.name.len() + it.text.as_deref().map_or(0, str::len));
        256 + query + 8 * self.touches.as_deref().map_or(0, <[u64]>::len)
    }
}

/// What a change adds to its app's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewVersion {
    pub number: u64,
    pub version: AppVersion,
    pub is_removal: bool,
    /// The app's whole text as of this version or of earlier ones.
    pub texts: Vec<(u64, Text)>,
    /// Set if the change lists only some of the app's streams. It holds the cluster-wide ones that the app no longer uses.
    pub released: Option<Vec<Arc<str>>>,
}
