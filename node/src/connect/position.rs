//! Keeps a connector's position in the log.
//!
//! Each record that a connector appends begins with a row that holds the position after that record. The records are
//! numbered as one producer's batches, each one above the last saved position, and the log takes a number only once.
//! So if two nodes go on from the same position, only one gets its record in, however each has cut its batch, and
//! the other must read the position again. The unit's checkpoint keeps the last position from being trimmed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use dunlin_cluster::log::{Checkpoint, InputBatch, Producer};
use dunlin_cluster::release::Release;
use dunlin_cluster::wire::{Answer, Call, Denial, FeedInfo, Report};
use dunlin_protocol::{Cell, Events, EventsBuilder, NO_TIME, Offset, ReadFrom, Schema, UnitId, Value, hash};

use super::Context;
use crate::peer::request::{Refusal, Reply, Request};

pub(super) const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);
/// An idle connector saves its position again when the log has grown by this much, or by `OLD.0` offsets in the time
/// `OLD.1`. That lets the log be trimmed, and keeps the producer among those that the log remembers.
const STALE_OFFSETS: u64 = 256;
const OLD: (u64, Duration) = (16, Duration::from_secs(30));
/// Among many connectors each does so less often, or their own records would keep all of them saving. For each other one
/// of its feed, the growth that counts is larger by `CROWDED.0` offsets, and `OLD.1` is longer by `CROWDED.1`.
const CROWDED: (u64, Duration) = (4, Duration::from_secs(1));
/// The upkeep of all idle connectors of a feed is spread to one in this time, as far as a full log's patience allows.
const UPKEEP_SPACING: Duration = Duration::from_millis(20);
const LONGEST_UPKEEP_INTERVAL: Duration = Duration::from_secs(20);
const FIRST_SEARCH_OFFSETS: u64 = 1 << 14;
const MAX_OPENINGS: u32 = 64;

#[derive(Clone)]
struct SavedPosition {
    position: String,
    producer: Arc<str>,
    sequence: u64,
    /// Drawn at random for each [`PositionLog::open`], so that a node can recognise its own records.
    session: i64,
    offset: Offset,
}

pub struct PositionLog<F> {
    context: Arc<F>,
    /// Names the endpoint that the positions refer to. Positions of another origin are ignored.
    origin: String,
    last: SavedPosition,
    saved_at: Instant,
    /// The offset before which the log may be trimmed, and when the writer was last told so.
    released: (Offset, Instant),
}

/// A connector's way to its feed, and to a clock. The simulator has one of its own.
pub trait FeedAccess: Sync {
    fn unit(&self) -> UnitId;
    /// The stream of its positions.
    fn schema(&self) -> &Arc<Schema>;
    fn now(&self) -> Instant;
    /// See [`Duty::crowd`](crate::peer::request::Duty::crowd).
    fn crowd(&self) -> u64 {
        0
    }
    fn ask(&self, request: Request) -> impl Future<Output = Result<Reply, Refusal>> + Send;

    fn call(&self, call: Call) -> impl Future<Output = anyhow::Result<Result<Answer, Denial>>> + Send {
        async {
            match self.ask(Request::Call { unit: self.unit(), call }).await {
                Ok(Reply::Answer(answer)) => Ok(answer),
                Ok(_) => bail!("the peer answered another question"),
                Err(refusal) => bail!("{}", refusal.cause),
            }
        }
    }

    fn inspect(&self) -> impl Future<Output = anyhow::Result<FeedInfo>> + Send {
        async {
            match self.call(Call::Inspect).await? {
                Ok(Answer::Inspected(info)) => Ok(info),
                other => Err(unexpected(other)),
            }
        }
    }
}

impl FeedAccess for Context {
    fn unit(&self) -> UnitId {
        self.assignment.id
    }

