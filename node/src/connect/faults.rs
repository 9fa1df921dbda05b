//! The rows that connectors put into a fault stream: messages that cannot be read, and dead letters.

use dunlin_protocol::{Cell, EventsBuilder, NO_TIME, Timestamp, Value};
use dunlin_query::connector::Connector;

use crate::format::legible;

const MAX_KEPT_BYTES: usize = 1 << 20;

pub(super) struct Fault<'a> {
    /// The time and the values of a dead letter's event.
    pub event: Option<(Timestamp, Vec<Value>)>,
    pub place: &'a str,
    pub reason: &'a str,
    pub bytes: &'a [u8],
}

impl Fault<'_> {
    pub fn add_to(self, record: &mut EventsBuilder, connector: &Connector) -> anyhow::Result<()> {
        let (Self { event, place, reason, bytes }, Connector { name, stream, faults: Some(faults), .. }) =
            (self, connector)
        else {
            return Ok(());
        };
        let (kept, place) = (&bytes[..bytes.len().min(MAX_KEPT_BYTES)], format!("{name}: {place}"));
        let text = legible(kept);
        let reason = match kept.len() < bytes.len() {
            true => format!("{reason} (only {MAX_KEPT_BYTES} of its {} bytes are kept)", bytes.len()),
            false => reason.to_owned(),
        };
        let (ts, values) = event.unwrap_or_else(|| (NO_TIME, vec![Value::Null; stream.attributes.len()]));
        let cells: Vec<_> =
            values.into_iter().map(Cell::from).chain([&*reason, &place, &text].map(Cell::Text)).collect();
        Ok(record.push(faults, ts, &cells)?)
    }
}
