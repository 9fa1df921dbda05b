//! `select`, `group by`, `having`, `order by` and `limit`.
//!
//! A query that aggregates gives one row for each chunk, or for each group in it: the last that passes
//! `having`, at the place of the first.

use dunlin_plan::{Datum, Emit, Expr, Query, Rate, Select};
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;

use super::aggregate::{Totals, outlasts_rows};
use crate::eval::{Env, Scope, sort_order};
use crate::physical::QueryPlan;
use crate::physical::needs::Need;
use crate::rows::OrderedMap;
use crate::rows::{Chunks, Key, Kind, Row, Sink};
use crate::state::{StateMismatch, Total};

/// A chunk with more groups than this looks them up by hash.
const FEW_GROUPS: usize = 8;

/// A group is forgotten when its last row leaves.
#[derive(Debug, Default)]
pub(crate) enum Groups {
    #[default]
    None,
    One(Box<Totals>),
    Many(Box<OrderedMap<Key, Totals>>),
}

impl Groups {
    /// Takes the row of `scope` in or out, and gives its group's values if they are asked for.
    #[inline]
    fn change(
        &mut self,
        plan: &Select,
        key: &Key,
        scope: &Scope<'_>,
        by: i64,
        values: Option<&mut Vec<Datum>>,
    ) {
        let fresh = || {
            let totals = Totals::new(&plan.aggregates, plan.retraction);
            scope.env.meter.store(16 + key.size_bytes() + totals.size_bytes());
            totals
        };
        let change = |totals: &mut Totals| {
            totals.change(&plan.aggregates, scope, by);
            values.into_iter().for_each(|values| totals.read(&plan.aggregates, values));
        };
        if let Groups::None = self {
            *self = if plan.group_by.is_empty() {
                Groups::One(Box::new(fresh()))
            } else {
                Groups::Many(Box::default())
            };
        }
        match self {
            Groups::None => {}
            Groups::One(totals) => change(totals),
            Groups::Many(groups) => {
                let place =
                    groups.get_index_of(key).unwrap_or_else(|| groups.insert_full(key.clone(), fresh()).0);
                change(&mut groups[place]);
                if by < 0 && groups[place].is_blank() {
                    groups.swap_remove_index(place);
                }
            }
        }
    }

    pub fn save(&self) -> Vec<(Key, Vec<Total>)> {
        let mut saved: Vec<_> = match self {
            Groups::One(totals) if !totals.is_blank() => vec![(Key::NONE, totals.save())],
            Groups::None | Groups::One(_) => Vec::new(),
            Groups::Many(groups) => groups.iter().map(|(key, totals)| (key.clone(), totals.save())).collect(),
        };
        saved.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        saved
    }

    pub fn load(plan: &Select, saved: &[(Key, Vec<Total>)]) -> Result<Self, StateMismatch> {
        let mut groups = OrderedMap::default();
        for (key, totals) in saved {
            groups
                .entry(key.clone())
                .or_insert_with(|| Totals::new(&plan.aggregates, plan.retraction))
                .load(totals)?;
        }
        Ok(match plan.group_by.is_empty() {
            true => groups.pop().map_or(Groups::None, |(_, totals)| Groups::One(Box::new(totals))),
            false => Groups::Many(Box::new(groups)),
        })
    }

    /// Takes all rows out. The totals that outlast rows stay as they are.
    pub fn forget_rows(&mut self, plan: &Select) {
        let forget = |totals: &mut Totals| {
            let passing = totals.0.iter_mut().zip(&plan.aggregates).filter(|(_, of)| !outlasts_rows(of));
            passing.for_each(|(total, _)| total.clear());
        };
        match self {
            Groups::None => {}
            Groups::One(totals) => forget(totals),
            Groups::Many(groups) => groups.retain(|_, totals| {
                forget(totals);
                !totals.is_blank()
            }),
        }
    }