    fn schema(&self) -> &Arc<Schema> {
        &self.connector.positions
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn crowd(&self) -> u64 {
        self.feed.crowd.load(Ordering::Relaxed)
    }

    async fn ask(&self, request: Request) -> Result<Reply, Refusal> {
        self.peer.ask(request).await
    }
}

impl Context {
    pub(super) async fn open_positions(
        self: &Arc<Self>,
        origin: String,
        first: String,
    ) -> anyhow::Result<PositionLog<Self>> {
        PositionLog::open(self, (&self.name(), origin), first, getrandom::u64()? as i64).await
    }
}

pub(super) fn report(report: Report) -> Call {
    Call::Report { semantics: Release::THIS.semantics, reports: vec![report] }
}

pub(super) fn unexpected(answer: Result<Answer, Denial>) -> anyhow::Error {
    match answer {
        Err(Denial::Full) => anyhow::anyhow!("the feed's log has no room for more events"),
        Err(Denial::Schema(stream)) => anyhow::anyhow!("stream {stream} has been defined anew"),
        Err(denial) => anyhow::anyhow!("the feed's writer has refused it: {denial:?}"),
        Ok(_) => anyhow::anyhow!("the feed's writer answered another question"),
    }
}

impl<F: FeedAccess> PositionLog<F> {
    /// Goes on from the last position in the log, or else from `first`. It saves that position at once, which fences
    /// off the node that served the connector before.
    pub async fn open(
        context: &Arc<F>,
        (name, origin): (&str, String),
        first: String,
        session: i64,
    ) -> anyhow::Result<Self> {
        let name = hash::bytes(format!("{name} {origin}").as_bytes());
        let blank = SavedPosition { position: first, producer: "".into(), sequence: 0, session, offset: 0 };
        let now = context.now();
        let mut positions =
            Self { context: context.clone(), origin, last: blank.clone(), saved_at: now, released: (0, now) };
        // The log may remember a producer whose records it has trimmed. Then the next name is tried.
        for opening in 0..MAX_OPENINGS {
            let fresh = || SavedPosition { producer: format!(" {name:x}.{opening}").into(), ..blank.clone() };
            positions.last = SavedPosition { session, ..positions.find_last().await?.unwrap_or_else(fresh) };
            if positions.try_save(positions.last.position.clone()).await? {
                return Ok(positions);
            }
        }
        bail!("another node keeps serving this connector")
    }

    pub fn position(&self) -> &str {
        &self.last.position
    }

    /// The offset of the record that holds the last position.
    pub fn offset(&self) -> Offset {
        self.last.offset
    }

    pub fn age(&self) -> Duration {
        self.context.now() - self.saved_at
    }

    /// Whether to save the position again, although it is unchanged, now that the log has grown by `passed` offsets.
    pub fn is_stale(&self, passed: u64) -> bool {
        let others = self.context.crowd().saturating_sub(1);
        let is_old = passed >= OLD.0 && self.age() >= OLD.1 + CROWDED.1 * others as u32;
        self.age() >= self.upkeep_interval() && (passed >= STALE_OFFSETS + CROWDED.0 * others || is_old)
    }

    /// How often an idle connector should see to its position.
    pub fn upkeep_interval(&self) -> Duration {
        (UPKEEP_SPACING * self.context.crowd() as u32).clamp(UPKEEP_INTERVAL, LONGEST_UPKEEP_INTERVAL)
    }

    /// Begins the next record. The caller adds its events, and passes them to [`PositionLog::commit`].
    pub fn begin(&self, position: &str) -> anyhow::Result<EventsBuilder> {
        let SavedPosition { producer, sequence, session, .. } = &self.last;
        let texts = [&*self.origin, position, producer].map(Cell::Text);
        let numbers = [*sequence as i64 + 1, *session].map(|number| Value::Long(number).into());
        let mut builder = EventsBuilder::default();
        builder.push(
            self.context.schema(),
            NO_TIME,
            &texts.into_iter().chain(numbers).collect::<Vec<_>>(),
        )?;
        Ok(builder)
    }

