//! Keeps a cut-off node detecting: has the runner play its spool to copies of the units that it concerns,
//! and holds their results for subscribers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::{Body, Record, Start, State};
use dunlin_cluster::wire::{Answer, Call, Denial, Saved};
use dunlin_protocol::{FeedId, Offset, Page, ReadFrom, StreamName, UnitId, UnitSpec, hash};

use super::Peer;
use super::calls::Purpose;
use crate::runner::{Assignment, Command, ShadowCommand, ShadowEvent, Understudy};

const MAX_UNITS: usize = 100_000;
const MAX_RESULT_BYTES: usize = 32 << 20;
const STATES_PATIENCE_MS: u64 = 1_000;
const CLOCK_INTERVAL_MS: u64 = 100;
const NAMED_SKIPS: usize = 20;
/// Set in the ids of units that the log has not started.
const UNSTARTED: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct Tentative {
    episodes: BTreeMap<FeedId, Episode>,
    /// The feeds whose last command the runner has yet to answer.
    playing: BTreeSet<FeedId>,
    /// The newest results, under offsets that count only here.
    results: VecDeque<(Record, usize)>,
    result_bytes: usize,
    end: Offset,
}

/// Lasts from the first event that is spooled until the spool has drained.
#[derive(Default)]
struct Episode {
    /// The position in the spool.
    played: Offset,
    streams: BTreeSet<Arc<str>>,
    /// How many streams, which catalog and which registry the cast was chosen for.
    cast_for: (usize, u64, u64),
    cast: BTreeSet<UnitId>,
    leaving: Vec<UnitId>,
    entering: BTreeMap<UnitId, Understudy>,
    /// The entering units whose state is one part, by its offset. The first is being asked for.
    parts: BTreeMap<Offset, Vec<UnitId>>,
    states_until_ms: u64,
    clock_at_ms: u64,
    skipped: BTreeSet<String>,
}

impl Tentative {
    pub fn position(&self, from: ReadFrom) -> Offset {
        match from {
            ReadFrom::Start => 0,
            ReadFrom::At(offset) => offset.min(self.end),
            ReadFrom::End => self.end,
        }
    }

    pub fn page(&self, stream: &StreamName, from: Offset) -> Page {
        let first = self.results.partition_point(|(record, _)| record.end() <= from);
        let slices = self
            .results
            .range(first..)
            .flat_map(|(record, _)| dunlin_dispatcher::slices(record, stream, from));
        Page { slices: slices.collect(), next: self.end }
    }

    pub fn warning(&self) -> Option<String> {
        let skipped: BTreeSet<_> = self.episodes.values().flat_map(|episode| &episode.skipped).collect();
        skipped.first()?;
        let names: Vec<_> = skipped.iter().take(NAMED_SKIPS).map(|name| name.as_str()).collect();
        let more = if skipped.len() > names.len() {
            format!(" and {} more", skipped.len() - names.len())
        } else {
            String::new()
        };
        Some(format!(
            "these queries give no tentative results, as their state is out of reach or over budget: {}{more}",
            names.join(", ")
        ))
    }
}

