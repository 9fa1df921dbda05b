//! Units that stand at one offset of the feed, and so share an engine and a scan.

mod pull;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dunlin_cluster::log::{ResultMark, Results};
use dunlin_cluster::wire::{Entry, EntryKind, Frame, Interest, Report};
use dunlin_engine::{Arrival, Engine};
use dunlin_protocol::{Events, Offset, Timestamp, UnitId};
use dunlin_query::UnitPlan;

use super::activity::Yield;
use super::checkpoint::{Schedule, pause_after_saving_ms};
use super::line::Token;
use super::loader::{self, Joiner};
use super::upgrade::Repeats;
use super::{Assignment, EngineSet, Event, Shared, Usage, results};

/// A step takes between these many events, and fewer the more results they gave last time.
const STEP_EVENTS: (usize, usize) = (16, 8_192);
const STEP_RESULTS: usize = 1 << 15;
/// A busy node may never quite reach the feed's end. After this long, it is enough to pass where it was.
const CATCH_UP_MS: u64 = 2_000;

pub(super) struct Member {
    pub assignment: Assignment,
    pub plan: Arc<UnitPlan>,
    pub mark: ResultMark,
    /// Its last checkpoint, sent or loaded, was through here.
    pub saved_through: Offset,
    pub has_changed: bool,
    pub save_at_ms: u64,
    pub usage: Usage,
    pub results: Yield,
}

struct Piece {
    events: Events,
    origins: Vec<UnitId>,
}

pub(super) struct ScanGroup {
    pub engine_set: EngineSet,
    pub members: BTreeMap<UnitId, Member>,
    pub schedule: Schedule,
    pub repeats: Repeats,
    /// Units that begin further on, by the offset at which they do.
    joiners: BTreeMap<Offset, BTreeMap<UnitId, Joiner>>,
    /// Members that have yet to be called caught up, each with a commit that was fresh since it joined, and when.
    newcomers: BTreeMap<UnitId, Option<(Offset, u64)>>,
    /// All before this is done, once the pieces are.
    cursor: Offset,
    /// What is left of the record at `entry_offset`.
    pieces: VecDeque<Piece>,
    entry_offset: Offset,
    stamp: Timestamp,
    step_events: usize,
    /// They follow each other from the cursor on, and cover the interest. Their entries are reversed.
    frames: VecDeque<Frame>,
    /// None when it has to be worked out again.
    interest: Option<Arc<Interest>>,
    pull: Option<Token>,
    pulls: u64,
    has_grown: bool,
    names_interest_until_ms: u64,
    commit: Offset,
}

impl ScanGroup {
    pub fn new(cursor: Offset, shared: &Shared) -> Self {
        Self {
            engine_set: EngineSet::new(&shared.config.limits, shared.config.thread_pool.clone()),
            members: BTreeMap::new(),
            schedule: Schedule::new(cursor, shared),
            repeats: Repeats::default(),
            joiners: BTreeMap::new(),
            newcomers: BTreeMap::new(),
            cursor,
            pieces: VecDeque::new(),
            entry_offset: 0,
            stamp: Timestamp::MIN,
            step_events: STEP_EVENTS.0,
            frames: VecDeque::new(),
            interest: None,
            pull: None,
            pulls: 0,
            has_grown: false,
            names_interest_until_ms: 0,
            commit: cursor,
        }
    }

    pub fn cursor(&self) -> Offset {
        self.cursor
    }

    pub fn received_end(&self) -> Offset {
        self.frames.back().map_or(self.cursor, |frame| frame.to)
    }

    pub fn lag(&self) -> u64 {
        self.commit.saturating_sub(self.cursor)
    }

    pub fn is_between_records(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.joiners.is_empty()
    }

    fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        let joiners = self.joiners.values().flat_map(BTreeMap::values).map(|joiner| &joiner.assignment);
        self.members.values().map(|member| &member.assignment).chain(joiners)
    }

    pub fn unit_ids(&self) -> Vec<UnitId> {
        self.assignments().map(|assignment| assignment.id).collect()
    }

    /// The joiner's checkpoint must not lie before the cursor.
    pub fn expect(&mut self, joiner: Joiner) {
        self.interest.iter_mut().for_each(|interest| Arc::make_mut(interest).add(&joiner.assignment.spec));
        self.joiners.entry(joiner.through).or_default().insert(joiner.assignment.id, joiner);
        self.has_grown = true;
    }

    pub fn remove(&mut self, units: &[UnitId]) -> Vec<Assignment> {
        let mut removed = Vec::new();
        for unit in units {
            self.newcomers.remove(unit);
            self.repeats.forget(*unit);
            if self.members.contains_key(unit) {
                self.engine_set.remove(*unit);
            }
            let joiner = || {
                self.joiners
                    .values_mut()
                    .find_map(|joiners| joiners.remove(unit))
                    .map(|joiner| joiner.assignment)
            };
            removed.extend(self.members.remove(unit).map(|member| member.assignment).or_else(joiner));
        }
        self.joiners.retain(|_, joiners| !joiners.is_empty());
        self.interest.take_if(|_| !removed.is_empty());
        removed
    }

    pub fn mark_changed(&mut self, units: &[UnitId]) {
        for unit in units {
            self.members
                .entry(*unit)
                .and_modify(|member| member.has_changed = !member.assignment.spec.is_connector());
        }
    }

    /// Both must stand between records, at one offset.
    pub fn merge(&mut self, mut other: ScanGroup, shared: &mut Shared) {
        if other.members.len() > self.members.len() {
            std::mem::swap(self, &mut other);
        }
        other.hang_up(&mut shared.line);
        (self.stamp, self.commit) = (self.stamp.max(other.stamp), self.commit.max(other.commit));
        if self.stamp > Timestamp::MIN {
            [&mut self.engine_set, &mut other.engine_set]
                .into_iter()
                .for_each(|engine_set| engine_set.advance(self.stamp));
        }
        other.note_changes();
        self.interest.iter_mut().for_each(|interest| Arc::make_mut(interest).merge(&other.interest()));
        self.engine_set.absorb(other.engine_set);
        self.members.extend(other.members);
        self.repeats.merge(other.repeats);
        self.newcomers.extend(other.newcomers);
        other.joiners.into_values().flat_map(BTreeMap::into_values).for_each(|joiner| self.expect(joiner));
        self.has_grown = true;
        self.collect(shared);
    }

    /// Runs a bounded number of events from before `limit`. Returns whether it got anywhere.
    pub fn run(&mut self, limit: Offset, shared: &mut Shared) -> bool {
        self.drop_narrow_frames(shared);
        let (mut events, mut has_moved) = (0, false);
        while events < self.step_events {
            if let Some(piece) = self.pieces.pop_front() {
                shared.quarantine.enter(self.entry_offset);
                self.engine_set.push(&piece.events, Arrival::At(self.stamp), &piece.origins);
                events += piece.events.len();
                if self.pieces.is_empty() {
                    self.engine_set.engines().for_each(Engine::end_record);
                }
            } else if self.advance(limit, shared) {
                events += 1;
            } else {
                break;
            }
            has_moved = true;
        }
        if has_moved {
            let (least, most) = STEP_EVENTS;
            let wanted = events * STEP_RESULTS / self.collect(shared).max(1);
            self.step_events = wanted.min(2 * self.step_events).clamp(least, most);
            shared.quarantine.leave();
        }
        has_moved
    }

    /// Takes up the next entry, or finishes a frame. Returns false if there is nothing before `limit`.
    fn advance(&mut self, limit: Offset, shared: &mut Shared) -> bool {
        let Some(frame) = self.frames.front_mut().filter(|_| self.cursor < limit) else { return false };
        let entry = frame.entries.pop_if(|entry| entry.offset < limit);
        let next = frame.entries.last().map_or(frame.to, |entry| entry.offset);
        let finished = self
            .frames
            .pop_front_if(|frame| entry.is_none() && frame.entries.is_empty() && frame.to <= limit);
        self.cursor = self.cursor.max(next.min(limit));
        let offset = entry.as_ref().map_or(self.cursor, |entry| entry.offset);
        self.admit(offset, shared);
        while let Some(stamp) = self.repeats.due(offset) {
            self.stamp = self.stamp.max(stamp);
            self.engine_set.advance(self.stamp);
            self.collect(shared);
            self.repeats.pass(&mut self.members);
        }
        if let Some(entry) = entry {
            self.take_up(entry, shared);
        } else if let Some(frame) = finished.filter(|frame| frame.fresh) {
            self.note_fresh(frame.commit, shared);
        }
        true
    }

    fn admit(&mut self, offset: Offset, shared: &mut Shared) {
        let due =
            self.joiners.extract_if(..=offset, |_, _| true).flat_map(|(_, joiners)| joiners.into_values());
        let groups = loader::by_snapshot(due, |it| {
            (it.state.as_ref(), self.engine_set.assign(it.assignment.id, &it.plan))
        });
        let units = groups.iter().flat_map(|(_, joiners)| joiners).map(|joiner| joiner.assignment.id);
        let sharing: Vec<_> =
            units.filter_map(|unit| Some((unit, self.engine_set.sharing(unit)?.clone()))).collect();
        if !sharing.is_empty() {
            shared.line.tell(Event::Sharing(sharing));
        }
        for (engine, joiners) in groups {
            let outcomes = loader::enter(&joiners, self.engine_set.engine(engine));
            for (joiner, outcome) in joiners.into_iter().zip(outcomes) {
                let unit = joiner.assignment.id;
                match outcome {
                    Ok(()) => self.add_member(joiner, shared.now_ms),
                    Err(reason) => {
                        self.engine_set.remove(unit);
                        shared.outbox.push(Report::Failed { unit, reason });
                    }
                }
            }
        }
    }

    fn add_member(&mut self, Joiner { assignment, plan, through, mark, state, logged }: Joiner, now_ms: u64) {
        let (unit, state_bytes) = (assignment.id, state.map_or(0, |state| state.len() as u64));
        self.repeats.expect(unit, logged.as_deref().unwrap_or_default());
        let member = Member {
            assignment,
            plan,
            mark,
            saved_through: through,
            // Only a checkpoint of this release tells the next owner that the unit is no longer inherited.
            has_changed: logged.is_some(),
            save_at_ms: now_ms + pause_after_saving_ms(state_bytes),
            usage: Usage { state_bytes, ..Usage::default() },
            results: Yield::after(mark.count),
        };
        self.members.insert(unit, member);
        self.newcomers.insert(unit, None);
    }

    fn take_up(&mut self, entry: Entry, shared: &mut Shared) {
        (self.entry_offset, self.stamp) = (entry.offset, self.stamp.max(entry.stamp));
        shared.quarantine.rehearse_if_suspect(&entry, self, &shared.config.limits);
        if let EntryKind::Events { events, origins } = entry.kind {
            shared.meter.count(entry.offset, &events);
            let mut origins = origins.chunks(self.step_events);
            let piece = |events| Piece { events, origins: origins.next().unwrap_or_default().to_vec() };
            self.pieces = events.chunks(self.step_events).into_iter().map(piece).collect();
            return;
        }
        shared.quarantine.enter(entry.offset);
        self.engine_set.advance(self.stamp);
        match entry.kind {
            EntryKind::Stop(units) => {
                units.into_iter().for_each(|unit| self.engine_set.stop(unit));
                self.collect(shared);
            }
            EntryKind::Barrier => {
                self.collect(shared);
                let units = self.members.keys().map(|unit| unit.0).collect();
                shared.outbox.push(Report::Progress { through: entry.offset + 1, units });
            }
            EntryKind::Tick | EntryKind::Events { .. } => {}
        }
    }

    fn note_fresh(&mut self, commit: Offset, shared: &mut Shared) {
        let (cursor, now_ms) = (self.cursor, shared.now_ms);
        let caught_up = self.newcomers.extract_if(.., |_, goal| {
            let (goal, set_at_ms) = *goal.get_or_insert((commit, now_ms));
            cursor >= commit || (cursor >= goal && now_ms >= set_at_ms + CATCH_UP_MS)
        });
        let units: Vec<_> = caught_up.map(|(unit, _)| unit).collect();
        if !units.is_empty() {
            shared.line.tell(Event::CaughtUp(units));
        }
    }

    fn take_results(&mut self) -> Vec<Vec<Results>> {
        let package = |members: &BTreeMap<UnitId, Member>, output| {
            results::package(output, |unit| {
                members.get(&unit).map(|member| (&member.assignment, member.mark))
            })
        };
        if self.repeats.is_empty() {
            return self.engine_set.harvest(|engine| package(&self.members, engine.take_output()));
        }
        let without_repeats = |output| {
            let output = self.repeats.without(output, &mut self.members);
            package(&self.members, output)
        };
        self.engine_set.harvest(Engine::take_output).into_iter().map(without_repeats).collect()
    }

    /// Reports the engine's results, failures and ends, and returns how many results there were.
    fn collect(&mut self, shared: &mut Shared) -> usize {
        let mut count = 0;
        for results in self.take_results().into_iter().flatten() {
            count += results.event_sources.len();
            for run in &results.runs {
                self.members
                    .entry(run.unit)
                    .and_modify(|member| (member.mark, member.has_changed) = (run.to, true));
            }
            shared.outbox.push(Report::Results(Arc::new(results)));
        }
        for failure in self.engine_set.engines().flat_map(Engine::take_failures).collect::<Vec<_>>() {
            tracing::warn!("unit {} has failed: {}", failure.unit.0, failure.reason.escape_debug());
            self.remove(&[failure.unit]);
            shared.outbox.push(Report::Failed { unit: failure.unit, reason: failure.reason });
        }
        let ended: Vec<_> = self.engine_set.engines().flat_map(Engine::take_ended).collect();
        if !ended.is_empty() {
            let marks =
                ended.iter().filter_map(|&unit| Some((unit, self.members.get(&unit)?.mark))).collect();
            self.remove(&ended);
            shared.outbox.push(Report::Finished(marks));
        }
        count
    }

    pub fn note_changes(&mut self) {
        let changed: Vec<_> = self.engine_set.engines().flat_map(Engine::take_changed).collect();
        self.mark_changed(&changed);
    }
}
