//! Knows what each node reads, as the placement table has it. It is told of each unit that starts, moves or ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::wire::Interest;
use dunlin_protocol::{ColumnSet, FeedId, PeerId, Shard, UnitId, UnitSpec};

/// A stream, its columns, the shard of its rows, and whether only its times matter.
type Read = (Arc<str>, ColumnSet, Option<(u16, Shard)>, bool);

#[derive(Default)]
pub struct Router {
    units: SharedMap<UnitId, (PeerId, Arc<UnitSpec>)>,
    routes: BTreeMap<(PeerId, FeedId), Route>,
}

#[derive(Default)]
struct Route {
    /// With the number of units that have each.
    reads: SharedMap<Read, u32>,
    interest: Arc<Interest>,
}

impl Route {
    fn reads_of<'a>(&'a self, stream: &'a str) -> impl Iterator<Item = (&'a Read, &'a u32)> {
        self.reads.iter_from(move |read| *read.0 < *stream).take_while(move |(read, _)| *read.0 == *stream)
    }

    fn count(&mut self, read: Read, change: i32) {
        let count = self.reads.count(&read, change);
        if change > 0 && count == 1 {
            Arc::make_mut(&mut self.interest).add_read(&read.0, read.1, read.2);
        } else if count == 0 {
            let mut interest = Interest::clone(&self.interest);
            interest.remove(&read.0);
            self.reads_of(&read.0).for_each(|(other, _)| interest.add_read(&other.0, other.1, other.2));
            self.interest = Arc::new(interest);
        }
    }
}

impl Router {
    /// None for a unit that has no owner, or should not be running.
    pub fn set(&mut self, unit: UnitId, placed: Option<(PeerId, &Arc<UnitSpec>)>) {
        let before = match placed {
            Some((node, spec)) => self.units.insert(unit, (node, spec.clone())),
            None => self.units.remove(&unit),
        };
        placed.into_iter().for_each(|(node, spec)| self.count((node, unit.feed()), spec, 1));
        before.into_iter().for_each(|(node, spec)| self.count((node, unit.feed()), &spec, -1));
    }

    fn count(&mut self, key: (PeerId, FeedId), spec: &UnitSpec, change: i32) {
        let route = self.routes.entry(key).or_default();
        for read in &spec.reads {
            route.count(
                (read.stream.clone(), read.columns, read.key_column.zip(spec.shard), read.clock_only),
                change,
            );
        }
        if route.reads.is_empty() {
            self.routes.remove(&key);
        }
    }

    pub fn interest(&self, node: PeerId, feed: FeedId) -> Arc<Interest> {
        self.routes.get(&(node, feed)).map(|route| route.interest.clone()).unwrap_or_default()
    }

    /// How many of a node's units read the rows of a stream. None if the node is not sent it at all.
    pub fn readers(&self, node: PeerId, stream: &str) -> Option<u32> {
        let routes = self.routes.range((node, FeedId::MAIN)..).take_while(|((it, _), _)| *it == node);
        let reads = routes.flat_map(|(_, route)| route.reads_of(stream));
        reads.map(|(read, &count)| if read.3 { 0 } else { count }).reduce(u32::saturating_add)
    }

    /// The running units that a node owns. It visits all that any node owns.
    pub fn units_of(&self, node: PeerId) -> impl Iterator<Item = UnitId> {
        self.units.iter().filter(move |(_, (owner, _))| *owner == node).map(|(&unit, _)| unit)
    }
}

#[cfg(test)]
mod tests {
    use dunlin_protocol::StreamUse;

    use super::*;

    fn random_spec(rng: &mut fastrand::Rng) -> Arc<UnitSpec> {
        let read = StreamUse {
            stream: format!("S{}", rng.u8(..6)).into(),
            columns: ColumnSet::NONE.with(rng.usize(..4)),
            clock_only: false,
            key_column: rng.bool().then_some(0),
        };
        let shard = Shard { index: rng.u16(..4), count: 4 };
        Arc::new(UnitSpec { reads: vec![read], shard: Some(shard), ..UnitSpec::default() })
    }

    #[test]
    fn routes_follow_units_that_start_move_and_end() {
        let mut rng = fastrand::Rng::with_seed(1);
        let specs: Vec<_> = (0..30).map(|_| random_spec(&mut rng)).collect();
        let (mut router, mut owners) = (Router::default(), [None; 30]);
        for _ in 0..1_000 {
            let id = rng.usize(..30);
            owners[id] = rng.bool().then(|| PeerId(rng.u64(..3)));
            router.set(UnitId(id as u64), owners[id].zip(Some(&specs[id])));

            for node in (0..3).map(PeerId) {
                let own = specs.iter().zip(owners).filter(|(_, owner)| *owner == Some(node));
                let mut expected = Interest::default();
                own.clone().for_each(|(spec, _)| expected.add(spec));
                assert_eq!(*router.interest(node, FeedId::MAIN), expected);
                let readers = own.filter(|(spec, _)| *spec.reads[0].stream == *"S0").count() as u32;
                assert_eq!(router.readers(node, "S0"), Some(readers).filter(|&count| count > 0));
            }
        }
    }
}
