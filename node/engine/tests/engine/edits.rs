//! What each kind of edit does to a query's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_engine::succession::{Fate, Heir, Party, Predecessor, foresee, inherit};
use dunlin_engine::{Arrival, Config, Engine};
use dunlin_protocol::{Events, FeedId, Timestamp, UnitId, UnitSpec};
use dunlin_query::{App, Prelude, UnitPlan};

use crate::harness::{compile, events, lines, script};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warming {
    None,
    WholeLog,
}

/// An app in one engine, whose units start and stop as on a cluster.
pub struct Running {
    pub app: App,
    pub engine: Engine,
    units: BTreeMap<UnitId, (Arc<UnitSpec>, Arc<UnitPlan>)>,
    /// Those of stopped units too.
    names: BTreeMap<UnitId, Vec<Arc<str>>>,
    began: Timestamp,
    log: Vec<(Events, Timestamp)>,
}

impl Running {
    pub fn start(app: App, began: Timestamp) -> Self {
        let (units, names, log) = Default::default();
        let mut running = Self { engine: Engine::new(Config::default()), app, units, names, began, log };
        let definition = running.app.definition();
        let prelude = Prelude::parse(running.app.name(), &definition.prelude).unwrap();
        for spec in definition.units {
            let (id, plan) = running.add(&prelude, spec);
            running.engine.add_unit(id, plan, Some(began));
        }
        running
    }

    fn add(&mut self, prelude: &Prelude, spec: Arc<UnitSpec>) -> (UnitId, Arc<UnitPlan>) {
        let (id, plan) = (UnitId(self.names.len() as u64), prelude.compile_unit(&spec).unwrap());
        self.names.insert(id, spec.queries.clone());
        self.units.insert(id, (spec, plan.clone()));
        (id, plan)
    }

    pub fn push(&mut self, events: &Events, stamp: Timestamp) {
        self.engine.push(events, Arrival::At(stamp), &[]);
        self.log.push((events.clone(), stamp));
    }

    /// By query.
    pub fn take_results(&mut self) -> BTreeMap<String, Vec<String>> {
        assert_eq!(self.engine.take_failures(), []);
        let (output, mut all) = (self.engine.take_output(), BTreeMap::<_, Vec<_>>::new());
        for (line, origin) in lines(&output).into_iter().zip(&output.origins) {
            let name = self.names[&origin.unit][origin.query as usize].to_string();
            all.entry(name).or_default().push(format!("{} {}", line["ts"], line["event"]));
        }
        all
    }

    /// Returns the fates of the queries that it starts.
    pub fn edit(&mut self, app: App, stamp: Timestamp, warming: Warming) -> BTreeMap<String, Fate> {
        let (definition, is_rebuilt) = (app.definition(), warming == Warming::WholeLog);
        let prelude = Prelude::parse(app.name(), &definition.prelude).unwrap();
        let is_same = |one: &UnitSpec, other: &UnitSpec| {
            (one.fingerprint, &one.queries) == (other.fingerprint, &other.queries)
        };
        let stopped: Vec<_> = self
            .units
            .extract_if(.., |_, (old, _)| !definition.units.iter().any(|new| is_same(old, new)))
            .collect();
        let mut specs = definition.units.clone();
        specs.retain(|new| !self.units.values().any(|(old, _)| is_same(old, new)));
        let started: Vec<_> = specs.iter().map(|spec| self.add(&prelude, spec.clone())).collect();
        let party = |plan: &Arc<UnitPlan>| Party {
            plan: plan.clone(),
            scope: (FeedId::MAIN, None),
            has_failed: false,
        };
        let old: Vec<_> = stopped.iter().map(|(_, (_, plan))| party(plan)).collect();
        let foreseen =
            foresee(&old, &started.iter().map(|(_, plan)| party(plan)).collect::<Vec<_>>(), is_rebuilt);

        self.engine.advance(stamp);
        let all = foreseen.iter().flat_map(|it| &it.queries);
        let released = all.clone().filter(|it| it.releases).filter_map(|it| it.former.clone());
        let released: Vec<_> = released.map(|(unit, name)| (stopped[unit].0, name)).collect();
        let mut states =
            self.engine.hand_over(&stopped.iter().map(|(id, _)| *id).collect::<Vec<_>>(), &released);
        let mut plans: BTreeMap<_, _> = stopped.iter().map(|(id, (_, plan))| (*id, plan.clone())).collect();
        let mut warmers = BTreeMap::new();
        for (((id, _), spec), _) in
            started.iter().zip(&specs).zip(&foreseen).filter(|(_, it)| is_rebuilt && it.has_gaps)
        {
            let (warmer, mut engine) = (UnitId(id.0 + (1 << 20)), Engine::new(Config::default()));
            plans.insert(warmer, Arc::new(prelude.compile_copy(spec, true).unwrap()));
            engine.add_unit(warmer, plans[&warmer].clone(), Some(self.began));
            self.log.iter().for_each(|(events, stamp)| engine.push(events, Arrival::At(*stamp), &[]));
            engine.advance(stamp);
            states.extend(engine.hand_over(&[warmer], &[]));
            assert!(engine.take_output().events.is_empty(), "warming gives no results");
            warmers.insert(*id, warmer);
        }
        let predecessors = states.iter().flat_map(|state| {
            state.units.iter().map(|(id, _)| Predecessor {
                id: *id,
                plan: plans[id].clone(),
                snapshot: &state.snapshot,
            })
        });
        let links = foreseen.iter().map(|it| {
            let formers =
                it.queries.iter().filter_map(|query| Some((query.name.clone(), query.former.clone()?.1)));
            (
                it.predecessors.iter().map(|&unit| stopped[unit].0).collect::<Vec<_>>(),
                formers.collect::<Vec<_>>(),
            )
        });
        let links: Vec<_> = links.collect();
        let heirs = started.iter().zip(&links).map(|((id, plan), (predecessors, formers))| {
            let warmer = warmers.get(id).copied();
            Heir { id: *id, plan: plan.clone(), stamp, predecessors, formers, warmer, is_rebuilt }
        });
        let snapshot = inherit(&heirs.collect::<Vec<_>>(), &predecessors.collect::<Vec<_>>()).unwrap();
        self.engine.restore_together(&snapshot, &started).into_iter().for_each(Result::unwrap);
        self.app = app;
        all.map(|it| (it.name.to_string(), it.fate)).collect()
    }
}

