//! Knows what each node wants, as the placement table has it.
//!
//! This runs on the writer, where a pause holds up the whole feed. So it looks again only at the leaves of the
//! table that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::crdt::Placement;
use dunlin_cluster::log::Registry;
use dunlin_cluster::wire::Interest;
use dunlin_protocol::{PeerId, UnitId, UnitSpec};

/// A node that finds its route stale names its interest itself meanwhile.
const UPDATE_INTERVAL_MS: u64 = 500;

/// A node, and what one of its units reads. Units of a node that read the same share one allocation.
type Want = Arc<(PeerId, Interest)>;

#[derive(Default)]
pub struct Router {
    interests: BTreeMap<PeerId, Arc<Interest>>,
    wants: BTreeSet<Want>,
    leaves: Vec<Leaf>,
    /// The digest of the table and the revision of the registry.
    built_from: (u64, u64),
    update_at_ms: u64,
}

#[derive(Default)]
struct Leaf {
    digest: u64,
    wants: Vec<Want>,
    /// Placed, but not in the registry: of another feed, or yet to start.
    unknown: Vec<UnitId>,
}

impl Router {
    pub fn interest(
        &mut self,
        node: PeerId,
        table: &Placement,
        registry: &Registry,
        now_ms: u64,
    ) -> Arc<Interest> {
        let sources = (table.digest(), registry.revision());
        if sources != self.built_from && now_ms >= self.update_at_ms {
            self.update(table, |id| Some(&registry.live_unit(id)?.spec));
            (self.built_from, self.update_at_ms) = (sources, now_ms + UPDATE_INTERVAL_MS);
        }
        self.interests.get(&node).cloned().unwrap_or_default()
    }

    fn update<'a>(&mut self, table: &Placement, spec_of: impl Fn(UnitId) -> Option<&'a UnitSpec>) {
        self.leaves.resize_with(table.leaves().len(), Leaf::default);
        for (leaf, (digest, claims)) in self.leaves.iter_mut().zip(table.leaves()) {
            if leaf.digest == digest && leaf.unknown.iter().all(|&id| spec_of(id).is_none()) {
                continue;
            }
            *leaf = Leaf { digest, ..Leaf::default() };
            for (&id, claim) in claims {
                let Some(spec) = spec_of(id) else {
                    leaf.unknown.push(id);
                    continue;
                };
                let mut want = (claim.owner, Interest::default());
                want.1.add(spec);
                let want = self.wants.get(&want).cloned().unwrap_or_else(|| Arc::new(want));
                self.wants.insert(want.clone());
                leaf.wants.push(want);
            }
        }
        self.wants.retain(|want| Arc::strong_count(want) > 1);
        self.interests.clear();
        for (node, interest) in self.wants.iter().map(|want| &**want) {
            Arc::make_mut(self.interests.entry(*node).or_default()).merge(interest);
        }
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::crdt::Claim;
    use dunlin_protocol::{ColumnSet, Shard, StreamUse};

    use super::*;

    fn random_spec(rng: &mut fastrand::Rng) -> UnitSpec {
        let read = StreamUse {
            stream: format!("S{}", rng.u8(..6)).into(),
            columns: ColumnSet::NONE.with(rng.usize(..4)),
            clock_only: false,
            key_column: rng.bool().then_some(0),
        };
        let shard = Shard { index: rng.u16(..4), count: 4 };
        UnitSpec { reads: vec![read], shard: Some(shard), ..UnitSpec::default() }
    }

    #[test]
    fn routes_follow_units_that_start_move_and_end() {
        let mut rng = fastrand::Rng::with_seed(1);
        let specs: Vec<_> = (0..30).map(|_| random_spec(&mut rng)).collect();
        let (mut router, mut table, mut started) = (Router::default(), Placement::default(), BTreeSet::new());
        for _ in 0..1_000 {
            let id = UnitId(rng.u64(..30));
            match rng.u8(..3) {
                0 => _ = started.insert(id),
                1 => _ = table.merge(&id, &Claim::after(table.get(&id), PeerId(rng.u64(..3)))),
                _ => {
                    started.remove(&id);
                    table.forget(&id);
                }
            }
            router.update(&table, |id| started.contains(&id).then(|| &specs[id.0 as usize]));

            let mut expected = BTreeMap::<_, Arc<Interest>>::new();
            for (id, claim) in table.iter().filter(|(id, _)| started.contains(id)) {
                Arc::make_mut(expected.entry(claim.owner).or_default()).add(&specs[id.0 as usize]);
            }
            assert_eq!(router.interests, expected);
        }
    }
}
