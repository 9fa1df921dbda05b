//! Every physical plan gives just what the [reference evaluator](crate::reference) gives, bit for bit.
//!
//! A seed draws rules of one family, many of them alike enough to share their work, and an input in random batches.
//! Between the batches, units start, stop and move. Explanations show that the plan under test was really chosen.
//!
//! A failure prints its seed and a reduced scenario. `DUNLIN_SEEDS=100..2000` runs those seeds in place of the usual.

mod draw;
mod edits;
mod input;
mod patterns;
mod queries;
mod reduce;
mod rules;
mod scenario;
mod trial;

use std::ops::Range;

use fastrand::Rng;

use self::input::{Event, Source};
use self::rules::{Rule, alone};
use self::scenario::{Scenario, Size, Step, header};
use self::trial::Outcome;
use crate::harness::compile;

const PROJECTED: &str = "column by column";
const SLIDING: &str = "sliding aggregate";
const TUMBLING: &str = "tumbling aggregate";
const SHARED_GRAPH: &str = "shared graph";
const KEYED: &str = "keyed pattern";
const OWN_GRAPH: &str = "own graph";
const FOLDED: &str = "folded into its readers";
/// These two follow a number: "shared by 3 queries", and "rows shared by 2 windows".
const SHARED_WORK: &str = "shared by # queries";
const SHARED_ROWS: &str = "rows shared by # windows";
const INDEXED_HAVING: &str = "`having` is indexed";
const WOKEN: &str = "woken by key";

const USUAL: Size = Size { rules: 4, kin: 6, events: 200, batch: 64 };
/// For rules of several queries.
const FEW: Size = Size { rules: 3, kin: 2, ..USUAL };

