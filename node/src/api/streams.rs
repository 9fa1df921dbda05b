//! Lists streams, and finds the one that a reader means.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use dunlin_protocol::{Attribute, Schema};

use super::problem::Problem;
use super::shapes::{AttributeInfo, StreamInfo};
use super::{Answer, Api, Shared, ask, json};
use crate::format::{near_miss, quote};
use crate::peer::request::Request;

/// List the streams
#[utoipa::path(
    get, path = "/v1/streams", operation_id = "listStreams",
    responses((status = 200, description = "The streams", body = [StreamInfo])),
)]
pub(super) async fn list(State(api): Shared) -> Answer {
    let attribute = |a: &Attribute| AttributeInfo { name: a.name.to_string(), ty: a.ty.to_string() };
    let info = |schema: &Arc<Schema>| StreamInfo {
        name: schema.stream.name.to_string(),
        app: schema.stream.app.as_deref().map(String::from),
        attributes: schema.attributes.iter().map(attribute).collect(),
    };
    let streams = ask!(api, Request::Streams { fresh: true }, Streams)?;
    json(StatusCode::OK, &streams.iter().map(info).collect::<Vec<_>>())
}

pub(super) async fn find(api: &Api, app: Option<&str>, name: &str) -> Result<Arc<Schema>, Problem> {
    let streams = ask!(api, Request::Streams { fresh: true }, Streams)?;
    resolve(&streams, app, name).cloned()
}

/// The app's own stream comes first, then the cluster's. An app need not be named if only one has the stream.
fn resolve<'a>(
    streams: &'a [Arc<Schema>],
    app: Option<&str>,
    name: &str,
) -> Result<&'a Arc<Schema>, Problem> {
    let names = || streams.iter().map(|schema| &schema.stream);
    let namesakes: Vec<_> = streams.iter().filter(|schema| *schema.stream.name == *name).collect();
    let owned_by = |app: Option<&str>| namesakes.iter().find(|schema| schema.stream.app.as_deref() == app);
    if let Some(&stream) = owned_by(app).or_else(|| owned_by(None)) {
        return Ok(stream);
    }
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