const STREAMS: &str = "define stream S (k string, x int, y int); define stream R (k string, z int);";

/// Edits the app between two scripts of events. Returns the fates, and the values of the results from the edit on.
fn edit((old, before): (&str, &str), (new, after): (&str, &str)) -> (Vec<Fate>, String) {
    let mut running = Running::start(compile(&format!("{STREAMS} {old}")), 0);
    let play = |running: &mut Running, text: &str| {
        let input = script(&running.app, &text.replace('\'', "\""));
        input.iter().for_each(|line| {
            running.push(&events(&running.app, std::slice::from_ref(line)), line["ts"].as_i64().unwrap())
        });
        input.last().unwrap()["ts"].as_i64().unwrap()
    };
    let now = play(&mut running, before);
    running.take_results();
    let fates = running.edit(compile(&format!("{STREAMS} {new}")), now, Warming::None);
    play(&mut running, after);
    let results = running.take_results().into_values().flatten();
    let values = results.map(|line| line.split_once(' ').unwrap().1.replace(['"', '{', '}'], ""));
    (fates.into_values().collect(), values.collect::<Vec<_>>().join(" "))
}

const BEFORE: &str = "1 S 'a', 1, 10; 2 S 'b', 2, 20; 3 S 'a', 4, 40";
const AFTER: &str = "4 S 'a', 8, 80";

#[test]
fn a_window_outlasts_changes_to_all_that_follows_it() {
    let old = "@info(name='q') from S#window.length(9) select sum(x) as s having s > 0 insert into O;";
    for (from, to, fate, results) in [
        ("s > 0", "s > 1", Fate::Kept, "s:15"),
        ("into O", "into P", Fate::Kept, "s:15"),
        ("'q'", "'r'", Fate::Kept, "s:15"),
        ("sum(x) as s", "y, sum(x) * 2 as s", Fate::Kept, "s:30,y:80"),
        ("sum(x) as s", "max(x) - min(x) + count() as s", Fate::Kept, "s:11"),
        ("length(9)", "length(2)", Fate::Kept, "s:12"),
        ("insert", "output first every 2 events insert", Fate::Adjusted, "s:15"),
        ("length(9)", "length(10)", Fate::Reset, "s:8"),
        ("from S", "from S[x > 1]", Fate::Reset, "s:8"),
        ("sum(x)", "sum(y)", Fate::Reset, "s:80"),
        ("#window.length(9) select sum(x)", " select x", Fate::Reset, "s:8"),
    ] {
        assert_eq!(
            edit((old, BEFORE), (&old.replace(from, to), AFTER)),
            (vec![fate], results.into()),
            "{to}"
        );
    }
}

#[test]
fn an_unnamed_query_keeps_its_state_when_another_takes_its_place_in_the_text() {
    let (old, other) =
        ("from S select sum(x) as s insert into O;", "from S select sum(x) as t insert into P;");
    assert_eq!(
        edit((old, BEFORE), (&format!("{other} {old}"), AFTER)),
        (vec![Fate::Fresh, Fate::Kept], "t:8 s:15".into())
    );
    let changed = format!("from S select x insert into P; {}", old.replace("insert", "having s > 1 insert"));
    assert_eq!(edit((old, BEFORE), (&changed, AFTER)), (vec![Fate::Fresh, Fate::Kept], "x:8 s:15".into()));
}