impl Episode {
    /// Returns whether the answer has led anywhere.
    fn take_states(&mut self, answer: Result<Answer, Denial>) -> bool {
        let mut states = Vec::new();
        match answer {
            Ok(Answer::States { saved, .. }) => {
                for Saved { unit, state, .. } in saved {
                    match state {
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

    fn skip(&mut self, Assignment { spec, start, .. }: &Assignment) {
        self.skipped.extend(spec.queries.iter().map(|query| format!("{}/{query}", start.app)));
    }
}

impl Peer {
    pub(super) fn advance_tentative(&mut self, feed: FeedId) -> io::Result<()> {
        if self.tentative.playing.contains(&feed) {
            return Ok(());
        }
        if self.intakes[feed].spool.is_empty() {
            if self.tentative.episodes.remove(&feed).is_some() {
                self.calls.cancel(feed, Purpose::Tentative);
                self.command(Command::Shadow(feed, ShadowCommand::End));
            }
        } else if self.is_node() && self.calls.is_cut_off(feed) {
            let mut episode = self.tentative.episodes.remove(&feed).unwrap_or_default();
            let played = self.play(feed, &mut episode);
            self.tentative.episodes.insert(feed, episode);
            played?;
        }
        Ok(())
    }

    fn play(&mut self, feed: FeedId, episode: &mut Episode) -> io::Result<()> {
        let now_ms = self.now.ms;
        if now_ms < episode.states_until_ms {
            return Ok(());
        }
        self.calls.cancel(feed, Purpose::Tentative);
        episode.parts.clear();
        let spool = &mut self.intakes[feed].spool;
        let records = spool.read(episode.played.max(spool.waiting().start))?;
        let batches = records.iter().filter_map(|record| record.events()).flat_map(|events| events.batches());
        episode.streams.extend(batches.map(|batch| batch.schema().stream.name.clone()));
        let cast_for =
            (episode.streams.len(), self.tables.catalog.table.digest(), self.registries.revision(feed));
        if std::mem::replace(&mut episode.cast_for, cast_for) != cast_for {
            self.recast(feed, episode);
            if self.ask_for_states(feed, episode) {
                episode.states_until_ms = now_ms + STATES_PATIENCE_MS;
                return Ok(());
            }
        }
        if records.is_empty() && episode.entering.is_empty() && now_ms < episode.clock_at_ms {
            return Ok(());
        }
        (episode.played, episode.clock_at_ms) =
            (records.last().map_or(episode.played, |last| last.end()), now_ms + CLOCK_INTERVAL_MS);
        let now = (records.is_empty() && self.intakes[feed].is_idle()).then_some(self.now.wall);
        let (leaving, entering) =
            (std::mem::take(&mut episode.leaving), std::mem::take(&mut episode.entering));
        self.tentative.playing.insert(feed);
        self.command(Command::Shadow(
            feed,
            ShadowCommand::Play { leaving, entering: entering.into_values().collect(), records, now },
        ));
        Ok(())
    }

    /// The units that would run if the log had applied the catalog.
    fn intended_units(&self, feed: FeedId) -> Vec<Assignment> {
        let registry = &self.registries[feed].state;
        let pending: BTreeMap<_, _> = self
            .pending_edits(feed)
            .map(|(app, edit)| (app, edit.definition.as_ref()))
            .filter(|(app, new)| new.is_none_or(|new| self.registries.main().vet(app, new).is_ok()))
            .collect();
        let mut units = Vec::new();
        let running = |state: &dunlin_cluster::log::AppState| {
            state.units.iter().filter_map(|&id| self.assignment(id)).collect::<Vec<_>>()
        };
        units.extend(
            registry
                .apps()
                .filter(|(app, _)| !pending.contains_key(app))
                .flat_map(|(_, state)| running(state)),
        );
        for (app, definition) in pending.into_iter().filter_map(|(app, definition)| Some((app, definition?)))
        {
            let old = registry.app(app).map(running).unwrap_or_default();
            let kept: BTreeMap<_, _> =
                old.iter().map(|unit| ((unit.spec.fingerprint, &unit.spec.queries), unit)).collect();
            let start = Arc::new(Start {
                app: app.clone(),
                prelude: definition.prelude.clone(),
                receiver: self.me,
                from: 0,
                stamp: self.now.wall,
            });
            units.extend(definition.units.iter().filter(|spec| spec.feed == feed).map(|spec| {
                let names = spec.queries.iter().chain([app]).map(|name| hash::bytes(name.as_bytes()));
                let id = UnitId(names.fold(spec.fingerprint as u64, hash::mix) | UNSTARTED);
                let new = || Assignment { id, spec: spec.clone(), start: start.clone() };
                kept.get(&(spec.fingerprint, &spec.queries)).map_or_else(new, |&unit| unit.clone())
            }));
        }
        units
    }

    /// Chooses the units that the spooled streams reach, directly or through other units.
    fn recast(&self, feed: FeedId, episode: &mut Episode) {
        let (mut others, mut streams, mut cast) =
            (self.intended_units(feed), episode.streams.clone(), BTreeSet::new());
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
                if cast.len() >= MAX_UNITS {
                    episode.skip(&assignment);
                } else if cast.insert(assignment.id) && !episode.cast.contains(&assignment.id) {
                    let state = (assignment.id.0 & UNSTARTED != 0).then_some(None);
                    episode.entering.insert(assignment.id, Understudy { assignment, state });
                }
            }
        }
        episode.leaving.extend(episode.cast.difference(&cast));
        episode.entering.retain(|unit, _| cast.contains(unit));
        episode.cast = cast;
    }

    /// Asks a keeper on this side for the checkpoints that are lacking. Returns whether it did.
    fn ask_for_states(&mut self, feed: FeedId, episode: &Episode) -> bool {
        if let Some(&part) = episode.parts.keys().next() {
            self.call(feed, Purpose::Tentative, Call::StatePart(part), false);
            return true;
        }
        let lacking = episode
            .entering
            .iter()
            .filter(|(id, unit)| unit.state.is_none() && !self.ownership.owned.contains_key(id));
        let units: Vec<_> = lacking.map(|(&id, _)| id).collect();
        let mut keepers = self.segment(feed).into_iter().flat_map(|segment| &segment.keepers);
        let is_worthwhile =
            !units.is_empty() && keepers.any(|&keeper| self.membership.alive(keeper).is_some());
        if is_worthwhile {
            self.call(feed, Purpose::Tentative, Call::States(units), false);
        }
        is_worthwhile
    }

    pub(super) fn on_tentative_states(&mut self, feed: FeedId, answer: Result<Answer, Denial>) {
        let Some(mut episode) = self.tentative.episodes.remove(&feed) else { return };
        let has_gained = episode.take_states(answer);
        if !(has_gained && self.ask_for_states(feed, &episode)) {
            episode.states_until_ms = 0;
        }
        self.tentative.episodes.insert(feed, episode);
    }

    pub(super) fn on_shadow(&mut self, feed: FeedId, event: ShadowEvent) -> io::Result<()> {
        let tentative = &mut self.tentative;
        tentative.playing.remove(&feed);
        if let Some(episode) = tentative.episodes.get_mut(&feed) {
            event.skipped.iter().for_each(|unit| episode.skip(unit));
        }
        for results in event.results {
            let bytes = results.events.size_bytes();
            let record = Record {
                offset: tentative.end,
                stamp: self.now.wall,
                body: Body::Results(Arc::new(results)),
            };
            (tentative.end, tentative.result_bytes) = (record.end(), tentative.result_bytes + bytes);
            tentative.results.push_back((record, bytes));
        }
        while let Some((_, bytes)) =
            tentative.results.pop_front_if(|_| tentative.result_bytes > MAX_RESULT_BYTES)
        {
            tentative.result_bytes -= bytes;
        }
        self.advance_tentative(feed)
    }
}
