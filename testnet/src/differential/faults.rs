//! Faults of Siddhi that random apps may meet. Until one of them can show, such an app must still agree.
//!
//! A batch window in a join keeps every past batch, unless the query outputs expired rows, and those of a named one may
//! keep their old time. `unionSet` never drops a member
//! that has left its window once and come back. And many forms of absence miss or invent matches. The numbers are those of
//! `docs/siddhi-compatibility.md`.

use dunlin_plan::pattern::{Pattern, Role, Step};
use dunlin_plan::{Aggregator, Emit, Query, QueryInput, RelationKind, Retraction, Side, Source, Window};
use dunlin_query::App;
use serde_json::Value as Json;

/// How many lines of the input Siddhi takes before one of the faults can show. None if neither can.
pub fn sound_lines(app: &App, input: &[Json]) -> Option<usize> {
    let queries = app.units().iter().flat_map(|unit| &unit.queries);
    let of_query = |query: &Query| {
        let is_self_join =
            matches!(&*query.inputs, [one, other, ..] if one.relation.name() == other.relation.name());
        let windows = faulty_windows(query).into_iter();
        let of_windows =
            windows.filter_map(|(window, of)| first_departure((window, of), is_self_join, input));
        let pattern = if let Source::Pattern(pattern) = &query.source { Some(pattern) } else { None };
        of_windows.chain(pattern.and_then(|pattern| first_faulty_absence(query, pattern, input))).min()
    };
    queries.filter_map(of_query).min()
}

/// The first line whose results can show a fault of one of the pattern's absences.
fn first_faulty_absence(query: &Query, pattern: &Pattern, input: &[Json]) -> Option<usize> {
    let events = || (0..input.len()).filter(|&line| input[line].get("stream").is_some());
    let nth_for = |step: &Step, nth: usize| {
        let is_read = |line: &usize| {
            step.parts
                .iter()
                .any(|part| input[*line]["stream"] == *query.inputs[usize::from(part.input)].relation.name())
        };
        events().filter(is_read).nth(nth)
    };
    let of_step = |(at, step): (usize, &Step)| {
        let (is_timed, is_joined) = (step.began.is_some(), step.parts.len() > 1);
        let count =
            at.checked_sub(1).map(|before| &pattern.steps[before]).filter(|before| before.count.is_some());
        match step.repeats_from {
            _ if step.parts.iter().all(|part| part.role == Role::Present) => None,
            // 25
            _ if pattern.is_sequence => {
                events().nth(usize::from(!is_joined || at > 0) + usize::from(!is_joined))
            }
            // 24
            _ if is_timed && count.is_some() => nth_for(count?, 1),
            // 17 and 23
            repeated if is_timed && is_joined && (at == 0 || repeated.is_some()) => events().next(),
            None if is_timed && at == 0 => nth_for(step, 1),
            Some(0) if is_timed && at == 0 && step.restarts.is_empty() => nth_for(&pattern.steps[1], 1),
            Some(_) if !is_timed && at == 0 && pattern.within.is_some() => nth_for(step, 1),
            Some(0) if !is_timed && at > 0 => nth_for(step, 1),
            _ => None,
        }
    };
    pattern.steps.iter().enumerate().filter_map(of_step).min()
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
        // 11
        if let RelationKind::Window(named, _) = &input.relation.kind
            && query.emit != Emit::Current
        {
            windows.extend(named.window.iter().filter(|it| it.is_batch()).map(|window| (window, input)));
        }
    }
    windows
}

/// The earliest line whose results can depend on a row having left the window.
fn first_departure(
    (window, of): (&Window, &QueryInput),
    is_self_join: bool,
    input: &[Json],
) -> Option<usize> {
    // Any stream may fill a named window.
    let is_named = matches!(of.relation.kind, RelationKind::Window(..));
    let is_read = |stream: &Json| is_named && stream.is_string() || *stream == *of.relation.name();
    let mut events = (0..input.len()).filter(|&line| is_read(&input[line]["stream"]));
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
