//! Saves a scan group's units in the log. Only changed units are written; the idle ones advance together.
//!
//! Units that share state are saved as one snapshot. It goes into the log once, in parts that all of them refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::{Checkpoint, ResultMark, State, UnitState};
use dunlin_cluster::wire::Report;
use dunlin_protocol::{Offset, RangeSet, UnitId};
use hashbrown::{HashMap, HashSet};

use super::RunContext;
use super::scan_group::ScanGroup;

/// Large states are saved less often, so that saving takes no more of the log than this.
const BYTES_PER_MS: u64 = 4 << 10;
/// While snapshots of this size wait to be stored, no further one is taken.
const MAX_UPLOAD_BYTES: u64 = 16 << 20;
/// Units that have not changed are moved on once this much has passed them by.
const IDLE_OFFSETS: u64 = 256;
const IDLE_MS: u64 = 30_000;
/// Each keeper visits every unit that a checkpoint names, so more idle units than this take turns.
const MAX_IDLE_UNITS: usize = 16_384;
/// A shared snapshot is copied for each of its units while the copies take less than one in so many bytes of a part.
/// That is cheaper than a further call to store it, and one to load it.
const COPIES_PER_PART: usize = 256;

pub(super) fn pause_after_saving_ms(bytes: u64) -> u64 {
    bytes / BYTES_PER_MS
}

pub(super) struct Schedule {
    due_at_ms: u64,
    last_at_ms: u64,
    last_through: Offset,
    /// The unit whose turn is next, if the last checkpoint had no room for all idle ones.
    next_idle: Option<UnitId>,
}

impl Schedule {
    pub fn new(through: Offset, context: &RunContext) -> Self {
        Self {
            due_at_ms: context.now_ms + context.config.checkpoint_interval_ms,
            last_at_ms: context.now_ms,
            last_through: through,
            next_idle: None,
        }
    }
}

/// Turns snapshots into reports. Small ones go together in a record, and the others are uploaded in parts.
pub(super) struct Saving {
    through: Offset,
    report: fn(Arc<Checkpoint>) -> Report,
    /// Those that have yet to be reported, and their size.
    pub changed: Vec<UnitState>,
    record_bytes: usize,
    /// Of all that are not large.
    total_bytes: usize,
}

impl Saving {
    pub fn new(through: Offset, report: fn(Arc<Checkpoint>) -> Report) -> Self {
        Self { through, report, changed: Vec::new(), record_bytes: 0, total_bytes: 0 }
    }

    /// Each unit comes with its mark, and with about how much memory its state takes.
    pub fn add(
        &mut self,
        units: Vec<(UnitId, ResultMark, u64)>,
        snapshot: Vec<u8>,
        context: &mut RunContext,
    ) {
        let (bytes, count, part_bytes) = (snapshot.len(), units.len(), context.config.part_bytes);
        let is_uploaded =
            bytes > part_bytes || count.saturating_sub(1) * bytes > part_bytes / COPIES_PER_PART;
        let state =
            || if is_uploaded { State::Parts(Vec::new()) } else { State::Whole(snapshot.clone().into()) };
        let saved = units.into_iter().map(|(unit, mark, memory_bytes)| UnitState {
            unit,
            mark,
            state: state(),
            memory_bytes,
        });
        if is_uploaded {
            self.total_bytes += if bytes <= part_bytes { bytes } else { 0 };
            let saved = saved.collect();
            return context.reports.upload((self.through, self.report), saved, snapshot, part_bytes);
        }
        self.changed.extend(saved);
        (self.record_bytes, self.total_bytes) =
            (self.record_bytes + bytes * count, self.total_bytes + bytes * count);
        if self.record_bytes >= part_bytes {
            self.flush(context);
        }
    }

    pub fn flush(&mut self, context: &mut RunContext) {
        let (through, changed) = (self.through, std::mem::take(&mut self.changed));
        context.reports.push((self.report)(Arc::new(Checkpoint { through, changed, idle: Vec::new() })));
        self.record_bytes = 0;
    }
}

