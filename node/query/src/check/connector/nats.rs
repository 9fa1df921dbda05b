//! The elements of a NATS connector.

use dunlin_protocol::Schema;

use super::elements::{Elements, Scheme};
use super::endpoint::from_start;
use crate::connector::{Nats, is_nats_subject};
use crate::diagnostics::Result;

const NATS: [Scheme; 2] = [("nats", 4222, false), ("tls", 4222, true)];

pub(super) fn nats(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<Nats> {
    let (servers, is_tls) = elements.require_any(&["server.urls", "bootstrap.servers"])?.servers(&NATS)?;
    let named = elements.require_any(&["destination", "subject"])?;
    let subject = named.address(named.value, stream, is_source)?;
    named.expect(
        is_nats_subject(&subject.example(), is_source),
        "a subject such as 'trades.nyse'; only a source's may have wildcards",
    )?;
    elements.refuse(
        &["cluster.id", "streaming.cluster.id"],
        "it is for NATS Streaming, and Dunlin speaks JetStream",
    )?;
    let uses_jetstream = elements.take("jetstream").map_or(Ok(true), |it| it.flag())?;
    Ok(Nats {
        servers,
        subject,
        from_start: from_start(elements, is_source && uses_jetstream)?,
        is_tls,
        uses_jetstream,
    })
}
