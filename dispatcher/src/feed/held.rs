//! Answers that wait until the records behind them have committed.

use std::collections::VecDeque;

use dunlin_cluster::wire::{Answer, Denial};
use dunlin_protocol::Offset;

use super::context::{Caller, Context};

const MAX_ANSWERS: usize = 16_384;
/// Bounds the records that are appended and not committed.
const MAX_UNCOMMITTED_BYTES: u64 = 64 << 20;

/// In the order of the log.
#[derive(Default)]
pub(super) struct HeldAnswers(VecDeque<Held>);

struct Held {
    caller: Caller,
    answer: Answer,
    /// The end of the log after the call. Even a call that appends nothing depends on all before that: a repeated
    /// batch must not be confirmed before its first copy has committed.
    end: Offset,
    /// The replica's count of appended bytes, before the call.
    bytes_before: u64,
}

impl HeldAnswers {
    pub fn has(&self, caller: Caller) -> bool {
        self.0.iter().any(|held| held.caller == caller)
    }

    /// Whether a further call may be taken, now that the replica has appended so many bytes.
    pub fn has_room(&self, appended_bytes: u64) -> bool {
        let uncommitted_bytes = self.0.front().map_or(0, |held| appended_bytes - held.bytes_before);
        self.0.len() < MAX_ANSWERS && uncommitted_bytes < MAX_UNCOMMITTED_BYTES
    }

    pub fn hold(&mut self, caller: Caller, answer: Answer, end: Offset, bytes_before: u64) {
        self.0.push_back(Held { caller, answer, end, bytes_before });
    }

    pub fn release(&mut self, cx: &mut Context, commit: Offset) {
        while let Some(held) = self.0.pop_front_if(|held| held.end <= commit) {
            cx.answer(held.caller, Ok(held.answer));
        }
    }

    /// Sends the callers to the next writer.
    pub fn deny_all(&mut self, cx: &mut Context) {
        self.0.drain(..).for_each(|held| cx.answer(held.caller, Err(Denial::Retry)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::testing::{answers, caller, context};

    #[test]
    fn an_answer_leaves_with_its_commit_and_is_denied_without() {
        let (mut cx, mut held) = (context(1), HeldAnswers::default());
        (1..=3).for_each(|id| held.hold(caller(id), Answer::Done, 10 * id, 0));
        held.release(&mut cx, 19);
        assert_eq!(answers(&mut cx), [(1, Ok(Answer::Done))]);
        held.deny_all(&mut cx);
        assert_eq!(answers(&mut cx), [(2, Err(Denial::Retry)), (3, Err(Denial::Retry))]);
    }

    #[test]
    fn uncommitted_bytes_are_bounded() {
        let (mut cx, mut held) = (context(1), HeldAnswers::default());
        held.hold(caller(1), Answer::Done, 1, 500);
        assert!(held.has_room(499 + MAX_UNCOMMITTED_BYTES) && !held.has_room(500 + MAX_UNCOMMITTED_BYTES));
        held.release(&mut cx, 1);
        assert!(held.has_room(500 + MAX_UNCOMMITTED_BYTES));
    }
}
