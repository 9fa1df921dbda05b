//! The last control records that a registry has applied, for peers that have missed some.

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Control, Record};

/// So many pages' worth are kept, and the larger number while a peer reads a snapshot that they follow.
const PAGES: usize = 8;
const PAGES_AFTER_SNAPSHOT: usize = 256;

#[derive(Default)]
pub(super) struct RecentRecords {
    records: VecDeque<Recent>,
    bytes: usize,
}

struct Recent {
    record: Arc<Record>,
    bytes: usize,
    /// Until then it is not sent again, since it may still be on its way.
    in_transit_until_ms: u64,
}

/// About what it takes in memory. Small records count for more, so that they are not many.
fn size_bytes(record: &Record) -> usize {
    let Body::Control(control) = &record.body else { return 0 };
    match &**control {
        Control::Change(change) => {
            let starts: usize = change.starts.iter().map(|spec| 64 + spec.body.len()).sum();
            let texts = change.additions.version.iter().flat_map(|new| &new.texts);
            let texts: usize = texts.map(|(_, text)| text.size_bytes()).sum();
            starts + texts + change.prelude.len() + 8 * change.stops.len()
        }
        Control::Finished(units) | Control::Inherited(units) | Control::Pause { units, .. } => {
            8 * units.len()
        }
        Control::Load(load) => load.rows.batch().size_bytes(),
        _ => 0,
    }
}

impl RecentRecords {
    /// `needed` is how many records follow the oldest snapshot that is being read, this one included.
    pub fn push(&mut self, record: Arc<Record>, needed: u64, page_bytes: usize, now_ms: u64) {
        let bytes = size_bytes(&record).max(page_bytes / 64);
        let in_transit_until_ms = now_ms + transit_ms(bytes, page_bytes);
        self.records.push_back(Recent { record, bytes, in_transit_until_ms });
        self.bytes += bytes;
        while self.records.len() > 1 {
            let pages = if self.records.len() as u64 <= needed { PAGES_AFTER_SNAPSHOT } else { PAGES };
            let Some(oldest) = self.records.pop_front_if(|it| self.bytes - it.bytes >= pages * page_bytes)
            else {
                break;
            };
            self.bytes -= oldest.bytes;
        }
    }

    pub fn len(&self) -> u64 {
        self.records.len() as u64
    }

    /// The first page of the last `count` records. None if they are not all here.
    pub fn page(&mut self, count: u64, page_bytes: usize, now_ms: u64) -> Option<Vec<Arc<Record>>> {
        let (first, mut page, mut bytes) = (self.len().checked_sub(count)?, Vec::new(), 0);
        for recent in self.records.range_mut(first as usize..) {
            bytes += recent.bytes;
            if now_ms < recent.in_transit_until_ms || (bytes > page_bytes && !page.is_empty()) {
                break;
            }
            recent.in_transit_until_ms = now_ms + transit_ms(recent.bytes, page_bytes);
            page.push(recent.record.clone());
        }
        Some(page)
    }
}

fn transit_ms(bytes: usize, page_bytes: usize) -> u64 {
    if bytes > page_bytes { dunlin_dispatcher::transit_ms(bytes) } else { 0 }
}
