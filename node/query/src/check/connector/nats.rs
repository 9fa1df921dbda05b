//! The elements of a NATS connector.

use super::elements::{Elements, Scheme};
use super::endpoint::from_start;
use crate::connector::Nats;
use crate::diagnostics::Result;

const NATS: [Scheme; 2] = [("nats", 4222, false), ("tls", 4222, true)];

pub(super) fn nats(elements: &mut Elements<'_>, is_source: bool) -> Result<Nats> {
    let (servers, is_tls) = elements.require_any(&["server.urls", "bootstrap.servers"])?.servers(&NATS)?;
    let subject = elements.require_any(&["destination", "subject"])?;
    let is_token = |token: &str| {
        let is_wild = token.contains(['*', '>']) || token.contains("{{");
        !token.is_empty()
            && !token.contains(|c: char| c.is_whitespace() || c.is_control())
            && (!is_wild || is_source && token.len() == 1)
    };
    // Subjects that begin with `$` command the server, and would do so with the peer's credentials.
    let is_sound = subject.value.split('.').all(is_token) && !subject.value.starts_with('$');
    let subject =
        subject.expect(is_sound, "a subject such as 'trades.nyse'; only a source's may have wildcards")?;
    Ok(Nats { servers, subject, from_start: from_start(elements, is_source)?, is_tls })
}
