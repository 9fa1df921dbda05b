//! Finds the unit that takes the whole process down, as by exhausting its memory.
//!
//! While the engine works on a record, a crash marker on disk names that record. A process that finds one at its
//! start rehearses the record when it meets it again, for one unit at a time, with the unit in the crash marker too.
//! If that ends the process as well, the next one knows the culprit, and fails it.

use std::sync::{Arc, Mutex, PoisonError};

use dunlin_cluster::wire::{Entry, EntryKind};
use dunlin_engine::{Arrival, Config, Engine};
use dunlin_protocol::{Offset, UnitId};

use super::scan_group::ScanGroup;
use super::{Assignment, engine_limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CrashMarker {
    pub offset: Offset,
    pub unit: Option<UnitId>,
}

/// Leaves a crash marker where it outlasts the process, or takes it away. It need not outlast the machine.
pub type MarkerWriter = Box<dyn FnMut(Option<CrashMarker>) + Send>;

/// Clones write their crash markers to one place.
#[derive(Clone)]
pub(super) struct Quarantine {
    last_crash_marker: Option<CrashMarker>,
    present: Option<CrashMarker>,
    writer: Arc<Mutex<MarkerWriter>>,
}

impl Quarantine {
    pub fn new(last_crash_marker: Option<CrashMarker>, writer: MarkerWriter) -> Self {
        Self { last_crash_marker, present: last_crash_marker, writer: Arc::new(Mutex::new(writer)) }
    }

    /// The position of the unit that must fail, and why. It is said once, so that the unit can be resumed.
    pub fn take_verdict(&mut self, assignments: &[Assignment]) -> Option<(usize, String)> {
        let CrashMarker { offset, unit } = self.last_crash_marker?;
        let position = assignments.iter().position(|assignment| Some(assignment.id) == unit)?;
        self.last_crash_marker = None;
        Some((
            position,
            format!("it is quarantined, because the events at offset {offset} twice took its node down"),
        ))
    }

    fn set(&mut self, crash_marker: Option<CrashMarker>) {
        if std::mem::replace(&mut self.present, crash_marker) != crash_marker {
            self.writer.lock().unwrap_or_else(PoisonError::into_inner)(crash_marker);
        }
    }

    pub fn enter(&mut self, offset: Offset) {
        self.set(Some(CrashMarker { offset, unit: None }));
    }

    pub fn leave(&mut self) {
        self.set(None);
    }

    pub fn rehearse_if_suspect(&mut self, entry: &Entry, scan_group: &ScanGroup) {
        if self.last_crash_marker != Some(CrashMarker { offset: entry.offset, unit: None }) {
            return;
        }
        tracing::warn!("the last process ended at offset {}; trying it on each unit alone", entry.offset);
        for (&unit, member) in &scan_group.members {
            self.set(Some(CrashMarker { offset: entry.offset, unit: Some(unit) }));
            let mut alone = Engine::new(Config { ordered: false, limits: engine_limits(scan_group.limits) });
            if scan_group
                .engine_set
                .engine_of(unit)
                .snapshot(unit)
                .is_some_and(|state| alone.restore(unit, member.plan.clone(), &state).is_ok())
            {
                alone.load_tables_of(unit, &scan_group.engine_set.engine_of(unit).tables_of(unit));
                match &entry.kind {
                    EntryKind::Events { events, origins } => {
                        alone.push(events, Arrival::At(entry.stamp), origins)
                    }
                    _ => alone.advance(entry.stamp),
                }
                alone.end_record();
            }
        }
        self.leave();
    }
}
