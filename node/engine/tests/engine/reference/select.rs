//! `select`, `group by`, `having`, `order by` and `limit`.

use dunlin_plan::{Datum, Emit, Query, Rate, Select};
use dunlin_protocol::Timestamp;

use super::Row;
use super::aggregate::Values;
use super::expr::{Scope, World, sort_order};

pub type Key = Vec<Datum>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Current,
    Expired,
    /// Only a snapshot is told of these.
    Reset,
}

#[derive(Clone)]
pub struct Selected {
    pub kind: Kind,
    pub key: Key,
    pub row: Row,
}

#[derive(Default)]
pub struct Selector {
    /// Each group's key, and its values by aggregate.
    groups: Vec<(Key, Vec<Values>)>,
    open: Vec<Selected>,
    chunks: Vec<Vec<Selected>>,
}

/// A snapshot follows the window, so it gets a result for every row that comes or goes.
fn is_snapshot(query: &Query) -> bool {
    matches!(query.rate, Some(Rate::Snapshot(_)))
}

impl Selector {
    pub fn reset(&mut self, query: &Query) {
        self.groups.clear();
        if is_snapshot(query) {
            self.open.push(Selected { kind: Kind::Reset, key: Key::new(), row: Row::new() });
        }
    }

    /// Takes one row for each of the query's slots.
    pub fn select(&mut self, query: &Query, kind: Kind, rows: &[&[Datum]], ts: Timestamp, world: World<'_>) {
        let (select, scope) = (&query.select, world.scope(rows, ts));
        let key = scope.values(&select.group_by);
        let group = self.change_group(select, &key, kind, &scope);
        let unwanted = if kind == Kind::Current { Emit::Expired } else { Emit::Current };
        if query.emit == unwanted && !is_snapshot(query) {
            return;
        }
        let aggregates: Vec<_> = group.iter().zip(&select.aggregates).map(|(it, of)| it.result(of)).collect();
        let scope = Scope { aggregates: &aggregates, ..scope };
        let mut row = scope.values(&select.columns);
        if select.having.as_ref().is_some_and(|having| !Scope { selected: &row, ..scope }.holds(having)) {
            return;
        }
        row.push(Datum::Long(ts));
        // A group has one result in a chunk: its last, at the place of its first.
        let replaces = select.is_grouping() && !is_snapshot(query);
        match self.open.iter_mut().find(|earlier| replaces && earlier.key == key) {
            Some(earlier) => *earlier = Selected { kind, key, row },
            None => self.open.push(Selected { kind, key, row }),
        }
    }

    fn change_group(&mut self, select: &Select, key: &Key, kind: Kind, scope: &Scope<'_>) -> &[Values] {
        let place = self.groups.iter().position(|(own, _)| own == key).unwrap_or_else(|| {
            self.groups.push((key.clone(), vec![Values::default(); select.aggregates.len()]));
            self.groups.len() - 1
        });
        for (values, aggregate) in self.groups[place].1.iter_mut().zip(&select.aggregates) {
            let weight = if kind == Kind::Current { 1 } else { -1 };
            values.change(aggregate.aggregator, scope.value(&aggregate.argument), weight);
        }
        &self.groups[place].1
    }

    /// The finished chunks. A reset that no row of a join has followed is in none, so a snapshot never sees it.
    pub fn take_chunks(&mut self) -> Vec<Vec<Selected>> {
        self.open.clear();
        std::mem::take(&mut self.chunks)
    }

    pub fn end_chunk(&mut self, Query { select, .. }: &Query) {
        let mut chunk = std::mem::take(&mut self.open);
        for run in chunk.chunk_by_mut(|one, next| one.kind == next.kind && one.kind != Kind::Reset) {
            run.sort_by(|one, other| {
                let keys = select.order_by.iter();
                sort_order(keys.map(|&(at, descends)| (one.row[at].clone(), other.row[at].clone(), descends)))
            });
        }
        let limit = select.limit.map_or(usize::MAX, |limit| limit as usize);
        self.chunks.push(chunk.into_iter().skip(select.offset as usize).take(limit).collect());
    }
}
