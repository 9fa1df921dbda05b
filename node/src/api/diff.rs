//! Answers what an edit would do to an app's results. It only reads the log, and runs both texts on one thread here.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use dunlin_engine::Limits;
use dunlin_protocol::{Offset, ReadFrom};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::blocking::Caller;
use super::grant::Grant;
use super::params::{Named, Params};
use super::problem::Problem;
use super::seek::{self, Position, Stretch};
use super::{Answer, Api, MAX_APP_BYTES, Shared, apps, ask, json, lookups, off_thread, tables};
use crate::diff::{Check, Diff, StreamDiff, Tally, plans_by_feed};
use crate::format::time_text;
use crate::peer::request::{RefusalKind, Request};

/// For both texts together.
const MAX_STATE_BYTES: usize = 512 << 20;
/// The state is measured again after so many times as long as that took.
const WORK_PER_MEASUREMENT: u32 = 16;

/// A peer runs one diff at a time.
pub(super) struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DiffReport {
    pub app: String,
    /// Whether there is no such app yet, so that all results are added.
    pub is_new: bool,
    /// How many events the texts were run on.
    pub events: u64,
    /// When the first record that was read had arrived, in ISO 8601.
    pub since: Option<String>,
    /// Every stream that either text writes.
    pub streams: Vec<StreamDiff>,
    pub warnings: Vec<String>,
}

/// Compare the results of an app with those of a new text
#[utoipa::path(
    post, path = "/v1/apps/{app}/diff", operation_id = "diffApp",
    params(
        ("app" = String, Path, description = "The app's name"),
        ("from" = Option<String>, Query, description = "An offset, a time in ISO 8601, or a duration back from now; by default all that the log retains"),
    ),
    request_body(description = "The new text, in SiddhiQL", content = String, content_type = "text/plain"),
    responses((status = 200, description = "The results that would appear and vanish", body = DiffReport)),
)]
pub(super) async fn post(
    State(api): Shared,
    Named(name): Named<String>,
    grant: Grant,
    mut params: Params,
    body: Body,
) -> Answer {
    let body = api.bodies.read(body, MAX_APP_BYTES).await?;
    let from = params.take("from")?.unwrap_or(Position::InLog(ReadFrom::Start));
    params.finish()?;
    let busy = |_| {
        RefusalKind::Unavailable.because("this peer is running another diff", "try again, or ask another")
    };
    let mut turn = api.diffs.0.clone().try_acquire_owned().map_err(busy)?;

    let present = ask!(api, Request::App(name.as_str().into()), App)?.ok();
    let mut report = DiffReport { app: name.clone(), is_new: present.is_none(), ..DiffReport::default() };
    let (streams, permits) = (ask!(api, Request::Streams { fresh: true }, Streams)?, api.permits.clone());
    let feeds = off_thread(move |_| {
        let present = present.map(|app| lookups::compile_again(&app.source)).transpose();
        let present = present.map_err(Problem::internal)?;
        let new = grant.compile(&streams, |streams| {
            apps::compile(name.clone(), &body.bytes, streams, (&permits, &grant), true)
        })?;
        if grant.team().is_some() {
            // The present text may be another token's, and the answer shows its results too.
            present.iter().chain([&new]).try_for_each(|app| grant.admit(&app.definition(), &streams))?;
        }
        Ok::<_, Problem>(plans_by_feed(present.as_ref(), &new))
    });
    let feeds = feeds.await??;
    if feeds.len() > 1 && matches!(from, Position::InLog(ReadFrom::At(_))) {
        return Err(Problem::invalid(
            "the app reads several feeds, each with its own offsets",
            "give a time",
        ));
    }

    let limits = Limits { state_bytes: MAX_STATE_BYTES, ..Limits::default() };
    let (mut tally, mut since) = (Tally::default(), None);
    for (feed, plans) in feeds {
        // The log has no ticks unless a running query needs them, so the new text's timers go by this.
        let now = jiff::Timestamp::now().as_millisecond();
        let Stretch { offsets, shortfall } = match Stretch::from(&api, &feed, &from).await {
            Err(problem) if problem.status == StatusCode::NOT_FOUND => {
                report.warnings.push(format!("feed '{feed}' is not open yet, so its queries had no events"));
                continue;
            }
            stretch => stretch?,
        };
        report.warnings.extend(shortfall);
        let job =
            Job { diff: Diff::new(&report.app, plans, &limits, tally), measure_at: Instant::now(), turn };
        let (job, first) = job.read(&api, &feed, offsets).await?;
        let job = job.work(move |diff, check| diff.advance(now, check)).await?;
        (tally, turn, since) = (job.diff.tally, job.turn, since.into_iter().chain(first).min());
        report.events += job.diff.events;
    }
    json(StatusCode::OK, &DiffReport { since: since.map(time_text), streams: tally.finish(), ..report })
}

/// It holds the turn, so that the next diff waits for one whose client has gone.
struct Job {
    diff: Diff,
    measure_at: Instant,
    turn: OwnedSemaphorePermit,
}

impl Job {
    /// Also returns the stamp of the first record.
    async fn read(
        mut self,
        api: &Api,
        feed: &Arc<str>,
        mut offsets: Range<Offset>,
    ) -> Result<(Self, Option<i64>), Problem> {
        let (from, mut first) = (offsets.start, None);
        if !offsets.is_empty() {
            let read =
                tables::names(api).await?.into_iter().filter(|name| self.diff.reads_table(name)).collect();
            self.diff.first_tables = tables::at(api, feed, from, read).await?;
        }
        while !offsets.is_empty() {
            let mut records = seek::records(api, feed, offsets.start).await?;
            records.retain(|record| record.offset < offsets.end);
            offsets.start = records.last().map_or(offsets.end, |last| last.end());
            first = first.or(records.first().map(|record| record.stamp));
            self = self
                .work(move |diff, check| records.iter().try_for_each(|it| diff.push(it, from, check)))
                .await?;
        }
        Ok((self, first))
    }

    async fn work(
        mut self,
        work: impl FnOnce(&mut Diff, Check<'_>) -> Result<(), String> + Send + 'static,
    ) -> Result<Self, Problem> {
        let outcome = off_thread(move |caller| {
            work(&mut self.diff, &mut |diff| check(diff, &mut self.measure_at, caller)).map(|()| self)
        });
        let remedy = "correct the text, or compare over less of the log, with --from or ?from=";
        outcome.await?.map_err(|cause| Problem::invalid(cause, remedy))
    }
}

fn check(diff: &Diff, measure_at: &mut Instant, caller: &Caller) -> Result<(), String> {
    let began = Instant::now();
    if caller.has_gone() {
        return Err("the client has gone".into());
    } else if began >= *measure_at {
        if diff.state_bytes() > MAX_STATE_BYTES {
            return Err(format!("the two texts keep more than {} MiB of state", MAX_STATE_BYTES >> 20));
        }
        *measure_at = Instant::now() + WORK_PER_MEASUREMENT * began.elapsed();
    }
    Ok(())
}
