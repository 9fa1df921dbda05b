//! Pages through one stream, and renders its rows for one client.
//!
//! A page is fetched only once the last one has been sent, so a slow client delays no one: the log is its buffer.
//! Between pieces the page waits in the peer's [cache](crate::api::unsent), which may drop it.
//!
//! While a stream is quiet its feed still grows, and is trimmed. So after a page without rows the client is told how
//! far it has got. Otherwise it could only resume after its last row, which the log may no longer hold.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dunlin_protocol::{Offset, Page, ReadFrom, Schema};
use dunlin_query::Condition;
use futures::Stream;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::api::problem::Problem;
use crate::api::shapes::PROGRESS_PREFIX;
use crate::api::unsent::{Cached, Cursor, Rendered, SEND_BYTES, Unsent};
use crate::api::{Api, ask, patiently};
use crate::format::{Place, RowWriter, slices_from};
use crate::peer::request::{RefusalKind, Request};
use crate::shell::Stage;

/// Proxies close connections that stay silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// After a page of this size, the next is likely to be large too.
const LARGE_PAGE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Log,
    /// The log, for a client that also gets tentative results, and so expects this peer to be cut off at times.
    LogBesideTentative,
    Tentative,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// Every line is a row.
    Lines,
    LinesWithProgress,
    /// Server-sent events.
    Events,
}

/// What a client has asked to read, and in which form.
#[derive(Clone)]
pub(super) struct Target {
    pub api: Arc<Api>,
    pub schema: Arc<Schema>,
    pub feed: Arc<str>,
    pub condition: Option<Arc<Condition>>,
    pub framing: Framing,
    /// The readers of the log and of tentative results write to one response. A long row takes several pieces, so
    /// its reader holds this until the last of them.
    pub response: Arc<Mutex<()>>,
}

pub(super) struct Reader {
    target: Target,
    origin: Origin,
    /// The first row that has not been sent in full.
    from: ReadFrom,
    cursor: Cursor,
    response_lock: Option<OwnedMutexGuard<()>>,
    /// Where a reader that does not follow stops.
    end: Option<Offset>,
    cached: Option<Cached>,
    /// When the rows that are being sent first came. A page that is evicted and fetched again keeps its time.
    fetched_at: Option<Instant>,
    expects_large_page: bool,
    /// Whether the last page had no rows.
    is_quiet: bool,
    /// The offset that the last progress message named.
    reported: Option<Offset>,
}

impl Reader {
    pub fn new(target: Target, origin: Origin, from: ReadFrom) -> Self {
        Self {
            target,
            origin,
            from,
            cursor: Cursor::default(),
            response_lock: None,
            end: None,
            cached: None,
            fetched_at: None,
            expects_large_page: from != ReadFrom::End,
            is_quiet: false,
            reported: None,
        }
    }

    /// Reads before the headers go out, so that a refusal still has its status. Returns where the rows start.
    pub async fn open(&mut self, follow: bool) -> Result<Offset, Problem> {
        self.end = match self.origin {
            _ if follow => None,
            Origin::Tentative => Some(self.request_page(ReadFrom::End, false).await?.next),
            _ => Some(ask!(
                self.target.api,
                self.on_feed(Request::SettleFor(self.target.schema.stream.clone())),
                Settled
            )?),
        };
        let page = self.fetch(false).await?;
        Ok(self.accept(page))
    }

    pub fn end(&self) -> Option<Offset> {
        self.end
    }

    /// Starts at the last end of the log that this peer has heard of, and returns it.
    pub async fn start_at_known_end(&mut self) -> Result<Offset, Problem> {
        let known_end = ask!(self.target.api, self.on_feed(Request::KnownEnd), Page)?.next;
        self.from = ReadFrom::At(known_end);
        Ok(known_end)
    }

    pub fn pieces(self) -> impl Stream<Item = Result<Vec<u8>, Problem>> {
        futures::stream::try_unfold(self, async |mut reader| {
            let Some(piece) = reader.next_piece().await? else { return Ok(None) };
            let lock = match reader.response_lock.take() {
                Some(held) => held,
                None => reader.target.response.clone().lock_owned().await,
            };
            reader.response_lock = reader.is_mid_row().then_some(lock);
            Ok(Some((piece, reader)))
        })
    }

    fn is_mid_row(&self) -> bool {
        self.cursor != Cursor::default()
    }

    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Problem> {
        let began = Instant::now();
        loop {
            if let Some(piece) = self.cached_piece().or_else(|| self.progress(began.elapsed())) {
                return Ok(Some(piece));
            }
            if matches!((self.from, self.end), (ReadFrom::At(next), Some(end)) if next >= end) {
                return Ok(None);
            }
            // All that a reader with an end will get is in the log already.
            match patiently(|| self.fetch(self.end.is_none())).await {
                Err(problem) if problem.is_transient() && self.may_wait_out_a_partition() => {}
                page => {
                    let asked = self.from;
                    let first = ReadFrom::At(self.accept(page?));
                    // A peer drops its oldest tentative results, so a row that was begun may be gone.
                    if self.origin == Origin::Tentative && self.is_mid_row() && first != asked {
                        let cause = "a tentative result was dropped while it was being sent";
                        return Err(RefusalKind::Gone.because(cause, "read again").into());
                    }
                }
            }
        }
    }

    /// Not in the middle of a row, where waiting would also hold back the tentative results.
    fn may_wait_out_a_partition(&self) -> bool {
        self.origin == Origin::LogBesideTentative && !self.is_mid_row()
    }

