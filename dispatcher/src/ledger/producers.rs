//! Which batches the log already holds.

use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::log::Producer;
use dunlin_cluster::pages::Window;
use dunlin_protocol::{Offset, RangeSet};
use serde::{Deserialize, Serialize};

/// Beyond this many, the producer that has been silent for longest is forgotten.
const MAX_PRODUCERS: usize = 100_000;
/// A producer may leave this many gaps in its numbers before the lowest fall out of the window.
const MAX_GAPS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Yes,
    No,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Producers {
    by_name: SharedMap<Arc<str>, History>,
    by_last_offset: SharedMap<Offset, Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct History {
    sequences: RangeSet,
    forgotten_through: Option<u64>,
    last_offset: Option<Offset>,
}

impl Producers {
    pub fn seen(&self, producer: &Producer) -> Seen {
        match self.by_name.get(&producer.name) {
            Some(history) if history.sequences.contains(producer.sequence) => Seen::Yes,
            Some(history) if Some(producer.sequence) <= history.forgotten_through => Seen::Unknown,
            _ => Seen::No,
        }
    }

    pub fn insert(&mut self, producer: &Producer, offset: Offset) {
        if self.by_name.get(&producer.name).is_none() {
            self.by_name.insert(producer.name.clone(), History::default());
        }
        let Some(history) = self.by_name.get_mut(&producer.name) else { return };
        history.sequences.insert(producer.sequence);
        if history.sequences.ranges().len() > MAX_GAPS + 1 {
            history.forgotten_through = history.forgotten_through.max(history.sequences.pop_lowest());
        }
        if let Some(previous) = history.last_offset.replace(offset) {
            self.by_last_offset.remove(&previous);
        }
        self.by_last_offset.insert(offset, producer.name.clone());
        if self.by_name.len() > MAX_PRODUCERS
            && let Some(first) = { self.by_last_offset.keys().next().copied() }
            && let Some(oldest) = self.by_last_offset.remove(&first)
        {
            self.by_name.remove(&oldest);
        }
    }

    pub(super) fn page(&self, window: &mut Window) -> Self {
        Self { by_name: window.take(&self.by_name), by_last_offset: window.take(&self.by_last_offset) }
    }

    pub(super) fn absorb(&mut self, page: &Self) {
        self.by_name.extend(page.by_name.iter());
        self.by_last_offset.extend(page.by_last_offset.iter());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn producer(name: &str, sequence: u64) -> Producer {
        Producer { name: name.into(), sequence }
    }

    #[test]
    fn numbers_below_too_many_gaps_are_unknown_rather_than_new() {
        let mut producers = Producers::default();
        (0..=MAX_GAPS as u64).for_each(|n| producers.insert(&producer("p", 2 * n + 2), n));
        assert_eq!([1, 2, 3].map(|n| producers.seen(&producer("p", n))), [Seen::No, Seen::Yes, Seen::No]);
        producers.insert(&producer("p", 1 << 20), 1 << 20);
        let seen = [1, 2, 3, 4].map(|n| producers.seen(&producer("p", n)));
        assert_eq!(seen, [Seen::Unknown, Seen::Unknown, Seen::No, Seen::Yes]);
    }

    #[test]
    fn the_producer_that_was_silent_longest_is_forgotten() {
        let mut producers = Producers::default();
        (0..MAX_PRODUCERS as u64).for_each(|n| producers.insert(&producer(&n.to_string(), 1), n));
        producers.insert(&producer("0", 2), 1 << 20);
        producers.insert(&producer("new", 1), 1 << 21);
        assert_eq!(
            ["0", "1", "2"].map(|name| producers.seen(&producer(name, 1))),
            [Seen::Yes, Seen::No, Seen::Yes]
        );
    }
}
