//! Lays a unit out for a cluster: on the [feeds] that it reads, cut into [stages], and as shards.
//!
//! `dunlin run` needs none of this, and runs each unit whole.

mod feeds;
mod links;
mod stages;

use std::sync::Arc;

use dunlin_protocol::{FeedId, Part, Shard, UnitSpec, Value};
use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::feeds::{feed_key, home_of};
use self::stages::Stages;
use crate::UnitPlan;
use crate::check::{Checked, Dist};
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use dunlin_plan::{Cut, Datum, Expr, Function, Reader, Unit};

/// About what a unit takes in an app's definition, besides its text.
pub(crate) const BYTES_OF_A_SPEC: usize = 256;

/// What laying out needs to know of a query, besides its plan.
pub(crate) struct Traits {
    pub statement: Span,
    has_state: bool,
    dist: Dist,
}

impl Traits {
    pub fn of(queries: &[Checked]) -> Vec<Self> {
        let of =
            |it: &Checked| Self { statement: it.statement, has_state: it.has_state, dist: it.dist.clone() };
        queries.iter().map(of).collect()
    }

    pub fn ask_for_a_cut(all: &[Self]) -> bool {
        all.iter().any(|it| it.dist.asks_for_a_cut())
    }
}

/// How a unit is spread, if it is not one unit on `main`.
#[derive(Debug)]
pub(crate) struct Layout {
    feeds: Vec<Arc<str>>,
    stages: Stages,
}

/// One of the units that a cluster runs for it.
pub(crate) struct Piece {
    pub feed: FeedId,
    pub copy: Option<u16>,
    pub shard: Option<Shard>,
    pub part: Option<Box<Part>>,
}

impl Piece {
    pub const WHOLE: Self = Self { feed: FeedId::MAIN, copy: None, shard: None, part: None };

    /// Parts must start together, so even a new name for one part's query is a change to all.
    pub fn fingerprint(&self, unit: &UnitPlan) -> u128 {
        if self.copy.is_none() && self.part.is_none() {
            return unit.fingerprint;
        }
        let names: Vec<_> = unit.query_names().collect();
        let number = self.part.as_ref().map(|part| part.number);
        xxh3_128(format!("{:x} {:?} {number:?} {names:?}", unit.fingerprint, self.copy).as_bytes())
    }
}

impl Layout {
    pub fn of(unit: &UnitPlan, traits: &[Traits]) -> Result<Option<Box<Self>>> {
        let feeds = feeds::check(unit, traits)?;
        if feeds.is_none() && !Traits::ask_for_a_cut(traits) {
            return Ok(None);
        }
        let feeds = feeds.unwrap_or_else(|| vec![FeedId::MAIN_NAME.into()]);
        let stages = Stages::of(unit, traits)?;
        if feeds.len() > 1 && stages.shards.len() > 1 {
            let message = "queries on a stream that is spread over feeds cannot be split into groups";
            return Err(Problem::at(traits[0].statement, message).help("leave out `@dist`"));
        }
        Ok(Some(Box::new(Self { feeds, stages })))
    }

    /// About how much more its pieces take than the unit would whole.
    pub fn copied_bytes(&self, traits: &[Traits]) -> usize {
        let statements =
            traits.chunk_by(|one, next| one.statement == next.statement).map(|of| of[0].statement);
        let text: usize = statements.map(|span| (span.end - span.start) as usize).sum();
        (self.feeds.len() * self.stages.parts().len() - 1) * (text + BYTES_OF_A_SPEC)
    }

    pub fn feed_count(&self) -> usize {
        self.feeds.len()
    }

