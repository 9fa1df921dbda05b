//! Units that [share work](crate::sharing), and what moving some or all of them would free and cost.
//!
//! The engine charges shared work to its readers in equal parts. But the source is rid of it only when the last reader
//! leaves, and the target pays for all of it with the first.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::{PeerId, UnitSpec};

use super::Parcel;
use crate::sharing::Sharers;

/// Shared work is repeated on a further node for each so many readers that have work of their own.
pub(super) const READERS_PER_NODE: u32 = 256;

/// One unit, or several with work in common. The `cores` of each are its own alone.
pub(super) struct Group {
    /// Never empty. Those with equal aggregates are neighbours.
    pub units: Vec<Parcel>,
    pub shared_cores: f32,
}

impl Group {
    /// In the order of their first units. A unit with several pieces of work goes with the one that most others have.
    pub fn all(units: Vec<Parcel>) -> Vec<Group> {
        let mut readers = BTreeMap::<u64, usize>::new();
        for sharing in units.iter().flat_map(|unit| &unit.sharing) {
            sharing.work.iter().for_each(|&work| *readers.entry(work).or_default() += 1);
        }
        let (mut groups, mut positions) = (Vec::<Vec<Parcel>>::new(), BTreeMap::new());
        for unit in units {
            let work = unit.sharing.iter().flat_map(|it| &it.work).max_by_key(|&work| (readers[work], work));
            // Whoever asks for shards wants them apart.
            let work = work.filter(|_| !unit.spec.is_piece());
            let position = work.map_or(groups.len(), |&work| *positions.entry(work).or_insert(groups.len()));
            groups.resize_with(groups.len().max(position + 1), Vec::new);
            groups[position].push(unit);
        }
        groups.into_iter().map(Group::of).collect()
    }

    /// All but the results is shared if the aggregates are equal. Among n different ones, only an n-th is taken to be.
    fn of(mut units: Vec<Parcel>) -> Self {
        if units.len() == 1 {
            return Self { units, shared_cores: 0.0 };
        }
        let aggregates = |unit: &Parcel| unit.sharing.as_ref().map(|sharing| sharing.aggregates);
        units.sort_by_key(aggregates);
        let different = units.iter().map(aggregates).collect::<BTreeSet<_>>().len() as f32;
        let mut shared_cores = 0.0;
        for unit in &mut units {
            let part = (unit.cores - unit.result_cores).max(0.0) / different;
            (unit.cores, shared_cores) = (unit.cores - part, shared_cores + part);
        }
        Self { units, shared_cores }
    }

    pub fn own_cores(&self) -> f32 {
        self.units.iter().map(|unit| unit.cores).sum()
    }

    /// What it costs any node that runs it.
    pub fn cores(&self) -> f32 {
        self.shared_cores + self.own_cores()
    }

    pub fn queries(&self) -> u32 {
        self.units.iter().map(Parcel::queries).sum()
    }

    /// Each unit's figure includes the shared state.
    pub fn state_bytes(&self) -> u64 {
        self.units.iter().map(|unit| unit.state_bytes).max().unwrap_or(0)
    }

    pub fn is_newcomer(&self) -> bool {
        self.units.iter().any(|unit| unit.is_newcomer)
    }

    pub fn is_slow(&self) -> bool {
        self.units.iter().any(|unit| unit.is_slow)
    }

    pub fn is_declined_by(&self, node: PeerId) -> bool {
        self.units.iter().any(|unit| unit.declined_by.contains(&node))
    }

    /// That of any of its units, since they read the same streams.
    pub fn spec(&self) -> &UnitSpec {
        &self.units[0].spec
    }

    /// Takes out as many units as have `most_cores` of their own, but never all, and only if they have `least_cores`.
    pub fn split(&mut self, least_cores: f32, most_cores: f32) -> Option<Group> {
        let (mut cores, mut count) = (0.0, 0);
        for unit in self.units[1..].iter().rev() {
            if cores + unit.cores > most_cores {
                break;
            }
            (cores, count) = (cores + unit.cores, count + 1);
        }
        let units =
            (count > 0 && cores > least_cores).then(|| self.units.split_off(self.units.len() - count))?;
        Some(Group { units, shared_cores: self.shared_cores })
    }

    /// The pieces that it would be placed in if it were new.
    pub fn pieces(self) -> Vec<Group> {
        if self.units.len() <= READERS_PER_NODE as usize {
            return vec![self];
        }
        let (mut pieces, mut sharers) = (Vec::<Group>::new(), Sharers::default());
        for unit in self.units {
            let Some(sharing) = unit.sharing.clone() else { continue };
            let last = pieces.len().saturating_sub(1)..pieces.len();
            let piece = sharers.beside(&sharing, last, READERS_PER_NODE).unwrap_or(pieces.len());
            pieces.resize_with(piece + 1, || Group { units: Vec::new(), shared_cores: self.shared_cores });
            sharers.add(&sharing, piece);
            pieces[piece].units.push(unit);
        }
        pieces
    }
}
