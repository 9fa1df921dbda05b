//! What `main` knows of the further feeds, and what they take from it.
//!
//! The log of `main` alone decides whether an app can run. The writer of a further feed then treats that
//! decision as `main`'s writer treats the catalog: as intent, which its own log must follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Results, Segment};
use crate::crdt::{Edit, Version};
use dunlin_protocol::{AppDefinition, ClusterId, FeedId, Offset, Timestamp, UnitSpec};

/// The birth of a further feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub name: Arc<str>,
    /// A cluster that was restored from a backup has founded the feed anew, and `first` is void there.
    pub cluster: ClusterId,
    pub first: Segment,
}

/// The part of an app that is not on `main`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherFeeds {
    /// That of `main` when it took the edit. Edits are followed in this order.
    pub revision: u64,
    /// All that the app has ever used, since a feed that it has left must learn of that too.
    pub feeds: BTreeMap<FeedId, Arc<str>>,
    /// Without its text, and without the units of `main`.
    pub edit: Edit,
}

impl OtherFeeds {
    /// None for an app that has never left `main`.
    ///
    /// The other feeds follow the `number` of the app's version, which also counts the edits that bypass the catalog.
    pub(super) fn of(edit: &Edit, number: u64, before: Option<&OtherFeeds>, revision: u64) -> Option<Self> {
        let mut feeds = before.map(|before| before.feeds.clone()).unwrap_or_default();
        feeds.extend(
            edit.definition.iter().flat_map(|new| new.further_feeds()).map(|name| (FeedId::of(&name), name)),
        );
        let foreign_part = |whole: &Arc<AppDefinition>| {
            Arc::new(AppDefinition {
                text: String::new(),
                prelude: whole.prelude.clone(),
                streams: whole.streams.clone(),
                unspooled: Vec::new(),
                units: whole.units.iter().filter(|unit| unit.feed != FeedId::MAIN).cloned().collect(),
            })
        };
        let edit = || Edit {
            version: Version { counter: number, peer: edit.version.peer },
            definition: edit.definition.as_ref().map(foreign_part),
            options: edit.options.without_history(),
        };
        (!feeds.is_empty()).then(|| Self { revision, feeds, edit: edit() })
    }

    pub fn units(&self) -> impl Iterator<Item = &UnitSpec> {
        self.edit.definition.iter().flat_map(|definition| &definition.units).map(|unit| &**unit)
    }
}

/// Results that were committed on their unit's feed, for a stream that lives on this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relayed {
    pub from: FeedId,
    /// The stamp and offset of their record there. Unlike the offset alone, this grows across a recovery too.
    pub place: (Timestamp, Offset),
    /// They have no runs.
    pub results: Results,
}
