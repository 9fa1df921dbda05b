//! The elements of an HTTP sink.

use super::elements::{Elements, Scheme};
use crate::connector::Http;
use crate::diagnostics::Result;

const HTTP: [Scheme; 2] = [("http", 80, false), ("https", 443, true)];

pub(super) fn http(elements: &mut Elements<'_>) -> Result<Http> {
    let url = elements.require_any(&["publisher.url", "url"])?;
    let (server, is_tls, path) = url.url(url.value, &HTTP)?;
    let is_sound = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\"<>\\{}`".contains(&byte));
    url.expect(
        is_sound,
        "a URL without a template, in which odd characters are written as %20 and the like",
    )?;
    let slash = if path.starts_with('/') { "" } else { "/" };
    let methods = [("post", "POST"), ("put", "PUT"), ("patch", "PATCH")];
    Ok(Http {
        url: format!("{}://{server}{slash}{path}", HTTP[usize::from(is_tls)].0),
        server,
        method: elements.take("method").map_or(Ok("POST"), |method| method.choice(&methods))?,
        batch_size: elements.take("batch.size").map_or(Ok(1), |size| size.number(size.value, 1..=10_000))?,
    })
}
