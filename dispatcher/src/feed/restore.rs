//! Lays a backup of a feed out on an empty disk, where a new cluster can be founded on it.

use std::io;
use std::sync::Arc;

use dunlin_cluster::log::Record;
use dunlin_protocol::Offset;

use super::replica::Replica;
use super::space::MAX_FILE_BYTES;
use crate::Disk;

pub struct Restore(Replica);

impl Restore {
    /// `ledger` is that of [`Answer::Ledger`](dunlin_cluster::wire::Answer), and the records begin at `start`.
    pub fn begin(disk: Arc<dyn Disk>, start: Offset, ledger: &[u8]) -> io::Result<Self> {
        let mut replica = Replica::open(disk, MAX_FILE_BYTES)?;
        replica.skip_to(start, postcard::from_bytes(ledger).map_err(io::Error::other)?)?;
        Ok(Self(replica))
    }

    pub fn push(&mut self, record: Arc<Record>) -> io::Result<()> {
        if !record.is_sound() {
            return Err(io::Error::other(format!("record {} is malformed", record.offset)));
        }
        self.0.append(record).map(drop)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let (end, wanted) = (self.0.log.end(), self.0.ledger().end());
        if end != wanted {
            return Err(io::Error::other(format!(
                "its records end at offset {end}, and should end at {wanted}"
            )));
        }
        self.0.log.sync()
    }
}
