//! Results in a form that can be compared, wherever they were read.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use dunlin::client::Row;
use dunlin::format::write_events;
use dunlin_protocol::{Events, StreamName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResultRow {
    pub ts: Timestamp,
    /// With its app, unless it is cluster-wide.
    pub stream: String,
    /// As JSON.
    pub values: String,
}

impl ResultRow {
    pub fn new(stream: &StreamName, row: Row) -> Self {
        let app = stream.app.as_ref().map(|app| format!("{app}/")).unwrap_or_default();
        let values = serde_json::Value::Object(row.event).to_string();
        Self { ts: row.ts, stream: format!("{app}{}", stream.name), values }
    }

    /// They go by way of the text that readers get, so that they equal what a reader has seen.
    pub fn all_of(events: &Events) -> anyhow::Result<Vec<Self>> {
        let mut lines = Vec::new();
        write_events(&mut lines, events, |_| true);
        let rows = serde_json::Deserializer::from_slice(&lines).into_iter();
        let streams = events.rows().map(|(batch, _)| &events.batches()[batch].schema().stream);
        streams.zip(rows).map(|(stream, row)| Ok(Self::new(stream, row?))).collect()
    }
}

impl fmt::Display for ResultRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.stream, self.values)
    }
}

/// For each of `left`, the position of its partner in `right`, if it has one. Partners have the same stream and
/// values. Those that have the same time too are paired first.
pub(super) fn partners(left: &[&ResultRow], right: &[&ResultRow]) -> Vec<Option<usize>> {
    let (mut found, mut is_taken) = (vec![None; left.len()], vec![false; right.len()]);
    for by_time in [true, false] {
        let mut free = BTreeMap::<_, VecDeque<usize>>::new();
        for (at, row) in right.iter().enumerate().filter(|&(at, _)| !is_taken[at]) {
            free.entry((&row.stream, &row.values, by_time.then_some(row.ts))).or_default().push_back(at);
        }
        for (partner, row) in found.iter_mut().zip(left).filter(|(partner, _)| partner.is_none()) {
            let key = (&row.stream, &row.values, by_time.then_some(row.ts));
            *partner = free.get_mut(&key).and_then(VecDeque::pop_front);
            partner.iter().for_each(|&at| is_taken[at] = true);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_one_partner_and_an_equal_time_comes_first() {
        let row = |ts, values: &str| ResultRow { ts, stream: "Out".into(), values: values.into() };
        let (left, right) =
            ([row(1, "a"), row(2, "a"), row(3, "a"), row(4, "b")], [row(2, "a"), row(9, "a")]);
        assert_eq!(partners(&left.each_ref(), &right.each_ref()), [Some(1), Some(0), None, None]);
    }
}
