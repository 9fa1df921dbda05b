//! Turns what a scan group's engines have produced into reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::Results;
use dunlin_cluster::wire::Report;
use dunlin_engine::{Engine, Failure, LastState};
use dunlin_protocol::{Offset, UnitId};

use super::{Member, ScanGroup};
use crate::runner::checkpoint::Saving;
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
        self.collect_with(Vec::new(), context)
    }

    /// `handed` are the last states of the units that the present record has stopped.
    pub(super) fn collect_with(&mut self, handed: Vec<LastState>, context: &mut RunContext) -> usize {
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
        let (mut ended, mut of_parts) = (BTreeSet::new(), Vec::new());
        for (units, states) in self.engine_set.engines().map(Engine::take_ended) {
            ended.extend(units);
            // A part may have been loaded after its stop, and so cannot know whether it has heirs.
            of_parts.extend(states.into_iter().filter(|_| context.is_pipelined));
        }
        if !ended.is_empty() {
            let all: Vec<_> = ended.iter().copied().collect();
            // A unit that is loaded from its last state has to meet its stop again. A part has that in its state.
            for (states, through) in [(handed, self.entry_offset), (of_parts, self.cursor)] {
                states.iter().flat_map(|state| &state.units).for_each(|(unit, _)| _ = ended.remove(unit));
                self.leave(states, through, context);
            }
            let marks: Vec<_> =
                ended.iter().filter_map(|&unit| Some((unit, self.members.get(&unit)?.mark))).collect();
            context.parked.extend(self.remove(&all).into_iter().map(|it| (it.id, it)));
            if !marks.is_empty() {
                context.reports.push(Report::Finished(marks));
            }
        }
        count
    }

    /// Reports last states.
    fn leave(&self, states: Vec<LastState>, through: Offset, context: &mut RunContext) {
        let mut saving = Saving::new(through, Report::LastState);
        for LastState { units, snapshot } in states {
            let saved =
                |(unit, bytes): (UnitId, usize)| Some((unit, self.members.get(&unit)?.mark, bytes as u64));
            saving.add(units.into_iter().filter_map(saved).collect(), snapshot, context);
        }
        if !saving.changed.is_empty() {
            saving.flush(context);
        }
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
