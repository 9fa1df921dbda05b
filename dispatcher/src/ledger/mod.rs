//! All that a writer must know of the log before it appends. It derives from the records alone, so any
//! keeper can take over, and a saved copy stands in for the records that were trimmed. A clone shares its memory
//! with the original.

mod admit;
mod counts;
mod format;
mod producers;
mod relays;
mod standings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use counts::EventCounts;
use dunlin_cluster::log::{
    Body, Checkpoint, Control, LoadCause, Producer, Record, Registry, ResultMark, Results, State,
};
use dunlin_cluster::release::Release;
use dunlin_cluster::wire::{Details, Saved};
use dunlin_protocol::{Offset, RangeSet, Timestamp, UnitId};
use producers::Producers;
pub use producers::Seen;
use relays::Relays;
use serde::{Deserialize, Serialize};
use standings::{Activity, Standings, Summary};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Ledger {
    end: Offset,
    stamp: Timestamp,
    registry: Registry,
    /// One for each live unit of the registry.
    standings: Standings,
    producers: Producers,
    pub relays: Relays,
    #[serde(skip)]
    event_counts: EventCounts,
}

/// How far a unit has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// After its last result in the log.
    pub mark: ResultMark,
    /// Its checkpoint has read everything before this.
    pub through: Offset,
    /// None while it is as it started.
    pub state: Option<StateRecords>,
    /// Its results for everything before this are in the log.
    pub settled: Offset,
    /// Only copies with these semantics report for it. They never go down, so no earlier copy can come back.
    pub semantics: u32,
    /// The offset of the record that last changed them, or 0.
    pub switched_at: Offset,
    #[serde(skip)]
    activity: Activity,
    #[serde(skip)]
    traces: Traces,
}

/// What is kept only to show a unit to operators. Format 2 has none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Traces {
    /// The [`EventCounts`] of its streams at its start, if they are known.
    events_before: Option<Arc<[u64]>>,
    /// The end of the last record with its results, or 0.
    results_end: Offset,
    /// How many of its rows were no results, but went to the other parts of a unit that is cut.
    link_rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRecords {
    /// That of the first part, or else of the checkpoint.
    pub first: Offset,
    pub checkpoint: Offset,
    pub memory_bytes: u64,
}

impl Standing {
    /// The oldest record that the unit would need in order to resume.
    pub fn pin(&self) -> Offset {
        self.state.map_or(self.through, |state| state.first.min(self.through))
    }

    /// How many are in the log.
    pub fn results(&self) -> u64 {
        self.mark.count.saturating_sub(self.traces.link_rows)
    }

    /// Where the unit resumes, given the mark and the state of its checkpoint if it has one.
    pub fn saved(&self, unit: UnitId, checkpoint: Option<(ResultMark, State)>) -> Saved {
        let (&Self { through, semantics, switched_at, .. }, (mark, state)) = (self, checkpoint.unzip());
        let memory_bytes = self.state.map_or(0, |state| state.memory_bytes);
        Saved { unit, through, mark: mark.unwrap_or_default(), state, memory_bytes, semantics, switched_at }
    }

    fn advance(&mut self, through: Offset) {
        (self.through, self.settled) = (through, self.settled.max(through));
    }
}

