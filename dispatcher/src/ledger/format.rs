//! The ledger's bytes, and those that format 1 stored.

use std::collections::BTreeMap;

use dunlin_cluster::log::{Registry, ResultMark};
use dunlin_cluster::release::Release;
use dunlin_cluster::stored::{self, Stored};
use dunlin_protocol::{Offset, Timestamp, UnitId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Ledger, Producers, Relays, Standing, StateRecords};

impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a>(#[serde(with = "Ledger")] &'a Ledger);
        stored::serialize(Fields(self), serializer)
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "Ledger")] Ledger);
        Ok(match Stored::<Ledger1, Fields>::deserialize(deserializer)? {
            Stored::Current(Fields(ledger)) => ledger,
            Stored::Format1(end, Ledger1 { stamp, registry, standings, producers, relays }) => {
                let standings = standings.into_iter().map(|(unit, old)| (unit, old.into())).collect();
                Self { end, stamp, registry, standings, producers, relays }
            }
        })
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
        Self { mark, through, state, settled, semantics: Release::FIRST.semantics, switched_at: 0 }
    }
}
