//! One stretch of time in which a feed's spool is played to copies of units.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{AppState, Body, Lineage, PlannedHeir, Producer, QueryKey, Record, Start, State};
use dunlin_cluster::wire::{Answer, Call, Denial, Saved};
use dunlin_dispatcher::Spool;
use dunlin_protocol::{FeedId, Offset, UnitId, UnitSpec, hash};

use super::Sources;
use crate::peer::calls::Purpose;
use crate::peer::catalog::Catalog;
use crate::peer::effects::{Effect, Effects};
use crate::peer::view::ClusterView;
use crate::runner::{Assignment, Descent, ShadowCommand, ShadowUnit};

const MAX_UNITS: usize = 100_000;
/// A client that repeats a batch does so soon.
const REMEMBERED_BATCHES: usize = 1_024;
const STATES_PATIENCE_MS: u64 = 1_000;
const CLOCK_INTERVAL_MS: u64 = 100;
/// Set in the ids of units that the log has not started.
const UNSTARTED: u64 = 1 << 63;

/// Lasts from the first event that is spooled until the spool has drained.
#[derive(Default)]
pub(super) struct Episode {
    /// The position in the spool.
    played: Offset,
    /// The names of the last batches that were played.
    recent: VecDeque<Producer>,
    streams: BTreeSet<Arc<str>>,
    /// How many streams, which catalog and which registry the copies were chosen for.
    chosen_for: (usize, u64, u64),
    /// The units that have a copy.
    copied: BTreeSet<UnitId>,
    leaving: Vec<UnitId>,
    entering: BTreeMap<UnitId, ShadowUnit>,
    /// The entering units whose state is one part, by its offset. The first is being asked for.
    parts: BTreeMap<Offset, Vec<UnitId>>,
    states_until_ms: u64,
    clock_at_ms: u64,
    pub skipped: BTreeSet<String>,
}

impl Episode {
    /// Returns whether the answer has led anywhere.
    fn take_states(&mut self, answer: Result<Answer, Denial>) -> bool {
        let mut states = Vec::new();
        match answer {
            Ok(Answer::States { saved, .. }) => {
                for Saved { unit, state, .. } in saved {
                    match state {
                        // An heir without a checkpoint is not as it started.
                        None if self
                            .entering
                            .get(&unit)
                            .is_some_and(|it| !it.assignment.donors().is_empty()) => {}
                        None => states.push((unit, None)),
                        Some(State::Whole(bytes)) => states.push((unit, Some(Arc::new(bytes.into_vec())))),
                        // A shared state is stored in parts even if it is small.
                        Some(State::Parts(parts)) if let [part] = parts[..] => {
                            self.parts.entry(part).or_default().push(unit);
                        }
                        Some(State::Parts(_)) => {}
                    }
                }
            }
            Ok(Answer::StatePart(part)) => {
                let (state, units) = (Arc::new(part.to_vec()), self.parts.pop_first().unwrap_or_default().1);
                states.extend(units.into_iter().map(|unit| (unit, Some(state.clone()))));
            }
            _ => return false,
        }
        let mut has_gained = !self.parts.is_empty();
        for (unit, state) in states {
            let Some(unit) = self.entering.get_mut(&unit) else { continue };
            (unit.state, has_gained) = (Some(state), true);
        }
        has_gained
    }

    pub fn skip(&mut self, Assignment { spec, start, .. }: &Assignment) {
        self.skipped.extend(spec.queries.iter().map(|query| format!("{}/{query}", start.app)));
    }

