//! The calls with reports that this writer has taken lately. A node sends its next before the last is answered, and that
//! one is taken only if the last is here.

use std::collections::{BTreeSet, VecDeque};

use crate::feed::context::Caller;

/// A call that follows a forgotten one is sent again once that has been answered.
const MAX_CALLS: usize = 16_384;

#[derive(Default)]
pub(super) struct Taken {
    callers: BTreeSet<Caller>,
    oldest_first: VecDeque<Caller>,
}

impl Taken {
    pub fn has(&self, caller: Caller) -> bool {
        self.callers.contains(&caller)
    }

    pub fn insert(&mut self, caller: Caller) {
        if self.callers.insert(caller) {
            self.oldest_first.push_back(caller);
        }
        if self.callers.len() > MAX_CALLS {
            self.oldest_first.pop_front().map(|oldest| self.callers.remove(&oldest));
        }
    }
}
