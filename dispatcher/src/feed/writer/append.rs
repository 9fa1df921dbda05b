//! Checks the calls that add to the log against the writer's ledger, and turns them into records.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{Decision, Edit};
use dunlin_cluster::log::{Body, Control, InputBatch, Load, LoadCause, LoadId, Opening, Producer};
use dunlin_cluster::release::EDITING;
use dunlin_cluster::wire::{Answer, Call, Denial, Receipt, Report};
use dunlin_protocol::{FeedId, MAX_FEEDS, Offset, Schema, TableRows};

use super::Writer;
use crate::Safeguard;
use crate::feed::View;
use crate::feed::context::{CallError, Caller, Context};
use crate::feed::space::Space;
use crate::ledger::Seen;

/// A connector must be able to note its position in a full log, since only that lets the log be trimmed.
fn is_position(input: &InputBatch) -> bool {
    matches!(input.events.batches(), [batch] if batch.schema().stream.app.is_some())
}

/// A keeper that gossip has dead is not held to be full.
fn majority_has_room(cx: &Context, view: View<'_>) -> bool {
    cx.is_majority(|keeper| {
        keeper == cx.me || !view.alive(keeper).is_some_and(|peer| peer.replica_status(cx.feed).full)
    })
}

impl Writer {
    /// Returns the answer, which must be held until the log has committed up to its present end.
    pub fn write(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        call: Call,
        space: Space,
        view: View<'_>,
    ) -> Result<Answer, CallError> {
        let bytes_before = cx.replica.appended_bytes();
        match call {
            Call::Append { input, spooled } => {
                return self.append_input(cx, input, spooled, space, view).map(Answer::Appended);
            }
            Call::AppendSpooled(inputs) => {
                for input in inputs {
                    let room = space.after_appending(cx.replica.appended_bytes() - bytes_before);
                    self.append_input(cx, input, true, room, view)?;
                }
                return Ok(Answer::Appended(None));
            }
            Call::NextReport { after, .. } if !self.reports.has(Caller { id: after, ..caller }) => {
                return Err(Denial::Retry.into());
            }
            Call::Report { semantics, reports } | Call::NextReport { semantics, reports, .. } => {
                let receipt = self.append_reports(cx, semantics, reports, space)?;
                self.reports.insert(caller);
                return Ok(Answer::Reported(receipt));
            }
            Call::Propose { app, edit } => return self.decide(cx, &app, &edit).map(Answer::Decided),
            Call::Load { definition, rows, producer } => {
                let has_room = space.has_room() && majority_has_room(cx, view);
                return self.append_load(cx, (&definition, rows), producer, has_room).map(Answer::Loaded);
            }
            Call::Relay(records) => self.append_relayed(cx, records, space)?,
            Call::Open(opening) => self.append_opening(cx, opening)?,
            // These two do no harm if they are in the log twice.
            Call::Forget(peer) => _ = self.append_control(cx, Control::Forgot(peer))?,
            Call::Pause { mut units, paused, revision } => {
                let registry = self.tip.registry();
                units.retain(|&id| registry.unit(id).is_some_and(|unit| unit.pause_revision <= revision));
                self.append_control(cx, Control::Pause { units, paused })?;
            }
            _ => return Err(Denial::Malformed.into()),
        }
        Ok(Answer::Done)
    }

    /// Returns none for a batch that the log already has.
    fn append_input(
        &mut self,
        cx: &mut Context,
        mut input: InputBatch,
        spooled: bool,
        space: Space,
        view: View<'_>,
    ) -> Result<Option<Offset>, CallError> {
        if spooled && self.tip.seen(&input.producer) == Seen::Unknown {
            // Its client was told that it will join the log, so it cannot be refused. Under a name of its own, at
            // least its repeats from here on are recognised.
            let Producer { name, sequence } = &input.producer;
            input.producer = Producer { name: format!(" {sequence} of {name}").into(), sequence: 1 };
        }
        match self.tip.seen(&input.producer) {
            Seen::Yes if Safeguard::Deduplication.is_on() => return Ok(None),
            Seen::Unknown => return Err(Denial::OutsideWindow.into()),
            Seen::Yes | Seen::No => {}
        }
        let is_welcome = is_position(&input)
            || (space.has_room() && majority_has_room(cx, view) && self.has_room_for_backlog(cx, space)?);
        if !is_welcome {
            return Err(Denial::Full.into());
        }
        let registry = self.tip.registry();
        let mut schemas = input.events.batches().iter().map(|batch| batch.schema());
        // A source, whose records hold its position too, gives just the attributes that its own app defines.
        let is_of_source = schemas.clone().any(|schema| schema.stream.app.is_some());
        let is_view =
            |schema: &Schema| registry.streams().get(&schema.stream).is_some_and(|it| it.agrees_with(schema));
        let fits = |schema| {
            registry.is_complete(schema) || is_of_source && schema.stream.app.is_none() && is_view(schema)
        };
        if let Some(outdated) = schemas.find(|&schema| !spooled && !fits(schema)) {
            return Err(Denial::Schema(outdated.stream.clone()).into());
        }
        Ok(Some(self.append(cx, Body::Input(input))?))
    }

