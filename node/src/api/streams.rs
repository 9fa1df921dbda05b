//! Lists streams, and finds the one that a reader means.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use dunlin_protocol::{Attribute, Schema, StreamName, TableDefinition};

use super::grant::Grant;
use super::openapi::PageParams;
use super::paging::Paging;
use super::params::Params;
use super::problem::Problem;
use super::shapes::{AttributeInfo, StreamInfo};
use super::teams::Right;
use super::{Answer, Api, Shared, ask, off_thread};
use crate::format::{near_miss, quote};
use crate::peer::request::Request;

/// List the streams
#[utoipa::path(
    get, path = "/v1/streams", operation_id = "listStreams",
    params(
        ("app" = Option<String>, Query, description = "Only this app's own"),
        ("search" = Option<String>, Query, description = "Only those whose STREAM or APP/STREAM holds this text"),
        PageParams,
    ),
    responses((status = 200, description = "The streams; the header Dunlin-Total counts all that match", body = [StreamInfo])),
)]
pub(super) async fn list(State(api): Shared, grant: Grant, mut params: Params) -> Answer {
    let (app, paging): (Option<String>, _) = (params.take("app")?, Paging::read(&mut params)?);
    let attribute = |a: &Attribute| AttributeInfo { name: a.name.to_string(), ty: a.ty.to_string() };
    let info = move |schema: &Arc<Schema>, removed| StreamInfo {
        name: schema.stream.name.to_string(),
        app: schema.stream.app.as_deref().map(String::from),
        attributes: schema.attributes.iter().map(attribute).collect(),
        feeds: schema.feeds().iter().map(|feed| feed.to_string()).collect(),
        removed,
    };
    let streams = ask!(api, Request::Streams { fresh: true }, Streams)?;
    off_thread(move |_| {
        let mut all = streams.all();
        all.retain(|schema| {
            grant.sees(schema) && (app.is_none() || schema.stream.app.as_deref() == app.as_deref())
        });
        let line =
            |it: &StreamInfo| it.app.as_ref().map_or(it.name.clone(), |app| format!("{app}/{}", it.name));
        paging.answer(all.iter().map(|it| info(it, streams.present.get(&it.stream).is_none())), line)
    })
    .await?
}

/// The app's own stream comes first, then the cluster's. The token must be allowed to read it.
pub(super) async fn find(
    api: &Api,
    app: Option<&str>,
    name: &str,
    grant: Grant,
) -> Result<Arc<Schema>, Problem> {
    let streams = ask!(api, Request::Streams { fresh: true }, Streams)?;
    let own = app.and_then(|app| streams.get(&StreamName::of_app(app, name)));
    let own = own.filter(|schema| !TableDefinition::is_listing(schema));
    if let Some(stream) = own.or_else(|| streams.get(&StreamName::shared(name))) {
        return grant.require_reading(&stream.stream).map(|()| stream);
    }
    let (app, name) = (app.map(String::from), name.to_owned());
    app.iter().try_for_each(|app| grant.require_app(Right::Read, app))?;
    off_thread(move |_| {
        let mut all = streams.all();
        all.retain(|schema| grant.require_reading(&schema.stream).is_ok());
        search(&all, app.as_deref(), &name).cloned()
    })
    .await?
}

/// An app need not be named if only one has the stream.
fn search<'a>(streams: &'a [Arc<Schema>], app: Option<&str>, name: &str) -> Result<&'a Arc<Schema>, Problem> {
    let names = || streams.iter().map(|schema| &schema.stream);
    let namesakes: Vec<_> = streams.iter().filter(|schema| *schema.stream.name == *name).collect();
    let owners = || namesakes.iter().take(5).map(|it| it.stream.to_string()).collect::<Vec<_>>().join(", ");
    match (app, &namesakes[..]) {
        (None, &[only]) => Ok(only),
        (None, [_, ..]) => Err(Problem::invalid(
            format!("several apps have a stream {}: {}", quote(name), owners()),
            "name the app, as APP/STREAM or with ?app=",
        )),
        (Some(app), [_, ..]) => Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("the app {} has no stream {}", quote(app), quote(name)),
            format!("did you mean {}?", owners()),
        )),
        (_, []) => {
            let remedy = match near_miss(name, names().map(|stream| &*stream.name)) {
                Some(near) => format!("did you mean {}?", quote(near)),
                None => "submit the app that has it first".into(),
            };
            Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no stream {}", quote(name)), remedy))
        }
    }
}