    fn reset(&mut self) {
        match self {
            Groups::None => {}
            Groups::One(totals) => totals.reset(),
            Groups::Many(groups) => groups.clear(),
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        match self {
            Groups::None => true,
            Groups::One(totals) => totals.is_blank(),
            Groups::Many(groups) => groups.is_empty(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Groups::None => 0,
            Groups::One(totals) => totals.size_bytes(),
            Groups::Many(groups) => {
                groups.iter().map(|(key, of)| 16 + key.size_bytes() + of.size_bytes()).sum()
            }
        }
    }
}

/// The results of the running query, and room to work them out in.
#[derive(Default)]
pub(crate) struct Results {
    pub chunks: Chunks,
    /// For the tally: the current rows that were offered, and the steps that matches got past.
    pub offered: u64,
    pub advanced: Vec<u8>,
    pub waits: Waits,
    aggregates: Vec<Datum>,
    /// The row of each group in the open chunk, once there are many.
    places: HashMap<Key, usize>,
}

impl Results {
    /// Adds the result of the rows in `scope`, if it passes `having`. With `mirrors`, it replaces no earlier one.
    #[inline]
    pub fn add(
        &mut self,
        plan: &Select,
        (kind, key): (Kind, Key),
        scope: &Scope<'_>,
        having: Option<&Expr>,
        mirrors: bool,
    ) -> bool {
        let (start, chunks) = (self.chunks.cells.len(), &mut self.chunks);
        for column in &plan.columns {
            let cell = scope.value(column);
            scope.env.meter.select(&cell);
            chunks.cells.push(cell);
        }
        if having.is_some_and(|having| !Scope { selected: &chunks.cells[start..], ..*scope }.holds(having)) {
            chunks.cells.truncate(start);
            return false;
        }
        chunks.cells.push(Datum::Long(scope.ts));
        self.keep_last(plan, kind, key, mirrors)
    }

    /// Gives the cells that were appended last their place. Returns whether that is a new one.
    #[inline]
    pub fn keep_last(&mut self, plan: &Select, kind: Kind, key: Key, mirrors: bool) -> bool {
        let place = if mirrors {
            self.chunks.keys.push(key);
            None
        } else {
            self.place(plan, key)
        };
        let chunks = &mut self.chunks;
        let Some(row) = place else {
            chunks.kinds.push(kind);
            return true;
        };
        let start = chunks.cells.len() - chunks.width;
        let (earlier, newest) = chunks.cells.split_at_mut(start);
        earlier[row * chunks.width..][..chunks.width].swap_with_slice(newest);
        chunks.cells.truncate(start);
        chunks.kinds[row] = kind;
        false
    }

    /// Finishes the open chunk.
    #[inline]
    pub fn end(&mut self, plan: &Select) {
        if plan.is_limited() {
            order_and_limit(plan, &mut self.chunks);
        }
        self.chunks.end();
        self.forget_places();
    }

    #[inline]
    pub fn clear(&mut self, plan: &Select) {
        self.chunks.clear(plan.columns.len() + 1);
        self.forget_places();
    }

    #[inline]
    fn forget_places(&mut self) {
        if !self.places.is_empty() {
            self.places = HashMap::new();
        }
    }

    /// The row that `key` already has in the open chunk. Otherwise it is given the next.
    #[inline]
    fn place(&mut self, plan: &Select, key: Key) -> Option<usize> {
        let (from, next) = (self.chunks.open_from(), self.chunks.len());
        if plan.group_by.is_empty() {
            return (from < next && !plan.aggregates.is_empty()).then_some(from);
        }
        let keys = &mut self.chunks.keys;
        let found = if next - from <= FEW_GROUPS {
            (from..next).find(|&row| keys[row] == key)
        } else {
            self.places.extend((from + self.places.len()..next).map(|row| (keys[row].clone(), row)));
            self.places.get(&key).copied()
        };
        if found.is_none() {
            keys.push(key);
        }
        found
    }
}

/// The queries that share a source and its aggregates. Each has its own columns and `having`.
pub(crate) trait Readers {
    fn row(&mut self, kind: Kind, scope: &Scope<'_>);
    /// Follows the last row of a chunk.
    fn end(&mut self);
}

/// What a query's state has begun to wait for: the place of a need, and the key, which is null if it has none.
pub(crate) type Waits = Vec<(u16, Datum)>;

/// Where a source puts its rows.
pub(crate) struct Selector<'a> {
    pub plan: &'a Select,
    pub emit: Emit,
    /// Whether every row gives a result, resets too, for a snapshot to follow the window by.
    mirrors: bool,
    groups: &'a mut Groups,
    pub env: &'a Env<'a>,
    results: &'a mut Results,
    /// They get the rows in place of `results`.
    readers: Option<&'a mut (dyn Readers + 'a)>,
    pub physical: Option<&'a QueryPlan>,
}

impl<'a> Selector<'a> {
    #[inline]
    pub fn of(
        plan: &'a Select,
        emit: Emit,
        groups: &'a mut Groups,
        env: &'a Env<'a>,
        results: &'a mut Results,
    ) -> Self {
        results.clear(plan);
        Self { plan, emit, mirrors: false, groups, env, results, readers: None, physical: None }
    }