    /// Whether the results of the inputs that the queries have yet to read will fit, so that they may be given more.
    pub(super) fn has_room_for_backlog(&mut self, cx: &mut Context, space: Space) -> io::Result<bool> {
        let has_room = self.backlog.fits(space.headroom_bytes(), &self.tip);
        if self.backlog.wants_barrier(space.capacity_bytes()) {
            let barrier = self.append(cx, Body::Barrier)?;
            self.backlog.note_barrier(barrier);
        }
        Ok(has_room)
    }

    fn append_reports(
        &mut self,
        cx: &mut Context,
        semantics: u32,
        reports: Vec<Report>,
        space: Space,
    ) -> Result<Receipt, CallError> {
        let is_bulky = |report: &Report| matches!(report, Report::Results(_) | Report::StatePart(_));
        if !space.has_room_for_results() && reports.iter().any(is_bulky) {
            return Err(Denial::Full.into());
        }
        let horizon = cx.replica.log.horizon(space.state_age_bytes());
        let mut receipt = Receipt::default();
        for report in reports {
            let admission = self.tip.admit(report, semantics, horizon)?;
            receipt.stale.extend(admission.stale);
            receipt.out_of_step.extend(admission.out_of_step);
            for body in admission.bodies {
                let is_part = matches!(body, Body::StatePart(_));
                let offset = self.append(cx, body)?;
                receipt.parts.extend(is_part.then_some(offset));
            }
        }
        Ok(receipt)
    }

    /// Returns the table's latest load, which is this one unless the log has it already.
    fn append_load(
        &mut self,
        cx: &mut Context,
        (definition, rows): (&Arc<Schema>, TableRows),
        producer: Producer,
        has_room: bool,
    ) -> Result<LoadId, CallError> {
        let (registry, table) = (self.tip.registry(), rows.table().clone());
        let is_defined = registry.table(&table).is_some_and(|it| it.listed() == *definition);
        match self.tip.seen(&producer) {
            Seen::Yes => {}
            Seen::Unknown => return Err(Denial::OutsideWindow.into()),
            Seen::No if !is_defined => {
                return Err(Denial::Schema(rows.batch().schema().stream.clone()).into());
            }
            Seen::No if !has_room => return Err(Denial::Full.into()),
            Seen::No => {
                let (cause, replaced) = (LoadCause::Request(producer), registry.loaded(&table).cloned());
                self.append_control(cx, Control::Load(Box::new(Load { rows, cause, replaced })))?;
            }
        }
        // Only a producer that has used this number for something else finds no load.
        Ok(self.tip.registry().loaded(&table).ok_or(Denial::OutsideWindow)?.id)
    }

    fn append_opening(&mut self, cx: &mut Context, opening: Opening) -> Result<(), CallError> {
        let (feeds, id) = (self.tip.registry().feeds(), FeedId::of(&opening.name));
        if !feeds.contains_key(&id) {
            if id == FeedId::MAIN || !FeedId::is_name(&opening.name) || feeds.len() >= MAX_FEEDS {
                return Err(Denial::Malformed.into());
            }
            self.append_control(cx, Control::Opened(opening))?;
        }
        Ok(())
    }

    /// Appends the record that brings the log in line with an app's edit, unless it is.
    pub fn reconcile(&mut self, cx: &mut Context, app: &Arc<str>, edit: &Edit) -> io::Result<()> {
        let Some(control) = self.tip.registry().reconcile(app, edit, cx.feed) else { return Ok(()) };
        self.append_change(cx, control, edit)
    }

    /// Nothing is logged of a proposal that does not hold.
    fn decide(&mut self, cx: &mut Context, app: &Arc<str>, edit: &Edit) -> Result<Decision, CallError> {
        let proposal = edit.options.proposal.as_deref().filter(|_| cx.feed == FeedId::MAIN);
        let (proposal, registry) = (proposal.ok_or(Denial::Malformed)?, self.tip.registry());
        if registry.protocol() < EDITING || registry.terms().is_none() {
            return Err(Denial::Retry.into());
        }
        if let Some(decision) = registry.judge(app, edit.version, proposal) {
            return Ok(decision);
        }
        match registry.reconcile(app, edit, cx.feed).ok_or(Denial::Malformed)? {
            Control::Refused { reason, .. } => return Ok(Decision::Refused(reason)),
            control => self.append_change(cx, control, edit)?,
        }
        Ok(self.tip.registry().judge(app, edit.version, proposal).ok_or(Denial::Retry)?)
    }

    fn append_change(&mut self, cx: &mut Context, mut control: Control, edit: &Edit) -> io::Result<()> {
        if let Control::Change(change) = &mut control
            && (edit.options.from_start
                || change.additions.succession.as_ref().is_some_and(|it| it.warmers > 0))
        {
            let start = cx.replica.start();
            let oldest = cx.replica.log.read(start..start + 1, 1)?.pop();
            if oldest.is_none() && start < cx.replica.log.end() {
                // The oldest record is damaged. The edit is offered again, by when it will have been repaired.
                return Ok(());
            }
            let oldest = oldest.map(|record| (record.offset, record.stamp));
            match change.additions.succession.as_mut().filter(|it| it.warmers > 0) {
                Some(succession) => succession.warmed_from = oldest.unwrap_or((start, self.tip.stamp())),
                None => change.backdated = oldest,
            }
        }
        self.append_control(cx, control).map(drop)
    }
}
