//! The physical planner: decides how the operators of a [`Unit`] run. It plans once for each shape.
//!
//! 1. [`routes`] folds stateless derived streams into their readers, who then read the stream from outside.
//! 2. [`strategy`] takes out of the unit the stateful work that depends only on such streams. The engine runs equal
//!    pieces of it once, and each query is a *reader* of its piece, with its own `select` and `having`.
//! 3. [`needs`] works out which rows can matter to what is left: always, or only while some state waits for their key.
//! 4. [`wiring`] lists where rows go, in the order in which they must get there, and what to ask of the indexes.
//!
//! A plan follows from the shape alone, never from other units or from the data.

pub(crate) mod gates;
pub(crate) mod keyed;
pub(crate) mod needs;
mod pattern_needs;
pub(crate) mod routes;
pub(crate) mod strategy;
pub(crate) mod visits;
pub(crate) mod wiring;

use std::sync::Arc;

use dunlin_plan::{Expr, Partition, Unit};

use self::gates::Gate;
use self::needs::Need;
use self::routes::Routes;
use self::strategy::Strategy;
use self::wiring::{ChannelPlan, Subscription, Target};

#[derive(Debug)]
pub(crate) struct Physical {
    pub unit: Arc<Unit>,
    pub routes: Routes,
    pub queries: Box<[QueryPlan]>,
    pub channels: Box<[ChannelPlan]>,
    pub partitions: Box<[PartitionPlan]>,
    /// The targets of one channel are in the order in which they see a row.
    pub targets: Box<[Target]>,
    pub subscriptions: Box<[Subscription]>,
    /// The query whose results go straight to the output, if it is the only one that runs and nothing holds them back.
    /// Such a unit needs no graph of its own.
    pub direct: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct QueryPlan {
    pub strategy: Strategy,
    /// Empty unless its source runs in this graph.
    pub needs: Box<[Need]>,
    /// By variable of a nested pattern.
    pub gates: Box<[Option<Gate>]>,
    /// The side of a join whose rows lie in a buffer that others share.
    pub buffered_side: Option<u16>,
    /// By slot. A table has none.
    pub targets: Box<[u32]>,
    /// By need.
    pub subscriptions: Box<[u32]>,
    /// Its place among the queries whose results the unit gives.
    pub origin: u32,
}

/// What happens when a partition that counts its keys sees a new one.
#[derive(Debug)]
pub(crate) struct PartitionPlan {
    /// The queries that begin to wait at once.
    pub eager: Box<[u32]>,
    /// The subscriptions that watch for the key's later events.
    pub watches: Vec<u32>,
}

impl Physical {
    pub fn new(unit: Arc<Unit>) -> Self {
        let routes = Routes::of(&unit);
        let mut plan = Self::unwired(unit, routes);
        // Where a query's inputs stand among the targets is part of what it shares, so the order comes first.
        wiring::place_targets(&mut plan);
        for index in 0..plan.queries.len() {
            plan.queries[index].strategy = Strategy::of(&plan, index as u32);
        }
        let mut running =
            (0..).zip(&plan.queries).filter(|(_, query)| !matches!(query.strategy, Strategy::Folded));
        if let (Some((index, only)), None) = (running.next(), running.next()) {
            let query = &plan.unit.queries[index as usize];
            let is_terminal = query.channel.is_none() && query.rate.is_none() && query.output().is_some();
            plan.direct = (is_terminal && !matches!(only.strategy, Strategy::InGraph)).then_some(index);
        }
        if plan.direct.is_none() {
            // A unit's results keep their order, so only a lone projection can be written ahead of all graphs.
            let projections =
                plan.queries.iter_mut().filter(|it| matches!(it.strategy, Strategy::Projection(_)));
            projections.for_each(|query| query.strategy = Strategy::InGraph);
        }
        wiring::subscribe(&mut plan, false);
        plan
    }

    /// The plan of one query's stateful work, whose channels have these routes.
    fn of_shared(unit: Unit, routes: Routes) -> Self {
        let mut plan = Self::unwired(Arc::new(unit), routes);
        wiring::place_targets(&mut plan);
        wiring::subscribe(&mut plan, true);
        plan
    }

    fn unwired(unit: Arc<Unit>, routes: Routes) -> Self {
        let mut given = 0;
        let queries = unit.queries.iter().map(|query| {
            given += u32::from(!query.is_silent);
            QueryPlan {
                strategy: Strategy::InGraph,
                needs: Box::default(),
                gates: Box::default(),
                buffered_side: None,
                targets: vec![u32::MAX; query.inputs.len()].into(),
                subscriptions: Box::default(),
                origin: given.saturating_sub(1),
            }
        });
        let queries = queries.collect();
        let partition = |partition: &Partition| {
            let eager =
                partition.queries.clone().filter(|&query| unit.queries[query as usize].waits_from_start());
            PartitionPlan { eager: eager.collect(), watches: Vec::new() }
        };
        let partitions = unit.partitions.iter().map(partition).collect();
        let (channels, targets, subscriptions) = Default::default();
        Self { unit, routes, queries, channels, partitions, targets, subscriptions, direct: None }
    }

    /// The target of one input of a query, unless that is a table or an aggregation.
    pub fn target_of(&self, query: u32, slot: u16) -> Option<&Target> {
        self.targets.get(self.queries[query as usize].targets[usize::from(slot)] as usize)
    }
}

/// The conjunction of some filters, any of which may let everything pass.
fn all_of<'a>(filters: impl IntoIterator<Item = Option<&'a Expr>>) -> Option<Expr> {
    Expr::all_of(filters.into_iter().flatten().cloned())
}

/// The columns that some expressions read of slot 0, in order.
pub(crate) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Box<[u16]> {
    let mut columns: Vec<_> = exprs.into_iter().flat_map(Expr::columns).collect();
    columns.sort_unstable();
    columns.dedup();
    columns.into()
}
