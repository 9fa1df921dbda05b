//! The segments that a peer knows, and its vote on the next one. Both are on disk before anyone hears of them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use dunlin_cluster::log::Segment;
use dunlin_cluster::wire::Seal;
use dunlin_protocol::{Offset, PeerId};
use serde::{Deserialize, Serialize};

use crate::invariant::invariant;
use crate::seal::Acceptor;
use crate::store::value;
use crate::{Disk, Safeguard, unless_full};

const FILE: &str = "segments";
/// Holds room for the next copy of [`FILE`], so that a peer whose disk is full can still vote and find the writer.
const BALLAST_FILE: &str = "ballast";
/// More than a vote and a few further segments add to the file.
const GROWTH_BYTES: u64 = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    segments: Vec<Segment>,
    /// The vote on the segment that follows the last.
    acceptor: Acceptor,
}

pub(super) struct Chain {
    disk: Arc<dyn Disk>,
    stored: Stored,
    stored_bytes: u64,
    ballast_bytes: u64,
    lost: BTreeSet<PeerId>,
    era: u64,
}

impl Chain {
    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let mut chain = Self {
            stored: value::load(&*disk, FILE)?.unwrap_or_default(),
            stored_bytes: disk.size(FILE)?.unwrap_or(0),
            ballast_bytes: disk.size(BALLAST_FILE)?.unwrap_or(0),
            lost: BTreeSet::new(),
            era: 0,
            disk,
        };
        chain.note_recoveries(0);
        Ok(chain)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.stored.segments
    }

    pub fn highest_round(&self) -> u64 {
        self.stored.acceptor.highest_round()
    }

    /// Whether this keeper has made a promise, and so may acknowledge nothing more in the present segment.
    pub fn is_fenced(&self) -> bool {
        self.stored.acceptor.is_fenced() && Safeguard::Fencing.is_on()
    }

    pub fn has_lost(&self, peer: PeerId) -> bool {
        self.lost.contains(&peer)
    }

    pub fn era(&self) -> u64 {
        self.era
    }

    /// The acceptor's answer, once the vote is durable.
    pub fn vote(&mut self, request: &Seal, synced_end: Offset) -> io::Result<Option<Seal>> {
        let mut acceptor = self.stored.acceptor.clone();
        let answer = acceptor.answer(request, synced_end);
        if acceptor != self.stored.acceptor {
            self.save(Stored { segments: self.segments().to_vec(), acceptor })?;
        }
        Ok(answer)
    }

    /// Fails unless the segments could follow those known.
    pub fn check(&self, segments: &[Segment]) -> io::Result<()> {
        let mut previous = self.segments().last().map_or(0, |segment| segment.start);
        for Segment { start, writer, keepers, lost } in segments {
            invariant!(keepers.contains(writer), "the writer from offset {start} is not a keeper");
            invariant!(
                *start >= previous || lost.is_some(),
                "a segment at {start} follows one at {previous}"
            );
            previous = *start;
        }
        Ok(())
    }

    pub fn extend(&mut self, segments: &[Segment]) -> io::Result<()> {
        let known = self.segments().len();
        self.save(Stored { segments: [self.segments(), segments].concat(), acceptor: Acceptor::default() })?;
        self.note_recoveries(known);
        Ok(())
    }

    fn note_recoveries(&mut self, first_segment: usize) {
        for lost in self.stored.segments[first_segment..].iter().filter_map(|segment| segment.lost.as_ref()) {
            self.lost.extend(lost);
            self.era += 1;
        }
    }

    fn save(&mut self, stored: Stored) -> io::Result<()> {
        self.stored_bytes = match unless_full(value::save(&*self.disk, FILE, &stored))? {
            Some(bytes) => bytes,
            None if self.ballast_bytes == 0 => return Err(io::ErrorKind::StorageFull.into()),
            None => {
                self.disk.remove(BALLAST_FILE)?;
                self.ballast_bytes = 0;
                let bytes = value::save(&*self.disk, FILE, &stored)?;
                // The old copy has just been freed, and a vote takes several saves. The log must not get there first.
                unless_full(self.write_ballast(bytes + GROWTH_BYTES / 2))?;
                bytes
            }
        };
        self.stored = stored;
        Ok(())
    }

    /// Sets room aside for the next save, if that has not been done.
    pub fn keep_ballast(&mut self) -> io::Result<()> {
        if self.ballast_bytes < self.stored_bytes + GROWTH_BYTES {
            unless_full(self.write_ballast(self.stored_bytes + 2 * GROWTH_BYTES))?;
        }
        Ok(())
    }

    fn write_ballast(&mut self, bytes: u64) -> io::Result<()> {
        self.disk.replace(BALLAST_FILE, &vec![0; bytes as usize])?;
        self.ballast_bytes = bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::wire::Ballot;

    use super::*;
    use crate::MemoryDisk;
    use crate::feed::testing::segment;

    const PREPARE: Seal = Seal::Prepare(Ballot { round: 4, peer: PeerId(2) });

    fn chain() -> (Arc<MemoryDisk>, Chain) {
        let disk = Arc::new(MemoryDisk::default());
        let mut chain = Chain::open(disk.clone()).unwrap();
        chain.extend(&[segment(10, 1)]).unwrap();
        (disk, chain)
    }

    #[test]
    fn a_promise_fences_across_a_restart_and_until_the_next_segment() {
        let (disk, mut chain) = chain();
        chain.vote(&PREPARE, 10).unwrap();
        disk.crash(&mut fastrand::Rng::with_seed(1));
        let mut chain = Chain::open(disk).unwrap();
        assert_eq!((chain.is_fenced(), chain.highest_round()), (true, 4));
        chain.extend(&[segment(10, 2)]).unwrap();
        assert!(!chain.is_fenced());
    }

    #[test]
    fn a_full_disk_takes_a_vote_only_in_place_of_the_ballast() {
        let (disk, mut chain) = chain();
        disk.leave_free(Some(0));
        assert!(unless_full(chain.vote(&PREPARE, 10)).unwrap().is_none() && !chain.is_fenced());

        disk.leave_free(None);
        chain.keep_ballast().unwrap();
        disk.leave_free(Some(0));
        chain.vote(&PREPARE, 10).unwrap();
        disk.leave_free(Some(0));
        chain.extend(&[segment(10, 2)]).unwrap();
        assert_eq!(Chain::open(disk).unwrap().segments().len(), 2);
    }

    #[test]
    fn segments_go_backwards_only_by_a_recovery() {
        let (_, mut chain) = chain();
        assert!(chain.check(&[segment(9, 2)]).is_err() && chain.check(&[segment(10, 4)]).is_err());
        let recovered = [Segment { lost: Some(vec![PeerId(3)]), ..segment(9, 2) }];
        chain.check(&recovered).and_then(|()| chain.extend(&recovered)).unwrap();
        assert_eq!((chain.era(), chain.has_lost(PeerId(3)), chain.has_lost(PeerId(1))), (1, true, false));
    }
}
