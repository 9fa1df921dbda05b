//! Snapshots, changes, limits and memory.

use dunlin_engine::{Arrival, Config, Limits, RestoreError};
use dunlin_protocol::UnitId;

use crate::harness::{Way, compile, engine_with, events, lines, ordered, run, script};

const STREAM: &str = "define stream S (k int, v int);";

fn many(count: i64, line: impl Fn(i64) -> String) -> String {
    (0..count).map(|at| line(at) + ";").collect()
}

#[test]
fn a_damaged_or_foreign_snapshot_is_refused_and_changes_nothing() {
    let app = compile(&format!(
        "{STREAM} from S#window.time(50) select sum(v) as n insert into A; from S#window.length(2) insert into B;"
    ));
    let (plans, id) = (app.units(), UnitId(0));
    let mut engine = engine_with(plans, ordered());
    engine.push(&events(&app, &script(&app, "1 S 1, 2; 2 S 1, 3")), Arrival::AtTs, &[]);
    let bytes = engine.snapshot(id).unwrap();
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!(engine.restore(id, plans[0].clone(), &flipped), Err(RestoreError::Damaged));
        assert_eq!(engine.restore(id, plans[0].clone(), &bytes[..at]), Err(RestoreError::Damaged));
    }
    assert_eq!(engine.restore(id, plans[1].clone(), &bytes), Err(RestoreError::OtherPlan));
    assert_eq!((engine.snapshot(id), engine.snapshot(UnitId(9))), (Some(bytes), None));
}

#[test]
fn only_units_whose_state_may_differ_count_as_changed() {
    let app = compile(&format!(
        "{STREAM} from S select v + 1 as w insert into A;
         from S[k == 1]#window.time(50) select sum(v) as n insert into B;
         from S[k == 2]#window.lengthBatch(9) select sum(v) as n insert into C;"
    ));
    let mut engine = engine_with(app.units(), ordered());
    let mut after = |input: &str| {
        engine.push(&events(&app, &script(&app, input)), Arrival::AtTs, &[]);
        engine.take_changed().into_iter().map(|id| id.0).collect::<Vec<_>>()
    };
    assert_eq!(after("1 S 0, 0"), [1, 2]);
    assert_eq!([after("2 S 0, 0"), after("3 S 1, 0"), after("4 S 2, 0")], [vec![], vec![1], vec![2]]);
    assert_eq!(after("60 S 0, 0"), [1]);
}

#[test]
fn a_unit_ignores_its_own_results_when_they_come_back() {
    let app = compile(&format!("{STREAM} from S[v < 2] select k, v + 1 as v insert into S;"));
    let mut engine = engine_with(app.units(), ordered());
    let input = events(&app, &script(&app, "1 S 1, 0; 1 S 2, 1"));
    engine.push(&input, Arrival::At(1), &[UnitId(0), UnitId(5)]);
    assert_eq!(lines(&engine.take_output()), script(&app, "1 S 2, 2"));
}

#[test]
fn a_unit_past_a_limit_fails_at_the_same_event_however_it_is_fed_and_harms_no_other() {
    let limits = Limits { state_bytes: 50_000, work_per_event: 500, results_per_event: 300 };
    for (query, reason) in [
        ("from S#window.length(9999) insert into A", "state"),
        ("from S select distinctCount(k) as n insert into A", "state"),
        ("partition with (k of S) begin from S select count() as n insert into A end", "state"),
        ("define stream L (k int, v int); from S[k == 9] insert into L; from L insert into L", "results"),
        ("from S#window.lengthBatch(301) insert into A", "results"),
        ("from S#window.length(600) as a join S as b on a.v > b.v + 1 select a.k insert into A", "work"),
        ("pattern seq(S+ a) where count(a) < 0 within 1 sec select a.k insert into A", "work"),
    ] {
        let app = compile(&format!("{STREAM} {query}; from S select k insert into Sound;"));
        let input = script(&app, &many(2000, |at| format!("{at} S {at}, 1")));
        let outcomes = [1, 7, 2000].map(|length| {
            let mut engine = engine_with(app.units(), Config { ordered: true, limits: limits.clone() });
            input.chunks(length).for_each(|lines| engine.push(&events(&app, lines), Arrival::AtTs, &[]));
            assert!(!engine.contains(UnitId(0)), "{query}");
            (engine.take_failures(), lines(&engine.take_output()))
        });
        let (failures, results) = &outcomes[0];
        assert!(matches!(&failures[..], [only] if only.reason.contains(reason)), "{query}: {failures:?}");
        assert_eq!(results.iter().filter(|line| line["stream"] == "Sound").count(), 2000, "{query}");
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{query}");
    }
}

#[test]
fn a_time_in_the_input_cannot_keep_the_engine_busy_for_ever() {
    let app = compile("define trigger T at every 1 millisec; from T[triggered_time < 0] insert into A;");
    let limits = Limits { results_per_event: 1000, ..Limits::default() };
    let mut engine = engine_with(app.units(), Config { ordered: true, limits });
    (0..5).for_each(|step| engine.advance_all(900 * step));
    assert_eq!(engine.take_failures(), []);
    engine.advance_all(i64::MAX);
    assert!(engine.take_failures()[0].reason.contains("one move of its clock"));
}