    #[inline]
    pub fn new(
        (query, physical): (&'a Query, &'a QueryPlan),
        groups: &'a mut Groups,
        env: &'a Env<'a>,
        (results, readers): (&'a mut Results, Option<&'a mut (dyn Readers + 'a)>),
    ) -> Self {
        let mirrors = matches!(query.rate, Some(Rate::Snapshot(_)));
        let emit = if mirrors { Emit::All } else { query.emit };
        Self {
            mirrors,
            readers,
            physical: Some(physical),
            ..Self::of(&query.select, emit, groups, env, results)
        }
    }

    #[inline]
    pub fn note_advance(&mut self, step: u8) {
        self.results.advanced.push(step);
    }

    /// What the query can wait for, and where to note that it does.
    #[inline]
    pub fn waits(&mut self) -> (&'a [Need], &mut Waits) {
        (self.physical.map_or(&[], |plan| &plan.needs), &mut self.results.waits)
    }

    pub fn reborrow(&mut self) -> Selector<'_> {
        let readers = self.readers.as_mut().map(|readers| &mut **readers as &mut dyn Readers);
        let Self { plan, emit, mirrors, env, physical, .. } = *self;
        Selector { plan, emit, mirrors, groups: self.groups, env, results: self.results, readers, physical }
    }

    /// Takes one row for each of the query's slots.
    pub fn select(&mut self, kind: Kind, rows: &[&Row], ts: Timestamp) {
        let plan = self.plan;
        let (by, is_emitted) = match kind {
            Kind::Current => (1, self.emit != Emit::Expired),
            Kind::Expired => (-1, self.emit != Emit::Current),
            Kind::Reset => {
                if self.mirrors {
                    self.results.chunks.reset();
                    self.results.chunks.keys.push(Key::NONE);
                }
                return self.groups.reset();
            }
        };
        self.results.offered += u64::from(by > 0);
        if !is_emitted && plan.aggregates.is_empty() {
            return;
        }
        let scope = self.env.scope(rows, ts);
        let key = scope.key(&plan.group_by);
        let mut aggregates = Vec::new();
        if !plan.aggregates.is_empty() {
            aggregates = std::mem::take(&mut self.results.aggregates);
            self.groups.change(plan, &key, &scope, by, is_emitted.then_some(&mut aggregates));
        }
        let scope = Scope { aggregates: &aggregates, ..scope };
        match &mut self.readers {
            _ if !is_emitted => {}
            Some(readers) => readers.row(kind, &scope),
            None if self.results.add(plan, (kind, key), &scope, plan.having.as_deref(), self.mirrors) => {
                self.env.meter.result();
            }
            None => {}
        }
        if !plan.aggregates.is_empty() {
            // A list that nothing else holds can take the next row without a copy.
            aggregates.clear();
            self.results.aggregates = aggregates;
        }
    }

    #[inline]
    pub fn end(&mut self) {
        match &mut self.readers {
            Some(readers) => readers.end(),
            None => self.results.end(self.plan),
        }
    }
}

fn order_and_limit(plan: &Select, chunks: &mut Chunks) {
    let mut rows: Vec<_> = (chunks.open_from()..chunks.len()).collect();
    let order = |&one: &usize, &other: &usize| {
        let (one, other) = (chunks.get(one), chunks.get(other));
        let mut orders =
            plan.order_by.iter().map(|&(at, descends)| sort_order(&one[at], &other[at], descends));
        orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
    };
    // Current and expired rows keep their places, and are each sorted among themselves.
    rows.chunk_by_mut(|&one, &next| chunks.kinds[one] == chunks.kinds[next])
        .for_each(|run| run.sort_by(order));
    rows.drain(..rows.len().min(plan.offset as usize));
    rows.truncate(plan.limit.map_or(usize::MAX, |limit| limit as usize));
    chunks.rearrange(&rows);
}
