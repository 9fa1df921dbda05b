//! Units that stand at one offset of the feed, and so share an engine and a scan.

mod collect;
mod progress;
mod pull;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dunlin_cluster::log::{QueryLimits, ResultMark};
use dunlin_cluster::wire::{Entry, EntryKind, Frame, Interest, Report};
use dunlin_engine::{Arrival, Engine};
use dunlin_protocol::{Events, Offset, Timestamp, UnitId};
use dunlin_query::UnitPlan;

use super::activity::{RateMeter, ResultRate};
use super::channel::Token;
use super::checkpoint::{Schedule, pause_after_saving_ms};
use super::isolation::LastCostly;
use super::loader::{self, Joiner};
use super::semantics::Repeats;
use super::{Assignment, EngineSet, Event, RunContext, Usage, engine_limits};

/// A step takes up to this many events, and fewer the more results and effort they took last time.
const STEP_EVENTS: usize = 8_192;
const FIRST_STEP_EVENTS: usize = 16;
const STEP_RESULTS: usize = 1 << 15;
/// Roughly in nanoseconds.
const STEP_EFFORT: u64 = 20_000_000;
const EFFORT_PER_PUSH: u64 = 2_000;
/// Any event may turn out to match every unit, so events times units bounds the results of a step.
const STEP_MATCHES: usize = 1 << 24;
/// A record is cut into at most so many pieces at a time.
const MAX_PIECES: usize = 64;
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
    pub results: ResultRate,
    pub last_costly: LastCostly,
}

struct Piece {
    events: Events,
    origins: Vec<UnitId>,
}

pub(super) struct ScanGroup {
    pub engine_set: EngineSet,
    pub limits: QueryLimits,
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
    /// Units that have left since then. An interest that is too wide does no harm, so it is kept until they are many.
    departures: usize,
    pull: Option<Token>,
    pulls: u64,
    has_grown: bool,
    names_interest_until_ms: u64,
    commit: Offset,
}

