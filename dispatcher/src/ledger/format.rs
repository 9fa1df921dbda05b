//! The ledger's bytes, those that format 1 stored, and its pages.

use std::collections::BTreeMap;

use dunlin_cluster::log::{Registry, ResultMark};
use dunlin_cluster::pages::{Paged, Window};
use dunlin_cluster::release::Release;
use dunlin_cluster::stored::{self, Stored};
use dunlin_protocol::{Offset, Timestamp, UnitId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Activity, Ledger, Producers, Relays, Standing, Standings, StateRecords};

impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a>(#[serde(with = "Ledger")] &'a Ledger);
        stored::serialize(Fields(self), None::<()>, serializer)
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "Ledger")] Ledger);
        let mut ledger = match Stored::<Ledger1, Fields, ()>::deserialize(deserializer)? {
            Stored::Current(Fields(ledger), ()) => ledger,
            Stored::Format1(end, Ledger1 { stamp, registry, standings, producers, relays }) => {
                let standings =
                    Standings::of(standings.into_iter().map(|(unit, old)| (unit, old.into())).collect());
                Self { end, stamp, registry, standings, producers, relays }
            }
        };
        let stored = std::mem::take(&mut ledger.standings);
        ledger.standings.absorb(&stored, &ledger.registry);
        Ok(ledger)
    }
}

impl Paged for Ledger {
    fn version(&self) -> u64 {
        self.end
    }

    /// A unit comes before its standing.
    fn page(&self, window: &mut Window) -> Self {
        Self {
            registry: self.registry.page(window),
            standings: Standings::of(window.take(&self.standings.by_unit)),
            producers: self.producers.page(window),
            relays: self.relays.clone(),
            ..*self
        }
    }

    fn absorb(&mut self, page: Self) {
        self.registry.absorb(page.registry);
        self.standings.absorb(&page.standings, &self.registry);
        self.producers.absorb(&page.producers);
    }
}

#[derive(Deserialize)]
struct Ledger1 {
    stamp: Timestamp,
    registry: Registry,
    standings: BTreeMap<UnitId, Standing1>,
    producers: Producers,
    relays: Relays,
}

#[derive(Deserialize)]
struct Standing1 {
    mark: ResultMark,
    through: Offset,
    state: Option<StateRecords>,
    settled: Offset,
}

impl From<Standing1> for Standing {
    fn from(Standing1 { mark, through, state, settled }: Standing1) -> Self {
        let (semantics, activity) = (Release::FIRST.semantics, Activity::default());
        Self { mark, through, state, settled, semantics, switched_at: 0, activity }
    }
}