struct Family {
    rule: Rule,
    size: Size,
    seeds: u64,
    /// The plan that every unit must have, or nothing. A clock that holds events back rules out all but graphs.
    always: &'static str,
    /// What at least a tenth of the seeds must show of some unit.
    often: &'static [&'static str],
}

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("DUNLIN_SEEDS") else { return 0..usual };
    let (start, end) = text.split_once("..").expect("DUNLIN_SEEDS is a range, such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

/// A `#` in the phrase stands for any number.
fn says(explanation: &str, phrase: &str) -> bool {
    let Some((before, after)) = phrase.split_once('#') else { return explanation.contains(phrase) };
    explanation.split(before).skip(1).any(|rest| rest.trim_start_matches(char::is_numeric).starts_with(after))
}

fn play(scenario: &Scenario, name: &str) -> Outcome {
    scenario.play(&scenario.steps).unwrap_or_else(|_| panic!("{name}\n{}", reduce::report(scenario)))
}

fn check(family: Family) {
    let (seeds, mut shown) = (seeds(family.seeds), vec![0; family.often.len()]);
    let (mut units, mut with_results) = (0, 0);
    for seed in seeds.clone() {
        let scenario = Scenario::new(seed, family.rule, family.size);
        let Outcome { results, explanations } = play(&scenario, &format!("seed {seed}"));
        let holds_back = scenario.units[0].clock.lateness().is_some();
        if let Some(other) = explanations.iter().find(|it| !holds_back && !says(it, family.always)) {
            panic!("seed {seed} has a unit without `{}`:\n{other}", family.always);
        }
        for (count, phrase) in shown.iter_mut().zip(family.often) {
            *count += usize::from(explanations.iter().any(|it| says(it, phrase)));
        }
        (units, with_results) = (units + scenario.units.len(), with_results + results.len());
    }
    assert!(3 * with_results > units, "only {with_results} of {units} units had results");
    for (count, phrase) in shown.into_iter().zip(family.often) {
        assert!(10 * count >= seeds.clone().count(), "only {count} seeds of {seeds:?} showed `{phrase}`");
    }
}

#[test]
fn projections() {
    let (rule, size): (Rule, _) = (|it| alone(it, queries::projection), Size { rules: 30, ..USUAL });
    check(Family { rule, size, seeds: 20, always: PROJECTED, often: &[] });
}

#[test]
fn sliding_aggregates() {
    let often = &[SHARED_WORK, SHARED_ROWS, INDEXED_HAVING];
    check(Family { rule: |it| alone(it, queries::sliding), size: USUAL, seeds: 100, always: SLIDING, often });
}

#[test]
fn tumbling_aggregates() {
    let often = &[SHARED_WORK, INDEXED_HAVING];
    check(Family {
        rule: |it| alone(it, queries::tumbling),
        size: USUAL,
        seeds: 60,
        always: TUMBLING,
        often,
    });
}

#[test]
fn other_windows() {
    let often = &[SHARED_GRAPH, OWN_GRAPH, SHARED_WORK, INDEXED_HAVING];
    check(Family { rule: |it| alone(it, queries::windowed), size: USUAL, seeds: 100, always: "", often });
}

#[test]
fn joins() {
    let often = &[SHARED_GRAPH, SHARED_WORK, SHARED_ROWS, INDEXED_HAVING, WOKEN];
    check(Family { rule: |it| alone(it, queries::join), size: USUAL, seeds: 80, always: "", often });
}

#[test]
fn patterns() {
    let often = &[SHARED_GRAPH, SHARED_WORK, INDEXED_HAVING, WOKEN];
    check(Family {
        rule: |it| alone(it, patterns::pattern),
        size: USUAL,
        seeds: 100,
        always: "runs as a",
        often,
    });
}

#[test]
fn keyed_patterns() {
    let often = &[SHARED_WORK, INDEXED_HAVING];
    check(Family { rule: |it| alone(it, patterns::keyed), size: USUAL, seeds: 80, always: KEYED, often });
}

#[test]
fn sequences() {
    let often = &[SHARED_WORK, INDEXED_HAVING];
    check(Family {
        rule: |it| alone(it, patterns::sequence),
        size: USUAL,
        seeds: 60,
        always: SHARED_GRAPH,
        often,
    });
}

#[test]
fn nested_patterns() {
    let often = &[SHARED_WORK, INDEXED_HAVING, WOKEN];
    check(Family {
        rule: |it| alone(it, patterns::nested),
        size: USUAL,
        seeds: 40,
        always: SHARED_GRAPH,
        often,
    });
}

#[test]
fn derived_streams() {
    let often = &[FOLDED, SLIDING, TUMBLING, SHARED_GRAPH, SHARED_WORK, WOKEN];
    check(Family { rule: rules::derived, size: FEW, seeds: 60, always: "", often });
}

#[test]
fn units_of_many_queries() {
    check(Family { rule: rules::internal, size: FEW, seeds: 60, always: "", often: &[OWN_GRAPH, WOKEN] });
}

#[test]
fn partitions() {
    let often = &[SHARED_GRAPH, OWN_GRAPH, KEYED, SHARED_WORK, WOKEN];
    check(Family { rule: rules::partitioned, size: FEW, seeds: 80, always: "", often });
}

#[test]
fn tables() {
    check(Family { rule: rules::table, size: FEW, seeds: 40, always: "", often: &[OWN_GRAPH, WOKEN] });
}

#[test]
fn named_windows_and_triggers() {
    check(Family { rule: rules::named_window, size: FEW, seeds: 30, always: OWN_GRAPH, often: &[WOKEN] });
}

#[test]
fn all_kinds_side_by_side() {
    let often = &[PROJECTED, SLIDING, TUMBLING, SHARED_GRAPH, OWN_GRAPH, FOLDED, SHARED_WORK, WOKEN];
    check(Family {
        rule: rules::any,
        size: Size { rules: 12, kin: 2, ..USUAL },
        seeds: 30,
        always: "",
        often,
    });
}

/// Where hundreds of rules scan one column of a long batch, its rows are ranked once for all.
#[test]
fn hundreds_of_rules_on_one_column() {
    let rule: Rule = |draw| {
        let (comparison, bound) = (draw.pick(&["<", "<=", ">", ">="]), draw.below(40) as f64 / 10.0);
        let (window, best) = (draw.pick(&["lengthBatch(64)", "timeBatch(150)"]), draw.pick(&["min", "max"]));
        let select = format!("select id, {best}(d) as x, count() as n");
        format!("from A[d {comparison} {bound:?}]#window.{window} {select} insert into Out{};", draw.number)
    };
    let size = Size { rules: 600, kin: 0, events: 1200, batch: 1200 };
    check(Family { rule, size, seeds: 3, always: TUMBLING, often: &[] });
}

/// Runs all the units of `rules` on one batch, and returns the number of results.
fn results_of_batch(rules: &str, events: impl Iterator<Item = Event>) -> usize {
    let header = header("");
    let app = compile(&format!("{header} {rules}"));
    let adds = (0..app.units().len()).map(|unit| Step::Add { unit, engine: 0, start: None });
    let steps = adds.chain(events.map(Step::Event)).chain([Step::Push(None)]).collect();
    play(&Scenario { units: app.units().to_vec(), app, header, is_ordered: true, steps }, rules)
        .results
        .values()
        .sum()
}

#[test]
fn a_batch_longer_than_a_slice() {
    let rules = "from A[k == 'a']#window.timeBatch(700) select id, max(l) as x insert into Tumbled;
        from A#window.time(9) select id, sum(d) as x group by k insert into Slid;
        from B[i == 3 and b] select id, k insert into Projected;
        from A[i == 1] as p join B#window.length(5) as q on p.k == q.k select p.id, q.l insert into Joined;
        from every a=A[i == 0] -> b=B[k == a.k and i == 3] within 4 millisec select a.id insert into Matched;";
    let mut source = Source::new(Rng::with_seed(1));
    assert!(results_of_batch(rules, (0..9000).map(|_| source.event())) > 4000);
}

#[test]
fn groups_stay_right_when_most_of_them_go_at_once() {
    let rule = "from A#window.time(30) select id, sum(i) as x group by ifThenElse(id < 800, id, id % 3) insert into O;";
    let mut source = Source::new(Rng::with_seed(1));
    let event =
        |at: i64| Event { stream: "A", ts: if at < 800 { at / 400 } else { at - 798 }, ..source.event() };
    assert_eq!(results_of_batch(rule, (0..900).map(event)), 900);
}
