//! The headers of a sink's messages, written as `"'Name:value','Other:{{attribute}}'"`.

use dunlin_protocol::Schema;

use super::elements::WHERE_SECRETS_GO;
use super::settings::has_names;
use crate::connector::{Body, Escape, SinkMap, Syntax, Template};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

/// The connector sets these. Those of NATS also command the server, for instance to purge a stream.
const RESERVED: [&str; 8] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "expect",
    "idempotency-key",
    "dunlin-id",
];
const CREDENTIALS: [&str; 3] = ["authorization", "proxy-authorization", "x-api-key"];

pub(super) fn add(map: &mut SinkMap, given: &Element<'_>, stream: &Schema) -> Result<()> {
    for header in split(given.value.trim()) {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let parts = header.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
        let Some((name, value)) =
            parts.filter(|(name, value)| is_name(name) && !value.contains(char::is_control))
        else {
            let problem = Problem::at(given.span, "expected `headers` with fixed names");
            return Err(problem.help("write headers=\"'Name:value','Other:{{attribute}}'\""));
        };
        let (lower, value) = (name.to_ascii_lowercase(), given.template(value, stream)?);
        if RESERVED.contains(&&*lower) || lower.starts_with("nats-") {
            return Err(Problem::at(given.span, format!("the header `{name}` is the connector's own")));
        } else if CREDENTIALS.contains(&&*lower) && value.fixed().is_some_and(|text| !has_names(text)) {
            let message = format!("the header `{name}` must name a secret of the peer");
            return Err(Problem::at(given.span, message).help(WHERE_SECRETS_GO));
        }
        map.headers.push((name.into(), value));
    }
    let media_type =
        map.header("content-type").and_then(Template::fixed).unwrap_or_default().to_ascii_lowercase();
    if let Body::Payload { syntax: Syntax::Text, escapes, .. } = &mut map.body
        && media_type.starts_with("application/x-www-form-urlencoded")
    {
        escapes.fill(Escape::Percent);
    }
    Ok(())
}

/// Without quotes it is one header, whose value may hold commas.
fn split(text: &str) -> Vec<&str> {
    let Some(mut rest) = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) else {
        return Vec::from_iter((!text.is_empty()).then_some(text));
    };
    let mut headers = Vec::new();
    let next = |text: &'_ str| {
        text.match_indices('\'').find_map(|(end, _)| {
            let after = text[end + 1..].trim_start().strip_prefix(',')?.trim_start().strip_prefix('\'')?;
            Some((end, text.len() - after.len()))
        })
    };
    while let Some((end, start)) = next(rest) {
        headers.push(&rest[..end]);
        rest = &rest[start..];
    }
    headers.push(rest);
    headers
}