    /// A throttled fetch never waits for rows, since it would keep other readers from fetching.
    async fn fetch(&self, may_wait: bool) -> Result<Page, Problem> {
        match self.expects_large_page {
            true => self.target.api.pages.throttle(self.request_page(self.from, false)).await,
            false => self.request_page(self.from, may_wait).await,
        }
    }

    async fn request_page(&self, from: ReadFrom, wait: bool) -> Result<Page, Problem> {
        let stream = self.target.schema.stream.clone();
        let request = match self.origin {
            Origin::Tentative => Request::Tentative { stream, from, wait },
            _ => self.on_feed(Request::Read { stream, from, wait }),
        };
        let (mut page, schema) = (ask!(self.target.api, request, Page)?, &self.target.schema);
        // Rows from before the stream gained an attribute have null in it.
        for slice in
            page.slices.iter_mut().filter(|it| it.batch.schema() != schema && schema.stream.app.is_none())
        {
            if schema.extends(slice.batch.schema()) {
                slice.batch = slice.batch.by_name(schema);
            }
        }
        super::condition::apply(self.target.condition.as_ref(), page).await
    }

    fn on_feed(&self, request: Request) -> Request {
        Request::On(self.target.feed.clone(), Box::new(request))
    }

    /// Moves to the page's first row, or past the page if it has none. Returns that offset.
    fn accept(&mut self, page: Page) -> Offset {
        let first_row = page.slices.iter().find_map(|slice| slice.offsets.first().copied());
        let (from, unsent) = (first_row.unwrap_or(page.next), Unsent::of(page));
        self.from = ReadFrom::At(from);
        self.is_quiet = first_row.is_none();
        self.fetched_at = first_row.map(|_| self.fetched_at.unwrap_or_else(Instant::now));
        self.expects_large_page = unsent.size_bytes() > LARGE_PAGE_BYTES;
        self.cached = first_row.map(|_| self.target.api.pages.put(unsent));
        from
    }

    /// The next piece of the current page, unless that has all been sent or has been evicted.
    fn cached_piece(&mut self) -> Option<Vec<u8>> {
        loop {
            let (mut unsent, ReadFrom::At(from)) = (self.cached.take()?.take()?, self.from) else {
                return None;
            };
            let rendered = unsent.rendered.take().unwrap_or_else(|| self.render(&unsent.page, from));
            let (piece, is_last) = self.cursor.take(&rendered.bytes);
            let has_more = !is_last || rendered.end < unsent.page.next;
            if is_last {
                self.from = ReadFrom::At(rendered.end);
                self.target.api.counters.delivered_events.fetch_add(rendered.rows, Ordering::Relaxed);
            } else {
                unsent.rendered = Some(rendered);
            }
            if let Some(fetched_at) = self.fetched_at.take_if(|_| !has_more) {
                self.target.api.peer.stages.note(Stage::Delivery, fetched_at);
            }
            self.cached = has_more.then(|| self.target.api.pages.put(unsent));
            if !piece.is_empty() {
                return Some(piece);
            }
        }
    }

    /// The rows from offset `from` on, until they fill a piece.
    fn render(&self, page: &Page, from: Offset) -> Rendered {
        let mut rendered = Rendered { end: page.next, ..Default::default() };
        let (out, as_events) = (&mut rendered.bytes, self.target.framing == Framing::Events);
        'rows: for (slice, first) in slices_from(page, from) {
            let writer = RowWriter::new(&slice.batch);
            for (row, &offset) in slice.offsets.iter().enumerate().skip(first) {
                if self.end.is_some_and(|end| offset >= end) {
                    break 'rows;
                }
                if out.len() >= SEND_BYTES {
                    rendered.end = offset;
                    break 'rows;
                }
                let offset = (self.origin != Origin::Tentative).then_some(offset);
                if as_events {
                    offset.map(|offset| writeln!(out, "id: {offset}"));
                    out.extend_from_slice(b"data: ");
                }
                writer.write_placed(out, row, offset.map_or(Place::Tentative, Place::Log), slice.source(row));
                out.extend(as_events.then_some(b'\n'));
                rendered.rows += 1;
            }
        }
        rendered
    }

    /// Tells the client of a quiet stream how far it has got: whenever that has changed, and now and then anyway.
    fn progress(&mut self, silence: Duration) -> Option<Vec<u8>> {
        let ReadFrom::At(next) = self.from else { return None };
        let next = if self.origin == Origin::Tentative { 0 } else { next };
        // A busy stream gives many pages a second in which a condition finds nothing.
        let is_early =
            self.target.condition.is_some() && self.reported.is_some() && silence < PROGRESS_INTERVAL;
        let is_due = (self.reported != Some(next) && !is_early) || silence > KEEP_ALIVE;
        if !self.is_quiet || !is_due || self.is_mid_row() {
            return None;
        }
        self.reported = Some(next);
        let message = match (self.target.framing, next.checked_sub(1)) {
            (Framing::LinesWithProgress, Some(_)) => format!("{PROGRESS_PREFIX}{next}}}\n"),
            // A space before the next row leaves it JSON. An empty line would trip clients that parse each line.
            (Framing::Lines, _) if silence > KEEP_ALIVE && self.end.is_none() => " ".into(),
            (Framing::LinesWithProgress | Framing::Lines, _) => return None,
            // A browser remembers an id that comes without data, and passes no event to the page.
            (Framing::Events, Some(last)) => format!("id: {last}\n\n"),
            (Framing::Events, None) => ":\n\n".into(),
        };
        Some(message.into())
    }
}