    /// What the runner should do next, if anything. Time moves only while the intake `is_idle`.
    pub fn play(
        &mut self,
        feed: FeedId,
        spool: &mut Spool,
        is_idle: bool,
        context: Sources<'_>,
        effects: &mut Effects,
    ) -> io::Result<Option<ShadowCommand>> {
        let Sources { view, catalog, .. } = context;
        if view.now.ms < self.states_until_ms {
            return Ok(None);
        }
        effects.push(Effect::Cancel(feed, Purpose::Tentative));
        self.parts.clear();
        let mut records = spool.read(self.played.max(spool.waiting().start))?;
        let batches = records.iter().filter_map(|record| record.events()).flat_map(|events| events.batches());
        self.streams.extend(batches.map(|batch| batch.schema().stream.name.clone()));
        let chosen_for = (self.streams.len(), catalog.table().digest(), view.feeds.revision(feed));
        if std::mem::replace(&mut self.chosen_for, chosen_for) != chosen_for {
            self.choose(intended_units(feed, view, catalog));
            if self.ask_for_states(feed, context, effects) {
                self.states_until_ms = view.now.ms + STATES_PATIENCE_MS;
                return Ok(None);
            }
        }
        if records.is_empty() && self.entering.is_empty() && view.now.ms < self.clock_at_ms {
            return Ok(None);
        }
        self.played = records.last().map_or(self.played, |last| last.end());
        self.clock_at_ms = view.now.ms + CLOCK_INTERVAL_MS;
        let now = (records.is_empty() && is_idle).then_some(view.now.wall);
        records.retain(|record| self.note_first_time(record));
        let (leaving, entering) = (std::mem::take(&mut self.leaving), std::mem::take(&mut self.entering));
        let tables = view.feeds.main().all_loaded().map(|loaded| loaded.rows.clone()).collect();
        Ok(Some(ShadowCommand::Play {
            leaving,
            entering: entering.into_values().collect(),
            records,
            tables,
            now,
        }))
    }

    /// A batch that a client has sent again is in the spool twice. The log takes it once, and so must the copies.
    fn note_first_time(&mut self, record: &Record) -> bool {
        let Body::Input(input) = &record.body else { return true };
        if self.recent.contains(&input.producer) {
            return false;
        }
        if self.recent.len() == REMEMBERED_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(input.producer.clone());
        true
    }

    /// Chooses the units that the spooled streams reach, directly or through other units.
    fn choose(&mut self, mut others: Vec<Assignment>) {
        let (mut streams, mut copied) = (self.streams.clone(), BTreeSet::new());
        loop {
            let is_reached = |spec: &UnitSpec| {
                !spec.is_connector() && spec.reads.iter().any(|read| streams.contains(&read.stream))
            };
            let reached: Vec<_> = others.extract_if(.., |unit| is_reached(&unit.spec)).collect();
            if reached.is_empty() {
                break;
            }
            for assignment in reached {
                streams.extend(assignment.spec.writes.iter().cloned());
                if copied.len() >= MAX_UNITS {
                    self.skip(&assignment);
                } else if copied.insert(assignment.id) && !self.copied.contains(&assignment.id) {
                    self.enter(assignment);
                }
            }
        }
        self.leaving.extend(self.copied.difference(&copied));
        let heirs = self.entering.values().filter(|it| it.inherits && copied.contains(&it.assignment.id));
        let donors: BTreeSet<_> = heirs.flat_map(|it| it.assignment.donors()).map(|donor| donor.id).collect();
        self.entering.retain(|unit, _| copied.contains(unit) || donors.contains(unit));
        self.copied = copied;
    }

    fn enter(&mut self, assignment: Assignment) {
        let is_pending = assignment.id.0 & UNSTARTED != 0;
        let inherits = is_pending && assignment.descent.is_some();
        for donor in assignment.donors().iter().filter(|donor| inherits && !self.copied.contains(&donor.id)) {
            self.entering.entry(donor.id).or_insert(ShadowUnit {
                assignment: donor.clone(),
                state: None,
                inherits: false,
            });
        }
        self.entering
            .insert(assignment.id, ShadowUnit { assignment, state: is_pending.then_some(None), inherits });
    }

    /// Asks a keeper on this side for the checkpoints that are lacking. Returns whether it did.
    fn ask_for_states(
        &self,
        feed: FeedId,
        Sources { view, placement, .. }: Sources<'_>,
        effects: &mut Effects,
    ) -> bool {
        if let Some(&part) = self.parts.keys().next() {
            effects.call(feed, Purpose::Tentative, Call::StatePart(part));
            return true;
        }
        let lacking = self.entering.iter().filter(|(id, unit)| unit.state.is_none() && !placement.owns(**id));
        let units: Vec<_> = lacking.map(|(&id, _)| id).collect();
        let mut keepers = view.feeds.segment(feed).into_iter().flat_map(|segment| &segment.keepers);
        let is_worthwhile =
            !units.is_empty() && keepers.any(|&keeper| view.membership.alive(keeper).is_some());
        if is_worthwhile {
            effects.call(feed, Purpose::Tentative, Call::States(units));
        }
        is_worthwhile
    }

