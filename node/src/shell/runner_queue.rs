//! Carries the peer's commands to the thread of one lane.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Instant;

use anyhow::bail;

use crate::runner::Command;

/// A command, and when the step began that gave it.
pub(super) type Timed = (Command, Instant);

pub(super) struct RunnerQueue {
    sender: SyncSender<Timed>,
    /// What the channel had no room for. The threads would deadlock if both could block. This stays short: a runner is
    /// answered only what it has asked, and is given no units while it is stuck.
    backlog: VecDeque<Timed>,
}

impl RunnerQueue {
    pub fn new(sender: SyncSender<Timed>) -> Self {
        Self { sender, backlog: VecDeque::new() }
    }

    pub fn push(&mut self, command: Command, began: Instant) {
        self.backlog.push_back((command, began));
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        while let Some(command) = self.backlog.pop_front() {
            match self.sender.try_send(command) {
                Ok(()) => {}
                Err(TrySendError::Full(command)) => {
                    self.backlog.push_front(command);
                    break;
                }
                Err(TrySendError::Disconnected(_)) => bail!("the engine's thread has ended"),
            }
        }
        Ok(())
    }
}
