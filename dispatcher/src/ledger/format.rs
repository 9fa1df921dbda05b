//! The ledger's bytes, those that format 1 stored, and its pages.

use std::collections::BTreeMap;

use dunlin_cluster::log::{Registry, ResultMark};
use dunlin_cluster::pages::{Paged, Window};
use dunlin_cluster::release::Release;
use dunlin_cluster::stored::{self, Stored};
use dunlin_protocol::{Offset, Timestamp, UnitId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Activity, EventCounts, Ledger, Producers, Relays, Standing, Standings, StateRecords, Traces};

/// What format 3 has added. The traces are in the order of the standings.
type Added = Option<(EventCounts, Vec<Traces>)>;

#[derive(Serialize)]
struct Format2<'a>(#[serde(with = "Ledger")] &'a Ledger);

impl Ledger {
    /// The bytes that a peer of protocol 2 can read.
    pub fn to_format_2(&self) -> postcard::Result<Vec<u8>> {
        let mut bytes = postcard::Serializer { output: postcard::ser_flavors::StdVec::new() };
        stored::serialize(Format2(self), None::<Added>, &mut bytes)?;
        postcard::ser_flavors::Flavor::finalize(bytes.output)
    }
}

impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let traces: Vec<_> = self.standings.by_unit.values().map(|standing| &standing.traces).collect();
        stored::serialize(Format2(self), Some(Some((&self.event_counts, traces))), serializer)
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields(#[serde(with = "Ledger")] Ledger);
        let (mut ledger, added) = match Stored::<Ledger1, Fields, Added>::deserialize(deserializer)? {
            Stored::Current(Fields(ledger), added) => (ledger, added),
            Stored::Format1(end, Ledger1 { stamp, registry, standings, producers, relays }) => {
                let standings =
                    Standings::of(standings.into_iter().map(|(unit, old)| (unit, old.into())).collect());
                (Self { end, stamp, registry, standings, producers, relays, ..Self::default() }, None)
            }
        };
        let (event_counts, traces) = added.unwrap_or_else(|| (EventCounts::since(ledger.end), Vec::new()));
        let mut traces = traces.into_iter();
        ledger.event_counts = event_counts;
        ledger.standings.by_unit.for_each_mut(UnitId(0)..=UnitId(u64::MAX), |_, standing| {
            standing.traces = traces.next().unwrap_or_default();
        });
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
            event_counts: self.event_counts.page(window),
            ..*self
        }
    }

    fn absorb(&mut self, page: Self) {
        self.registry.absorb(page.registry);
        self.standings.absorb(&page.standings, &self.registry);
        self.producers.absorb(&page.producers);
        self.event_counts.absorb(&page.event_counts);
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
        Self { mark, through, state, settled, semantics, switched_at: 0, activity, traces: Traces::default() }
    }
}
