//! `dunlin run --replay`

use std::path::Path;

use anyhow::Context;
use dunlin_cluster::log::Results;
use dunlin_protocol::Schema;

use super::archives;
use super::inputs::label;
use super::terminal::{print, warn};
use crate::archive::ArchiveEntry;
use crate::format::{Presenter, write_in_pieces};
use crate::replay::Replay;

/// An error type that holds both the replay's errors, which are strings, and those of reading and printing.
struct ReplayError(anyhow::Error);

impl From<String> for ReplayError {
    fn from(cause: String) -> Self {
        Self(anyhow::Error::msg(cause))
    }
}

pub(super) fn run(
    path: &Path,
    mut presenter: Presenter,
    is_wanted: impl Fn(&Schema) -> bool,
) -> anyhow::Result<()> {
    let show = |caused: Vec<Results>| {
        caused.iter().try_for_each(|results| {
            let source = |event: usize| results.sources.get(*results.event_sources.get(event)? as usize);
            write_in_pieces(&results.events, &is_wanted, source, |lines| print(presenter.present(lines)?))
        })
    };
    replay(path, show).with_context(|| format!("cannot replay {}", label(path)))
}

fn replay(path: &Path, mut show: impl FnMut(Vec<Results>) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (mut replay, mut is_first) = (Replay::new(), true);
    for entry in archives::open(path)?.first_feed() {
        let record = match entry? {
            ArchiveEntry::Record(record) => record,
            ArchiveEntry::Table(rows) => {
                replay.begin_with(rows);
                continue;
            }
            ArchiveEntry::Backup(_) | ArchiveEntry::End => continue,
        };
        if std::mem::take(&mut is_first) && record.offset > 0 {
            warn(format_args!("the export starts at offset {}; earlier queries give nothing", record.offset));
        }
        show(replay.push(&record).map_err(anyhow::Error::msg)?)?;
        if replay.history_needed().is_some() {
            anyhow::ensure!(
                path.is_file(),
                "an app in it was warmed or submitted from the start, so it must be a file, to be read twice"
            );
            let history = archives::open(path)?.records().map(|earlier| earlier.map_err(ReplayError));
            replay
                .backfill(&record, history, |_, caused| show(caused).map_err(ReplayError))
                .map_err(|error| error.0)?;
        }
    }
    Ok(())
}
