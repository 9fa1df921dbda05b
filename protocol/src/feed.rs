//! Which feed carries what.
//!
//! A stream lives on `main` unless its schema names a home, a unit lives on the feed that it reads, and a
//! unit's id says which that is. So nothing has to be looked up in order to route.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, Events, Schema, Shard, UnitId, hash};

/// The most feeds that a cluster can have besides `main`.
pub const MAX_FEEDS: usize = 64;
const MAX_NAME_BYTES: usize = 40;
const UNIT_BITS: u32 = 40;
const FEED_IDS: u64 = 1 << 22;

/// A hash of a feed's name. The log of `main` refuses a second name for one id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FeedId(u32);

impl FeedId {
    /// The feed that every cluster has.
    pub const MAIN: Self = Self(0);
    /// The name of [`FeedId::MAIN`].
    pub const MAIN_NAME: &str = "main";

    /// The id of the feed with this name.
    pub fn of(name: &str) -> Self {
        match name {
            Self::MAIN_NAME => Self::MAIN,
            name => Self(1 + (hash::bytes(name.as_bytes()) % (FEED_IDS - 1)) as u32),
        }
    }

    /// Whether a feed may have this name, which is used in file names and URLs.
    pub fn is_name(name: &str) -> bool {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.');
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(is_plain)
    }

    /// The lowest id that a unit on this feed can have.
    pub fn first_unit(self) -> UnitId {
        UnitId(u64::from(self.0) << UNIT_BITS)
    }
}

impl UnitId {
    /// The feed that the unit reads, and that holds its checkpoints.
    pub fn feed(self) -> FeedId {
        FeedId(((self.0 >> UNIT_BITS) % FEED_IDS) as u32)
    }
}

/// Where a stream lives that is not on `main`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(Arc<str>, Option<Spread>)")]
pub struct Home {
    /// The feed's name.
    pub feed: Arc<str>,
    /// The rows are spread over the feeds `FEED.0`, `FEED.1` and so on.
    pub spread: Option<Spread>,
}

impl TryFrom<(Arc<str>, Option<Spread>)> for Home {
    type Error = &'static str;

    fn try_from((feed, spread): (Arc<str>, Option<Spread>)) -> Result<Self, Self::Error> {
        if FeedId::is_name(&feed) { Ok(Self { feed, spread }) } else { Err("that is no name for a feed") }
    }
}

/// How a stream's rows are divided between several feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    /// The column whose hash picks a row's feed.
    pub key_column: u16,
    /// How many feeds there are.
    pub feeds: u8,
}

impl Schema {
    /// How its rows are divided, if it is on several feeds.
    pub fn spread(&self) -> Option<Spread> {
        self.home.as_ref()?.spread
    }

    /// The names of the feeds that hold its rows.
    pub fn feeds(&self) -> Vec<Arc<str>> {
        match self.home.as_deref() {
            None => vec![FeedId::MAIN_NAME.into()],
            Some(Home { feed, spread: None }) => vec![feed.clone()],
            Some(Home { feed, spread: Some(spread) }) => {
                (0..spread.feeds.max(1)).map(|number| format!("{feed}.{number}").into()).collect()
            }
        }
    }

    /// The feed of a stream that is not spread. Queries write only to such streams.
    pub fn feed(&self) -> FeedId {
        self.home.as_ref().map_or(FeedId::MAIN, |home| FeedId::of(&home.feed))
    }
}

impl Batch {
    /// The position of a row's feed among [`Schema::feeds`].
    fn feed_of_row(&self, row: usize) -> usize {
        let Some(Spread { key_column, feeds }) = self.schema().spread() else { return 0 };
        let key = self.columns().get(usize::from(key_column)).and_then(|column| column.key_hash(row));
        // Shards use the plain hash. Without this mixing, all keys of one feed could fall into one shard.
        Shard::index_of(hash::mix(1, key.unwrap_or(0)), feeds.into()).into()
    }
}

impl Events {
    /// Splits the events by the name of their feed, keeping their order. No events give one empty entry, for `main`.
    pub fn by_feed(self) -> BTreeMap<Arc<str>, Events> {
        if self.is_empty() || self.batches().iter().all(|batch| batch.schema().home.is_none()) {
            return BTreeMap::from([(FeedId::MAIN_NAME.into(), self)]);
        }
        let names: Vec<_> = self.batches().iter().map(|batch| batch.schema().feeds()).collect();
        let mut all: Vec<_> = names.iter().flatten().collect();
        all.sort();
        all.dedup();
        if let [only] = all[..] {
            return BTreeMap::from([(only.clone(), self)]);
        }
        let place = |name| all.partition_point(|other| *other < name);
        let places: Vec<Vec<_>> = names.iter().map(|names| names.iter().map(place).collect()).collect();
        let of_row = |(batch, row): (usize, usize)| places[batch][self.batches()[batch].feed_of_row(row)];
        let homes: Vec<_> = self.rows().map(of_row).collect();
        let share = |(place, name): (usize, &&Arc<str>)| {
            let events = self.filter(|event| homes[event] == place).without_empty_batches();
            (!events.is_empty()).then(|| ((*name).clone(), events))
        };
        all.iter().enumerate().filter_map(share).collect()
    }
}
