//! Keeps a scan group supplied with frames that follow each other and cover its units.

use std::sync::Arc;

use dunlin_cluster::wire::{Call, Frame, Interest};

use super::ScanGroup;
use crate::runner::channel::{Channel, Token};
use crate::runner::{Event, RunContext};

const MAX_FRAMES: usize = 2;
const PULL_WAIT_MS: u32 = 500;
/// Further behind than this, a scan group reads from another keeper than the writer, all but every few pulls.
const BEHIND_OFFSETS: u64 = 100_000;
const PULLS_PER_WORD_FROM_WRITER: u64 = 8;
/// The writer's routes follow a change of the placement table within this time.
const ROUTING_DELAY_MS: u64 = 1_000;

impl ScanGroup {
    pub fn hang_up(&mut self, channel: &mut Channel) {
        if let Some(token) = self.pull.take() {
            channel.tell(Event::Cancel(token));
        }
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.pull == Some(token)
    }

    pub(super) fn interest(&mut self) -> Arc<Interest> {
        let interest = self.interest.take().unwrap_or_else(|| {
            let mut interest = Interest::default();
            self.assignments().for_each(|assignment| interest.add(&assignment.spec));
            Arc::new(interest)
        });
        self.interest.insert(interest).clone()
    }

    /// After units have joined, drops what was sent or asked for without them in mind.
    pub(super) fn drop_narrow_frames(&mut self, context: &mut RunContext) {
        if std::mem::take(&mut self.has_grown) {
            let interest = self.interest();
            self.frames
                .truncate(self.frames.iter().take_while(|frame| frame.covers.covers(&interest)).count());
            self.hang_up(&mut context.channel);
            self.names_interest_until_ms = context.now_ms + ROUTING_DELAY_MS;
        }
    }

    pub fn pull(&mut self, context: &mut RunContext) {
        self.drop_narrow_frames(context);
        if self.pull.is_some() || self.frames.len() >= MAX_FRAMES {
            return;
        }
        let is_claiming = !self.newcomers.is_empty() || !self.joiners.is_empty();
        let is_unanswered = !self.joiners.is_empty()
            || self.newcomers.first_key_value().is_some_and(|(_, goal)| goal.is_none());
        if is_claiming {
            self.names_interest_until_ms = context.now_ms + ROUTING_DELAY_MS;
        }
        let from = self.received_end();
        let interest = (context.now_ms < self.names_interest_until_ms).then(|| self.interest());
        let wait_ms = if is_unanswered && self.pulls.is_multiple_of(2) { 0 } else { PULL_WAIT_MS };
        let is_behind =
            self.commit > from + BEHIND_OFFSETS && !self.pulls.is_multiple_of(PULLS_PER_WORD_FROM_WRITER);
        self.pulls += 1;
        self.pull = Some(context.channel.call(Call::Pull { from, interest, wait_ms }, is_behind));
    }

    pub fn receive(&mut self, mut frame: Frame, now_ms: u64) {
        (self.pull, self.commit) = (None, self.commit.max(frame.commit));
        if !frame.covers.covers(&self.interest()) {
            self.names_interest_until_ms = now_ms + ROUTING_DELAY_MS;
        } else if frame.from == self.received_end() && frame.from <= frame.to {
            frame.entries.reverse();
            self.frames.push_back(frame);
        }
    }
}