impl ScanGroup {
    pub fn checkpoint_if_due(&mut self, context: &mut RunContext) {
        let (now_ms, through) = (context.now_ms, self.cursor());
        if now_ms < self.schedule.due_at_ms || !self.is_between_records() {
            return;
        }
        self.schedule.due_at_ms = now_ms + context.config.checkpoint_interval_ms;
        self.note_changes();
        let passed = through - self.schedule.last_through;
        let is_idling_due =
            passed >= IDLE_OFFSETS || (passed > 0 && now_ms >= self.schedule.last_at_ms + IDLE_MS);
        let uploading: BTreeSet<_> = context.reports.uploading().collect();
        let has_room = context.reports.upload_bytes() < MAX_UPLOAD_BYTES;
        let due = if has_room { self.due_units(&uploading, now_ms) } else { Vec::new() };
        if !is_idling_due && due.is_empty() && self.schedule.next_idle.is_none() {
            return;
        }

        let mut idle = BTreeMap::<Offset, RangeSet>::new();
        let members = self.members.range_mut(self.schedule.next_idle.unwrap_or(UnitId(0))..);
        let mut unchanged = members.filter(|(unit, it)| {
            !uploading.contains(unit) && !it.has_changed && !it.assignment.spec.is_connector()
        });
        for (&unit, member) in unchanged.by_ref().take(MAX_IDLE_UNITS) {
            idle.entry(std::mem::replace(&mut member.saved_through, through)).or_default().insert(unit.0);
        }
        let next_idle = unchanged.next().map(|(&unit, _)| unit);
        let (changed, total_bytes) = self.save(&due, context);
        let idle = idle.into_iter().collect();
        context.reports.push(Report::Checkpoint(Arc::new(Checkpoint { through, changed, idle })));
        let due_at_ms = self.schedule.due_at_ms.max(now_ms + pause_after_saving_ms(total_bytes as u64));
        self.schedule = Schedule { due_at_ms, last_at_ms: now_ms, last_through: through, next_idle };
    }

    /// The changed units that may be saved now. Those with work in common wait for each other, or they would each
    /// come due at another time, and each save the shared state.
    fn due_units(&self, uploading: &BTreeSet<UnitId>, now_ms: u64) -> Vec<UnitId> {
        let work = |unit: UnitId| self.engine_set.sharing(unit).into_iter().flat_map(|it| &it.work);
        let changed = self.members.iter().filter(|(unit, it)| it.has_changed && !self.repeats.has(**unit));
        let (mut due, mut waiting) = (Vec::new(), HashSet::new());
        for (&unit, member) in changed {
            match now_ms >= member.save_at_ms && !uploading.contains(&unit) {
                true => due.push(unit),
                false => waiting.extend(work(unit).copied()),
            }
        }
        due.retain(|&unit| !work(unit).any(|work| waiting.contains(work)));
        // Not all may have their turn, so those that have waited longest come first.
        due.sort_by_key(|unit| self.members[unit].saved_through);
        due
    }

    /// Reports all but the last record's worth of states. Returns those, and the bytes of all that are not large.
    fn save(&mut self, units: &[UnitId], context: &mut RunContext) -> (Vec<UnitState>, usize) {
        let through = self.cursor();
        let mut saving = Saving::new(through, Report::Checkpoint);
        for (units, snapshot) in self.engine_set.snapshot_together(units) {
            let bytes = snapshot.len();
            let (mut saved, mut sizes) = (Vec::with_capacity(units.len()), HashMap::new());
            for unit in units {
                let Some(member) = self.members.get_mut(&unit) else { continue };
                let measure = || self.engine_set.engine_of(unit).state_bytes(unit).unwrap_or(0) as u64;
                // Measuring walks the state, so it is done once for the rules that have the same.
                let memory_bytes =
                    match self.engine_set.sharing(unit).filter(|_| member.plan.query_names().len() == 1) {
                        Some(sharing) => *sizes.entry(sharing.aggregates).or_insert_with(measure),
                        None => measure(),
                    };
                (member.saved_through, member.has_changed) = (through, false);
                member.usage.state_bytes = memory_bytes;
                context.declines_size(&member.assignment, memory_bytes);
                member.save_at_ms = context.now_ms + pause_after_saving_ms(bytes as u64);
                saved.push((unit, member.mark, memory_bytes));
            }
            saving.add(saved, snapshot, context);
            if context.reports.upload_bytes() >= MAX_UPLOAD_BYTES {
                break;
            }
        }
        (saving.changed, saving.total_bytes)
    }
}
