//! Decides what of a node's report enters the log.
//!
//! Any number of nodes may run a unit at once. This is the one place that makes that harmless: a result
//! number that the log has is dropped, a gap is refused, and a checkpoint only ever moves forward. Copies
//! from releases with other semantics would disagree, so only those of one are heard at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Checkpoint, Control, ResultMark, Results, Run, Unit, row_hashes};
use dunlin_cluster::wire::{Denial, Report};
use dunlin_protocol::{Offset, RangeSet, UnitId};

use super::{Ledger, Standing};
use crate::Safeguard;

const DIVERGED: &str = "two copies of it gave different results, which is a fault in Dunlin";

#[derive(Debug, Default)]
pub struct Admission {
    /// To append, in this order.
    pub bodies: Vec<Body>,
    /// See [`Receipt`](dunlin_cluster::wire::Receipt).
    pub stale: Vec<UnitId>,
    pub out_of_step: Vec<UnitId>,
}

impl Admission {
    fn control(&mut self, control: Control) {
        self.bodies.push(Body::Control(Arc::new(control)));
    }

    /// Returns whether a copy with these semantics is heard, and has it load the unit again if not.
    fn hears(&mut self, unit: UnitId, standing: &Standing, semantics: u32) -> bool {
        self.out_of_step.extend((standing.semantics != semantics).then_some(unit));
        standing.semantics == semantics
    }

    fn diverged(&mut self, unit: UnitId, name: &str) {
        tracing::error!("query {} is stopped: {DIVERGED}", name.escape_debug());
        self.control(Control::Failed { unit, cause: DIVERGED.into() });
    }
}

/// The part of a run that the log already has.
struct Overlap {
    /// After the rows that have been passed over.
    mark: ResultMark,
    until: ResultMark,
}

impl Ledger {
    /// A state stored before `horizon` will soon hold up trimming, and is asked for again.
    pub fn admit(&self, report: Report, semantics: u32, horizon: Offset) -> Result<Admission, Denial> {
        let mut admission = Admission::default();
        match report {
            Report::Results(results) => self.admit_results(results, semantics, &mut admission)?,
            Report::Checkpoint(checkpoint) if checkpoint.through > self.end => return Err(Denial::Malformed),
            Report::Checkpoint(checkpoint) => {
                self.admit_checkpoint(&checkpoint, semantics, horizon, &mut admission)
            }
            Report::StatePart(part) => admission.bodies.push(Body::StatePart(part)),
            Report::Progress { through, units } => {
                let is_heard = |(unit, standing): &(&UnitId, &Standing)| {
                    self.is_connector(**unit) || admission.hears(**unit, standing, semantics)
                };
                let units: RangeSet = self.among(&units).filter(is_heard).map(|(unit, _)| unit.0).collect();
                if self.among(&units).any(|(_, standing)| standing.settled < through) {
                    admission.bodies.push(Body::Progress { through, units });
                }
            }
            Report::Finished(units) => {
                // One that an heir waits for must run again, and report its last state.
                let is_donor = |id: UnitId| self.registry.estate(id).is_some_and(|estate| !estate.is_final);
                admission.out_of_step.extend(units.iter().map(|&(id, _)| id).filter(|&id| is_donor(id)));
                let is_done = |(id, mark): &(UnitId, ResultMark)| {
                    self.registry.estate(*id).is_none()
                        && self.registry.live_unit(*id).is_some_and(|unit| unit.stopped)
                        && self.standing(*id).is_some_and(|standing| {
                            (self.is_connector(*id) || admission.hears(*id, standing, semantics))
                                && standing.mark.count >= mark.count
                        })
                };
                let done: Vec<_> = units.into_iter().filter(is_done).map(|(unit, _)| unit).collect();
                if !done.is_empty() {
                    admission.control(Control::Finished(done));
                }
            }
            Report::LastState(checkpoint) if checkpoint.through > self.end => return Err(Denial::Malformed),
            Report::LastState(checkpoint) => self.admit_last_state(&checkpoint, semantics, &mut admission),
            Report::Failed { unit, resumptions, reason } => {
                let is_current =
                    |it: &Unit| it.failure.is_none() && !self.is_final(unit) && it.resumptions == resumptions;
                if let Some(standing) = self.standing(unit)
                    && self.registry.unit(unit).is_some_and(is_current)
                    // A unit may fail before it has been switched, as when it is quarantined.
                    && (self.is_connector(unit) || standing.semantics < semantics || admission.hears(unit, standing, semantics))
                {
                    admission.control(Control::Failed { unit, cause: reason });
                }
            }
            Report::Switch(units) => {
                admission.out_of_step.extend(self.among(&units).map(|(&unit, _)| unit));
                let earlier = self.among(&units).filter(|(_, standing)| standing.semantics < semantics);
                let units: RangeSet = earlier.map(|(unit, _)| unit.0).collect();
                if !units.ranges().is_empty() {
                    admission.bodies.push(Body::Semantics { units, semantics });
                }
            }
        }
        Ok(admission)
    }

    fn is_final(&self, unit: UnitId) -> bool {
        self.registry.estate(unit).is_some_and(|estate| estate.is_final)
    }

