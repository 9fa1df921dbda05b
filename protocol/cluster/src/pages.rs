//! Sends a registry or a ledger in pages of a bounded size.
//!
//! The sender keeps a snapshot, which shares its memory with the original. A page is a value of the same type with only
//! some of the entries, so a small value is its own only page. The receiver asks for one page after the other, and
//! absorbs each as it comes. Neither does more in one step than a page's worth.

use std::collections::VecDeque;

use dunlin_protocol::PeerId;
use serde::Serialize;

use crate::collections::SharedMap;
use crate::wire::{Bookmark, SnapshotPage};

const MAX_SNAPSHOTS: usize = 4;
const REPEAT_MS: u64 = 300;
/// After such a silence, both sides give a transfer up.
const PATIENCE_MS: u64 = 3_000;

pub trait Paged: Clone {
    /// Values of one era with the same version are equal.
    fn version(&self) -> u64;

    /// Its plain fields, and the entries that the window takes of each of its maps, always in the same order.
    fn page(&self, window: &mut Window) -> Self;

    /// Adds the entries of the next page.
    fn absorb(&mut self, page: Self);
}

/// Takes a page's worth of entries from maps that are laid end to end. It takes at least one.
pub struct Window {
    to_skip: usize,
    taken: u64,
    room_bytes: usize,
    has_more: bool,
}

impl Window {
    pub fn take<K: Clone + Ord + Serialize, V: Clone + Serialize>(
        &mut self,
        map: &SharedMap<K, V>,
    ) -> SharedMap<K, V> {
        let mut page = SharedMap::default();
        for (key, value) in map.skipping(self.to_skip) {
            let bytes = postcard::experimental::serialized_size(&(key, value)).unwrap_or(0);
            self.has_more |= self.taken > 0 && bytes > self.room_bytes;
            if self.has_more {
                break;
            }
            (self.taken, self.room_bytes) = (self.taken + 1, self.room_bytes.saturating_sub(bytes));
            page.insert(key.clone(), value.clone());
        }
        self.to_skip = self.to_skip.saturating_sub(map.len());
        page
    }
}

fn cut<T: Paged>(whole: &T, position: u64, page_bytes: usize) -> SnapshotPage<T> {
    let to_skip = position.try_into().unwrap_or(usize::MAX);
    let mut window = Window { to_skip, taken: 0, room_bytes: page_bytes, has_more: false };
    let content = whole.page(&mut window);
    let at = Bookmark { version: whole.version(), position };
    SnapshotPage { at, next: window.has_more.then(|| position + window.taken), content }
}

/// The snapshots that others are reading.
pub struct Snapshots<T> {
    /// Each with the time at which it is dropped, oldest first.
    held: VecDeque<(T, u64)>,
    now_ms: u64,
    /// None sends everything as one page, which is all that protocol 2 knows.
    page_bytes: Option<usize>,
}

impl<T> Default for Snapshots<T> {
    fn default() -> Self {
        Self { held: VecDeque::new(), now_ms: 0, page_bytes: None }
    }
}

impl<T: Paged> Snapshots<T> {
    pub fn tick(&mut self, now_ms: u64, page_bytes: Option<usize>) {
        (self.now_ms, self.page_bytes) = (now_ms, page_bytes);
        self.held.retain(|&(_, until_ms)| now_ms < until_ms);
    }

    pub fn are_paged(&self) -> bool {
        self.page_bytes.is_some()
    }

    /// For when an era ends.
    pub fn clear(&mut self) {
        self.held.clear();
    }

    pub fn oldest_version(&self) -> Option<u64> {
        self.held.front().map(|(snapshot, _)| snapshot.version())
    }

    /// The first page of a snapshot that is held, if one is as new as `least_version`, or else of `present`.
    pub fn first(&mut self, present: &T, least_version: u64) -> SnapshotPage<T> {
        let Some(page_bytes) = self.page_bytes else {
            return SnapshotPage::only(present.version(), present.clone());
        };
        if let Some((snapshot, _)) = self.held.back().filter(|(it, _)| it.version() >= least_version) {
            return cut(snapshot, 0, page_bytes);
        }
        let page = cut(present, 0, page_bytes);
        if page.next.is_none() {
            return SnapshotPage::only(present.version(), present.clone());
        }
        self.held.drain(..self.held.len().saturating_sub(MAX_SNAPSHOTS - 1));
        self.held.push_back((present.clone(), self.now_ms + PATIENCE_MS));
        page
    }

