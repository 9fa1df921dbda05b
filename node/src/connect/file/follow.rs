//! A source that reads a file, and follows it as it grows.
//!
//! The file may be packed, or in UTF-16, or one JSON array, so there is no byte to resume at. The position counts
//! rows instead, good and bad alike, and a new owner reads past them. A checksum of all that had been read shows whether
//! the file has been replaced.

use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context as _;
use dunlin_protocol::hash;
use dunlin_query::connector::File;
use tokio::sync::mpsc;

use crate::connect::Context;
use crate::connect::decode::{destination, in_terms_of_map, read_options};
use crate::connect::message::Properties;
use crate::connect::source::{Item, SourceQueue};
use crate::connect::stats::lock;
use crate::format::Reader;

const HEAD_BYTES: usize = 4_096;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
struct Position {
    rows: u64,
    bytes: u64,
    checksum: u64,
}

impl Position {
    fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<_> = text.split(' ').filter_map(|word| word.parse().ok()).collect();
        let [rows, bytes, checksum] = numbers[..] else { return None };
        Some(Self { rows, bytes, checksum })
    }

    fn spell(self) -> String {
        let Self { rows, bytes, checksum } = self;
        format!("{rows} rows within {bytes} bytes of checksum {checksum}")
    }

    fn is_in(&self, file: &std::fs::File) -> io::Result<bool> {
        let (mut rest, mut buffer, mut seen) = (file.take(self.bytes), vec![0; 1 << 16], Seen::default());
        while let length @ 1.. = rest.read(&mut buffer)? {
            seen.add(&buffer[..length]);
        }
        let found = seen.position(self.rows);
        Ok((found.bytes, found.checksum) == (self.bytes, self.checksum))
    }
}

/// What has been read of a file, from its start.
#[derive(Default)]
struct Seen {
    bytes: u64,
    checksum: crc32fast::Hasher,
}

impl Seen {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.checksum.update(bytes);
    }

    fn position(&self, rows: u64) -> Position {
        Position { rows, bytes: self.bytes, checksum: self.checksum.clone().finalize().into() }
    }
}

fn head(file: &std::fs::File, most: usize) -> io::Result<(u64, u64)> {
    let mut bytes = vec![0; most.min(HEAD_BYTES)];
    let length = file.read_at(&mut bytes, 0)?;
    Ok((length as u64, hash::bytes(&bytes[..length])))
}

type Piece = anyhow::Result<(Vec<Item>, Position)>;

/// Returns when another file has taken this one's place.
pub(in crate::connect) async fn read(
    context: &Arc<Context>,
    file: &File,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let (sender, mut pieces) = mpsc::channel(1);
    let (own, settings, known) = (context.clone(), file.clone(), Position::parse(&queue.position));
    std::thread::Builder::new().name("file source".into()).spawn(move || {
        if let Err(error) = scan(&own, &settings, known, &sender) {
            _ = sender.blocking_send(Err(anyhow::anyhow!(in_terms_of_map(&format!("{error:#}")))));
        }
    })?;
    while let Some(piece) = pieces.recv().await {
        let (items, position) = piece?;
        queue.deliver(items, position.spell(), None).await?;
    }
    if file.is_tailing { Ok(()) } else { std::future::pending().await }
}

fn scan(
    context: &Context,
    settings: &File,
    known: Option<Position>,
    pieces: &mpsc::Sender<Piece>,
) -> anyhow::Result<()> {
    let path = settings.path.to_string();
    let path = Path::new(&path);
    let file = context.permits.open(path, false)?;
    let done = match known {
        Some(known) if known.is_in(&file)? => known.rows,
        _ => 0,
    };
    let seen = &Mutex::default();
    let growing = Growing { context, settings, file: &file, pieces, seen, read: 0, head: None };
    let reader = Reader::open(growing, destination(&context.connector), read_options(&context.connector)?);
    let unreadable = || format!("cannot read {}", path.display());
    let mut reader = reader.with_context(unreadable)?.keeping_bad_rows();
    let mut rows = reader.rows_above();
    context.monitor.succeeded();
    loop {
        let is_old = rows < done;
        let chunk = reader.next_rows(if is_old { done - rows } else { u64::MAX });
        let Some(chunk) = chunk.with_context(unreadable)? else { return Ok(()) };
        chunk.warnings.iter().for_each(|warning| context.monitor.warn(&in_terms_of_map(warning)));
        rows += (chunk.events.len() + chunk.bad_rows.len()) as u64;
        let faults = chunk.bad_rows.into_iter().zip(chunk.bad_bytes).map(|(row, bytes)| Item::Fault {
            place: format!("line {}", row.line),
            reason: row.cause,
            bytes,
        });
        let properties = Properties { origin: path.to_string_lossy().into(), ..Properties::default() };
        let events = (!chunk.events.is_empty()).then_some(Item::Events(chunk.events, properties));
        let items: Vec<_> = events.into_iter().chain(faults).collect();
        let reached = lock(seen).position(rows);
        if !is_old && !items.is_empty() && pieces.blocking_send(Ok((items, reached))).is_err() {
            return Ok(());
        }
    }
}

/// Waits at the end of the file for more. It ends only when the file has been replaced or cut short.
struct Growing<'a> {
    context: &'a Context,
    settings: &'a File,
    file: &'a std::fs::File,
    pieces: &'a mpsc::Sender<Piece>,
    seen: &'a Mutex<Seen>,
    read: u64,
    /// As it was after the last read.
    head: Option<(u64, u64)>,
}

impl Growing<'_> {
    fn was_rewritten(&self) -> io::Result<bool> {
        let Some((bytes, hash)) = self.head else { return Ok(false) };
        Ok(self.file.metadata()?.len() < self.read || head(self.file, bytes as usize)? != (bytes, hash))
    }

    /// After a rotation a logger may go on writing to the old file, so an empty new file does not count yet.
    fn was_replaced(&self) -> io::Result<bool> {
        let Ok(present) = self.context.permits.open(Path::new(&self.settings.path.to_string()), false) else {
            return Ok(false);
        };
        let (present, own) = (present.metadata()?, self.file.metadata()?);
        Ok((present.dev(), present.ino()) != (own.dev(), own.ino())
            && present.len() > 0
            && own.len() <= self.read)
    }
}

impl Read for Growing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.pieces.is_closed() {
            if self.was_rewritten()? {
                return Err(io::Error::other("it has been written anew"));
            }
            let length = self.file.read_at(buffer, self.read)?;
            if length > 0 && self.read < HEAD_BYTES as u64 {
                self.head = Some(head(self.file, HEAD_BYTES)?);
            }
            self.read += length as u64;
            lock(self.seen).add(&buffer[..length]);
            if length > 0 || buffer.is_empty() || !self.settings.is_tailing || self.was_replaced()? {
                return Ok(length);
            }
            self.context.monitor.succeeded();
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(io::Error::other("the source has stopped"))
    }
}
