//! Signatures of attacks over the starts of processes, with the proportions of the public Sigma rules.
//!
//! Rules and events draw on one vocabulary, so most events meet the common parts of some rules and the
//! beginnings of many literals. A hit needs a rare literal too, and those are planted in some events.

mod events;
mod rule;
mod vocabulary;

use dunlin_protocol::{Schema, StreamName, Type};

use super::draw::text;
use super::{Queries, Recipe};
use rule::Rule;
use vocabulary::{FIELDS, Vocabulary};

/// The events are made for so many rules, however many of them run.
pub const USUAL_RULES: usize = 2_000;

pub(super) fn recipe(seed: u64) -> Recipe {
    let attributes = FIELDS.map(|(name, _)| (name, Type::String));
    let (for_rules, vocabulary) = (Vocabulary::new(seed), Vocabulary::new(seed));
    let rules: Vec<_> = (0..USUAL_RULES).map(|number| Rule::draw(&vocabulary, seed, number)).collect();
    let rule = move |number| Rule::draw(&for_rules, seed, number).to_siddhi(number);
    Recipe {
        streams: vec![Schema::new(StreamName::shared("Process"), &attributes)],
        queries: Queries::Numbered { common: "", rule: Box::new(rule) },
        events: Box::new(move |rng, cells| {
            cells.extend(events::draw(&vocabulary, &rules, rng).map(|value| text(value.into())));
            0
        }),
        events_per_ms: 1,
    }
}

/// The same rules as Sigma's YAML documents.
pub(super) fn sigma(seed: u64, rules: usize) -> String {
    let vocabulary = Vocabulary::new(seed);
    let documents = (0..rules).map(|number| Rule::draw(&vocabulary, seed, number).to_sigma(number));
    documents.collect::<Vec<_>>().join("---\n")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use dunlin::format::write_events;
    use dunlin::local::Transcript;

    use super::rule::{Operator, Test};
    use super::*;
    use crate::workload::{Kind, Workload};

    #[track_caller]
    fn assert_near(what: &str, found: f64, expected: f64) {
        assert!((found / expected - 1.0).abs() < 0.2, "{what}: {found}, and not about {expected}");
    }

    #[test]
    fn the_rules_have_the_proportions_of_the_public_ones() {
        let vocabulary = Vocabulary::new(1);
        let rules: Vec<_> = (0..USUAL_RULES).map(|number| Rule::draw(&vocabulary, 1, number)).collect();
        let tests = |rule: &Rule| rule.required.iter().chain(&rule.forbidden).cloned().collect::<Vec<_>>();
        let literals: HashSet<_> = rules.iter().flat_map(tests).flat_map(|test| test.literals).collect();
        assert_near("literals", literals.len() as f64, 20_000.0);
        assert_near("their bytes", literals.iter().map(String::len).sum::<usize>() as f64, 464_000.0);
        assert_near("short ones", literals.iter().filter(|it| it.len() <= 3).count() as f64, 2_400.0);

        let size = |rule| tests(rule).iter().map(|test| test.literals.len()).sum::<usize>();
        let mut sizes: Vec<_> = rules.iter().map(size).collect();
        sizes.sort_unstable();
        assert_eq!((sizes[USUAL_RULES / 2], size(&rules[0])), (5, 5));

        let percent = |holds: &dyn Fn(&Test) -> bool| {
            100.0 * rules.iter().filter(|rule| tests(rule).iter().any(holds)).count() as f64
                / USUAL_RULES as f64
        };
        assert_near("contains", percent(&|test| test.operator == Operator::Contains), 63.0);
        assert_near("endsWith", percent(&|test| test.operator == Operator::EndsWith), 55.0);
        assert_near("startsWith", percent(&|test| test.operator == Operator::StartsWith), 9.0);
        assert_near("regex", percent(&|test| test.operator == Operator::Regex), 3.0);
        assert_near("all of", percent(&|test| test.needs_all), 21.0);
        assert_near("not", rules.iter().filter(|rule| rule.forbidden.is_some()).count() as f64, 440.0);
    }

    #[test]
    fn the_events_have_their_stated_size_and_hits() {
        let workload = Workload { kind: Kind::Signatures, queries: USUAL_RULES, seed: 1 };
        let (events, mut lines) = (workload.events().take(400), Vec::new());
        write_events(&mut lines, &events, |_| true);
        assert_near("bytes", lines.len() as f64 / 400.0, 1_500.0);
        let app = dunlin_query::compile(&workload.app(), &Default::default()).unwrap();
        assert_near("hits", Transcript::of_run(&app, [events]).unwrap().results() as f64 / 400.0, 0.3);
    }
}