#[test]
fn a_leap_of_the_time_of_arrival_gives_what_small_ticks_give() {
    for clock in ["", "@app:playback(idle.time='1 millisec', increment='1 millisec')"] {
        let app = compile(&format!(
            "{clock} {STREAM} define trigger T at every 1 millisec; from T[triggered_time % 500 == 0] insert into A;"
        ));
        let event = events(&app, &script(&app, "0 S 1, 1"));
        let [by_ticks, by_one_tick, by_the_event] = [10, 9000, 9001].map(|spacing| {
            let limits = Limits { results_per_event: 1000, ..Limits::default() };
            let mut engine = engine_with(app.units(), Config { ordered: true, limits });
            engine.push(&event, Arrival::At(0), &[]);
            (0..=9000).step_by(spacing).for_each(|stamp| engine.advance(stamp));
            engine.push(&event, Arrival::At(9000), &[]);
            assert_eq!(engine.take_failures(), []);
            lines(&engine.take_output())
        });
        assert!(by_ticks.len() == 18 && by_ticks == by_one_tick && by_ticks == by_the_event, "{clock}");
    }
}

#[test]
fn state_goes_when_time_passes_even_if_no_event_comes() {
    for query in [
        "from every a=S -> b=S[k == a.k and v > a.v] within 100 millisec select a.k insert into A",
        "partition with (k of S) begin from every a=S -> b=S -> c=S within 100 millisec select a.k insert into A end",
        "partition with (k of S) begin from S#window.time(100) select sum(v) as n insert into A end",
        "@purge(idle.period='100 millisec') partition with (k of S) begin from S select count() as n insert into A end",
        "from S#window.time(100) select k, max(v) as n group by k insert into A",
        "pattern seq(S a, S b, not(S c)) where a.k == b.k within 100 millisec select a.k insert into A",
    ] {
        let app = compile(&format!("{STREAM} {query}"));
        let mut engine = engine_with(app.units(), Config::default());
        let input = script(&app, &many(2000, |at| format!("{} S {at}, 1", at / 40)));
        engine.push(&events(&app, &input), Arrival::AtTs, &[]);
        let full = engine.state_bytes(UnitId(0)).unwrap();
        engine.advance(1000);
        let empty = engine.state_bytes(UnitId(0)).unwrap();
        assert!(full > 100_000 && empty < 2000, "{query}: {full} and then {empty} bytes");
    }
}

#[test]
fn a_long_chain_of_queries_needs_no_deep_stack() {
    let links: String = (0..20_000).map(|link| format!("from S{link} insert into S{};", link + 1)).collect();
    let app = compile(&format!("{STREAM} from S insert into S0; {links}"));
    assert_eq!(run(&app, &script(&app, "1 S 1, 2"), Way::Straight).len(), 20_001);
}

#[test]
fn the_deepest_expression_fits_a_threads_stack() {
    let sum = format!("v{}", " + 1.0".repeat(195));
    let app = compile(&format!("{STREAM} from S[{sum} > 0] select {sum} as x insert into A"));
    assert_eq!(run(&app, &script(&app, "1 S 1, 2"), Way::Straight), script(&app, "1 A 197.0"));
}

#[test]
fn a_closure_of_thousands_of_events_matches() {
    let input = format!("1 S 0, 0; {} 1 S 2, 0", many(3000, |_| "1 S 1, 0".into()));
    for (closure, selection) in [
        ("kleene(or(seq(S[k == 1] b), S[k == 3] x))", "strict"),
        ("S[k == 1]+ b", "strict"),
        ("S[k == 1 and v == a.v]+ b", "next"),
    ] {
        let app = compile(&format!(
            "{STREAM} pattern seq(S[k == 0] a, {closure}, S[k == 2] c)
             within 1 min match {selection} select count(b) as n insert into A"
        ));
        assert_eq!(run(&app, &script(&app, &input), Way::Straight), script(&app, "1 A 3000"), "{closure}");
    }
}

#[test]
fn work_and_explanations_tell_where_the_events_went() {
    let app = compile(&format!(
        "{STREAM} define stream Silent (v int); from Silent insert into A; from S[k < 10] insert into B;
         from every a=S[k < 20] -> b=S[v > a.v] -> c=S[k == 999] select a.k having k > 4 insert into C;"
    ));
    let mut engine = engine_with(app.units(), ordered());
    let input = script(&app, &many(1000, |at| format!("{at} S {at}, {}", at.min(15))));
    engine.push(&events(&app, &input), Arrival::AtTs, &[]);
    let work = engine.take_work();
    assert!(
        matches!(work[..], [(UnitId(1), filter), (UnitId(2), pattern)] if 20 * filter < pattern),
        "{work:?}"
    );
    assert_eq!(engine.take_work(), []);
    let [filter, pattern] = [1, 2].map(|id| engine.explain(UnitId(id)).unwrap().to_string());
    assert!(filter.contains("1000 events") && filter.contains("10 passed its filter"), "{filter}");
    for line in ["15 reached `select`, 10 results", "step 1: 20 passed", "step 2: 15 passed, 5 waiting"] {
        assert!(pattern.contains(line), "{pattern}");
    }
}

#[test]
fn a_match_passes_an_optional_step_at_once_and_stops_waiting_when_it_is_too_old() {
    let app = compile(&format!(
        "{STREAM} from every a=S[k == 1] -> b=S[k == 2]<0:2> -> not S[k == 3] for 50 millisec within 10 millisec
         select a.k insert into Out;"
    ));
    let mut engine = engine_with(app.units(), ordered());
    let mut steps_after = |input: &str| {
        engine.push(&events(&app, &script(&app, input)), Arrival::AtTs, &[]);
        engine.funnel(UnitId(0), 0).unwrap().steps
    };
    assert_eq!(steps_after("1 S 1, 0"), [(1, 0), (1, 0), (0, 1)]);
    assert_eq!(steps_after("20 S 0, 0"), [(1, 0), (1, 0), (0, 0)]);
}