    /// None if the snapshot has been dropped.
    pub fn page(&mut self, at: Bookmark) -> Option<SnapshotPage<T>> {
        let (snapshot, until_ms) = self.held.iter_mut().find(|(it, _)| it.version() == at.version)?;
        *until_ms = self.now_ms + PATIENCE_MS;
        Some(cut(snapshot, at.position, self.page_bytes?))
    }
}

/// Puts a snapshot together from its pages.
pub struct Download<T>(Option<Partial<T>>);

struct Partial<T> {
    so_far: T,
    source: PeerId,
    wanted: Bookmark,
    heard_at_ms: u64,
    ask_at_ms: u64,
}

impl<T> Default for Download<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Paged> Download<T> {
    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the whole once it is complete. Pages that do not follow are ignored.
    pub fn add(&mut self, source: PeerId, page: SnapshotPage<T>, now_ms: u64) -> Option<T> {
        let wanted = page.following();
        let so_far = match self.0.take_if(|it| (it.source, it.wanted) == (source, page.at)) {
            Some(Partial { mut so_far, .. }) => {
                so_far.absorb(page.content);
                so_far
            }
            None if page.at.position == 0 && self.0.is_none() => page.content,
            None => return None,
        };
        let Some(wanted) = wanted else { return Some(so_far) };
        self.0 = Some(Partial { so_far, source, wanted, heard_at_ms: now_ms, ask_at_ms: now_ms });
        None
    }

    /// The page to ask for now, and whom. Call it after each page, and from time to time.
    pub fn due(&mut self, now_ms: u64) -> Option<(PeerId, Bookmark)> {
        self.0.take_if(|partial| now_ms >= partial.heard_at_ms + PATIENCE_MS);
        let partial = self.0.as_mut().filter(|partial| now_ms >= partial.ask_at_ms)?;
        partial.ask_at_ms = now_ms + REPEAT_MS;
        Some((partial.source, partial.wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, PartialEq)]
    struct Two(u64, SharedMap<u8, u8>, SharedMap<u8, u8>);

    impl Paged for Two {
        fn version(&self) -> u64 {
            self.0
        }

        fn page(&self, window: &mut Window) -> Self {
            Self(self.0, window.take(&self.1), window.take(&self.2))
        }

        fn absorb(&mut self, page: Self) {
            self.1.extend(page.1.iter());
            self.2.extend(page.2.iter());
        }
    }

    fn two(version: u8) -> Two {
        let map = |count| (0..count).map(|key| (key, version)).collect();
        Two(version.into(), map(23), map(40))
    }

    #[test]
    fn a_snapshot_arrives_as_it_was_although_pages_are_lost_and_repeated_and_the_original_changes() {
        let (mut snapshots, mut download, source) = (Snapshots::default(), Download::default(), PeerId(1));
        let (mut rng, mut now_ms) = (fastrand::Rng::with_seed(1), 0);
        snapshots.tick(now_ms, Some(10));
        let mut sent = vec![snapshots.first(&two(1), 0)];
        let whole = loop {
            let (repeat, newest) = (rng.choice(&sent).unwrap().clone(), sent[sent.len() - 1].clone());
            let mut pages = [repeat, snapshots.first(&two(2), 0), newest].into_iter();
            if let Some(whole) = pages.find_map(|page| download.add(source, page, now_ms)) {
                break whole;
            }
            let asked = download.due(now_ms).filter(|_| rng.u8(..4) > 0);
            sent.extend(asked.and_then(|(_, at)| snapshots.page(at)));
            now_ms += 100;
            snapshots.tick(now_ms, Some(10));
        };
        assert_eq!(whole, two(1));
        assert!(sent.iter().all(|page| page.content.1.len() + page.content.2.len() <= 5));
    }

    #[test]
    fn both_sides_give_up_after_a_silence() {
        let (mut snapshots, mut download) = (Snapshots::default(), Download::default());
        snapshots.tick(0, Some(10));
        download.add(PeerId(1), snapshots.first(&two(1), 0), 0);
        let (_, at) = download.due(0).unwrap();
        snapshots.tick(PATIENCE_MS, Some(10));
        assert_eq!(
            (snapshots.page(at), download.due(PATIENCE_MS), download.is_running()),
            (None, None, false)
        );
    }
}
