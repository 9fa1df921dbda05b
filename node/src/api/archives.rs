//! Streams a feed's records as an export or a backup.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use dunlin_protocol::{FeedId, Offset, ReadFrom, TableRows};
use futures::StreamExt;

use super::params::{Named, Params};
use super::problem::Problem;
use super::seek::{self, Position, Stretch};
use super::unsent::{Cached, Cursor, Rendered, Unsent};
use super::{Answer, Api, Shared, ask, tables};
use crate::archive::{ArchiveEntry, MEDIA_TYPE, OPENING};
use crate::peer::request::{Backup, Request};

/// Download a feed's records
#[utoipa::path(
    get, path = "/v1/feeds/{feed}/export", operation_id = "exportFeed",
    params(
        ("feed" = String, Path, description = "The feed's name"),
        ("from" = Option<String>, Query, description = "An offset, a time in ISO 8601, or a duration back from now"),
    ),
    responses(
        (status = 200, description = "A file as the command of that name writes it", content_type = "application/vnd.dunlin.archive"),
    ),
)]
pub(super) async fn export(State(api): Shared, Named(name): Named<String>, mut params: Params) -> Answer {
    let from = params.take("from")?.unwrap_or(Position::InLog(ReadFrom::Start));
    params.finish()?;
    let feed = name.into();
    let offsets = Stretch::from(&api, &feed, &from).await?.whole()?;
    Ok(respond(api, VecDeque::from([Section::new(feed, None, offsets)])))
}

/// Download the apps, their state and the log
#[utoipa::path(
    get, path = "/v1/backup", operation_id = "backup",
    responses(
        (status = 200, description = "A file as the command of that name writes it", content_type = "application/vnd.dunlin.archive"),
    ),
)]
pub(super) async fn backup(State(api): Shared) -> Answer {
    // Each feed is saved as it stands at one moment, and the moments follow each other closely.
    let mut names: Vec<Arc<str>> = vec![FeedId::MAIN_NAME.into()];
    names.extend(ask!(api, Request::Cluster, Cluster)?.feeds.iter().skip(1).map(|feed| (*feed.name).into()));
    let mut sections = VecDeque::new();
    for feed in names {
        let request = |at| Request::On(feed.clone(), Box::new(Request::Backup(at)));
        let (mut head, mut next) = ask!(api, request(None), Backup)?;
        let mut pages = vec![std::mem::take(&mut head.ledger)];
        while next.is_some() {
            let page;
            (page, next) = ask!(api, request(next), Backup)?;
            pages.push(page.ledger);
        }
        head.ledger =
            super::off_thread(|_| dunlin_dispatcher::join_ledger(pages)).await?.map_err(Problem::internal)?;
        let offsets = head.info.start..head.info.commit;
        sections.push_back(Section::new(feed, Some(head), offsets));
    }
    Ok(respond(api, sections))
}

/// What is left to send of one feed.
struct Section {
    feed: Arc<str>,
    head: Option<Box<Backup>>,
    /// The shared tables that have yet to be sent. None until they are known.
    tables: Option<Vec<TableRows>>,
    offsets: Range<Offset>,
    /// How much has been sent of the last table, or else of the records from `offsets.start` on.
    cursor: Cursor,
    cached: Option<Cached>,
}

impl Section {
    fn new(feed: Arc<str>, head: Option<Box<Backup>>, offsets: Range<Offset>) -> Self {
        Self { feed, head, tables: None, offsets, cursor: Cursor::default(), cached: None }
    }

    async fn next_piece(&mut self, api: &Api) -> Result<Option<Vec<u8>>, Problem> {
        if let Some(head) = self.head.take() {
            return encode([ArchiveEntry::Backup(head)]).map(Some);
        }
        if self.offsets.is_empty() {
            return Ok(None);
        }
        if self.tables.is_none() {
            self.tables =
                Some(tables::at(api, &self.feed, self.offsets.start, tables::names(api).await?).await?);
        }
        let rendered = match self.cached.take().and_then(|cached| cached.take()?.rendered) {
            Some(rendered) => rendered,
            None => self.read(api).await?,
        };
        let (piece, is_last) = self.cursor.take(&rendered.bytes);
        if is_last {
            self.tables.as_mut().map(Vec::pop);
            self.offsets.start = rendered.end;
        } else {
            let mut unsent = Unsent::default();
            unsent.rendered = Some(rendered);
            self.cached = Some(api.pages.put(unsent));
        }
        Ok(Some(piece))
    }

    async fn read(&self, api: &Api) -> Result<Rendered, Problem> {
        if let Some(rows) = self.tables.iter().flatten().last() {
            let bytes = encode([ArchiveEntry::Table(rows.clone())])?;
            return Ok(Rendered { bytes, end: self.offsets.start, rows: 0 });
        }
        let mut records = seek::records(api, &self.feed, self.offsets.start).await?;
        records.retain(|record| record.offset < self.offsets.end);
        let end = records.last().map_or(self.offsets.end, |last| last.end());
        Ok(Rendered { bytes: encode(records.into_iter().map(ArchiveEntry::Record))?, end, rows: 0 })
    }
}

fn encode(entries: impl IntoIterator<Item = ArchiveEntry>) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    entries.into_iter().try_for_each(|entry| entry.append_to(&mut bytes)).map_err(Problem::internal)?;
    Ok(bytes)
}

fn respond(api: Arc<Api>, sections: VecDeque<Section>) -> axum::response::Response {
    let entries = futures::stream::try_unfold(Some((api, sections)), async |state| {
        let Some((api, mut sections)) = state else { return Ok::<_, Problem>(None) };
        while let Some(section) = sections.front_mut() {
            match section.next_piece(&api).await? {
                Some(piece) => return Ok(Some((piece, Some((api, sections))))),
                None => sections.pop_front(),
            };
        }
        Ok(Some((encode([ArchiveEntry::End])?, None)))
    });
    let pieces = futures::stream::iter([Ok(OPENING.to_vec())]).chain(entries);
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(pieces)).into_response()
}
