//! `dunlin run --replay`

use std::path::Path;

use anyhow::Context;
use dunlin_cluster::log::Results;
use dunlin_protocol::Schema;

use super::archives;
use super::inputs::label;
use super::terminal::{print, warn};
use crate::format::{Place, Presenter, RowWriter};
use crate::replay::Replay;

/// Lets the replay's own faults and ours travel together.
struct Fault(anyhow::Error);

impl From<String> for Fault {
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
        caused.iter().try_for_each(|results| print(presenter.present(&lines_of(results, &is_wanted))?))
    };
    replay(path, show).with_context(|| format!("cannot replay {}", label(path)))
}

fn replay(path: &Path, mut show: impl FnMut(Vec<Results>) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut replay = Replay::new();
    for (position, record) in archives::open(path)?.records().enumerate() {
        let record = record?;
        if position == 0 && record.offset > 0 {
            warn(format_args!("the export starts at offset {}; earlier queries give nothing", record.offset));
        }
        show(replay.push(&record).map_err(anyhow::Error::msg)?)?;
        if Replay::history_needed(&record).is_some() {
            anyhow::ensure!(
                path.is_file(),
                "an app in it was submitted from the start, so it must be a file, to be read twice"
            );
            let history = archives::open(path)?.records().map(|earlier| earlier.map_err(Fault));
            replay
                .backfill(&record, history, |_, caused| show(caused).map_err(Fault))
                .map_err(|fault| fault.0)?;
        }
    }
    Ok(())
}

fn lines_of(results: &Results, is_wanted: impl Fn(&Schema) -> bool) -> Vec<u8> {
    let batches = results.events.batches().iter();
    let writers: Vec<_> =
        batches.map(|batch| is_wanted(batch.schema()).then(|| RowWriter::new(batch))).collect();
    let mut lines = Vec::new();
    for ((batch, row), &source) in results.events.rows().zip(&results.event_sources) {
        if let Some(writer) = &writers[batch] {
            writer.write_placed(&mut lines, row, Place::Nowhere, results.sources.get(source as usize));
        }
    }
    lines
}