    pub fn pieces(&self) -> Vec<Piece> {
        let (parts, is_cut) = (self.stages.parts(), self.stages.shards.len() > 1);
        let mut pieces = Vec::new();
        for (position, feed) in (0..).zip(&self.feeds) {
            for (number, &(stage, shard)) in (0..).zip(&parts) {
                let places = (0..).zip(&self.stages.by_query).filter(|(_, of)| **of == stage);
                let places = places.map(|(place, _)| place).collect();
                let (index, count) = shard.map_or((0, 1), |shard| (shard.index, shard.count));
                pieces.push(Piece {
                    feed: FeedId::of(feed),
                    copy: (self.feeds.len() > 1 || count > 1).then_some(position * count + index),
                    shard,
                    part: is_cut.then(|| Box::new(Part { number, count: parts.len() as u16, places })),
                });
            }
        }
        pieces
    }

    /// How the part with this number is tied to the others.
    pub fn cut(&self, app: &str, unit: &UnitPlan, number: u16) -> Option<Cut> {
        links::cut(app, unit, &self.stages, number)
    }
}

/// Turns the plan of a whole unit into that of the piece that `spec` describes.
pub(crate) fn specialise(app: &str, unit: &mut UnitPlan, traits: &[Traits], spec: &UnitSpec) -> Result<()> {
    if let Some(part) = &spec.part {
        let cut = Layout::of(unit, traits)?.and_then(|layout| layout.cut(app, unit, part.number));
        let unit = Arc::make_mut(&mut unit.shape);
        unit.cut = Some(Box::new(cut.ok_or(Problem::at(Span::default(), "the unit has no such part"))?));
        unit.has_state = true;
    }
    let own = (0..).zip(&unit.queries).find(|(index, _)| unit.runs(*index));
    if let Some((shard, partition)) = spec.shard.zip(own.and_then(|(_, query)| query.partition)) {
        keep_to_shard(Arc::make_mut(&mut unit.shape), partition as usize, shard);
    }
    Ok(())
}

/// Makes the keys of other shards null, which a partition ignores. Where it can, it has the index filter their rows
/// out instead, so that the query runs in the way that it would as a whole.
fn keep_to_shard(unit: &mut Unit, partition: usize, shard: Shard) {
    let own_key = |key: Expr| Expr::Call(Function::InShard(shard), Box::new([key]));
    unit.partitions[partition].whole = Some((shard, unit.partitions[partition].keys.clone()));
    let mut is_filtered = vec![false; unit.partitions[partition].keys.len()];
    let entrances = unit.channels.iter().filter(|channel| channel.is_external() && channel.faults.is_none());
    let may_filter =
        unit.cut.is_none() && !unit.partitions[partition].counts_keys && unit.clock.lateness().is_none();
    for &reader in entrances.flat_map(|channel| &channel.readers).filter(|_| may_filter) {
        if let Reader::Partition { inner, key: Some(key), .. } = reader
            && let [Reader::Query { query, slot }] = *unit.channels[inner as usize].readers
            && let [(value, None)] = &*unit.partitions[partition].keys[usize::from(key)]
        {
            let is_own = Expr::Not(Box::new(Expr::IsNull(Box::new(own_key(value.clone())))));
            let filter = &mut unit.queries[query as usize].inputs[usize::from(slot)].filter;
            *filter = Expr::all_of(filter.take().into_iter().chain([is_own]));
            is_filtered[usize::from(key)] = true;
        }
    }
    let own_case = |(value, label): (Expr, Option<Datum>)| match label {
        None => Some((own_key(value), None)),
        Some(label) => {
            let is_own = Value::from(label.clone()).key_hash().is_some_and(|key| shard.owns(key));
            is_own.then_some((value, Some(label)))
        }
    };
    for (cases, _) in unit.partitions[partition].keys.iter_mut().zip(is_filtered).filter(|(_, is)| !is) {
        *cases = std::mem::take(cases).into_iter().filter_map(own_case).collect();
    }
}

/// The column that is the key of a partition's entrance, if the key is no more than a column.
pub(crate) fn key_column(unit: &UnitPlan, reader: Reader) -> Option<u16> {
    let Reader::Partition { partition, key, .. } = reader else { return None };
    match &*unit.partitions[partition as usize].keys[usize::from(key?)] {
        [(Expr::Field(field), None)] => Some(field.column),
        _ => None,
    }
}