impl ScanGroup {
    pub fn new(cursor: Offset, limits: QueryLimits, context: &RunContext) -> Self {
        let mut engine_set = EngineSet::new(&engine_limits(limits), context.config.thread_pool.clone());
        let step_budget = (!context.is_slow_lane()).then_some(context.config.isolation.step_budget);
        engine_set.set_bounds(&engine_limits(limits), step_budget);
        Self {
            engine_set,
            limits,
            members: BTreeMap::new(),
            schedule: Schedule::new(cursor, context),
            repeats: Repeats::default(),
            joiners: BTreeMap::new(),
            newcomers: BTreeMap::new(),
            cursor,
            pieces: VecDeque::new(),
            entry_offset: 0,
            stamp: Timestamp::MIN,
            step_events: FIRST_STEP_EVENTS,
            frames: VecDeque::new(),
            interest: None,
            departures: 0,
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
        self.departures += removed.len();
        if self.departures > self.members.len() / 16 {
            (self.interest, self.departures) = (None, 0);
        }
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
    pub fn merge(&mut self, mut other: ScanGroup, context: &mut RunContext) {
        if other.members.len() > self.members.len() {
            std::mem::swap(self, &mut other);
        }
        other.hang_up(&mut context.channel);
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
        self.collect(context);
    }

    /// Runs a bounded number of events from before `limit`. Returns the effort, if it got anywhere.
    pub fn run(&mut self, limit: Offset, rates: &mut RateMeter, context: &mut RunContext) -> Option<u64> {
        self.drop_narrow_frames(context);
        let piece_events = if context.is_slow_lane() { 1 } else { self.step_events };
        let (mut events, mut effort) = (0, 0);
        while events < self.step_events && effort < STEP_EFFORT {
            if let Some(piece) = self.next_piece(piece_events) {
                context.quarantine.enter(self.entry_offset);
                self.engine_set.push(&piece.events, Arrival::At(self.stamp), &piece.origins);
                events += piece.events.len();
                if self.pieces.is_empty() {
                    self.engine_set.engines().for_each(Engine::end_record);
                }
            } else if self.advance(limit, rates, context) {
                events += 1;
            } else {
                break;
            }
            effort += EFFORT_PER_PUSH + self.engine_set.engines().map(Engine::take_effort).sum::<u64>();
            if self.engine_set.engines().any(|engine| engine.has_removed()) {
                break;
            }
        }
        if events == 0 {
            return None;
        }
        let by_results = events * STEP_RESULTS / self.collect(context).max(1);
        let by_effort = (events as u64 * STEP_EFFORT / effort) as usize;
        let most = (STEP_MATCHES / self.members.len().max(1)).clamp(FIRST_STEP_EVENTS, STEP_EVENTS);
        self.step_events = by_results.min(by_effort).min(2 * self.step_events).clamp(1, most);
        context.quarantine.leave();
        Some(effort)
    }

    /// The next events of the present record, up to so many.
    fn next_piece(&mut self, most: usize) -> Option<Piece> {
        loop {
            let piece = self.pieces.pop_front()?;
            if piece.events.len() <= most {
                return Some(piece);
            }
            let size = most.max(piece.events.len().div_ceil(MAX_PIECES));
            for (position, events) in piece.events.chunks(size).into_iter().enumerate().rev() {
                let origins = piece.origins.chunks(size).nth(position).unwrap_or_default().to_vec();
                self.pieces.push_front(Piece { events, origins });
            }
        }
    }

    /// Takes up the next entry, or finishes a frame. Returns false if there is nothing before `limit`.
    fn advance(&mut self, limit: Offset, rates: &mut RateMeter, context: &mut RunContext) -> bool {
        let Some(frame) = self.frames.front_mut().filter(|_| self.cursor < limit) else { return false };
        let entry = frame.entries.pop_if(|entry| entry.offset < limit);
        let next = frame.entries.last().map_or(frame.to, |entry| entry.offset);
        let finished = self
            .frames
            .pop_front_if(|frame| entry.is_none() && frame.entries.is_empty() && frame.to <= limit);
        self.cursor = self.cursor.max(next.min(limit));
        let offset = entry.as_ref().map_or(self.cursor, |entry| entry.offset);
        self.admit(offset, context);
        while let Some(stamp) = self.repeats.due(offset) {
            self.stamp = self.stamp.max(stamp);
            self.engine_set.advance(self.stamp);
            self.collect(context);
            self.repeats.pass(&mut self.members);
        }
        if let Some(entry) = entry {
            self.take_up(entry, rates, context);
        } else if let Some(frame) = finished.filter(|frame| frame.fresh) {
            self.note_fresh(frame.commit, context);
        }
        true
    }

    fn admit(&mut self, offset: Offset, context: &mut RunContext) {
        let due =
            self.joiners.extract_if(..=offset, |_, _| true).flat_map(|(_, joiners)| joiners.into_values());
        let groups = loader::by_snapshot(due, |it| {
            (it.state.as_ref(), self.engine_set.assign(it.assignment.id, &it.plan))
        });
        let units = groups.iter().flat_map(|(_, joiners)| joiners).map(|joiner| joiner.assignment.id);
        let sharing: Vec<_> =
            units.filter_map(|unit| Some((unit, self.engine_set.sharing(unit)?.clone()))).collect();
        if !sharing.is_empty() {
            context.channel.tell(Event::Sharing(sharing));
        }
        for (engine, joiners) in groups {
            let outcomes = loader::enter(&joiners, self.engine_set.engine(engine));
            for (joiner, outcome) in joiners.into_iter().zip(outcomes) {
                let unit = joiner.assignment.id;
                match outcome {
                    Ok(()) => {
                        self.engine_set.engine(engine).load_tables_of(unit, &joiner.tables);
                        self.add_member(joiner, context.now_ms);
                    }
                    Err(cause) => {
                        self.engine_set.remove(unit);
                        context.decline(unit, cause);
                    }
                }
            }
        }
    }

    fn add_member(
        &mut self,
        Joiner { assignment, plan, through, mark, state, logged, .. }: Joiner,
        now_ms: u64,
    ) {
        let (unit, state_bytes) = (assignment.id, state.map_or(0, |state| state.len() as u64));
        self.repeats.expect(unit, logged.as_deref().unwrap_or_default());
        // Its predecessors keep the log until it has a checkpoint.
        let is_heir = !assignment.donors().is_empty();
        let member = Member {
            assignment,
            plan,
            mark,
            saved_through: through,
            // Only a checkpoint of this release tells the next owner that the switch of semantics is over.
            has_changed: logged.is_some() || is_heir,
            save_at_ms: now_ms + if is_heir { 0 } else { pause_after_saving_ms(state_bytes) },
            usage: Usage { state_bytes, ..Usage::default() },
            results: ResultRate::after(mark.count),
            // What sent it to a slow lane lies before the feed's present end.
            last_costly: (self.commit, now_ms),
        };
        self.members.insert(unit, member);
        self.newcomers.insert(unit, None);
    }

    fn take_up(&mut self, entry: Entry, rates: &mut RateMeter, context: &mut RunContext) {
        (self.entry_offset, self.stamp) = (entry.offset, self.stamp.max(entry.stamp));
        context.quarantine.rehearse_if_suspect(&entry, self);
        if let EntryKind::Events { events, origins } = entry.kind {
            rates.count(entry.offset, &events);
            self.pieces.extend((!events.is_empty()).then_some(Piece { events, origins }));
            return;
        }
        context.quarantine.enter(entry.offset);
        self.engine_set.advance(self.stamp);
        match entry.kind {
            EntryKind::Stop(units) => {
                units.into_iter().for_each(|unit| self.engine_set.stop(unit));
                self.collect(context);
            }
            EntryKind::Handover { mut stops, mut donors, released } => {
                stops.retain(|unit| donors.binary_search(unit).is_err());
                stops.into_iter().for_each(|unit| self.engine_set.stop(unit));
                donors.retain(|unit| self.members.contains_key(unit));
                let states =
                    self.engine_set.engines().flat_map(|it| it.hand_over(&donors, &released)).collect();
                self.collect_with(states, context);
            }
            EntryKind::Barrier => {
                self.collect(context);
                let units = self.members.keys().map(|unit| unit.0).collect();
                context.reports.push(Report::Progress { through: entry.offset + 1, units });
            }
            EntryKind::Load(rows) => self.engine_set.engines().for_each(|engine| engine.load_table(&rows)),
            EntryKind::Tick | EntryKind::Events { .. } => {}
        }
    }

    fn note_fresh(&mut self, commit: Offset, context: &mut RunContext) {
        let (cursor, now_ms) = (self.cursor, context.now_ms);
        let caught_up = self.newcomers.extract_if(.., |_, goal| {
            let (goal, set_at_ms) = *goal.get_or_insert((commit, now_ms));
            cursor >= commit || (cursor >= goal && now_ms >= set_at_ms + CATCH_UP_MS)
        });
        let units: Vec<_> = caught_up.map(|(unit, _)| unit).collect();
        if !units.is_empty() {
            context.channel.tell(Event::Ready(units));
        }
    }

    pub fn note_changes(&mut self) {
        let changed: Vec<_> = self.engine_set.engines().flat_map(Engine::take_unsaved).collect();
        self.mark_changed(&changed);
    }
}