    pub fn on_states(
        &mut self,
        feed: FeedId,
        answer: Result<Answer, Denial>,
        context: Sources<'_>,
        effects: &mut Effects,
    ) {
        if !(self.take_states(answer) && self.ask_for_states(feed, context, effects)) {
            self.states_until_ms = 0;
        }
    }
}

/// The units that would run if the log had applied the catalog.
fn intended_units(feed: FeedId, view: &ClusterView, catalog: &Catalog) -> Vec<Assignment> {
    let Some(registry) = view.feeds.registry(feed) else { return Vec::new() };
    let pending: BTreeMap<_, _> = catalog
        .pending_edits(feed, &view.feeds)
        .filter(|(app, edit)| {
            edit.definition.as_ref().is_none_or(|new| view.feeds.main().vet(app, new).is_ok())
        })
        .collect();
    let mut units = Vec::new();
    let running =
        |state: &AppState| state.units.iter().filter_map(|&id| view.feeds.assignment(id)).collect::<Vec<_>>();
    units.extend(
        registry.apps().filter(|(app, _)| !pending.contains_key(app)).flat_map(|(_, state)| running(state)),
    );
    for (app, edit) in pending {
        let Some(definition) = &edit.definition else { continue };
        let old = registry.app(app).map(running).unwrap_or_default();
        let kept: BTreeMap<_, _> =
            old.iter().map(|unit| ((unit.spec.fingerprint, &unit.spec.queries), unit)).collect();
        let by_query: BTreeMap<_, _> =
            old.iter().flat_map(|unit| QueryKey::all_of(&unit.spec).map(move |key| (key, unit))).collect();
        let start = Arc::new(Start {
            app: app.clone(),
            prelude: definition.prelude.clone(),
            receiver: view.me,
            from: 0,
            stamp: view.now.wall,
        });
        units.extend(definition.units.iter().filter(|spec| spec.feed == feed).map(|spec| {
            let names = spec.queries.iter().chain([app]).map(|name| hash::bytes(name.as_bytes()));
            let id = UnitId(names.fold(spec.fingerprint as u64, hash::mix) | UNSTARTED);
            let new = || {
                let planned = edit.options.succession.as_ref().and_then(|plan| plan.heir(spec));
                let descent = planned.map(|heir| Arc::new(descent(heir, &by_query)));
                Assignment { descent, ..Assignment::new(id, spec.clone(), start.clone()) }
            };
            kept.get(&(spec.fingerprint, &spec.queries)).map_or_else(new, |&unit| unit.clone())
        }));
    }
    units
}

/// No warmer runs before the log has the edit, so a unit that needs one waits for an id that no copy has.
fn descent(heir: &PlannedHeir, by_query: &BTreeMap<QueryKey, &Assignment>) -> Descent {
    let donors: Vec<_> =
        heir.predecessors.iter().filter_map(|key| by_query.get(key)).map(|&it| it.clone()).collect();
    let lineage = Lineage {
        predecessors: donors.iter().map(|donor| donor.id).collect(),
        formers: heir.formers.clone(),
        warmer: heir.is_warmed.then_some(UnitId(UNSTARTED)),
        ..Lineage::default()
    };
    Descent { lineage: Arc::new(lineage), donors }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::fixture::{self, node};

    #[test]
    fn only_the_units_that_the_spooled_streams_reach_are_copied_and_each_once() {
        let mut view = fixture::view(&[node(1)]);
        let units = fixture::start_units(&mut view, 2);
        let assignments =
            |units: &[UnitId]| units.iter().filter_map(|&id| view.feeds.assignment(id)).collect();
        let mut episode = Episode { streams: ["Other".into()].into(), ..Episode::default() };
        episode.choose(assignments(&units));
        assert!(episode.entering.is_empty());

        episode.streams.insert("In".into());
        episode.choose(assignments(&units));
        assert_eq!(Vec::from_iter(std::mem::take(&mut episode.entering).into_keys()), units);
        episode.choose(assignments(&units[..1]));
        assert_eq!((episode.entering.len(), &episode.leaving[..]), (0, &units[1..]));
    }
}
