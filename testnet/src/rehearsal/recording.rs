//! A user's events, read as `dunlin send` reads them, and handed out a few at a time.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use clap::Parser;
use dunlin::cli::inputs::{InputName, Inputs};
use dunlin::cli::units::FOR_EVER;
use dunlin::format::{ReadOptions, Streams};
use dunlin_protocol::{Events, Schema};

/// A rehearsal keeps its events, its log and its results in memory.
const MAX_EVENTS: usize = 2_000_000;

#[derive(Parser)]
#[command(name = "inputs", no_binary_name = true, disable_help_flag = true)]
struct Arguments {
    files: Vec<InputName>,
    #[command(flatten)]
    read: ReadOptions,
}

pub(super) struct Recording {
    chunks: VecDeque<Events>,
    left: usize,
}

impl Recording {
    /// `arguments` are files and flags. The paths start from `folder`.
    pub fn read(arguments: &[String], folder: &Path, streams: &[Arc<Schema>]) -> anyhow::Result<Self> {
        let Arguments { mut files, read } = Arguments::try_parse_from(arguments).map_err(|error| {
            let text = error.to_string();
            anyhow!("in `inputs`: {}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        ensure!(files.iter().all(|file| file.path != *"-"), "`inputs` takes files, and not standard input");
        files.iter_mut().for_each(|file| file.path = folder.join(&file.path));
        let mut recording = Self { chunks: VecDeque::new(), left: 0 };
        if files.is_empty() {
            return Ok(recording);
        }
        let mut inputs = Inputs::open(&files, Streams::new(streams), &read)?;
        while let Some(chunk) = inputs.next(FOR_EVER)? {
            recording.left += chunk.events.len();
            ensure!(recording.left <= MAX_EVENTS, "a rehearsal takes at most {MAX_EVENTS} events");
            recording.chunks.extend(Some(chunk.events).filter(|events| !events.is_empty()));
        }
        let bad_rows = inputs.bad_rows();
        ensure!(bad_rows == 0, "{bad_rows} of the rows cannot be read, so nothing was started");
        Ok(recording)
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// At most so many.
    pub fn take(&mut self, count: usize) -> Events {
        let Some(chunk) = self.chunks.front_mut().filter(|_| count > 0) else { return Events::default() };
        let taken = chunk.filter(|event| event < count);
        *chunk = chunk.filter(|event| event >= count);
        self.chunks.pop_front_if(|chunk| chunk.is_empty());
        self.left -= taken.len();
        taken
    }
}
