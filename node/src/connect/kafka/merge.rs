//! Puts the messages of many partitions in the order of their times, and keeps the order within each.
//!
//! The earliest waiting message may go once no other partition can still bring an earlier one. A partition that has
//! messages waiting cannot. One that has none holds the others up until its broker says that it has been read to its end,
//! and that word is good for what was fetched up to [`IDLE_TRUST`] later. So a backlog is merged exactly, while live
//! messages pass at once, however many partitions are idle.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use dunlin_protocol::Timestamp;

/// Longer than a fetch waits for messages, so the word of an idle broker is renewed before it runs out.
const IDLE_TRUST: Duration = Duration::from_secs(1);

pub(super) struct Entry<T> {
    pub item: T,
    pub time: Timestamp,
    /// The partition's position once this has been passed on.
    pub next: i64,
    /// The memory that it takes.
    pub bytes: usize,
}

struct Queue<T> {
    /// What is left of each fetch, with the time at which it came. None of them is empty.
    fetches: VecDeque<(VecDeque<Entry<T>>, Instant)>,
    bytes: usize,
    /// When the last fetch came, if that reached the partition's end.
    ended_at: Option<Instant>,
}

impl<T> Queue<T> {
    /// Once it is empty, other partitions' messages may pass if they were fetched by this time.
    fn horizon(&self) -> Option<Instant> {
        self.ended_at.map(|at| at + IDLE_TRUST)
    }
}

/// Partitions are known by their index.
pub(super) struct Merge<T> {
    queues: Vec<Queue<T>>,
    /// For each partition, the offset after all that has been passed on or passed over.
    pub positions: Vec<i64>,
}

impl<T> Merge<T> {
    pub fn new(positions: Vec<i64>) -> Self {
        let queues = positions.iter().map(|_| Queue { fetches: VecDeque::new(), bytes: 0, ended_at: None });
        Self { queues: queues.collect(), positions }
    }

    pub fn waiting_bytes(&self, partition: usize) -> usize {
        self.queues[partition].bytes
    }

    pub fn waiting_count(&self) -> usize {
        self.queues.iter().flat_map(|queue| &queue.fetches).map(|(entries, _)| entries.len()).sum()
    }

    /// Adds what a fetch has brought. `next` may lie beyond its last entry, past markers and aborted messages.
    pub fn add(
        &mut self,
        partition: usize,
        entries: Vec<Entry<T>>,
        next: i64,
        is_at_end: bool,
        now: Instant,
    ) {
        let queue = &mut self.queues[partition];
        queue.bytes += entries.iter().map(|entry| entry.bytes).sum::<usize>();
        queue.fetches.extend((!entries.is_empty()).then(|| (entries.into(), now)));
        queue.ended_at = is_at_end.then_some(now);
        match queue.fetches.back_mut().and_then(|(entries, _)| entries.back_mut()) {
            Some(last) => last.next = next,
            None => self.positions[partition] = next,
        }
    }

    /// Passes on messages in order, each with its partition, until they take `max_bytes` or one has to wait.
    pub fn drain(&mut self, max_bytes: usize, mut pass: impl FnMut(usize, Entry<T>)) {
        let mut horizon = self.queues.iter().filter(|it| it.fetches.is_empty()).map(Queue::horizon).min();
        let head =
            |(at, queue): (usize, &Queue<T>)| Some(Reverse((queue.fetches.front()?.0.front()?.time, at)));
        let mut heads: BinaryHeap<_> = self.queues.iter().enumerate().filter_map(head).collect();
        let mut bytes = 0;
        while let Some(mut earliest) = heads.peek_mut().filter(|_| bytes < max_bytes) {
            let Reverse((_, partition)) = *earliest;
            let queue = &mut self.queues[partition];
            let passing =
                queue.fetches.front_mut().filter(|(_, at)| horizon.is_none_or(|it| Some(*at) <= it));
            let Some(entry) = passing.and_then(|(entries, _)| entries.pop_front()) else { return };
            queue.fetches.pop_front_if(|(entries, _)| entries.is_empty());
            (bytes, queue.bytes) = (bytes + entry.bytes, queue.bytes - entry.bytes);
            self.positions[partition] = entry.next;
            pass(partition, entry);
            match head((partition, queue)) {
                Some(next) => *earliest = next,
                None => {
                    PeekMut::pop(earliest);
                    horizon = horizon.into_iter().chain([queue.horizon()]).min();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(merge: &mut Merge<()>, partition: usize, times: &[i64], is_at_end: bool, now: Instant) {
        let entries = times.iter().map(|&time| Entry { item: (), time, next: time + 1, bytes: 1 });
        let next = times.last().map_or(merge.positions[partition], |last| last + 1);
        merge.add(partition, entries.collect(), next, is_at_end, now);
    }

    fn drain(merge: &mut Merge<()>) -> Vec<i64> {
        let mut times = Vec::new();
        merge.drain(usize::MAX, |_, entry| times.push(entry.time));
        times
    }

    #[test]
    fn a_partition_that_is_behind_is_waited_for_and_an_idle_one_is_not() {
        let (mut merge, now) = (Merge::new(vec![0; 3]), Instant::now());
        add(&mut merge, 0, &[1, 5, 4, 9], true, now);
        add(&mut merge, 1, &[2, 6], false, now);
        assert_eq!(drain(&mut merge), [0; 0]);
        add(&mut merge, 2, &[], true, now);
        assert_eq!(drain(&mut merge), [1, 2, 5, 4, 6]);
        add(&mut merge, 1, &[7], true, now);
        assert_eq!(drain(&mut merge), [7, 9]);
        assert_eq!((merge.waiting_bytes(0), &merge.positions[..]), (0, &[10, 8, 0][..]));
    }

    #[test]
    fn a_partition_that_was_idle_long_ago_is_asked_again() {
        let (mut merge, then) = (Merge::new(vec![0; 2]), Instant::now());
        add(&mut merge, 0, &[], true, then);
        add(&mut merge, 1, &[8], true, then + 2 * IDLE_TRUST);
        assert_eq!(drain(&mut merge), [0; 0]);
        add(&mut merge, 0, &[3], true, then + 2 * IDLE_TRUST);
        assert_eq!(drain(&mut merge), [3, 8]);
    }

    #[test]
    fn the_position_passes_markers_only_after_the_messages_before_them() {
        let (mut merge, now) = (Merge::new(vec![0; 2]), Instant::now());
        add(&mut merge, 0, &[1], false, now);
        merge.add(0, Vec::new(), 20, true, now);
        assert_eq!(merge.positions, [0, 0]);
        merge.add(1, Vec::new(), 30, true, now);
        assert_eq!((drain(&mut merge), merge.positions), (vec![1], vec![20, 30]));
    }
}
