//! The file that `dunlin export` and `dunlin backup` write: an opening line with the version, and then entries,
//! each after its length and its checksum. The last entry says that it is the last.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use dunlin_cluster::log::Record;
use dunlin_protocol::TableRows;
use serde::{Deserialize, Serialize};

use crate::peer::request::Backup;

pub const MEDIA_TYPE: &str = "application/vnd.dunlin.archive";
pub const OPENING: &[u8] = b"dunlin archive 2\n";
/// Its entries are read alike. The later ones only have further kinds of records.
const FIRST_OPENING: &[u8] = b"dunlin archive 1\n";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ArchiveEntry {
    /// In a backup, this comes before the records of each feed. The first feed is `main`.
    Backup(Box<Backup>),
    Record(Arc<Record>),
    End,
    /// Before the records of a feed: the rows that a shared table has at the first of them, for a replay.
    Table(TableRows),
}

impl ArchiveEntry {
    pub fn append_to(&self, out: &mut Vec<u8>) -> anyhow::Result<()> {
        let bytes = postcard::to_stdvec(self)?;
        out.extend(u32::try_from(bytes.len()).context("an entry is larger than 4 GiB")?.to_le_bytes());
        out.extend(crc32fast::hash(&bytes).to_le_bytes());
        out.extend_from_slice(&bytes);
        Ok(())
    }
}

pub struct ArchiveReader<R> {
    input: R,
    has_ended: bool,
}

impl<R: Read> ArchiveReader<R> {
    pub fn open(mut input: R) -> anyhow::Result<Self> {
        let mut opening = Vec::new();
        input.by_ref().take(OPENING.len() as u64).read_to_end(&mut opening)?;
        ensure!(
            opening.starts_with(b"dunlin archive "),
            "it was not written by `dunlin export` or `dunlin backup`"
        );
        ensure!(
            [OPENING, FIRST_OPENING].contains(&&*opening),
            "it is of a newer format; use the Dunlin that wrote it"
        );
        Ok(Self { input, has_ended: false })
    }

    /// The entries of the first feed, so that a backup can also be replayed as an export of `main`.
    pub fn first_feed(self) -> impl Iterator<Item = anyhow::Result<ArchiveEntry>> {
        let mut heads = 0;
        self.take_while(move |entry| {
            heads += usize::from(matches!(entry, Ok(ArchiveEntry::Backup(_))));
            heads < 2
        })
    }

    /// The records among those.
    pub fn records(self) -> impl Iterator<Item = anyhow::Result<Arc<Record>>> {
        self.first_feed().filter_map(|entry| match entry {
            Ok(ArchiveEntry::Record(record)) => Some(Ok(record)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    fn entry(&mut self) -> anyhow::Result<ArchiveEntry> {
        let mut head = [[0; 4]; 2];
        match self.input.read_exact(head.as_flattened_mut()) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("it is cut off"),
            outcome => outcome?,
        }
        let ([length, checksum], mut bytes) = (head.map(u32::from_le_bytes), Vec::new());
        self.input.by_ref().take(length.into()).read_to_end(&mut bytes)?;
        ensure!(bytes.len() == length as usize, "it is cut off");
        postcard::from_bytes(&bytes)
            .ok()
            .filter(|_| crc32fast::hash(&bytes) == checksum)
            .context("it is damaged")
    }
}

/// Ends after [`ArchiveEntry::End`], or after an error.
impl<R: Read> Iterator for ArchiveReader<R> {
    type Item = anyhow::Result<ArchiveEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = (!self.has_ended).then(|| self.entry())?;
        self.has_ended = matches!(entry, Ok(ArchiveEntry::End) | Err(_));
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::Body;

    use super::*;

    const GOLDEN: &[u8] =
        b"dunlin archive 2\n\x04\0\0\0\x2f\xde\x43\xe4\x01\x07\x12\0\x01\0\0\0\xa1\x8e\x0c\x3c\x02";

    fn read(bytes: &[u8]) -> anyhow::Result<Vec<ArchiveEntry>> {
        ArchiveReader::open(bytes)?.collect()
    }

    #[test]
    fn the_bytes_stay_as_they_are_and_any_harm_to_them_is_noticed() {
        let entries = [
            ArchiveEntry::Record(Arc::new(Record { offset: 7, stamp: 9, body: Body::Tick })),
            ArchiveEntry::End,
        ];
        let mut written = OPENING.to_vec();
        entries.iter().for_each(|entry| entry.append_to(&mut written).unwrap());
        assert_eq!(written, GOLDEN);
        assert_eq!(read(GOLDEN).unwrap(), entries);
        assert_eq!(read(&[FIRST_OPENING, &GOLDEN[OPENING.len()..]].concat()).unwrap(), entries);
        for at in 0..GOLDEN.len() {
            written[at] ^= 1;
            assert!(read(&written).is_err() && read(&GOLDEN[..at]).is_err(), "{at}");
            written[at] ^= 1;
        }
    }
}
