//! A further feed's files, beside those of `main` and told from them by a prefix.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use dunlin_protocol::FeedId;

use super::{Disk, DiskJob};

const OPENING: &str = "feed-";
const CLOSING: char = '@';

pub struct PrefixedDisk {
    disk: Arc<dyn Disk>,
    prefix: String,
}

impl PrefixedDisk {
    /// Where a feed keeps its files.
    pub fn of(disk: &Arc<dyn Disk>, feed: &str) -> Arc<dyn Disk> {
        match feed {
            FeedId::MAIN_NAME => disk.clone(),
            feed => Arc::new(Self { disk: disk.clone(), prefix: format!("{OPENING}{feed}{CLOSING}") }),
        }
    }

    /// The further feeds that have files.
    pub fn feeds(disk: &dyn Disk) -> io::Result<BTreeSet<Arc<str>>> {
        let files = disk.list()?;
        let feeds = files.iter().filter_map(|file| Some(file.strip_prefix(OPENING)?.split_once(CLOSING)?.0));
        Ok(feeds.filter(|feed| FeedId::is_name(feed)).map(Arc::from).collect())
    }

    fn whole(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }
}

impl Disk for PrefixedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self
            .disk
            .list()?
            .iter()
            .filter_map(|file| Some(file.strip_prefix(&self.prefix)?.into()))
            .collect())
    }

    fn size(&self, name: &str) -> io::Result<Option<u64>> {
        self.disk.size(&self.whole(name))
    }

    fn read(&self, name: &str, at: u64, length: usize) -> io::Result<Vec<u8>> {
        self.disk.read(&self.whole(name), at, length)
    }

    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.write(&self.whole(name), at, bytes)
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.disk.truncate(&self.whole(name), length)
    }

    fn begin_sync(&self, name: &str) -> io::Result<DiskJob> {
        self.disk.begin_sync(&self.whole(name))
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.disk.replace(&self.whole(name), bytes)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.whole(name))
    }

    fn free_bytes(&self) -> u64 {
        self.disk.free_bytes()
    }
}
