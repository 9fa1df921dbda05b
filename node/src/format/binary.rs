//! Events as columns, for clients that have parsed them already: a version byte, and then postcard.

use dunlin_protocol::{Column, Events, NO_TIME, Value, Values};

use super::time::PLAUSIBLE_MS;
use dunlin_client::shapes::BINARY_VERSION as VERSION;

/// Refuses what JSON and CSV cannot express either: absent columns, sets, and times outside the years 1 to 9999.
pub fn decode_events(bytes: &[u8]) -> Result<Events, String> {
    let events: Events = match bytes.split_first() {
        Some((&VERSION, rest)) => match postcard::take_from_bytes(rest) {
            Ok((events, [])) => events,
            _ => return Err("the events are damaged".into()),
        },
        _ => return Err(format!("the events are not in version {VERSION} of the binary format")),
    };
    let is_input = |column: &Column| match &column.values {
        Values::Absent => false,
        Values::Object(values) => {
            values.iter().all(|value| !matches!(value, Value::Set(_)) || value.is_list_or_map())
        }
        _ => true,
    };
    for batch in events.batches() {
        if !batch.columns().iter().all(|column| is_input(column)) {
            return Err(
                "a column is absent, or holds a set, or a list or a map that is damaged or more than 64 deep"
                    .into(),
            );
        }
        if !batch.ts().iter().all(|ts| *ts == NO_TIME || PLAUSIBLE_MS.contains(ts)) {
            return Err("a time is outside the years 1 to 9999".into());
        }
    }
    Ok(events)
}

/// The length of the events' strings, counting each as often as rows hold it. A column stores a string once, so
/// this is what readers and queries may expand a small batch to.
pub fn expanded_text_bytes(events: &Events) -> u64 {
    let of_column = |column: &Column| match &column.values {
        Values::String { codes, dictionary } => {
            let rows = codes.iter().enumerate().filter(|&(row, _)| !column.is_null(row));
            rows.map(|(_, &code)| dictionary.get(code).len() as u64).sum()
        }
        _ => 0,
    };
    events.batches().iter().flat_map(|batch| batch.columns()).map(|column| of_column(column)).sum()
}