impl Ledger {
    /// It reflects the records before this offset.
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn stamp(&self) -> Timestamp {
        self.stamp
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn standing(&self, unit: UnitId) -> Option<&Standing> {
        self.standings.by_unit.of_unit(unit)
    }

    /// `start` is the oldest offset that the log retains.
    pub fn details(&self, id: UnitId, start: Offset) -> Option<Details> {
        let (standing, spec) = (self.standing(id)?, &self.registry.unit(id)?.spec);
        let Traces { events_before, results_end, .. } = &standing.traces;
        let counts = self.event_counts.of(spec).zip(events_before.as_deref().unwrap_or_default());
        let events = spec
            .reads
            .iter()
            .zip(counts)
            .map(|(read, (now, before))| (read.stream.clone(), now.saturating_sub(*before)));
        // An earlier release did not note where its results lie.
        let end = if *results_end == 0 && standing.mark.count > 0 { self.end } else { *results_end };
        Some(Details { events: events.collect(), results: start.max(self.registry.beginning(id)?.from)..end })
    }

    pub fn unit_count(&self) -> usize {
        self.standings.by_unit.len()
    }

    /// Of all units, if there are any.
    pub fn summary(&self) -> Option<Summary> {
        self.standings.summary()
    }

    /// The unit that needs the oldest record, and that record.
    pub fn pin(&self) -> Option<(UnitId, Offset)> {
        self.summary().map(|Summary { pin: (offset, unit), .. }| (unit, offset))
    }

    /// The units that need a record before `offset`.
    pub fn pinning(&self, offset: Offset) -> impl Iterator<Item = (UnitId, &Standing)> {
        self.standings.pinning(offset).map(|(&unit, standing)| (unit, standing))
    }

    /// Frees this ledger's registry in favour of an equal one of the same log.
    pub fn share_registry(&mut self, other: &Ledger) {
        if self.registry.revision() == other.registry.revision() {
            self.registry = other.registry.clone();
        }
    }

    pub fn seen(&self, producer: &Producer) -> Seen {
        self.producers.seen(producer)
    }

    /// The record must be the next one. The writer has checked it, so nothing is refused here.
    pub fn apply(&mut self, record: &Record) {
        (self.end, self.stamp) = (record.end(), record.stamp);
        record.events().into_iter().for_each(|events| self.event_counts.add(events));
        match &record.body {
            Body::Tick | Body::StatePart(_) | Body::Barrier => {}
            Body::Input(input) => self.producers.insert(&input.producer, record.offset),
            Body::Relayed(relayed) => self.relays.note_taken(relayed),
            Body::Delivered { to, through } => self.relays.note_delivered(*to, *through),
            Body::Results(results) => {
                self.relays.note_pending(record, results);
                self.count_link_rows(results);
                for run in &results.runs {
                    // No summary depends on a mark.
                    if let Some(standing) = self.standings.by_unit.of_unit_mut(run.unit) {
                        (standing.mark, standing.traces.results_end) = (run.to, self.end);
                    }
                }
            }
            Body::Control(control) => {
                if let Some(LoadCause::Request(producer)) = record.load().map(|load| &load.cause) {
                    self.producers.insert(producer, record.offset);
                }
                self.apply_control(record, control);
            }
            Body::Checkpoint(checkpoint) => self.apply_checkpoint(record.offset, checkpoint),
            Body::Progress { through, units } => {
                self.standings.update(units, |standing| standing.settled = standing.settled.max(*through));
            }
            Body::Semantics { units, semantics } => {
                self.standings
                    .update(units, |it| (it.semantics, it.switched_at) = (*semantics, record.offset));
            }
        }
        self.standings.summarise();
    }

    /// Those are the rows that name no query.
    fn count_link_rows(&mut self, results: &Results) {
        if results.sources.iter().all(|source| !source.query.is_empty()) {
            return;
        }
        let sources = results.event_sources.iter().filter_map(|&at| results.sources.get(at as usize));
        for source in sources.filter(|source| source.query.is_empty()) {
            self.standings
                .by_unit
                .of_unit_mut(source.unit)
                .into_iter()
                .for_each(|it| it.traces.link_rows += 1);
        }
    }

    fn apply_control(&mut self, record: &Record, control: &Control) {
        // A connector goes on from the position of the one that it replaces, which must stay in the log till then.
        let stops = if let Control::Change(change) = control { &change.stops[..] } else { &[] };
        let kept_by = |id: &UnitId| {
            let spec = &self.registry.unit(*id).filter(|unit| unit.spec.is_connector())?.spec;
            Some((spec.queries.clone(), self.standing(*id)?.through))
        };
        let kept: BTreeMap<_, _> = stops.iter().filter_map(kept_by).collect();
        let mut events_before = None;
        for id in self.registry.apply(record) {
            let unit = self.registry.live_unit(id);
            let Some((unit, start)) = unit.and_then(|unit| Some((unit, self.registry.beginning(id)?))) else {
                self.standings.set(id, None);
                continue;
            };
            let inherited = kept.get(&unit.spec.queries).filter(|_| unit.spec.is_connector());
            let through = inherited.map_or(start.from, |&through| through.min(start.from));
            let semantics = self.registry.terms().map_or(Release::FIRST.semantics, |terms| terms.semantics);
            let (mark, activity) = (ResultMark::default(), Activity::of(id, &self.registry));
            // Neighbours mostly read the same streams, and then share one allocation.
            let own = self.event_counts.at(&unit.spec, start.from, self.end);
            events_before = if own == events_before { events_before } else { own };
            let new = Standing {
                mark,
                through,
                state: None,
                settled: start.from,
                semantics,
                switched_at: 0,
                activity,
                traces: Traces { events_before: events_before.clone(), ..Traces::default() },
            };
            self.standings.set(id, Some(Standing { activity, ..self.standing(id).cloned().unwrap_or(new) }));
        }
    }

    fn apply_checkpoint(&mut self, offset: Offset, checkpoint: &Checkpoint) {
        for changed in &checkpoint.changed {
            let Some(mut standing) = self.standing(changed.unit).cloned() else { continue };
            let first = match &changed.state {
                State::Whole(_) => offset,
                State::Parts(parts) => parts.iter().copied().fold(offset, Offset::min),
            };
            standing.state =
                Some(StateRecords { first, checkpoint: offset, memory_bytes: changed.memory_bytes });
            standing.advance(checkpoint.through);
            self.standings.set(changed.unit, Some(standing));
        }
        for (_, units) in &checkpoint.idle {
            self.standings.update(units, |standing| standing.advance(checkpoint.through));
        }
    }

    pub fn among<'a>(&'a self, units: &'a RangeSet) -> impl Iterator<Item = (&'a UnitId, &'a Standing)> {
        units.ranges().iter().flat_map(|&(first, last)| self.standings.between(first, last))
    }
}
