//! Keeps what streaming responses have read from the log but not yet sent, within one budget for the whole peer.
//!
//! A page of the log can be megabytes, and its text far more, while a client may stop reading at any moment. So a
//! response gives the connection one small piece at a time, and between pieces leaves its page in the [`PageCache`].
//! The cache drops the pages that have waited longest. That loses nothing: the response remembers its offset and a
//! [`Cursor`], reads the log again, and renders the same bytes.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dunlin_protocol::{Offset, Page};
use tokio::sync::Semaphore;

/// About how much a response gives its connection at a time.
pub(super) const SEND_BYTES: usize = 32 << 10;
const BUDGET_BYTES: usize = 16 << 20;
/// So many pages stay even above the budget, or readers of very large records would keep evicting each other.
const LEAST_PAGES: usize = 4;
const MAX_IDLE: Duration = Duration::from_secs(2);
const MAX_FETCHES: usize = 4;
/// A fetch that takes longer is probably waiting for a failover, and no longer counts against `MAX_FETCHES`.
const SLOW_FETCH: Duration = Duration::from_millis(100);

/// The bytes that a response sends for a range of offsets.
#[derive(Default)]
pub(super) struct Rendered {
    pub bytes: Vec<u8>,
    /// The offset after the range.
    pub end: Offset,
    pub rows: u64,
}

#[derive(Default)]
pub(super) struct Unsent {
    pub page: Page,
    page_bytes: usize,
    /// The part of the page that is being sent, if any.
    pub rendered: Option<Rendered>,
}

impl Unsent {
    pub fn of(page: Page) -> Self {
        let page_bytes =
            page.slices.iter().map(|slice| slice.batch.size_bytes() + 12 * slice.offsets.len()).sum();
        Self { page, page_bytes, rendered: None }
    }

    pub fn size_bytes(&self) -> usize {
        self.page_bytes + self.rendered.as_ref().map_or(0, |rendered| rendered.bytes.len())
    }
}

/// How many bytes have been sent of what is rendered from a response's current offset.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Cursor(usize);

impl Cursor {
    /// The next piece of `bytes`, and whether it is the last. After the last, the cursor counts from their end.
    pub fn take(&mut self, bytes: &[u8]) -> (Vec<u8>, bool) {
        // Bytes that were rendered again may cover fewer offsets than before, and so end before the cursor.
        let start = self.0.min(bytes.len());
        if bytes.len() - start > SEND_BYTES + SEND_BYTES / 4 {
            self.0 += SEND_BYTES;
            return (bytes[start..self.0].to_vec(), false);
        }
        self.0 -= start;
        (bytes[start..].to_vec(), true)
    }
}

#[derive(Default)]
struct Entries {
    /// Keys count up, so the first entry has waited longest.
    by_key: BTreeMap<u64, (Instant, Unsent)>,
    next_key: u64,
    bytes: usize,
}

impl Entries {
    fn remove(&mut self, key: u64) -> Option<Unsent> {
        let (_, unsent) = self.by_key.remove(&key)?;
        self.bytes -= unsent.size_bytes();
        Some(unsent)
    }

    fn evict(&mut self, now: Instant) {
        while let Some((&key, &(since, _))) = self.by_key.first_key_value()
            && (now > since + MAX_IDLE || self.bytes > BUDGET_BYTES && self.by_key.len() > LEAST_PAGES)
        {
            self.remove(key);
        }
    }
}

pub(super) struct PageCache {
    entries: Mutex<Entries>,
    fetches: Semaphore,
}

/// A response's claim on its page. Dropping it frees the page.
pub(super) struct Cached {
    cache: Arc<PageCache>,
    key: u64,
}

impl PageCache {
    /// Also starts the task that drops idle pages, which ends with the cache.
    pub fn start() -> Arc<Self> {
        let cache = Arc::new(Self { entries: Mutex::default(), fetches: Semaphore::new(MAX_FETCHES) });
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while weak.upgrade().map(|cache| cache.entries().evict(Instant::now())).is_some() {
                tokio::time::sleep(MAX_IDLE / 2).await;
            }
        });
        cache
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn put(self: &Arc<Self>, unsent: Unsent) -> Cached {
        let (mut entries, now) = (self.entries(), Instant::now());
        let key = entries.next_key;
        entries.next_key += 1;
        entries.bytes += unsent.size_bytes();
        entries.by_key.insert(key, (now, unsent));
        entries.evict(now);
        Cached { cache: self.clone(), key }
    }

    /// Lets only a few fetches of large pages run at once, since a page is outside the budget until it is put here.
    pub async fn throttle<T>(&self, fetch: impl Future<Output = T>) -> T {
        let (permit, mut fetch) = (self.fetches.acquire().await, pin!(fetch));
        if let Ok(fetched) = tokio::time::timeout(SLOW_FETCH, &mut fetch).await {
            return fetched;
        }
        drop(permit);
        fetch.await
    }
}

impl Cached {
    /// The page, unless it has been evicted.
    pub fn take(self) -> Option<Unsent> {
        self.cache.entries().remove(self.key)
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.cache.entries().remove(self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(page_bytes: usize) -> Unsent {
        Unsent { page_bytes, ..Default::default() }
    }

    #[tokio::test]
    async fn the_oldest_pages_go_when_the_budget_is_passed_and_all_go_when_they_are_idle() {
        let cache = PageCache::start();
        let mut claims: Vec<_> = (0..100).map(|_| cache.put(sized(BUDGET_BYTES / 10))).collect();
        assert_eq!(Vec::from_iter(cache.entries().by_key.keys().copied()), Vec::from_iter(90..100));
        assert!(claims.pop().unwrap().take().is_some() && claims.remove(0).take().is_none());
        cache.entries().evict(Instant::now() + 2 * MAX_IDLE);
        assert_eq!(cache.entries().bytes, 0);

        let large: Vec<_> = (0..10).map(|_| cache.put(sized(2 * BUDGET_BYTES))).collect();
        assert_eq!(cache.entries().by_key.len(), LEAST_PAGES);
        drop(large);
        assert_eq!(cache.entries().bytes, 0);
    }

    #[test]
    fn every_byte_is_sent_once_however_the_text_is_cut_when_it_is_rendered_again() {
        let mut rng = fastrand::Rng::with_seed(1);
        let text: Vec<_> = (0..40 * SEND_BYTES).map(|_| rng.u8(..)).collect();
        let (mut cursor, mut start, mut sent) = (Cursor::default(), 0, Vec::new());
        while start < text.len() {
            let end = text.len().min(start + rng.usize(..6 * SEND_BYTES));
            let (piece, is_last) = cursor.take(&text[start..end]);
            assert!(piece.len() < 2 * SEND_BYTES);
            sent.extend(piece);
            start = if is_last { end } else { start };
        }
        assert!(sent == text && cursor == Cursor::default());
    }
}
