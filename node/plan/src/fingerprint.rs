//! Hashes of meaning. An operator's covers its kind, its parameters and its inputs' fingerprints, and nothing
//! that comes after it: no name, no layout of the text, and no place in a unit.
//!
//! Snapshots name state by these, so they must stay as they are. What is hashed is the postcard form of the
//! plan's types, whose enums therefore only grow at the end. Golden tests pin the result.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use crate::library::{self, Matcher};
use crate::{Action, Channel, Expr, Query, QueryInput, Reader, Select, Side, Source, Unit, Windowed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    pub fn of(meaning: &impl Serialize) -> Self {
        let hashed = postcard::serialize_with_flavor(meaning, Hashed(Vec::with_capacity(512)));
        hashed.expect("every collection in a plan knows its length")
    }

    /// Half of it, for where a collision costs only time.
    pub fn short(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", u128::from_le_bytes(self.0))
    }
}

struct Hashed(Vec<u8>);

impl Flavor for Hashed {
    type Output = Fingerprint;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Fingerprint> {
        Ok(Fingerprint(xxh3_128(&self.0).to_le_bytes()))
    }
}

/// A function's place in the library moves when another is added, and its name does not.
pub(crate) fn library_name<S: Serializer>(place: &u8, serializer: S) -> Result<S::Ok, S::Error> {
    library::get(*place).map(|entry| entry.name).serialize(serializer)
}

impl Serialize for Matcher {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.name(), self.source()).serialize(serializer)
    }
}

/// An operator that may have state, by its place in a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    /// The window or the pattern of a query. A join has a window on each side.
    Source {
        query: u32,
        side: u16,
    },
    /// The aggregates of a query.
    Totals(u32),
    /// The results that a query has selected from a batch which is not over.
    Selection(u32),
    Rate(u32),
    /// The keys of a partition.
    Keys(u32),
    /// The table, named window, aggregation or trigger of a channel.
    Relation(u32),
}

impl Unit {
    /// Every operator with its fingerprint. The unit must have no parameters.
    pub fn operators(&self) -> Vec<(Operator, Fingerprint)> {
        let mut flows =
            Flows { unit: self, written: vec![Vec::new(); self.channels.len()], read: Vec::new() };
        flows.read = self.queries.iter().map(|query| vec![None; query.inputs.len()]).collect();
        for (index, channel) in self.channels.iter().enumerate().filter(|(_, channel)| !channel.is_inside) {
            flows.note_readers(index, channel, None);
        }
        let mut all = Vec::new();
        for (index, query) in (0..).zip(&self.queries) {
            let results = flows.query(index, query, &mut all);
            query.channel.into_iter().for_each(|channel| flows.written[channel as usize].push(results));
        }
        for (index, partition) in (0..).zip(&self.partitions) {
            let meaning = ("keys", &partition.keys, partition.purge, partition.counts_keys);
            all.push((Operator::Keys(index), Fingerprint::of(&meaning)));
        }
        let relations = (0..).zip(&self.channels).filter(|(_, channel)| !channel.is_inside);
        all.extend(
            relations.map(|(index, channel)| (Operator::Relation(index), channel.relation.fingerprint)),
        );
        all
    }
}

/// The channel of an input, and the key that it is partitioned by.
type PartitionedChannel = (usize, Option<Fingerprint>);

struct Flows<'a> {
    unit: &'a Unit,
    /// By channel: the results of the queries so far that write to it. One further down in the text is known only by
    /// the name of the stream, which keeps a cycle of queries finite.
    written: Vec<Vec<Fingerprint>>,
    /// By query and input.
    read: Vec<Vec<Option<PartitionedChannel>>>,
}

/// `expr`, counting the columns of the relations and not those that this query happens to keep.
fn widened<'a>(expr: &Expr, input_of: impl Fn(u16) -> Option<&'a QueryInput>) -> Expr {
    expr.replaced(|expr| match *expr {
        Expr::Field(field) => {
            let column = *input_of(field.slot)?.columns.get(usize::from(field.column))?;
            Some(Expr::Field(crate::Field { column, ..field }))
        }
        _ => None,
    })
}

