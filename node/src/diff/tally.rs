//! Pairs off the equal results of two texts, and counts those that are left, in bounded memory.
//!
//! Results are equal if their stream, time and attributes are. One text may give a result later than the other, so
//! a result waits for its partner until too many newer ones wait too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::{Batch, ColumnSet, Events, hash};
use dunlin_query::UnitPlan;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::format::{Place, RowWriter};

const MAX_WAITING_BYTES: usize = 32 << 20;
/// What a waiting result takes besides its text.
const ENTRY_BYTES: usize = 160;
/// For each stream, of the results that appear and of those that vanish.
const EXAMPLES: usize = 5;
/// A longer result is counted, and not shown.
const MAX_EXAMPLE_BYTES: usize = 16 << 10;
const MAX_EXAMPLES_BYTES: usize = 4 << 20;

/// Which text gives a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Present,
    New,
    Both,
}

/// What an edit does to the results in one stream.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct StreamDiff {
    pub stream: String,
    /// How many results the present text gives.
    pub before: u64,
    /// How many the new text gives.
    pub after: u64,
    /// Those that only the new text gives.
    pub added: u64,
    /// Those that only the present text gives.
    pub removed: u64,
    /// The first few, each as a line of JSON.
    pub added_examples: Vec<String>,
    pub removed_examples: Vec<String>,
}

struct Waiting {
    key: u64,
    stream: Arc<str>,
    /// How many more of it the new text has given than the present one. It is never 0.
    surplus: i64,
    /// Empty if it is too long to be an example.
    line: Box<[u8]>,
}

#[derive(Default)]
pub struct Tally {
    streams: BTreeMap<Arc<str>, StreamDiff>,
    /// By stream, the attributes that hold random values. One more result shifts all later ones, so they do not count.
    random: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
    /// By their numbers, which follow the order of their coming.
    waiting: BTreeMap<u64, Waiting>,
    /// The numbers of those, by the hash of what is compared.
    numbers: HashMap<u64, u64>,
    numbered: u64,
    waiting_bytes: usize,
    examples_bytes: usize,
}

impl Tally {
    /// Notes the streams that a unit writes, so that one without results is listed too.
    pub(super) fn expect(&mut self, plan: &UnitPlan) {
        for query in plan.queries.iter().filter(|query| query.target.is_public_stream()) {
            let schema = &query.target.schema;
            self.streams.entry(schema.stream.name.clone()).or_default();
            for (_, attribute) in
                query.select.columns.iter().zip(&schema.attributes).filter(|(it, _)| it.is_random())
            {
                self.random.entry(schema.stream.name.clone()).or_default().insert(attribute.name.clone());
            }
        }
    }

    /// None if all of it counts.
    fn without_random(&self, batch: &Batch) -> Option<Batch> {
        let random = self.random.get(&batch.schema().stream.name)?;
        let others =
            batch.schema().attributes.iter().enumerate().filter(|(_, it)| !random.contains(&it.name));
        Some(batch.project(others.fold(ColumnSet::NONE, |all, (column, _)| all.with(column))))
    }

    /// `sides` has one for each result.
    pub(super) fn count(&mut self, results: &Events, sides: impl Iterator<Item = Side>) {
        let batches = results.batches();
        let compared: Vec<_> = batches.iter().map(|batch| self.without_random(batch)).collect();
        let writers: Vec<_> = batches
            .iter()
            .zip(&compared)
            .map(|(all, part)| (RowWriter::new(all), part.as_ref().map(RowWriter::new)))
            .collect();
        let (mut line, mut other) = (Vec::new(), Vec::new());
        for ((batch, row), side) in results.rows().zip(sides) {
            let stream = &batches[batch].schema().stream.name;
            let counts = self.streams.entry(stream.clone()).or_default();
            counts.before += u64::from(side != Side::New);
            counts.after += u64::from(side != Side::Present);
            if side == Side::Both {
                continue;
            }
            let write = |writer: &RowWriter<'_>, out: &mut Vec<u8>| {
                out.clear();
                writer.write_placed(out, row, Place::Nowhere, None);
                hash::bytes(out)
            };
            let (all, part) = &writers[batch];
            let key = write(all, &mut line);
            let key = part.as_ref().map_or(key, |part| write(part, &mut other));
            self.pair(key, stream, if side == Side::New { 1 } else { -1 }, line.trim_ascii_end());
        }
    }

    fn pair(&mut self, key: u64, stream: &Arc<str>, change: i64, line: &[u8]) {
        self.numbered += 1;
        let number = *self.numbers.entry(key).or_insert(self.numbered);
        let waiting = self.waiting.entry(number).or_insert_with(|| {
            let line: Box<[u8]> = if line.len() <= MAX_EXAMPLE_BYTES { line.into() } else { Box::default() };
            self.waiting_bytes += ENTRY_BYTES + line.len();
            Waiting { key, stream: stream.clone(), surplus: 0, line }
        });
        waiting.surplus += change;
        if waiting.surplus == 0 {
            self.take(number);
        }
    }

    fn take(&mut self, number: u64) -> Option<Waiting> {
        let waiting = self.waiting.remove(&number)?;
        self.numbers.remove(&waiting.key);
        self.waiting_bytes -= ENTRY_BYTES + waiting.line.len();
        Some(waiting)
    }

    /// Call this only when both texts have come equally far.
    pub(super) fn trim(&mut self) {
        self.settle(MAX_WAITING_BYTES);
    }

    /// Counts the oldest results as having no partner, until the others take at most so many bytes.
    fn settle(&mut self, most_bytes: usize) {
        while self.waiting_bytes > most_bytes
            && let Some(&oldest) = self.waiting.keys().next()
            && let Some(Waiting { stream, surplus, line, .. }) = self.take(oldest)
        {
            let diff = self.streams.entry(stream).or_default();
            let (count, examples) = match surplus > 0 {
                true => (&mut diff.added, &mut diff.added_examples),
                false => (&mut diff.removed, &mut diff.removed_examples),
            };
            *count += surplus.unsigned_abs();
            if examples.len() < EXAMPLES && !line.is_empty() && self.examples_bytes < MAX_EXAMPLES_BYTES {
                self.examples_bytes += line.len();
                examples.push(String::from_utf8_lossy(&line).into_owned());
            }
        }
    }

    /// In the order of the streams' names.
    pub fn finish(mut self) -> Vec<StreamDiff> {
        self.settle(0);
        self.streams.into_iter().map(|(name, diff)| StreamDiff { stream: name.to_string(), ..diff }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_differences_is_counted_exactly_in_bounded_memory() {
        let (mut tally, stream, line) = (Tally::default(), "Out".into(), [b'x'; 4_000]);
        for key in 0..30_000 {
            tally.pair(key, &stream, -1, &line);
            // Every third has a partner, which comes a little later.
            if key % 3 == 0 && key >= 300 {
                tally.pair(key - 300, &stream, 1, &line);
            }
            tally.trim();
            assert!(tally.waiting_bytes <= MAX_WAITING_BYTES && tally.numbers.len() == tally.waiting.len());
        }
        let diff = tally.finish().remove(0);
        assert_eq!((diff.added, diff.removed, diff.removed_examples.len()), (0, 20_100, EXAMPLES));
    }
}
