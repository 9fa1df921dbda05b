//! `dunlin export`, `dunlin backup` and `dunlin restore`

use std::io::{BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::inputs::{self, label};
use super::remote::Remote;
use super::terminal::{counted, say};
use crate::api::Position;
use crate::archive::{ArchiveEntry, ArchiveReader, OPENING};
use crate::client::Operate;

#[derive(clap::Args)]
pub(super) struct Export {
    /// Where it goes; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    #[arg(long, default_value = "main")]
    feed: String,
    /// A TIME is ISO 8601, or a duration back from now such as 2h [default: the oldest that is retained]
    #[arg(long, value_name = "OFFSET|TIME")]
    from: Option<Position>,
    #[command(flatten)]
    remote: Remote,
}

impl Export {
    pub fn run(self) -> anyhow::Result<()> {
        let records = save(self.remote.client()?.export(&self.feed, self.from)?, &self.file)?;
        say(format_args!(
            "{} exported; `dunlin run --replay FILE` runs them again",
            counted(records, "record")
        ));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Backup {
    /// Where it goes; - is standard output
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> anyhow::Result<()> {
        let records = counted(save(self.remote.client()?.download("/v1/backup")?, &self.file)?, "record");
        say(format_args!(
            "the apps, their state and {records} are saved; `dunlin restore` starts a cluster from them"
        ));
        Ok(())
    }
}

/// A file appears, or replaces the old one, only once it is whole. Returns the number of records.
fn save(archive: ArchiveReader<impl Read>, path: &Path) -> anyhow::Result<u64> {
    if path == "-" {
        ensure!(!std::io::stdout().is_terminal(), "this is not text; name a file for it");
        return copy(archive, &mut std::io::stdout().lock());
    }
    let write = || {
        // Renaming would put a file in the place of a device or a pipe.
        if path.metadata().is_ok_and(|target| !target.is_file()) {
            return copy(archive, &mut std::fs::File::create(path)?);
        }
        let folder = path.parent().filter(|&folder| folder != "").unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let records = copy(archive, &mut file)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(records)
    };
    write().with_context(|| format!("{} is not written", label(path)))
}

fn copy(archive: ArchiveReader<impl Read>, out: &mut impl Write) -> anyhow::Result<u64> {
    let (mut bytes, mut records) = (OPENING.to_vec(), 0);
    for entry in archive {
        let entry = entry.context("the peer's answer broke off, so try again")?;
        records += u64::from(matches!(entry, ArchiveEntry::Record(_)));
        entry.append_to(&mut bytes)?;
        out.write_all(&std::mem::take(&mut bytes))?;
    }
    out.flush()?;
    Ok(records)
}

pub(super) fn open(path: &Path) -> anyhow::Result<ArchiveReader<impl Read + use<>>> {
    ArchiveReader::open(BufReader::new(inputs::open(path)?))
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// From `dunlin backup`; - is standard input
    file: PathBuf,
    /// The data directory to make
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
}

impl Restore {
    pub fn run(self) -> anyhow::Result<()> {
        let restore = || crate::shell::restore(&self.data, open(&self.file)?);
        restore().with_context(|| format!("cannot restore {}", label(&self.file)))?;
        say(format_args!(
            "restored; found the new cluster with `dunlin node --data {}`, and no seed",
            label(&self.data)
        ));
        Ok(())
    }
}
