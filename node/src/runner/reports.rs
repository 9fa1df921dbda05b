//! Reports on their way to the writer.
//!
//! Several calls are under way at once, and each names the one before it, which keeps them in order. The parts of a
//! large or shared state go in a call of their own, where they hold up no result.

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_cluster::log::{Checkpoint, State, UnitState};
use dunlin_cluster::wire::{Answer, Call, Denial, Receipt, Report};
use dunlin_protocol::{Offset, UnitId};
use hashbrown::HashSet;

use super::channel::{Channel, Token};

/// No further call is made while this much is under way, or so many calls.
const WINDOW_BYTES: usize = 4 << 20;
const WINDOW_CALLS: usize = 128;
/// With more than this waiting, the engine pauses. The log is the buffer.
const CONGESTED_BYTES: usize = 16 << 20;
const REPORT_OVERHEAD_BYTES: usize = 1 << 10;
/// Each unit of a shared snapshot lists all its parts.
const OFFSETS_PER_RECORD: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Reports {
    semantics: u32,
    reports: VecDeque<(Report, usize)>,
    waiting_bytes: usize,
    /// Those that are under way, oldest first, each with its size.
    calls: Vec<(Token, usize)>,
    uploads: VecDeque<Upload>,
    /// It carries the next part of each of so many uploads, from the first on.
    part_call: Option<(Token, usize)>,
}

struct Upload {
    through: Offset,
    report: fn(Arc<Checkpoint>) -> Report,
    /// Those whose snapshot it is. Their states are filled in at the end.
    units: Vec<UnitState>,
    state: Vec<u8>,
    part_bytes: usize,
    parts: Vec<Offset>,
}

impl Upload {
    fn next_part(&self) -> Option<&[u8]> {
        self.state.chunks(self.part_bytes).nth(self.parts.len())
    }

    fn checkpoints(&self) -> impl Iterator<Item = Report> {
        self.units.chunks(OFFSETS_PER_RECORD.div_ceil(self.parts.len().max(1))).map(|units| {
            let saved = |unit: &UnitState| UnitState { state: State::Parts(self.parts.clone()), ..*unit };
            let changed = units.iter().map(saved).collect();
            (self.report)(Arc::new(Checkpoint { through: self.through, changed, idle: Vec::new() }))
        })
    }
}

fn size_bytes(report: &Report) -> usize {
    let state_bytes = |unit: &UnitState| match &unit.state {
        State::Whole(bytes) => 32 + bytes.len(),
        State::Parts(parts) => 32 + size_of_val(&**parts),
    };
    REPORT_OVERHEAD_BYTES
        + match report {
            Report::Results(results) => results.events.size_bytes() + 96 * results.runs.len(),
            Report::Checkpoint(checkpoint) | Report::LastState(checkpoint) => {
                checkpoint.changed.iter().map(state_bytes).sum()
            }
            _ => 0,
        }
}

impl Reports {
    pub fn new(semantics: u32) -> Self {
        Self { semantics, ..Self::default() }
    }

    pub fn upload_bytes(&self) -> u64 {
        self.uploads.iter().map(|upload| upload.state.len() as u64).sum()
    }

    pub fn is_congested(&self) -> bool {
        self.waiting_bytes > CONGESTED_BYTES
    }

    pub fn push(&mut self, report: Report) {
        let bytes = size_bytes(&report);
        self.waiting_bytes += bytes;
        self.reports.push_back((report, bytes));
    }

    /// Stores a snapshot in parts, and then the checkpoint in which its units name them.
    pub fn upload(
        &mut self,
        (through, report): (Offset, fn(Arc<Checkpoint>) -> Report),
        units: Vec<UnitState>,
        state: Vec<u8>,
        part_bytes: usize,
    ) {
        self.uploads.push_back(Upload { through, report, units, state, part_bytes, parts: Vec::new() });
    }

    pub fn uploading(&self) -> impl Iterator<Item = UnitId> {
        self.uploads.iter().flat_map(|upload| &upload.units).map(|saved| saved.unit)
    }

    /// An upload goes on for as long as any of its units is left.
    pub fn forget_uploads(&mut self, units: &[UnitId]) {
        let units: HashSet<_> = units.iter().collect();
        self.uploads.iter_mut().for_each(|upload| upload.units.retain(|saved| !units.contains(&saved.unit)));
    }

    pub fn send(&mut self, channel: &mut Channel, is_pipelined: bool) {
        let room_bytes = WINDOW_BYTES.saturating_sub(self.calls.iter().map(|(_, bytes)| bytes).sum());
        let has_room = room_bytes > 0 && self.calls.len() < if is_pipelined { WINDOW_CALLS } else { 1 };
        if has_room && !self.reports.is_empty() {
            let (mut reports, mut call_bytes) = (Vec::new(), 0);
            while let Some((report, bytes)) = self.reports.pop_front_if(|_| call_bytes < room_bytes) {
                call_bytes += bytes;
                reports.push(report);
            }
            self.waiting_bytes -= call_bytes;
            let (call, earlier) = (Call::Report { semantics: self.semantics, reports }, self.calls.last());
            self.calls.push((channel.call_after(call, earlier.map(|&(token, _)| token)), call_bytes));
        }
        if self.part_call.is_none() && !self.uploads.is_empty() {
            self.send_parts(channel);
        }
    }

    fn send_parts(&mut self, channel: &mut Channel) {
        self.uploads.retain(|upload| !upload.units.is_empty());
        let (mut parts, mut call_bytes) = (Vec::new(), 0);
        for upload in &self.uploads {
            let Some(part) = upload.next_part().filter(|_| call_bytes < upload.part_bytes) else { break };
            call_bytes += part.len();
            parts.push(Report::StatePart(Arc::new(part.to_vec().into())));
        }
        let count = parts.len();
        self.part_call = (count > 0).then(|| {
            (channel.call(Call::Report { semantics: self.semantics, reports: parts }, false), count)
        });
    }

    /// Returns the receipt, if the answer is to reports.
    pub fn receive(&mut self, token: Token, answer: Result<Answer, Denial>) -> Option<Receipt> {
        let parts = self.part_call.take_if(|(call, _)| *call == token).map(|(_, count)| count);
        if parts.is_none() {
            self.calls.remove(self.calls.iter().position(|&(call, _)| call == token)?);
        }
        let Ok(Answer::Reported(receipt)) = answer else {
            // Later reports will not follow on, and their units will begin again from their checkpoints.
            tracing::error!("the writer refused a report: {:?}", answer.err());
            return None;
        };
        let mut served: Vec<_> = self.uploads.drain(..parts.unwrap_or(0)).collect();
        served.iter_mut().zip(&receipt.parts).for_each(|(upload, &offset)| upload.parts.push(offset));
        for upload in served.extract_if(.., |upload| upload.next_part().is_none()) {
            upload.checkpoints().for_each(|checkpoint| self.push(checkpoint));
        }
        served.into_iter().rev().for_each(|upload| self.uploads.push_front(upload));
        Some(receipt)
    }
}