impl Flows<'_> {
    fn note_readers(&mut self, index: usize, channel: &Channel, key: Option<Fingerprint>) {
        for &reader in &channel.readers {
            match reader {
                Reader::Query { query, slot } => {
                    self.read[query as usize][usize::from(slot)] = Some((index, key))
                }
                Reader::Partition { partition, inner, key } => {
                    let partition = &self.unit.partitions[partition as usize];
                    let key = (key.map(|key| &partition.keys[usize::from(key)]), partition.purge);
                    self.note_readers(
                        index,
                        &self.unit.channels[inner as usize],
                        Some(Fingerprint::of(&key)),
                    );
                }
                Reader::Untimely => {}
            }
        }
    }

    /// The rows of an input that pass its filter. A table means the same whatever writes to it.
    fn input(&self, query: u32, slot: usize) -> Fingerprint {
        let QueryInput { relation, filter, columns: _, items } =
            &self.unit.queries[query as usize].inputs[slot];
        let (channel, key) = self.read[query as usize][slot].unzip();
        let writers = channel.filter(|_| !relation.is_stored()).map(|channel| &self.written[channel]);
        let rows = Fingerprint::of(&("input", relation, writers, key.flatten(), filter));
        if items.is_empty() { rows } else { Fingerprint::of(&("items", rows, items)) }
    }

    /// Returns the fingerprints of the rows in a window, and of those that leave it for the query.
    fn window(&self, (query, slot): (u32, usize), windowed: &Windowed) -> [Fingerprint; 2] {
        let input = &self.unit.queries[query as usize].inputs[slot];
        let mut windowed = windowed.clone();
        windowed.expressions_mut().for_each(|expr| *expr = widened(expr, |_| Some(input)));
        let Windowed { before, window, after, expires, is_joined, index: _ } = windowed;
        let keeps_released = window.as_ref().is_some_and(|it| it.is_batch() && (expires || is_joined));
        let held = Fingerprint::of(&("window", self.input(query, slot), before, window, keeps_released));
        [held, Fingerprint::of(&("filter", held, after))]
    }

    /// Adds the operators of a query, and returns the fingerprint of its results.
    fn query(&self, index: u32, query: &Query, all: &mut Vec<(Operator, Fingerprint)>) -> Fingerprint {
        let Query {
            inputs,
            source,
            select,
            emit,
            rate,
            action,
            target: _,
            channel: _,
            partition: _,
            is_silent: _,
        } = query;
        let mut source_is =
            |side, fingerprint| all.push((Operator::Source { query: index, side }, fingerprint));
        let of_inputs = || (0..inputs.len()).map(|slot| self.input(index, slot)).collect::<Vec<_>>();
        let wide = |expr: &Expr| match source {
            Source::Plain | Source::Windowed(_) => widened(expr, |_| inputs.first()),
            Source::Join(_) => widened(expr, |slot| inputs.get(usize::from(slot))),
            Source::Pattern(_) | Source::Nested(_) => expr.clone(),
        };
        let (first, rows) = match source {
            Source::Plain => self.window((index, 0), &Windowed::default()).into(),
            Source::Windowed(windowed) => self.window((index, 0), windowed).into(),
            Source::Join(sides) => {
                let [left, right] = [0, 1].map(|slot| {
                    let Side { windowed, triggers, is_outer, lookup, is_stored: _, range } = &sides[slot];
                    let [held, passed] = self.window((index, slot), windowed);
                    (held, (passed, triggers, is_outer, wide(lookup.condition()), range))
                });
                source_is(1, right.0);
                (left.0, Fingerprint::of(&("join", left.1, right.1)))
            }
            Source::Pattern(pattern) => [Fingerprint::of(&("pattern", of_inputs(), pattern)); 2].into(),
            Source::Nested(nested) => [Fingerprint::of(&("nested", of_inputs(), nested)); 2].into(),
        };
        source_is(0, first);

        let mut select = select.clone();
        select.expressions_mut().for_each(|expr| *expr = wide(expr));
        let Select { columns, aggregates, retraction, group_by, having, order_by, offset, limit } = select;
        let totals = Fingerprint::of(&("totals", rows, group_by, aggregates, retraction));
        let selection = Fingerprint::of(&("select", totals, columns, having, emit));
        let throttled = Fingerprint::of(&("rate", selection, order_by, offset, limit, rate));
        all.extend([(Operator::Totals(index), totals), (Operator::Selection(index), selection)]);
        all.push((Operator::Rate(index), throttled));
        match action {
            Action::Insert => throttled,
            Action::Delete(_) | Action::Update(_) => Fingerprint::of(&("change", throttled, action)),
        }
    }
}