    /// The checkpoint and the end go into the log together, so that no other copy's checkpoint comes between them.
    fn admit_last_state(&self, offered: &Checkpoint, semantics: u32, admission: &mut Admission) {
        let (mut taken, mut done) =
            (Checkpoint { through: offered.through, ..Checkpoint::default() }, Vec::new());
        for state in offered.changed.iter().filter(|state| !self.is_final(state.unit)) {
            let is_stopped = self.registry.live_unit(state.unit).is_some_and(|unit| unit.stopped);
            match self
                .standing(state.unit)
                .filter(|it| is_stopped && admission.hears(state.unit, it, semantics))
            {
                Some(standing) if state.mark.count > standing.mark.count => {
                    admission.out_of_step.push(state.unit)
                }
                Some(_) => {
                    taken.changed.extend(self.registry.estate(state.unit).map(|_| state.clone()));
                    done.push(state.unit);
                }
                None => {}
            }
        }
        let heirs = self.heirs_among(&taken);
        admission.bodies.extend((!taken.changed.is_empty()).then(|| Body::Checkpoint(Arc::new(taken))));
        heirs
            .into_iter()
            .chain((!done.is_empty()).then_some(Control::Finished(done)))
            .for_each(|it| admission.control(it));
    }

    /// The record that follows the first checkpoints of heirs.
    fn heirs_among(&self, checkpoint: &Checkpoint) -> Option<Control> {
        let heirs: Vec<_> =
            checkpoint.changed.iter().map(|it| it.unit).filter(|&unit| self.registry.is_heir(unit)).collect();
        (!heirs.is_empty()).then_some(Control::Inherited(heirs))
    }

    /// Connectors give no results, and so have no semantics.
    fn is_connector(&self, unit: UnitId) -> bool {
        self.registry.unit(unit).is_some_and(|unit| unit.spec.is_connector())
    }

    fn admit_results(
        &self,
        results: Arc<Results>,
        semantics: u32,
        admission: &mut Admission,
    ) -> Result<(), Denial> {
        if !results.is_sound() {
            return Err(Denial::Malformed);
        }
        let follows = |run: &Run| {
            self.standing(run.unit).is_some_and(|it| it.mark == run.from && it.semantics == semantics)
        };
        if results.runs.iter().all(follows) || !Safeguard::Deduplication.is_on() {
            admission.bodies.push(Body::Results(results));
            return Ok(());
        }

        let mut overlaps = BTreeMap::new();
        let mut runs = Vec::new();
        for run in &results.runs {
            let standing = self.standing(run.unit).filter(|it| admission.hears(run.unit, it, semantics));
            let Some(held) = standing.map(|standing| standing.mark) else { continue };
            if run.from.count > held.count {
                admission.out_of_step.push(run.unit);
            } else if run.to.count >= held.count {
                overlaps.insert(run.unit, Overlap { mark: run.from, until: held });
                runs.push(Run { from: held, ..*run });
            }
        }
        let units: Vec<_> = results.units().collect();
        let is_repeat = |(unit, hash): (&UnitId, u64)| match overlaps.get_mut(unit) {
            Some(overlap) if overlap.mark.count < overlap.until.count => {
                overlap.mark = overlap.mark.after(hash);
                true
            }
            overlap => overlap.is_none(),
        };
        let repeats: Vec<_> = units.iter().zip(row_hashes(&results.events)).map(is_repeat).collect();
        for (unit, _) in overlaps.extract_if(.., |_, overlap| overlap.mark != overlap.until) {
            admission.diverged(unit, &self.registry.unit_name(unit).unwrap_or_default());
        }
        runs.retain(|run| overlaps.contains_key(&run.unit) && run.to.count > run.from.count);
        if !runs.is_empty() {
            let is_new = |event: usize| !repeats[event] && overlaps.contains_key(&units[event]);
            let event_sources = (0..units.len()).filter(|&e| is_new(e)).map(|e| results.event_sources[e]);
            admission.bodies.push(Body::Results(Arc::new(Results {
                events: results.events.filter(is_new),
                sources: results.sources.clone(),
                event_sources: event_sources.collect(),
                runs,
            })));
        }
        Ok(())
    }

    fn admit_checkpoint(
        &self,
        offered: &Checkpoint,
        semantics: u32,
        horizon: Offset,
        admission: &mut Admission,
    ) {
        let mut taken = Checkpoint { through: offered.through, ..Checkpoint::default() };
        for changed in offered.changed.iter().filter(|it| !self.is_final(it.unit)) {
            match self.standing(changed.unit).filter(|it| admission.hears(changed.unit, it, semantics)) {
                Some(standing) if changed.mark.count > standing.mark.count => {
                    admission.out_of_step.push(changed.unit)
                }
                Some(standing) if standing.through <= offered.through => taken.changed.push(changed.clone()),
                _ => {}
            }
        }
        for (since, units) in &offered.idle {
            let mut advanced = RangeSet::default();
            for (&unit, standing) in
                self.among(units).filter(|(id, it)| it.through < offered.through && !self.is_final(**id))
            {
                if standing.semantics != semantics && !self.is_connector(unit) {
                    admission.out_of_step.push(unit);
                    continue;
                }
                // The stored state serves only if it is from within the stretch in which nothing changed.
                let serves = *since <= standing.through && !self.registry.is_heir(unit);
                if serves {
                    advanced.insert(unit.0);
                }
                if !serves || standing.state.is_some_and(|state| state.first < horizon) {
                    admission.stale.push(unit);
                }
            }
            if !advanced.ranges().is_empty() {
                taken.idle.push((*since, advanced));
            }
        }
        if !taken.changed.is_empty() || !taken.idle.is_empty() {
            let heirs = self.heirs_among(&taken);
            admission.bodies.push(Body::Checkpoint(Arc::new(taken)));
            heirs.into_iter().for_each(|heirs| admission.control(heirs));
        }
    }
}
