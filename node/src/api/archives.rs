//! Streams a feed's records as an export or a backup.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use dunlin_cluster::log::Record;
use dunlin_protocol::{FeedId, Offset};

use super::params::{Named, Params};
use super::problem::Problem;
use super::{Answer, Api, Shared, ask, patiently};
use crate::format::archive::{MEDIA_TYPE, OPENING, Part};
use crate::format::quote;
use crate::peer::request::{Backup, RefusalKind, Request};

pub(super) async fn export(State(api): Shared, Named(name): Named<String>, mut params: Params) -> Answer {
    let from: Option<Offset> = params.take("from")?;
    params.finish()?;
    let feeds = ask!(api, Request::Cluster, Cluster)?.feeds;
    let feed = feeds.iter().find(|feed| feed.name == name);
    if feed.is_none() && !feeds.is_empty() {
        let cause = format!("there is no feed {}", quote(&name));
        return Err(Problem::new(StatusCode::NOT_FOUND, cause, "see `dunlin status`"));
    }
    let Some((start, end)) = feed.and_then(|feed| feed.start.zip(feed.end)) else {
        return Err(RefusalKind::Unavailable.because("the feed's writer is silent", "try again").into());
    };
    if from.is_some_and(|from| from < start) {
        let cause = format!("the log no longer goes back before offset {start}");
        return Err(RefusalKind::Gone.because(cause, "export from there").into());
    }
    let offsets = from.unwrap_or(start)..end;
    Ok(respond(api, VecDeque::from([Section { feed: name.into(), head: None, offsets }])))
}

/// Each feed is saved as it stands at one moment, and the moments follow each other closely.
pub(super) async fn backup(State(api): Shared) -> Answer {
    let mut names: Vec<Arc<str>> = vec![FeedId::MAIN_NAME.into()];
    names.extend(ask!(api, Request::Cluster, Cluster)?.feeds.iter().skip(1).map(|feed| (*feed.name).into()));
    let mut sections = VecDeque::new();
    for feed in names {
        let head = ask!(api, Request::On(feed.clone(), Box::new(Request::Backup)), Backup)?;
        sections.push_back(Section { feed, offsets: head.info.start..head.info.commit, head: Some(head) });
    }
    Ok(respond(api, sections))
}

/// What is left to send of one feed.
struct Section {
    feed: Arc<str>,
    head: Option<Box<Backup>>,
    offsets: Range<Offset>,
}

fn respond(api: Arc<Api>, sections: VecDeque<Section>) -> axum::response::Response {
    let pieces = futures::stream::try_unfold(Some((api, OPENING.to_vec(), sections)), async |state| {
        let Some((api, mut piece, mut sections)) = state else { return Ok::<_, Problem>(None) };
        let Some(mut section) = sections.pop_front() else {
            Part::End.append_to(&mut piece).map_err(Problem::internal)?;
            return Ok(Some((piece, None)));
        };
        let mut parts: Vec<_> = section.head.take().map(Part::Backup).into_iter().collect();
        if !section.offsets.is_empty() {
            let mut records = patiently(|| next_records(&api, &section.feed, section.offsets.start)).await?;
            records.retain(|record| record.offset < section.offsets.end);
            section.offsets.start = records.last().map_or(section.offsets.end, |last| last.end());
            parts.extend(records.into_iter().map(Part::Record));
            sections.push_front(section);
        }
        parts.iter().try_for_each(|part| part.append_to(&mut piece)).map_err(Problem::internal)?;
        Ok(Some((piece, Some((api, Vec::new(), sections)))))
    });
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(pieces)).into_response()
}

/// Only for an offset that is known to be committed, so that none means "not yet here".
async fn next_records(api: &Api, feed: &Arc<str>, from: Offset) -> Result<Vec<Arc<Record>>, Problem> {
    let request = Request::On(feed.clone(), Box::new(Request::Records(from)));
    let records = Some(ask!(api, request, Records)?).filter(|records| !records.is_empty());
    records.ok_or_else(|| RefusalKind::Unavailable.because("the log ends early", "try again").into())
}
