//! Reads the files of `run` and `send`, each on a thread of its own, and reports their bad rows.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use dunlin_protocol::{Events, Timestamp};

use super::merge::Merge;
use super::terminal::{counted, say, warn};
use crate::format::{Chunk, Destination, ReadError, ReadOptions, Reader, Streams, printable};

const QUEUED_CHUNKS: usize = 4;
/// The most bad rows that a terminal is shown. If standard error is a file or a pipe, all are reported.
const MAX_BAD_ROWS_ON_TERMINAL: u64 = 20;

/// `[STREAM=]FILE`
#[derive(Clone, Debug)]
pub struct InputName {
    pub stream: Option<String>,
    pub path: PathBuf,
}

impl From<std::ffi::OsString> for InputName {
    fn from(text: std::ffi::OsString) -> Self {
        let halves = text.to_str().and_then(|text| text.split_once('='));
        match halves
            .filter(|(stream, _)| !stream.contains(std::path::is_separator) && !Path::new(&text).exists())
        {
            Some((stream, path)) => Self { stream: Some(stream.into()), path: path.into() },
            None => Self { stream: None, path: text.into() },
        }
    }
}

pub(super) fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

pub(super) fn label(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { printable(&path.to_string_lossy()).into() }
}

/// Events, and then perhaps a move of the clock.
#[derive(Default)]
pub struct EventChunk {
    pub events: Events,
    pub clock: Option<Timestamp>,
}

struct OpenFile {
    label: String,
    chunks: Receiver<Result<Chunk, ReadError>>,
}

pub struct Inputs {
    inputs: Vec<OpenFile>,
    merge: Merge,
    bad_rows: u64,
}

impl Inputs {
    /// Opens all files first, so that a wrong name stops the command before it has done anything.
    pub fn open(names: &[InputName], streams: Streams, options: &ReadOptions) -> anyhow::Result<Self> {
        ensure!(
            names.iter().filter(|name| name.path == *"-").count() < 2,
            "standard input can be read only once"
        );
        let streams = Arc::new(streams);
        let start = |name: &InputName| {
            let find =
                |stream: &str| streams.get(stream).cloned().ok_or_else(|| anyhow!(streams.unknown(stream)));
            let named = name.stream.as_deref().map(find).transpose()?;
            let label = label(&name.path);
            let file = open(&name.path).with_context(|| format!("cannot read {label}"))?;
            let (destination, options) = (Destination { streams: streams.clone(), named }, options.clone());
            let (sender, chunks) = sync_channel(QUEUED_CHUNKS);
            std::thread::Builder::new().name("input".into()).spawn(move || {
                if let Err(error) =
                    Reader::open(file, destination, options).and_then(|reader| pump(reader, &sender))
                {
                    sender.send(Err(error)).ok();
                }
            })?;
            anyhow::Ok(OpenFile { label, chunks })
        };
        let inputs: Vec<_> = names.iter().map(start).collect::<Result<_, _>>()?;
        Ok(Self { merge: Merge::new(inputs.len()), inputs, bad_rows: 0 })
    }

    /// The next chunk in the order of time, or None at the end. It is empty if nothing came within `wait`.
    pub fn next(&mut self, wait: Duration) -> anyhow::Result<Option<EventChunk>> {
        while let Some(starved) = self.merge.starved() {
            let OpenFile { label, chunks } = &self.inputs[starved];
            let chunk = match chunks.recv_timeout(wait) {
                Ok(chunk) => chunk.with_context(|| format!("cannot read {label}"))?,
                Err(RecvTimeoutError::Timeout) => return Ok(Some(EventChunk::default())),
                Err(RecvTimeoutError::Disconnected) => {
                    self.merge.end(starved);
                    continue;
                }
            };
            chunk.warnings.iter().for_each(|warning| warn(format_args!("{label}: {warning}")));
            for bad in &chunk.bad_rows {
                self.bad_rows += 1;
                if self.bad_rows <= MAX_BAD_ROWS_ON_TERMINAL || !io::stderr().is_terminal() {
                    say(format_args!("error: {label}:{}: {}", bad.line, printable(&bad.cause)));
                }
            }
            self.merge.feed(starved, EventChunk { events: chunk.events, clock: chunk.clock });
        }
        Ok(self.merge.take()?)
    }

    pub fn bad_rows(&self) -> u64 {
        self.bad_rows
    }

    pub fn finish(self) -> anyhow::Result<()> {
        ensure!(self.bad_rows == 0, "{} skipped; the others were taken", counted(self.bad_rows, "bad row"));
        Ok(())
    }
}

fn pump(mut reader: Reader<'_>, chunks: &SyncSender<Result<Chunk, ReadError>>) -> Result<(), ReadError> {
    while let Some(chunk) = reader.next_chunk()? {
        if chunks.send(Ok(chunk)).is_err() {
            break;
        }
    }
    Ok(())
}
