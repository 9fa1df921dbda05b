//! Finds a query's last results. A log is read only forwards, so this reads ever longer spans before the last one.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Offset, ReadFrom, Slice, StreamName, UnitId};
use serde_json::value::RawValue;

use super::problem::Problem;
use super::{Api, ask};
use crate::format::{Place, RowWriter};
use crate::peer::request::Request;

const FIRST_SPAN_OFFSETS: u64 = 256;
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Search<'a> {
    pub feed: &'a Arc<str>,
    pub stream: &'a StreamName,
    pub unit: UnitId,
    pub query: &'a str,
}

impl Search<'_> {
    /// Up to `count` of them as JSON, oldest first. If time runs out or the log is trimmed, it gives those that it has.
    pub async fn run(&self, api: &Api, mut unread: Range<Offset>, count: usize) -> Vec<Box<RawValue>> {
        let (mut found, mut span) = (Vec::new(), FIRST_SPAN_OFFSETS);
        let search = async {
            while found.len() < count && !unread.is_empty() {
                let from = unread.end.saturating_sub(span).max(unread.start);
                let Ok(earlier) = self.last_within(api, from..unread.end, count - found.len()).await else {
                    break;
                };
                found.splice(..0, earlier);
                (unread.end, span) = (from, span.saturating_mul(4));
            }
        };
        tokio::time::timeout(PATIENCE, search).await.ok();
        found
    }

    async fn last_within(
        &self,
        api: &Api,
        mut span: Range<Offset>,
        count: usize,
    ) -> Result<VecDeque<Box<RawValue>>, Problem> {
        let mut last = VecDeque::new();
        while !span.is_empty() {
            let read =
                Request::Read { stream: self.stream.clone(), from: ReadFrom::At(span.start), wait: false };
            let page = ask!(api, Request::On(self.feed.clone(), Box::new(read)), Page)?;
            let rows =
                page.slices.iter().flat_map(|slice| (0..slice.offsets.len()).map(move |row| (slice, row)));
            let own = rows.filter(|&(slice, row)| {
                span.contains(&slice.offsets[row])
                    && slice.source(row).is_some_and(|it| it.unit == self.unit && *it.query == *self.query)
            });
            let newest: Vec<_> = own.rev().take(count).collect();
            last.extend(newest.into_iter().rev().filter_map(to_json));
            last.drain(..last.len().saturating_sub(count));
            span.start = page.next;
        }
        Ok(last)
    }
}

fn to_json((slice, row): (&Slice, usize)) -> Option<Box<RawValue>> {
    let mut line = Vec::new();
    RowWriter::new(&slice.batch).write_placed(
        &mut line,
        row,
        Place::Log(slice.offsets[row]),
        slice.source(row),
    );
    serde_json::from_slice(&line).ok()
}
