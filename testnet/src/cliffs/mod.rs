//! `dunlin-testnet cliffs`: looks for shapes of rules whose cost grows with the number of rules.
//!
//! A shape starts with a selective condition, so more copies of it have little more to do. If they cost much
//! more all the same, the engine visits rules that an event does not concern.

mod cost;
mod events;
mod shape;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use dunlin::cli::terminal::{grouped, print};
use dunlin::cli::units;

use cost::{Cost, Limit};
use shape::{Shape, TOPICS};

const FEW: usize = 10;
const MANY: usize = 1_000;
/// A shape whose cost grows by more than this is a cliff.
const MAX_GROWTH: f64 = 5.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "N", default_value = "500")]
    shapes: NonZeroUsize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run only the shapes with these numbers, and list them whatever they cost
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', conflicts_with = "shapes")]
    only: Vec<usize>,
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(100..))]
    events: u32,
    /// A run that has taken this much CPU time stops early
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "300ms")]
    limit: Duration,
}

struct Finding {
    few: Cost,
    many: Cost,
    warnings: BTreeSet<String>,
}

impl Finding {
    fn growth(&self) -> f64 {
        self.many.nanos_per_event() / self.few.nanos_per_event()
    }

    fn engine_growth(&self) -> f64 {
        self.many.engine_nanos_per_event() / self.few.engine_nanos_per_event()
    }

    fn describe(&self) -> String {
        let [few, many] = [self.few, self.many].map(|cost| grouped(cost.nanos_per_event() as u64));
        format!(
            "{:.1}× (the engine alone {:.1}×), from {few} to {many} ns an event; {:.3} results an event, over {} events",
            self.growth(),
            self.engine_growth(),
            self.many.results as f64 / self.many.events as f64,
            grouped(self.many.events as u64),
        )
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        crate::bench::warn_of_debug_build();
        let lines = events::lines(self.seed, self.events as usize);
        let numbers = if self.only.is_empty() { (0..self.shapes.get()).collect() } else { self.only.clone() };
        let (mut outcomes, mut flat_engines) = (Vec::new(), 0);
        for number in numbers {
            let shape = Shape::draw(self.seed, number);
            let finding = self.examine(&shape, &lines);
            let is_flat = finding.as_ref().is_ok_and(|finding| finding.growth() <= MAX_GROWTH);
            flat_engines += usize::from(finding.as_ref().is_ok_and(|it| it.engine_growth() <= MAX_GROWTH));
            outcomes.push((shape.topic, is_flat));
            if is_flat && self.only.is_empty() {
                continue;
            }
            let (verdict, warnings) = match finding {
                Ok(finding) => (finding.describe(), finding.warnings),
                Err(why) => (format!("failed: {why:#}"), BTreeSet::new()),
            };
            let mut entry = format!("shape {number}, {}: {verdict}\n", shape.topic);
            entry.extend(shape.queries(1).lines().map(|line| format!("    {line}\n")));
            entry.extend(warnings.iter().take(3).map(|warning| format!("    warning: {warning}\n")));
            print(entry + "\n")?;
        }
        print(summary(&outcomes, flat_engines))
    }

    fn examine(&self, shape: &Shape, lines: &[u8]) -> anyhow::Result<Finding> {
        let compile = |copies| dunlin_query::compile(&shape.app(copies), &Default::default());
        let (small, large) = (compile(FEW)?, compile(MANY)?);
        let attempt = || {
            let many = cost::measure(&large, lines, Limit::Time(self.limit))?;
            // Over the same events, since the cost of an event depends on the state that has built up.
            let few = cost::measure(&small, lines, Limit::Events(many.events))?;
            let warnings = large.warnings().iter().map(|warning| warning.message.clone()).collect();
            anyhow::Ok(Finding { few, many, warnings })
        };
        let mut findings = vec![attempt()?];
        // Near the line, noise could decide, so the median of three does.
        if (0.8..1.25).contains(&(findings[0].growth() / MAX_GROWTH)) {
            findings.extend([attempt()?, attempt()?]);
        }
        findings.sort_by(|one, other| one.growth().total_cmp(&other.growth()));
        Ok(findings.swap_remove(findings.len() / 2))
    }
}

/// `outcomes` has each shape's topic, and whether it is no cliff.
fn summary(outcomes: &[(&str, bool)], flat_engines: usize) -> String {
    let mut text = String::new();
    for topic in BTreeSet::from(TOPICS) {
        let drawn = outcomes.iter().filter(|outcome| outcome.0 == topic);
        if let (all @ 1.., flat) = (drawn.clone().count(), drawn.filter(|outcome| outcome.1).count()) {
            text += &format!("{topic:12}{flat:>4} of {all}\n");
        }
    }
    let (all, flat) = (outcomes.len(), outcomes.iter().filter(|outcome| outcome.1).count());
    let percent = |part: usize| 100.0 * part as f64 / all as f64;
    format!(
        "{text}{flat} of {all} shapes ({:.1}%) cost at most {MAX_GROWTH} times as much at {} rules as at {FEW}; \
         for the engine alone, {:.1}%\n",
        percent(flat),
        grouped(MANY as u64),
        percent(flat_engines),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_shapes_compile_and_run() {
        let (lines, mut failures) = (events::lines(1, 200), Vec::new());
        for number in 0..2_000 {
            let shape = Shape::draw(1, number);
            let run = || {
                let app = dunlin_query::compile(&shape.app(3), &Default::default())?;
                cost::measure(&app, &lines, Limit::Events(usize::MAX))
            };
            if let Err(why) = run() {
                failures.push(format!("shape {number}: {why}\n{}", shape.queries(1)));
            }
            assert!(
                shape.queries(2).lines().collect::<BTreeSet<_>>().len() > shape.queries(1).lines().count()
            );
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    #[test]
    fn the_copies_of_a_first_condition_meet_a_few_events_in_a_hundred() {
        let lines = events::lines(1, 2_000);
        for number in (0..).step_by(TOPICS.len()).take(12) {
            let shape = Shape::draw(1, number);
            let app = dunlin_query::compile(&shape.app(MANY), &Default::default()).unwrap();
            let cost = cost::measure(&app, &lines, Limit::Events(usize::MAX)).unwrap();
            let share = cost.results as f64 / cost.events as f64;
            assert!((0.015..0.08).contains(&share), "{share}: {}", shape.queries(1));
        }
    }
}
