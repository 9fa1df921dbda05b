//! Numbers an engine's output, and names its queries.

use std::sync::Arc;

use dunlin_cluster::log::{ResultMark, Results, Run, row_hashes};
use dunlin_engine::{Origin, Output};
use dunlin_protocol::{Events, Source, UnitId};
use hashbrown::HashMap;

use super::Assignment;

const EVENTS_PER_RECORD: usize = 1 << 16;
const BYTES_PER_RECORD: usize = 4 << 20;
/// Room for so many is made at once, since growing costs more than all the rest for a small record.
const EXPECTED_SOURCES: usize = 256;

/// `unit` gives each unit's assignment and its mark so far. Every run's end is the mark that follows.
pub(crate) fn package<'a>(
    output: Output,
    unit: impl Fn(UnitId) -> Option<(&'a Assignment, ResultMark)>,
) -> Vec<Results> {
    let mut marks = HashMap::new();
    let mut rest = &output.origins[..];
    let pieces = output.events.pieces(EVENTS_PER_RECORD, BYTES_PER_RECORD);
    let has_several = pieces.len() > 1;
    let pieces = pieces.into_iter().filter(|piece| !piece.is_empty());
    let chunks = pieces.filter_map(|piece| rest.split_off(..piece.len()).map(|origins| (piece, origins)));
    let number = |(events, origins): (Events, &[Origin])| {
        let expected = origins.len().min(EXPECTED_SOURCES);
        let (sources, runs) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
        let mut results = Results {
            sources,
            runs,
            event_sources: Vec::with_capacity(origins.len()),
            events: Events::default(),
        };
        let (mut positions, mut run_positions) =
            (HashMap::with_capacity(expected), HashMap::with_capacity(expected));
        for (origin, hash) in origins.iter().zip(row_hashes(&events)) {
            let (source, run) = *positions.entry((origin.unit, origin.query)).or_insert_with(|| {
                let (assignment, mark) = unit(origin.unit).unzip();
                let query = assignment.and_then(|assignment| assignment.spec.query_at(origin.query));
                let name = |name: Option<&Arc<str>>| name.cloned().unwrap_or_default();
                let app = name(assignment.map(|assignment| &assignment.start.app));
                results.sources.push(Source { unit: origin.unit, app, query: name(query) });
                let run = *run_positions.entry(origin.unit).or_insert_with(|| {
                    let from = marks.get(&origin.unit).copied().or(mark).unwrap_or_default();
                    results.runs.push(Run { unit: origin.unit, from, to: from });
                    results.runs.len() - 1
                });
                (results.sources.len() as u32 - 1, run)
            });
            results.event_sources.push(source);
            results.runs[run].to = results.runs[run].to.after(hash);
        }
        // Each keeper looks every run up, and neighbours share the nodes of its tree.
        results.runs.sort_unstable_by_key(|run| run.unit);
        marks.extend(results.runs.iter().filter(|_| has_several).map(|run| (run.unit, run.to)));
        Results { events, ..results }
    };
    chunks.map(number).collect()
}
