//! One of the queries that share a piece of work. It has its own `having`, columns, order and limit.

use std::sync::Arc;

use dunlin_plan::{Datum, Select};
use dunlin_query::UnitPlan;
use smallvec::SmallVec;

use super::mailbox::{Content, Destinations, Firing, Message};
use crate::config::Failure;
use crate::eval::Scope;
use crate::operator::select::Results;
use crate::output::{Cause, Origin};
use crate::physical::strategy::Selector;
use crate::rows::{Key, Kind, NEVER, OrderedMap, Row, size_of_cells};
use crate::state::StateMismatch;

/// Where a reader's results go.
#[derive(Clone, Copy)]
pub(crate) enum Address {
    Outlet(u32),
    /// The graph of its unit.
    Task(u32),
}

pub(crate) struct Reader {
    pub origin: Origin,
    /// Its place in its unit.
    pub query: u32,
    pub address: Address,
    /// Its place in the text.
    rank: u32,
    /// A copy of its plan's constants, which saves a cache miss.
    pub(super) constants: SmallVec<[Datum; 2]>,
    pub(super) selector: Arc<Selector>,
    /// The results of a chunk that is not over.
    pub(super) open: Option<Box<Results>>,
    pub(super) listener: Option<u32>,
    /// Its place among those with `having`, or those without.
    pub(super) place: u32,
    pub(super) results: u64,
    /// Those among them that `limit` or `offset` has left out.
    pub(super) left_out: u64,
    reported: u64,
    /// The event or timer that it has last given a result for, and how many it had given before that.
    pub(super) counted_from: (u64, u64),
    pub(super) has_failed: bool,
}

impl Reader {
    pub fn new(
        (origin, query): (Origin, u32),
        address: Address,
        plan: &UnitPlan,
        selector: Arc<Selector>,
    ) -> Self {
        let (open, listener, results, reported, counted_from, has_failed) = Default::default();
        Self {
            origin,
            query,
            address,
            rank: plan.labels[query as usize].position,
            constants: plan.constants.iter().cloned().collect(),
            place: 0,
            selector,
            open,
            listener,
            results,
            left_out: 0,
            reported,
            counted_from,
            has_failed,
        }
    }

    pub(super) fn open<'a>(open: &'a mut Option<Box<Results>>, select: &Select) -> &'a mut Results {
        open.get_or_insert_with(|| {
            let mut results = Box::<Results>::default();
            results.clear(select);
            results
        })
    }

    /// Takes up the results of a batch that is not over.
    pub fn with_selection(mut self, selection: &[(Key, Box<Row>)]) -> Result<Self, StateMismatch> {
        for (key, row) in selection {
            (row.len() == self.select().columns.len() + 1).then_some(()).ok_or(StateMismatch)?;
            let results = Self::open(&mut self.open, &self.selector.select);
            results.chunks.cells.extend_from_slice(row);
            results.keep_last(&self.selector.select, Kind::Current, key.clone(), false);
        }
        Ok(self)
    }

    /// Whether its `having` is found through an index.
    pub fn is_indexed(&self) -> bool {
        self.listener.is_some()
    }

    pub fn given(&self) -> u64 {
        self.results - self.left_out
    }

    /// Its results since the last call.
    pub fn take_unreported(&mut self) -> u64 {
        self.results - std::mem::replace(&mut self.reported, self.results)
    }

    pub fn selection(&self) -> OrderedMap<Key, Box<Row>> {
        let rows = self.open.iter().flat_map(|open| (0..open.chunks.len()).map(|row| (&open.chunks, row)));
        rows.map(|(chunks, row)| (chunks.keys.get(row).cloned().unwrap_or(Key::NONE), chunks.get(row).into()))
            .collect()
    }

    /// The result that it would make of the rows in `scope`.
    pub fn result(&self, scope: &Scope<'_>) -> Box<Row> {
        let env = scope.env.with_constants(&self.constants);
        let cells = self.select().columns.iter().map(|column| Scope { env: &env, ..*scope }.value(column));
        cells.chain([Datum::Long(scope.ts)]).collect()
    }

    #[inline]
    pub fn select(&self) -> &Select {
        &self.selector.select
    }

    pub fn columns(&self) -> &[u16] {
        &self.selector.columns
    }

    #[inline]
    pub(super) fn holds(&self, scope: &Scope<'_>) -> bool {
        let env = scope.env.with_constants(&self.constants);
        self.select().having.as_ref().is_none_or(|having| Scope { env: &env, ..*scope }.holds(having))
    }

    #[inline]
    pub(super) fn has_open_rows(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.chunks.len() > 0)
    }

    pub fn size_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| size_of_cells(&open.chunks.cells))
    }

    #[inline]
    pub(super) fn cause(&self, cause: Cause) -> Cause {
        Cause { rank: self.rank + u32::from(cause.deadline != NEVER), ..cause }
    }

    pub(super) fn fail(&mut self, reason: &str, firing: &Firing, destinations: &mut Destinations<'_>) {
        match self.address {
            _ if std::mem::replace(&mut self.has_failed, true) => {}
            Address::Outlet(_) => destinations
                .mailbox
                .failures
                .push(Failure { unit: self.origin.unit, reason: reason.to_owned() }),
            Address::Task(task) => {
                let content = Content::Failure(reason.to_owned());
                destinations.mailbox.messages.push(Message {
                    task,
                    query: self.query,
                    firing: firing.clone(),
                    content,
                });
            }
        }
    }
}
