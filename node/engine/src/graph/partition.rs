//! Takes rows into a partition, and keeps track of its keys where they matter.

use dunlin_plan::{Datum, Expr, Partition};
use dunlin_protocol::{Shard, Timestamp, Value};

use super::flow::Pending;
use super::instances::shrink;
use super::{Graph, Run, routing};
use crate::eval::Env;
use crate::operator::Delivery;
use crate::physical::wiring::Step;
use crate::rows::{Chunks, Kind, Sink, time_of};

impl Graph {
    /// Forgets the keys whose last event came before `time`.
    pub(super) fn purge(&mut self, (index, partition): (u32, &Partition), time: Timestamp) {
        let keys = &mut self.keys[index as usize];
        keys.retain(|_, last_event| *last_event >= time);
        shrink(keys);
        partition
            .queries
            .clone()
            .for_each(|query| self.queries[query as usize].retain(|key, _| keys.contains_key(key)));
    }

    /// The keys that a row without one goes to.
    fn all_keys(&self, index: u32, partition: &Partition) -> Vec<Datum> {
        if partition.counts_keys {
            return self.keys[index as usize].keys().cloned().collect();
        }
        let states = partition.queries.clone().flat_map(|query| self.queries[query as usize].iter());
        let mut keys: Vec<_> = states.map(|(key, _)| key.clone()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

impl Run<'_> {
    /// Notes that a key has an event now.
    #[inline]
    pub(super) fn see_key(&mut self, index: u32, key: &Datum) {
        if self.plan.unit.partitions[index as usize].counts_keys
            && self.graph.keys[index as usize].insert(key.clone(), self.moment.now).is_none()
        {
            self.begin_key(index, key);
        }
    }

    /// Starts the queries that do not wait for an event of their own.
    fn begin_key(&mut self, partition: u32, key: &Datum) {
        let (plan, graph) = (self.plan, &mut *self.graph);
        self.meter.store(32 + key.size_bytes());
        let env = self.moment.env((self.meter, self.constants), None, &self.timeline);
        for &index in &plan.partitions[partition as usize].eager {
            let planned = (&plan.unit.queries[index as usize], &plan.queries[index as usize]);
            let state = graph.queries[index as usize].open(key, planned, &env).1;
            graph.timers.arm(state, planned.0, index, key);
            state.note_waits(planned, &env, &mut self.workspace.results.waits);
            routing::translate(plan, (index, key), &mut self.workspace.results.waits, &mut self.stack.waits);
        }
        self.stack
            .waits
            .extend(plan.partitions[partition as usize].watches.iter().map(|&it| (it, key.clone())));
    }

    /// Passes a chunk on to some targets of one partition, each run of rows under its key.
    pub(super) fn split_among(&mut self, targets: Pending, delivery: Delivery<'_>) {
        let first = &self.plan.targets[targets.rest.start as usize];
        let Step::InPartition { partition: index, key, .. } = first.step else { return };
        let (partition, env) =
            (&self.plan.unit.partitions[index as usize], Env::bare(self.moment.now, self.meter));
        // A shard cuts the chunk where the whole would, and only then leaves out the others' runs.
        let whole = partition.whole.as_ref();
        let cases = key.map(|key| &*whole.map_or(&partition.keys, |(_, keys)| keys)[usize::from(key)]);
        let mut runs: Vec<(Datum, Chunks)> = Vec::new();
        let mut add = |key: Datum, kind, row| {
            self.meter.work(1);
            if runs.last().is_none_or(|(last, _)| *last != key) {
                runs.push((key, self.stack.blank(delivery.width)));
            }
            runs.last_mut().into_iter().for_each(|(_, chunks)| chunks.row(kind, row, time_of(row)));
        };
        let everyone = || self.graph.all_keys(index, partition).into_iter();
        match cases {
            None => {
                everyone().for_each(|key| delivery.rows().for_each(|(kind, row)| add(key.clone(), kind, row)))
            }
            Some(cases) => {
                for (kind, row) in delivery.rows() {
                    let key_of = |(value, label): &(Expr, Option<Datum>)| match label {
                        Some(label) => env.passes(Some(value), row).then(|| label.clone()),
                        None => Some(env.value(value, row)).filter(|key| !key.is_null()),
                    };
                    match kind {
                        Kind::Reset => everyone().for_each(|key| add(key, kind, row)),
                        _ => cases.iter().filter_map(key_of).for_each(|key| add(key, kind, row)),
                    }
                }
            }
        }
        for (place, (key, chunks)) in runs.into_iter().enumerate().rev() {
            let is_own = |(shard, _): &(Shard, _)| {
                Value::from(key.clone()).key_hash().is_some_and(|it| shard.owns(it))
            };
            if whole.is_none_or(is_own) {
                self.stack.push_run(
                    chunks,
                    (first.channel, key),
                    whole.map(|_| place as u64),
                    targets.clone(),
                );
            }
        }
    }
}
