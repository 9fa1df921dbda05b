//! The fingerprints of operators, by which snapshots name state, and the shapes that rules have in common.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use dunlin_plan::{Fingerprint, Operator};

use crate::app;

const SOURCE: Operator = Operator::Source { query: 0, side: 0 };
const TOTALS: Operator = Operator::Totals(0);

fn operators(text: &str) -> Vec<(Operator, Fingerprint)> {
    let app = app(text);
    let [unit] = app.units() else { panic!("not one unit: {text}") };
    unit.shape.bound(&unit.constants).operators()
}

fn of(operator: Operator, text: &str) -> Fingerprint {
    operators(text).into_iter().find(|&(other, _)| other == operator).expect(text).1
}

/// Each line of the file is a fingerprint, an operator and an app.
#[test]
fn every_kind_of_operator_keeps_its_fingerprint() {
    let (golden, mut lines) = (include_str!("fingerprints.txt"), String::new());
    for line in golden.lines() {
        let [_, name, text] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        let found = operators(text).into_iter().find(|(operator, _)| format!("{operator:?}") == name);
        writeln!(lines, "{} | {name} | {text}", found.expect(line).1).unwrap();
    }
    // A line that changes keeps stored state from being found.
    assert!(lines == golden, "the fingerprints now read:\n{lines}");
    let distinct: BTreeSet<_> = lines.lines().map(|line| &line[..32]).collect();
    assert_eq!(distinct.len(), lines.lines().count());
}

#[test]
fn spelling_and_what_comes_later_change_no_fingerprint() {
    let plain = "from Trades[price > 1]#window.time(1 min) select symbol, sum(volume) as v group by symbol insert into A";
    for other in [
        &format!("@info(name='named') {plain}"),
        &plain.replace("1 min", "60 sec"),
        &plain.replace("1 min", "60000"),
        &plain.replace("from Trades[price > 1]", "FROM\n Trades [ (price>1) ] /* dear */ "),
        &plain.replace("min) select symbol", "min) as t select t.symbol"),
        &plain.replace("as v", "as total").replace("into A", "into B"),
        &plain.replace("insert", "having v > 5 order by v limit 1 output last every 3 events insert"),
        &plain.replace("symbol, sum(volume) as v", "sum(volume) * 2 as v, price, symbol"),
    ] {
        assert_eq!(
            [SOURCE, TOTALS].map(|it| of(it, other)),
            [SOURCE, TOTALS].map(|it| of(it, plain)),
            "{other}"
        );
    }
    assert_eq!(of(SOURCE, &plain.replace("sum(volume)", "max(price)")), of(SOURCE, plain));

    let pattern =
        "from every a=Trades -> b=Trades[price > a.price] within 1 min select a.price insert into A";
    let renamed =
        "from every x=Trades -> y=Trades[price > x.price] within 60 sec select x.price as p insert into B";
    assert_eq!(of(SOURCE, pattern), of(SOURCE, renamed));
    let nested = "from pattern seq(Trades a, Trades b) where a.price < b.price within 1 min select a.price insert into A";
    let renamed = "from pattern seq(Trades x, Trades y) where x.price < y.price within 60 sec select x.price insert into B";
    assert_eq!(of(SOURCE, nested), of(SOURCE, renamed));
    let join = "from Trades#window.length(2) as a join Trades#window.length(3) as b on a.symbol == b.symbol
                select count() as n insert into A";
    assert_eq!(of(TOTALS, join), of(TOTALS, &join.replace("as a", "as l").replace("a.", "l.")));
}

#[test]
fn another_meaning_has_another_fingerprint() {
    let window =
        "from Trades[price > 1]#window.time(1 min) select sum(volume) as v group by symbol insert into A";
    let pattern =
        "from every a=Trades -> b=Trades[price > a.price] within 1 min select a.price insert into A";
    let join = "from Trades#window.length(2) as a join Trades#window.length(3) as b on a.symbol == b.symbol
                select count() as n insert into A";
    let keyed = "partition with (symbol of Trades) begin from Trades#window.length(2) insert into A; end";
    let chain = "from Trades[price > 1] insert into A; from A#window.length(2) insert into B";
    let rate = "from Trades select price having price > 2 output last every 3 events insert into A";
    for (operator, text, edits) in [
        (SOURCE, window, &[("> 1", "> 2"), ("> 1", ">= 1"), ("price", "volume"), ("1 min", "61 sec")][..]),
        (SOURCE, window, &[("time(", "timeBatch("), ("time(1 min", "length(60000"), ("[price > 1]", "")]),
        (
            TOTALS,
            window,
            &[("sum", "avg"), ("volume", "price"), ("by symbol", "by price"), ("1 min", "2 min")],
        ),
        (TOTALS, window, &[("min)", "min)[volume > 0]")]),
        (SOURCE, pattern, &[("every ", ""), (" ->", ","), ("> a", "< a"), ("1 min", "2 min")]),
        (
            TOTALS,
            join,
            &[("join", "left outer join"), ("==", "!="), ("(3)", "(4)"), (" join", " unidirectional join")],
        ),
        (SOURCE, keyed, &[("symbol", "volume")]),
        (
            Operator::Keys(0),
            keyed,
            &[("symbol", "volume"), ("partition", "@purge(idle.period='1 sec') partition")],
        ),
        (Operator::Source { query: 1, side: 0 }, chain, &[("> 1", "> 2")]),
        (Operator::Selection(0), rate, &[("> 2", "> 3"), ("select price", "select price, volume")]),
        (Operator::Rate(0), rate, &[("last", "first"), ("3 events", "4 events"), ("3 events", "3 millisec")]),
    ] {
        let edited = edits.iter().map(|(from, to)| of(operator, &text.replacen(from, to, 1)));
        let distinct: BTreeSet<_> = edited.chain([of(operator, text)]).collect();
        assert_eq!(distinct.len(), edits.len() + 1, "{operator:?} of {text}: {edits:?}");
    }
}

#[test]
fn rules_that_differ_only_in_constants_have_one_shape() {
    for rule in [
        "from Trades[symbol == 's$' and price > $.5] select volume + $ as v insert into Out;",
        "from Trades#window.time(1 min) select sum(price) as total having total > $.5 insert into Out;",
        "from every a=Trades[volume == $] -> b=Trades[price > a.price * $.5] within 1 min select b.price insert into Out;",
    ] {
        let other = rule.replace('$', "7").replace("price", "volume");
        let rules = ["7", "8"].map(|number| rule.replace('$', number)).concat();
        let app = app(&format!("{rules} {}", other.replace("Out", "Other")));
        let [one, two, third] = app.units() else { panic!("{rule}") };
        assert!(Arc::ptr_eq(&one.shape, &two.shape) && one.constants != two.constants, "{rule}");
        assert!(!Arc::ptr_eq(&one.shape, &third.shape), "{rule}");

        let definition = app.definition();
        let prelude = dunlin_query::Prelude::parse("app", &definition.prelude).unwrap();
        let [one, two] = [0, 1].map(|unit| prelude.compile_unit(&definition.units[unit]).unwrap());
        assert!(Arc::ptr_eq(&one.shape, &two.shape), "on a node: {rule}");
    }
}