#[test]
fn a_rate_that_changes_first_gives_what_it_holds() {
    let old = "from S select x output all every 5 events insert into O;";
    for (from, to, results) in [
        ("output all every 5 events", "", "x:1 x:2 x:4 x:8 x:16"),
        ("select x", "select y", "x:1 x:2 x:4 y:80 y:0"),
        ("from S", "from S[x < 99]", "x:1 x:2 x:4 x:8 x:16"),
    ] {
        let after = "4 S 'a', 8, 80; 5 S 'a', 16, 0";
        assert_eq!(
            edit((old, BEFORE), (&old.replace(from, to), after)),
            (vec![Fate::Adjusted], results.into()),
            "{to}"
        );
    }
}

#[test]
fn an_open_batch_is_judged_by_the_new_having() {
    let old = "from S#window.lengthBatch(4) select k, sum(x) as s group by k having s > 3 insert into O;";
    let with = |bound| edit((old, BEFORE), (&old.replace("> 3", bound), "4 S 'c', 8, 80"));
    assert_eq!(with("> 1"), (vec![Fate::Adjusted], "k:a,s:5 k:b,s:2 k:c,s:8".into()));
    assert_eq!(with("> 6"), (vec![Fate::Adjusted], "k:c,s:8".into()));
}

#[test]
fn a_table_keeps_its_rows_while_its_definition_stands() {
    let (table, writer) =
        ("define table T (k string, x int);", "@info(name='w') from S select k, x insert into T;");
    let reader = "@info(name='r') from R join T on R.k == T.k select T.x insert into O;";
    let with = |new: String| edit((&format!("{table} {writer}"), BEFORE), (&new, "4 R 'a', 0"));
    assert_eq!(with(format!("{table} {writer} {reader}")), (vec![Fate::Fresh, Fate::Kept], "x:1 x:4".into()));
    assert_eq!(with(format!("{table} {reader}")), (vec![Fate::Fresh], "x:1 x:4".into()));
    let other_writer = writer.replace("k, x", "k, y as x");
    assert_eq!(
        with(format!("{table} {other_writer} {reader}")),
        (vec![Fate::Fresh, Fate::Kept], "x:1 x:4".into())
    );
    assert_eq!(
        with(format!("@PrimaryKey('k') {table} {writer} {reader}")),
        (vec![Fate::Fresh, Fate::Reset], "".into())
    );
}

#[test]
fn a_new_reader_of_a_named_window_counts_the_rows_that_are_in_it() {
    let old = "define window W (k string, x int, y int) length(3); @info(name='w') from S insert into W;";
    let new = format!("{old} @info(name='r') from W select sum(x) as s insert into O;");
    assert_eq!(edit((old, BEFORE), (&new, AFTER)), (vec![Fate::Fresh, Fate::Kept], "s:14".into()));
}

#[test]
fn the_rows_of_a_shortened_named_window_leave_at_their_new_time() {
    let old = "define window W (k string, x int, y int) time(99); @info(name='w') from S insert into W;
        @info(name='r') from W select sum(x) as s insert into O;";
    let new = old.replace("99", "5");
    assert_eq!(edit((old, BEFORE), (&new, "7 S 'a', 8, 80")), (vec![Fate::Kept; 2], "s:12".into()));
}

#[test]
fn an_aggregate_of_the_events_times_is_kept() {
    for window in ["length(3)", "time(3)"] {
        let old =
            format!("from S#window.{window} select min(eventTimestamp()) as t having t > 0 insert into O;");
        assert_eq!(
            edit((&old, BEFORE), (&old.replace("> 0", "> 1"), AFTER)),
            (vec![Fate::Kept], "t:2".into())
        );
    }
}

#[test]
fn a_query_that_may_have_ruled_out_an_event_that_waits_for_the_clock_is_not_called_exact() {
    let app = |select: &str| {
        compile(&format!("@app:playback(lateness='9 millisec') {STREAMS} from S {select} insert into O;"))
    };
    for (select, fate) in [("select x", Fate::Adjusted), ("select x, 1 as c having x > 1", Fate::Kept)] {
        let mut running = Running::start(app("select x having x > 1"), 0);
        assert_eq!(running.edit(app(select), 0, Warming::None)["query1"], fate, "{select}");
    }
}

#[test]
fn a_pattern_keeps_its_matches_unless_it_reads_a_value_that_they_lack() {
    let old = "from every a=S -> b=R[k == a.k] select a.x insert into O;";
    let with = |select| edit((old, BEFORE), (&old.replace("a.x", select), "4 R 'b', 7"));
    assert_eq!(with("b.z, a.x + 1 as n"), (vec![Fate::Kept], "n:3,z:7".into()));
    assert_eq!(with("a.y"), (vec![Fate::Reset], "".into()));
}
