//! Cuts a scenario that fails down to what it takes to fail, and writes that out.

use std::collections::BTreeSet;

use super::scenario::{Scenario, Step};
use super::trial::show_values;

pub fn report(scenario: &Scenario) -> String {
    let steps = reduced(scenario);
    let unit_of = |step: &Step| if let Step::Add { unit, .. } = *step { Some(unit) } else { None };
    let definition = scenario.app.definition();
    let text_of = |unit: usize| {
        let names: Vec<_> = scenario.units[unit].query_names().collect();
        let specs =
            definition.units.iter().filter(|spec| spec.queries.iter().any(|name| names.contains(&name)));
        specs.fold(format!("-- unit {unit}\n"), |text, spec| text + &spec.body)
    };
    let units: String =
        steps.iter().filter_map(unit_of).collect::<BTreeSet<_>>().into_iter().map(text_of).collect();
    let is_used = |line: &&str| {
        let name = line.split("define ").nth(1).and_then(|rest| rest.split(' ').nth(1));
        !scenario.header.contains(line) && name.is_some_and(|name| units.contains(name))
    };
    let mut lines = vec![format!("ordered: {}\n{}", scenario.is_ordered, scenario.header)];
    lines.extend(definition.prelude.lines().filter(is_used).chain(units.lines()).map(str::to_owned));
    lines.extend(steps.iter().map(|step| match step {
        Step::Event(event) => {
            format!("  {} {} {}", event.ts, event.stream, show_values(event.values.iter().cloned()))
        }
        other => format!("{other:?}"),
    }));
    lines.extend(scenario.play(&steps).err());
    lines.join("\n")
}

/// Leaves out ever shorter runs of steps, for as long as it still fails.
fn reduced(scenario: &Scenario) -> Vec<Step> {
    let mut steps = scenario.steps.clone();
    let mut length = steps.len().next_power_of_two() / 2;
    loop {
        let (before, mut end) = (steps.len(), steps.len());
        while end > 0 {
            let start = end.saturating_sub(length);
            let fewer = [&steps[..start], &steps[end..]].concat();
            if scenario.play(&fewer).is_err() {
                steps = fewer;
            }
            end = start;
        }
        if length == 1 && steps.len() == before {
            return steps;
        }
        length = length.div_ceil(2);
    }
}
