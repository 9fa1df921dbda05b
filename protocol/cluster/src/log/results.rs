//! Results on their way back into the log, numbered per unit so that a second copy of them is known.

use std::cell::Cell;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use dunlin_protocol::{Column, ColumnSet, Events, FeedId, Source, UnitId, Value, Values, hash};

/// How many results a unit has produced, and a running hash of them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultMark {
    pub count: u64,
    pub hash: u64,
}

impl ResultMark {
    #[inline]
    pub fn after(self, row_hash: u64) -> Self {
        Self { count: self.count.wrapping_add(1), hash: hash::mix(self.hash, row_hash) }
    }
}

/// One unit's results in a record are those between two of its marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub unit: UnitId,
    pub from: ResultMark,
    pub to: ResultMark,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub events: Events,
    #[serde(deserialize_with = "read_sources")]
    pub sources: Vec<Source>,
    /// For each event its position in `sources`.
    #[serde(with = "dunlin_protocol::packed")]
    pub event_sources: Vec<u32>,
    pub runs: Vec<Run>,
}

/// Neighbours are mostly of one app, and then share its name. With many queries there is a source for nearly every result.
fn read_sources<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Source>, D::Error> {
    let mut last = Arc::<str>::default();
    let source = |(unit, app, query): (UnitId, &str, &str)| {
        if *last != *app {
            last = app.into();
        }
        Source { unit, app: last.clone(), query: query.into() }
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(source).collect())
}

impl Results {
    /// Whether every event has a source.
    pub fn is_sound(&self) -> bool {
        self.event_sources.len() == self.events.len()
            && self.event_sources.iter().all(|&source| (source as usize) < self.sources.len())
    }

    /// Those for the streams that live on a feed, without runs.
    pub fn for_feed(&self, feed: FeedId) -> Self {
        let is_wanted: Vec<_> = self.events.batches().iter().map(|it| it.schema().feed() == feed).collect();
        let wanted = self.events.rows().zip(&self.event_sources).filter(|((batch, _), _)| is_wanted[*batch]);
        Self {
            events: self.events.project(|schema| (schema.feed() == feed).then_some(ColumnSet::ALL)),
            sources: self.sources.clone(),
            event_sources: wanted.map(|(_, &source)| source).collect(),
            runs: Vec::new(),
        }
    }

    /// The unit behind each event.
    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.event_sources.iter().filter_map(|&source| Some(self.sources.get(source as usize)?.unit))
    }
}

/// A hash of each event's stream, time and values, however the events are batched.
pub fn row_hashes(events: &Events) -> Vec<u64> {
    let by_batch: Vec<Vec<u64>> = events
        .batches()
        .iter()
        .map(|batch| {
            let stream = hash::bytes(batch.schema().stream.name.as_bytes());
            let mut hashes: Vec<_> = batch.ts().iter().map(|&ts| hash::mix(stream, ts as u64)).collect();
            batch.columns().iter().for_each(|column| mix_column(&mut hashes, column));
            hashes
        })
        .collect();
    events.rows().map(|(batch, row)| by_batch[batch][row]).collect()
}

fn mix_column(hashes: &mut [u64], column: &Column) {
    fn mix_all<T>(hashes: &mut [u64], column: &Column, values: &[T], bits: impl Fn(&T) -> u64) {
        for (row, (hash, value)) in hashes.iter_mut().zip(values).enumerate() {
            *hash = hash::mix(*hash, if column.is_null(row) { NULL_BITS } else { bits(value) });
        }
    }
    match &column.values {
        Values::Absent => {}
        Values::Bool(values) => mix_all(hashes, column, values, |&value| value.into()),
        Values::Int(values) => mix_all(hashes, column, values, |&value| value as u64),
        Values::Long(values) => mix_all(hashes, column, values, |&value| value as u64),
        Values::Float(values) => mix_all(hashes, column, values, |&value| float_bits(value.into())),
        Values::Double(values) => mix_all(hashes, column, values, |&value| float_bits(value)),
        Values::Object(values) => mix_all(hashes, column, values, value_bits),
        Values::String { codes, dictionary } => {
            // One event may put the same long text into very many results.
            let last = Cell::new(None);
            mix_all(hashes, column, codes, |&code| {
                let known = last.get().filter(|&(known, _)| known == code).map(|(_, hash)| hash);
                let hash = known.unwrap_or_else(|| hash::bytes(dictionary.get(code).as_bytes()));
                last.set(Some((code, hash)));
                hash
            });
        }
    }
}

const NULL_BITS: u64 = 0x6e75_6c6c_6e75_6c6c;

/// Processors differ in the bits that they give a NaN.
fn float_bits(value: f64) -> u64 {
    if value.is_nan() { u64::MAX } else { value.to_bits() }
}

fn value_bits(value: &Value) -> u64 {
    match value {
        Value::Null => NULL_BITS,
        Value::Bool(value) => (*value).into(),
        Value::Int(value) => *value as u64,
        Value::Long(value) => *value as u64,
        Value::Float(value) => float_bits((*value).into()),
        Value::Double(value) => float_bits(*value),
        Value::String(text) => hash::bytes(text.as_bytes()),
        Value::Set(members) => members.iter().fold(0, |sum, m| hash::mix(sum, value_bits(&m.clone().into()))),
    }
}

#[cfg(test)]
mod tests {
    use dunlin_protocol::{EventsBuilder, Schema, StreamName, Type};

    use super::*;

    #[test]
    fn rows_keep_their_hashes_however_they_are_cut() {
        let attributes = [("n", Type::Int), ("s", Type::String)];
        let schemas =
            ["A", "B", "C"].map(|name| Arc::new(Schema::new(StreamName::shared(name), &attributes)));
        for seed in 0..200 {
            let (mut rng, mut builder) = (fastrand::Rng::with_seed(seed), EventsBuilder::default());
            for ts in 0..rng.i64(0..40) {
                let text = if rng.bool() { Value::Null } else { ["", "x", "é"][rng.usize(..3)].into() };
                builder
                    .push(&schemas[rng.usize(..3)], ts, &[Value::Int(rng.i32(..)).into(), text.into()])
                    .unwrap();
            }
            let events = builder.finish();
            let hashes: Vec<_> = events.chunks(rng.usize(1..10)).iter().flat_map(row_hashes).collect();
            assert_eq!(hashes, row_hashes(&events), "seed {seed}");
        }
    }
}
