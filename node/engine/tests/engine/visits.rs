//! What plans say of the rules that events cannot be kept from.

use dunlin_engine::Planner;

use crate::harness::compile;

/// The notes on the first of 30 rules, whose `@` stands for a number that differs.
fn notes(rule: &str) -> String {
    let rules: String = (2..32)
        .map(|number| format!("from {} insert into O;", rule.replace('@', &number.to_string())))
        .collect();
    let (app, mut planner) = (
        compile(&format!("define stream S (k string, u int, v double, w double); {rules}")),
        Planner::default(),
    );
    let crowded =
        planner.crowded(app.units()).into_iter().filter(|(place, _)| *place == 0).map(|(_, visit)| visit);
    crowded.chain(planner.visits(&app.units()[0])).map(|visit| visit.to_string()).collect()
}

#[test]
fn rules_that_the_index_tells_apart_get_no_note() {
    for rule in [
        "S[v > 0 and k == 'k@'] select u",
        "S[u % 100 == @] select u",
        "S[math:abs(v - @) < 0.1] select u",
        "S[v > w * @] select u",
        "S[u == 1]#window.time(1 sec) select sum(v) as x having x > @",
        "every a=S[u == @] -> b=S[k == a.k] select a.u",
    ] {
        assert_eq!(notes(rule), "", "{rule}");
    }
}

#[test]
fn the_others_are_told_why() {
    for (rule, why) in [
        ("S[v > w] select u, @ as id", "no condition on the event that an index can answer"),
        ("S#window.length(@) select sum(v) as x", "its window takes every event"),
        ("S#window.length(20)[u == @] select sum(v) as x", "its filter comes after a window"),
        ("S[u % @ == 1] select u", "no other query computes"),
        ("S[v > 0 and v > w * 2 + @] select u", "a condition which most queries have"),
        ("every a=S[v > 50] -> b=S[k == a.k and u == @] select a.u", "a condition which most queries have"),
    ] {
        assert!(notes(rule).contains(why), "{rule}: {}", notes(rule));
    }
}
