//! The notes of `dunlin check` on queries that run for every event, because no index covers their filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_query::App;

use super::terminal::counted;
use crate::format::printable;

const MAX_NOTES: usize = 10;
const NAMED_QUERIES: usize = 3;

/// One line for each stream and reason, the one with the most queries first.
pub(super) fn notes(app: &App) -> Vec<String> {
    let mut by_reason = BTreeMap::<String, Vec<(u32, &Arc<str>)>>::new();
    let mut planner = dunlin_engine::Planner::default();
    let mut visits = planner.crowded(app.units());
    for (place, unit) in app.units().iter().enumerate() {
        visits.extend(planner.visits(unit).into_iter().map(|visit| (place, visit)));
    }
    for (place, visit) in visits {
        let label = &app.units()[place].labels[visit.query as usize];
        by_reason.entry(visit.to_string()).or_default().push((label.position, &label.name));
    }
    let mut reasons: Vec<_> = by_reason.into_iter().collect();
    reasons.iter_mut().for_each(|(_, queries)| queries.sort_unstable());
    reasons.sort_by_key(|(_, queries)| (std::cmp::Reverse(queries.len()), queries[0].0));
    let rest = reasons.split_off(reasons.len().min(MAX_NOTES));
    let note = |(reason, queries): (String, Vec<(u32, &Arc<str>)>)| {
        let names: Vec<_> = queries.iter().take(NAMED_QUERIES).map(|(_, name)| printable(name)).collect();
        let (names, reason) = (names.join(", "), printable(&reason));
        match queries.len() {
            1 => format!("note: {names} {reason}"),
            count => {
                let more = if count > NAMED_QUERIES { ", …" } else { "" };
                format!("note: each of {} ({names}{more}) {reason}", counted(count, "query"))
            }
        }
    };
    let more = || format!("note: and {} like these; `dunlin explain` shows all", counted(rest.len(), "note"));
    reasons.into_iter().map(note).chain((!rest.is_empty()).then(more)).collect()
}
