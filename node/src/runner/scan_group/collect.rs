//! Turns what a scan group's engines have produced into reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::Results;
use dunlin_cluster::wire::Report;
use dunlin_engine::{Engine, Failure};
use dunlin_protocol::UnitId;

use super::{Member, ScanGroup};
use crate::runner::{Event, RunContext, results};

impl ScanGroup {
    fn take_results(&mut self) -> Vec<Vec<Results>> {
        let package = |members: &BTreeMap<UnitId, Member>, output| {
            results::package(output, |unit| {
                members.get(&unit).map(|member| (&member.assignment, member.mark))
            })
        };
        if self.repeats.is_empty() {
            return self.engine_set.harvest(|engine| package(&self.members, engine.take_sound_output()));
        }
        let without_repeats = |output| {
            let output = self.repeats.without(output, &mut self.members);
            package(&self.members, output)
        };
        self.engine_set.harvest(Engine::take_sound_output).into_iter().map(without_repeats).collect()
    }

    /// Reports the engine's results, failures and ends, and returns how many results there were.
    pub(super) fn collect(&mut self, context: &mut RunContext) -> usize {
        let mut count = 0;
        for results in self.take_results().into_iter().flatten() {
            count += results.event_sources.len();
            for run in &results.runs {
                self.members
                    .entry(run.unit)
                    .and_modify(|member| (member.mark, member.has_changed) = (run.to, true));
            }
            context.reports.push(Report::Results(Arc::new(results)));
        }
        self.drop_removed(context);
        let ended: Vec<_> = self.engine_set.engines().flat_map(Engine::take_ended).collect();
        if !ended.is_empty() {
            let marks =
                ended.iter().filter_map(|&unit| Some((unit, self.members.get(&unit)?.mark))).collect();
            context.parked.extend(self.remove(&ended).into_iter().map(|it| (it.id, it)));
            context.reports.push(Report::Finished(marks));
        }
        count
    }

    /// Only in a slow lane does a unit fail. See [`isolation`](crate::runner::isolation).
    fn drop_removed(&mut self, context: &mut RunContext) {
        let mut costly: Vec<_> = self.engine_set.engines().flat_map(Engine::take_overrun).collect();
        for Failure { unit, reason } in
            self.engine_set.engines().flat_map(Engine::take_failures).collect::<Vec<_>>()
        {
            if !context.is_slow_lane() {
                costly.push(unit);
            } else if let Some(assignment) = self.remove(&[unit]).pop() {
                context.fail(assignment, reason);
            }
        }
        if !costly.is_empty() {
            self.remove(&costly);
            context.channel.tell(Event::WrongLane(costly));
        }
    }
}
