//! Results on their way from shared work to the graph of a unit, which runs later in the same step.

use std::ops::Range;

use dunlin_plan::Datum;
use dunlin_protocol::Timestamp;

use crate::config::Failure;
use crate::output::OutputBuffer;
use crate::rows::{Key, NEVER};

/// An event or a timer, as it reaches a query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Firing {
    /// The position in the slice of the event, or of the event that the timer fires before.
    pub position: usize,
    /// `NEVER` for an event.
    pub deadline: Timestamp,
    /// The input that an event has come by.
    pub slot: u16,
    /// Within a partition, its key.
    pub key: Datum,
}

impl Firing {
    #[inline]
    pub fn at(position: usize, deadline: Timestamp) -> Self {
        Self { position, deadline, slot: 0, key: Datum::Null }
    }
}

pub(crate) struct Message {
    /// The graph that it is for, and the query there.
    pub task: u32,
    pub query: u32,
    pub firing: Firing,
    pub content: Content,
}

pub(crate) enum Content {
    /// One chunk, by its place in the [`Mailbox`]. It has keys if the query has `group by`.
    Rows { cells: Range<usize>, keys: Range<usize> },
    /// The shared work has failed here, and the unit must too.
    Failure(String),
}

impl Message {
    pub fn is_of_timer(&self) -> bool {
        self.firing.deadline != NEVER
    }

    /// How many of `messages`, which begin with this one, its query would have given in one go.
    pub fn run_in(&self, messages: &[Message]) -> usize {
        messages.iter().take_while(|other| other.query == self.query && other.firing == self.firing).count()
    }
}

#[derive(Default)]
pub(crate) struct Mailbox {
    pub cells: Vec<Datum>,
    pub keys: Vec<Key>,
    pub messages: Vec<Message>,
    /// The failures of units that have no graph, and so can get no message.
    pub failures: Vec<Failure>,
}

impl Mailbox {
    /// Ends a step, and keeps the room of its messages for the next.
    pub fn recycle(&mut self, messages: Vec<Message>) {
        fn empty<T>(items: &mut Vec<T>) {
            let room = 2 * items.len() + 256;
            items.clear();
            items.shrink_to(room);
        }
        self.messages = messages;
        empty(&mut self.messages);
        empty(&mut self.cells);
        empty(&mut self.keys);
    }
}

/// The two places that results of shared work can go: the engine's output, or a unit's graph.
pub(crate) struct Destinations<'a> {
    pub output_buffer: &'a mut OutputBuffer,
    pub mailbox: &'a mut Mailbox,
}