    /// After an error the record may or may not be in the log, so the positions must be opened again.
    pub async fn commit(&mut self, position: String, events: Events) -> anyhow::Result<()> {
        self.try_commit(position, events)
            .await?
            .then_some(())
            .context("another node has served this connector")
    }

    pub async fn save(&mut self, position: String) -> anyhow::Result<()> {
        let events = self.begin(&position)?.finish();
        self.commit(position, events).await
    }

    async fn try_save(&mut self, position: String) -> anyhow::Result<bool> {
        let events = self.begin(&position)?.finish();
        self.try_commit(position, events).await
    }

    async fn try_commit(&mut self, position: String, events: Events) -> anyhow::Result<bool> {
        let sequence = self.last.sequence + 1;
        let input = InputBatch { producer: Producer { name: self.last.producer.clone(), sequence }, events };
        let offset = match self.context.call(Call::Append { input, spooled: false }).await? {
            Ok(Answer::Appended(Some(offset))) => offset,
            // The number was taken, by another node or by an earlier try of this very call.
            Ok(Answer::Appended(None)) => match self.find_last().await? {
                Some(saved) if (saved.session, saved.sequence) == (self.last.session, sequence) => {
                    saved.offset
                }
                _ => return Ok(false),
            },
            Err(Denial::OutsideWindow) => return Ok(false),
            other => return Err(unexpected(other)),
        };
        (self.last, self.saved_at) =
            (SavedPosition { position, sequence, offset, ..self.last.clone() }, self.context.now());
        Ok(true)
    }

    /// Lets the log be trimmed up to `offset`, which must be the start of a record. Calls in quick succession do
    /// nothing.
    pub async fn release_before(&mut self, offset: Offset) -> anyhow::Result<()> {
        let through = offset.min(self.last.offset);
        if through > self.released.0 && self.context.now() - self.released.1 >= UPKEEP_INTERVAL {
            let idle = vec![(0, [self.context.unit().0].into_iter().collect())];
            let checkpoint = Report::Checkpoint(Arc::new(Checkpoint { through, changed: Vec::new(), idle }));
            self.context.call(report(checkpoint)).await?.map_err(|denial| unexpected(Err(denial)))?;
            self.released = (through, self.context.now());
        }
        Ok(())
    }

    /// Finds the last saved position, by reading ever longer ranges back from the log's end.
    async fn find_last(&self) -> anyhow::Result<Option<SavedPosition>> {
        let FeedInfo { mut start, commit: mut end, .. } = self.context.inspect().await?;
        let (mut length, mut found) = (FIRST_SEARCH_OFFSETS, None);
        while found.is_none() && end > start {
            let from = end.saturating_sub(length).max(start);
            let mut next = from;
            while next < end {
                let stream = self.context.schema().stream.clone();
                match self.context.call(Call::Read { stream, from: ReadFrom::At(next), wait_ms: 0 }).await? {
                    Ok(Answer::Page(page)) => {
                        let rows = page.slices.iter().flat_map(|slice| {
                            slice
                                .offsets
                                .iter()
                                .enumerate()
                                .map(|(row, &offset)| (slice.batch.row(row), offset))
                        });
                        found = rows.rev().find_map(|(row, offset)| self.parse_row(&row, offset)).or(found);
                        next = page.next;
                    }
                    Err(Denial::Trimmed { start: oldest }) => (start, next) = (oldest, oldest),
                    other => return Err(unexpected(other)),
                }
            }
            (end, length) = (from, length.saturating_mul(4));
        }
        Ok(found)
    }

    fn parse_row(&self, row: &[Value], offset: Offset) -> Option<SavedPosition> {
        use Value::{Long, String};
        let [String(origin), String(position), String(producer), Long(sequence), Long(session)] = row else {
            return None;
        };
        (**origin == *self.origin).then(|| SavedPosition {
            position: position.to_string(),
            producer: (**producer).into(),
            sequence: *sequence as u64,
            session: *session,
            offset,
        })
    }
}
