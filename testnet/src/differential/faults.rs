//! Two faults of Siddhi that random apps may meet. Until its window drops a row, such an app must still agree.
//!
//! A batch window in a join keeps every past batch, unless the query outputs expired rows. And `unionSet` never drops
//! a member that has left its window once and come back.

use dunlin_plan::{Aggregator, Query, QueryInput, Retraction, Side, Source, Window};
use dunlin_query::App;
use serde_json::Value as Json;

/// How many lines of the input Siddhi takes before one of the faults can show. None if neither can.
pub fn sound_lines(app: &App, input: &[Json]) -> Option<usize> {
    let queries = app.units().iter().flat_map(|unit| &unit.queries);
    let of_query = |query: &Query| {
        let is_self_join =
            matches!(&*query.inputs, [one, other, ..] if one.relation.name() == other.relation.name());
        let windows = faulty_windows(query).into_iter();
        windows.filter_map(|(window, of)| first_departure((window, of), is_self_join, input)).min()
    };
    queries.filter_map(of_query).min()
}

fn faulty_windows(query: &Query) -> Vec<(&Window, &QueryInput)> {
    let has_union = query.select.retraction != Retraction::Never
        && query.select.aggregates.iter().any(|aggregate| aggregate.aggregator == Aggregator::UnionSet);
    let Source::Join(sides) = &query.source else {
        return query.window().filter(|_| has_union).into_iter().zip(&query.inputs).collect();
    };
    let mut windows = Vec::new();
    for (Side { windowed, .. }, input) in sides.iter().zip(&query.inputs) {
        let window = windowed.window.as_ref().filter(|it| has_union || it.is_batch() && !windowed.expires);
        windows.extend(window.map(|window| (window, input)));
    }
    windows
}

/// The earliest line whose results can depend on a row having left the window.
fn first_departure(
    (window, of): (&Window, &QueryInput),
    is_self_join: bool,
    input: &[Json],
) -> Option<usize> {
    let mut events = (0..input.len()).filter(|&line| input[line]["stream"] == *of.relation.name());
    let after = |span: i64| {
        let time = input.first()?["ts"].as_i64()? + span;
        input.iter().position(|line| line["ts"].as_i64() >= Some(time))
    };
    match *window {
        Window::Length(length) => events.nth(length),
        // The event that completes the second batch looks only into the other side.
        Window::LengthBatch { length, streaming: false } => {
            events.nth((2 * length).saturating_sub(1)).map(|line| line + usize::from(!is_self_join))
        }
        Window::Time(span) | Window::TimeBatch { period: span, .. } => after(span),
        _ => events.next(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::compare::{Verdict, judge};
    use super::*;

    /// The cases are as Siddhi 5.1.33 answered them.
    #[test]
    fn each_fault_is_known_and_excuses_no_earlier_difference() {
        for line in include_str!("faults.jsonl").lines() {
            let mut case: Json = serde_json::from_str(line).unwrap();
            assert!(matches!(judge(&case).unwrap(), Verdict::SiddhisFault), "{}", case["id"]);
            case["expected"][0]["ts"] = 0.into();
            assert!(matches!(judge(&case).unwrap(), Verdict::Different(_)), "{}", case["id"]);
        }
    }
}
