//! The calls that add to the log. Each is answered only once all that it depends on has committed.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Edit;
use dunlin_cluster::log::{Body, Control, Input, Opening, Producer, Record};
use dunlin_cluster::wire::{Answer, Denial, Receipt, Report};
use dunlin_protocol::{FeedId, MAX_FEEDS, Offset, UnitId};

use super::{Caller, Feed, Halt};
use crate::ledger::{Ledger, Seen};
use crate::{Safeguard, unless_full};

/// Bounds on what waits for a commit.
const MAX_HELD_ANSWERS: usize = 16_384;
const MAX_HELD_BYTES: usize = 64 << 20;

pub(super) struct Held {
    pub caller: Caller,
    end: Offset,
    /// The writer's count of appended bytes, before this call.
    bytes_before: usize,
    answer: Answer,
}

/// A connector must be able to note its position in a full log, since only that lets the log be trimmed.
fn is_position(input: &Input) -> bool {
    matches!(input.events.batches(), [batch] if batch.schema().stream.app.is_some())
}

impl Feed {
    /// Stamps a record and adds it to the log. Returns its offset, or none if this peer is not the writer.
    pub(super) fn append(&mut self, mut body: Body) -> io::Result<Option<Offset>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        let (offset, stamp) = (writer.tip.end(), writer.stamps.at(self.now));
        if let Body::Input(input) = &mut body {
            input.events.fill_times(stamp);
        }
        let record = Arc::new(Record { offset, stamp, body });
        writer.appended_bytes += self.replica.append(record.clone())?;
        writer.tip.apply(&record);
        Ok(Some(offset))
    }

    /// The ledger to check a call against, and the bytes appended so far, if a call can be taken now.
    pub(super) fn tip(&self) -> Result<(&Ledger, usize), Denial> {
        let writer = self.writer.as_ref().filter(|_| self.may_append()).ok_or(Denial::Retry)?;
        let held_bytes = self.held.front().map_or(0, |held| writer.appended_bytes - held.bytes_before);
        let has_room = self.held.len() < MAX_HELD_ANSWERS && held_bytes < MAX_HELD_BYTES;
        has_room.then_some((&writer.tip, writer.appended_bytes)).ok_or(Denial::Retry)
    }

    pub(super) fn hold(&mut self, caller: Caller, bytes_before: usize, answer: Answer) {
        self.held.push_back(Held { caller, end: self.replica.log.end(), bytes_before, answer });
    }

    pub(super) fn release_held(&mut self, commit: Offset) {
        while let Some(held) = self.held.pop_front_if(|held| held.end <= commit) {
            self.answer(held.caller, Ok(held.answer));
        }
    }

    pub(super) fn append_input(
        &mut self,
        caller: Caller,
        mut input: Input,
        spooled: bool,
    ) -> Result<(), Halt> {
        let (tip, bytes_before) = self.tip()?;
        if spooled && tip.seen(&input.producer) == Seen::Unknown {
            // It was promised a place. Under a name of its own, at least its repeats from here on are known.
            let Producer { name, sequence } = &input.producer;
            input.producer = Producer { name: format!(" {sequence} of {name}").into(), sequence: 1 };
        }
        let offset = match tip.seen(&input.producer) {
            Seen::Yes if Safeguard::Deduplication.is_on() => None,
            Seen::Unknown => return Err(Denial::OutsideWindow.into()),
            _ if !(self.has_room() && self.upkeep.majority_has_room || is_position(&input)) => {
                return Err(Denial::Full.into());
            }
            _ => {
                let streams = tip.registry().streams();
                let mut schemas = input.events.batches().iter().map(|batch| batch.schema());
                if let Some(stray) =
                    schemas.find(|&schema| !spooled && streams.get(&schema.stream) != Some(schema))
                {
                    return Err(Denial::Schema(stray.stream.clone()).into());
                }
                self.append(Body::Input(input))?
            }
        };
        self.hold(caller, bytes_before, Answer::Appended(offset));
        Ok(())
    }

    pub(super) fn append_reports(&mut self, caller: Caller, reports: Vec<Report>) -> Result<(), Halt> {
        let (_, bytes_before) = self.tip()?;
        let horizon = self.replica.log.horizon(self.config.retain_bytes / 2);
        let mut receipt = Receipt::default();
        for report in reports {
            let admission = self.writer.as_ref().ok_or(Denial::Retry)?.tip.admit(report, horizon)?;
            receipt.stale.extend(admission.stale);
            receipt.out_of_step.extend(admission.out_of_step);
            for body in admission.bodies {
                let is_part = matches!(body, Body::StatePart(_));
                receipt.parts.extend(self.append(body)?.filter(|_| is_part));
            }
        }
        self.hold(caller, bytes_before, Answer::Reported(receipt));
        Ok(())
    }

    /// For a record that does no harm if it is there twice.
    pub(super) fn append_control(&mut self, caller: Caller, control: Control) -> Result<(), Halt> {
        let (_, bytes_before) = self.tip()?;
        self.append(Body::Control(Arc::new(control)))?;
        self.hold(caller, bytes_before, Answer::Done);
        Ok(())
    }

    pub(super) fn append_pause(
        &mut self,
        caller: Caller,
        mut units: Vec<UnitId>,
        paused: bool,
        revision: u64,
    ) -> Result<(), Halt> {
        let registry = self.tip()?.0.registry();
        units.retain(|&id| registry.unit(id).is_some_and(|unit| unit.pause_revision <= revision));
        self.append_control(caller, Control::Pause { units, paused })
    }

    pub(super) fn append_opening(&mut self, caller: Caller, opening: Opening) -> Result<(), Halt> {
        let (tip, bytes_before) = self.tip()?;
        let (feeds, id) = (tip.registry().feeds(), FeedId::of(&opening.name));
        if !feeds.contains_key(&id) {
            if id == FeedId::MAIN || !FeedId::is_name(&opening.name) || feeds.len() >= MAX_FEEDS {
                return Err(Denial::Malformed.into());
            }
            self.append(Body::Control(Arc::new(Control::Opened(opening))))?;
        }
        self.hold(caller, bytes_before, Answer::Done);
        Ok(())
    }

    /// If this peer is the writer, brings the log in line with the edit of an app that should be in force.
    pub fn reconcile(&mut self, app: &Arc<str>, edit: &Edit) -> io::Result<()> {
        if let Some(mut control) =
            self.tip().ok().and_then(|(tip, _)| tip.registry().reconcile(app, edit, self.id))
        {
            if let (Control::Change(change), true) = (&mut control, edit.from_start) {
                let start = self.start();
                let oldest = self.replica.log.read(start..start + 1, 1)?.pop();
                if oldest.is_none() && start < self.replica.log.end() {
                    // It is damaged, and about to be repaired.
                    return Ok(());
                }
                change.backdated = oldest.map(|record| (record.offset, record.stamp));
            }
            unless_full(self.append(Body::Control(Arc::new(control))))?;
        }
        Ok(())
    }
}
