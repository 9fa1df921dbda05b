//! What a runner has to tell its peer.

use dunlin_cluster::wire::Call;
use dunlin_protocol::FeedId;

use super::{Event, Lane};

/// Matches an answer to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    pub lane: Lane,
    pub feed: FeedId,
    /// That of the feed when the call was made.
    pub era: u64,
    number: u64,
}

pub(super) struct Channel {
    pub lane: Lane,
    pub feed: FeedId,
    pub era: u64,
    calls: u64,
    events: Vec<Event>,
}

impl Channel {
    pub fn new(feed: FeedId, lane: Lane) -> Self {
        Self { lane, feed, era: 0, calls: 0, events: Vec::new() }
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn call(&mut self, call: Call, is_behind: bool) -> Token {
        self.open(call, is_behind, None)
    }

    pub fn call_after(&mut self, call: Call, earlier: Option<Token>) -> Token {
        self.open(call, false, earlier)
    }

    fn open(&mut self, call: Call, is_behind: bool, after: Option<Token>) -> Token {
        self.calls += 1;
        let token = Token { lane: self.lane, feed: self.feed, era: self.era, number: self.calls };
        self.tell(Event::Call { token, call, is_behind, after });
        token
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}
