//! A unit that is cut into stages, as one of its parts sees it.
//!
//! Every part has the whole plan, and runs only the queries of its stage. A stage has one part, or one for each
//! of its shards.

use std::sync::Arc;

use dunlin_protocol::Schema;

use super::{Reader, Unit};

#[derive(Clone, Debug)]
pub struct Cut {
    /// Which of the `count` parts this is.
    pub number: u16,
    pub count: u16,
    pub stage: u16,
    /// By query.
    pub stages: Box<[u16]>,
    /// The links that this stage writes or reads, by channel and reader.
    pub links: Box<[Link]>,
    /// The stream on which this part says how far it has come, if any other listens.
    pub marks: Option<Arc<Schema>>,
    /// The numbers of the parts that write to it, each with the stream of its marks.
    pub upstream: Box<[(u16, Arc<Schema>)]>,
}

/// Carries a channel's chunks to a reader in another stage.
#[derive(Clone, Debug)]
pub struct Link {
    pub channel: u32,
    /// Its place among the channel's readers.
    pub reader: u32,
    pub is_incoming: bool,
    /// What the reader needs of a row. In `schema` they follow the [`Link::HEAD`] columns that say when the
    /// chunk is due.
    pub columns: Box<[u16]>,
    pub schema: Arc<Schema>,
}

impl Link {
    pub const HEAD: usize = 5;
}

impl Cut {
    /// The place among `links` of the one that takes chunks away to this reader.
    #[inline]
    pub fn way_out(&self, channel: u32, reader: u32) -> Option<usize> {
        let place = self.links.binary_search_by_key(&(channel, reader), |link| (link.channel, link.reader));
        place.ok().filter(|&place| !self.links[place].is_incoming)
    }
}

impl Unit {
    /// Whether the query runs here, and not in another part.
    pub fn runs(&self, query: u32) -> bool {
        self.cut.as_ref().is_none_or(|cut| cut.stages[query as usize] == cut.stage)
    }

    pub fn serves(&self, reader: Reader) -> bool {
        self.runs(self.first_query_of(reader))
    }
}
