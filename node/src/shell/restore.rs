//! Turns a backup into a data directory.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use dunlin_dispatcher::{PrefixedDisk, Restore};
use dunlin_protocol::FeedId;

use super::data::DataDirectory;
use crate::archive::ArchiveEntry;
use crate::peer::store_catalog;

/// The peer that starts on `data` without a seed founds a new cluster, which goes on where the backup ends.
/// The directory appears only once it is whole.
pub fn restore(data: &Path, parts: impl Iterator<Item = anyhow::Result<ArchiveEntry>>) -> anyhow::Result<()> {
    let is_free = !data.exists() || data.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} is not an empty directory; name a new one", data.display());
    let parent = data.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(parent)?;
    let unfinished = tempfile::Builder::new().prefix(".restoring").tempdir_in(parent)?;
    let directory = DataDirectory::open(unfinished.path())?;
    let mut present: Option<Restore> = None;
    for part in parts {
        match (part?, present.take()) {
            (ArchiveEntry::Record(record), Some(mut feed)) => {
                feed.push(record)?;
                present = Some(feed);
            }
            (ArchiveEntry::Backup(backup), before) => {
                before.map_or(Ok(()), Restore::finish).context("the backup is incomplete")?;
                ensure!(FeedId::is_name(&backup.feed), "the backup is damaged");
                let feed = Restore::begin(
                    PrefixedDisk::of(&directory.disk(), &backup.feed),
                    backup.info.start,
                    &backup.ledger,
                );
                present = Some(feed.context("the backup is damaged")?);
                store_catalog(&directory.disk(), backup.catalog)?;
            }
            (ArchiveEntry::End, Some(feed)) => feed.finish().context("the backup is incomplete")?,
            // The ledger and the records have them too.
            (ArchiveEntry::Table(_), feed @ Some(_)) => present = feed,
            (_, None) => bail!("it is an export, not a backup"),
        }
    }
    drop(directory);
    std::fs::rename(unfinished.path(), data).with_context(|| format!("cannot create {}", data.display()))?;
    Ok(std::fs::File::open(parent)?.sync_all()?)
}
