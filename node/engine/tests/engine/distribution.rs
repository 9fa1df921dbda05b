//! A unit that is cut into stages or shards gives what it gives whole, however late results come back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dunlin_engine::{Arrival, Config, Engine, Output};
use dunlin_protocol::{Events, UnitId, UnitSpec};
use dunlin_query::{App, Prelude, UnitPlan};
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{Way, compile, engine_with, events, lines, run};

/// One unit on a node of its own.
struct Node {
    id: UnitId,
    plan: Arc<UnitPlan>,
    engine: Engine,
    /// On their way to the log.
    unsent: VecDeque<Output>,
    /// Every row that it has given, those for other parts included.
    given: Vec<Json>,
}

impl Node {
    fn new(id: UnitId, plan: Arc<UnitPlan>) -> Self {
        let mut engine = Engine::new(Config::default());
        engine.add_unit(id, plan.clone(), Some(0));
        Self { id, plan, engine, unsent: VecDeque::new(), given: Vec::new() }
    }

    /// In pieces of any size, after ticks that no other node has, and perhaps after a move.
    fn take(&mut self, (before, stamp): (i64, i64), events: &Events, origin: Option<UnitId>, rng: &mut Rng) {
        if rng.bool() {
            self.engine.advance(rng.i64(before..=stamp));
        }
        if let Some(state) = self.engine.snapshot(self.id).filter(|_| rng.u8(..8) == 0) {
            self.collect();
            self.engine = Engine::new(Config::default());
            self.engine.restore(self.id, self.plan.clone(), &state).unwrap();
        }
        self.engine.advance(if events.is_empty() { stamp } else { before });
        for piece in events.chunks(rng.usize(1..10)) {
            self.engine.push(&piece, Arrival::At(stamp), &Vec::from_iter(origin).repeat(piece.len()));
        }
        self.engine.end_record();
    }

    fn collect(&mut self) {
        assert_eq!(self.engine.take_failures(), []);
        let output = self.engine.take_output();
        self.given.extend(lines(&output));
        self.unsent.extend((!output.events.is_empty()).then_some(output));
    }
}

/// A log, and two sets of nodes that read it. The second only shows that results follow from the log alone.
struct Cluster {
    nodes: Vec<Node>,
    twins: Vec<Node>,
    whole: Engine,
    stamp: i64,
    rng: Rng,
}

impl Cluster {
    fn append(&mut self, stamp: i64, events: &Events, origin: Option<UnitId>) {
        let stamps = (std::mem::replace(&mut self.stamp, stamp), stamp);
        for node in self.nodes.iter_mut().chain(&mut self.twins) {
            node.take(stamps, events, origin, &mut self.rng);
            node.collect();
        }
    }

    /// Returns whether any node had something to send.
    fn deliver_some(&mut self) -> bool {
        let senders = (0..self.nodes.len()).filter(|&node| !self.nodes[node].unsent.is_empty());
        let Some(node) = self.rng.choice(senders.collect::<Vec<_>>()) else { return false };
        let output = self.nodes[node].unsent.pop_front().unwrap();
        self.append(self.stamp, &output.events, Some(self.nodes[node].id));
        true
    }
}

/// The results of the app's pieces and those of the whole app, on the same events.
fn split_and_whole(app: &App, input: &[Json], seed: u64) -> (Vec<Json>, Vec<Json>) {
    let definition = app.definition();
    let prelude = Prelude::parse(app.name(), &definition.prelude).unwrap();
    let node = |(id, spec): (u64, &Arc<UnitSpec>)| Node::new(UnitId(id), prelude.compile_unit(spec).unwrap());
    let nodes = || (0..).zip(&definition.units).map(node).collect();
    let mut whole = engine_with(&[], Config::default());
    (0..).zip(app.units()).for_each(|(id, plan)| whole.add_unit(UnitId(id), plan.clone(), Some(0)));
    let mut cluster = Cluster { nodes: nodes(), twins: nodes(), whole, stamp: 0, rng: Rng::with_seed(seed) };
    let mut rest = input;
    while let Some(first) = rest.first() {
        let count =
            rest.iter().take(cluster.rng.usize(1..6)).take_while(|it| it.get("stream").is_some()).count();
        let (stamp, events) = (first["ts"].as_i64().unwrap().max(cluster.stamp), events(app, &rest[..count]));
        cluster.whole.push(&events, Arrival::At(stamp), &[]);
        cluster.append(stamp, &events, None);
        rest = &rest[count.max(1)..];
        while cluster.rng.u8(..5) > 0 && cluster.deliver_some() {}
    }
    for node in cluster.nodes.iter_mut().chain(&mut cluster.twins) {
        node.engine.stop_unit(node.id);
        node.collect();
    }
    while cluster.deliver_some() {}
    for (node, twin) in cluster.nodes.iter().zip(&cluster.twins) {
        assert!(!node.engine.contains(node.id), "{:?} has not ended", node.id);
        assert!(node.given == twin.given, "two copies of {:?} differ", node.id);
    }
    let mut split: Vec<_> = cluster.nodes.into_iter().flat_map(|node| node.given).collect();
    split.retain(|line| !line["stream"].as_str().unwrap().starts_with(' '));
    (split, lines(&cluster.whole.take_output()))
}

/// Each stream's rows in their order, apart by `key` if they have one.
fn by_stream_and_key(lines: &[Json]) -> BTreeMap<String, Vec<&Json>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        groups.entry(format!("{} {}", line["stream"], line["event"]["key"])).or_default().push(line);
    }
    groups
}

fn random_input(rng: &mut Rng) -> Vec<Json> {
    let mut ts = 0;
    let line = |_| {
        ts += [0, 0, 1, 10, 50, 300][rng.usize(..6)];
        let event = json!({"k": rng.i32(0..6), "v": rng.i32(0..100), "s": format!("s{}", rng.u8(..9))});
        json!({"stream": (["A", "B"][rng.usize(..2)]), "ts": ts - i64::from(rng.u8(..9) == 0) * 20, "event": event})
    };
    (0..120).map(line).collect()
}

#[track_caller]
fn check(queries: &str, units: usize) {
    for clock in ["", "@app:playback"] {
        let streams = "define stream A (k int, v int, s string); define stream B (k int, v int, s string);";
        let app = compile(&format!("{clock} {streams} {queries}"));
        assert_eq!(app.definition().units.len(), units);
        for seed in 0..12 {
            let (split, whole) = split_and_whole(&app, &random_input(&mut Rng::with_seed(seed)), seed);
            assert!(
                whole.iter().any(|line| line["stream"] == "Out"),
                "seed {seed} gives no result: {queries}"
            );
            assert_eq!(by_stream_and_key(&split), by_stream_and_key(&whole), "seed {seed} {clock}");
        }
    }
}

#[test]
fn a_chain_keeps_its_chunks_and_times() {
    check(
        "@dist(execGroup='one') from A#window.timeBatch(100) select k, v insert into Batches;
         @dist(execGroup='two') from Batches select sum(v) as total insert into Sums;
         @dist(execGroup='two') from Sums[total > 10] select total insert into Large;
         from Large#window.time(150) select count() as n, currentTimeMillis() as at insert all events into Out;",
        3,
    );
}

#[test]
fn a_stage_meets_results_and_raw_events_in_the_order_of_the_whole() {
    check(
        "@dist(execGroup='early') from A[v > 30] select k, v insert into High;
         from every a=A, h=High, b=B select a.v as x, h.v as y, b.v as z insert into Runs;
         from every h=High -> not B[k == h.k] for 50 millisec select h.v insert into Out;
         from A#window.length(2) as a join High#window.time(60) as h on a.k == h.k select a.v, h.v as w insert into Pairs;",
        4,
    );
}

#[test]
fn the_ways_of_a_diamond_meet_depth_first() {
    check(
        "define trigger Beat at every 100 millisec;
         @dist(execGroup='top') from A#window.lengthBatch(3) select k, v insert into Top;
         from Top select k, v * 2 as v insert into Left;
         from Top#window.delay(50) select k, v insert into Right;
         @dist(execGroup='in') from Beat select 0 as k, 1 as v insert into Both;
         @dist(execGroup='in') from Left select * insert into Both;
         @dist(execGroup='in') from Top select * insert into Both;
         @dist(execGroup='in') from Right select * insert into Both;
         from Both#window.timeBatch(100) select k, v insert into Released;
         from every x=Released, y=Released select x.v, y.v as w insert into Out;",
        6,
    );
}

#[test]
fn shards_give_each_key_what_the_whole_gives_it() {
    check(
        "@dist(parallel='3') @purge(idle.period='200 millisec') partition with (s of A, s of B) begin
           from A#window.time(100) select s as key, sum(v) as total insert all events into #Sums;
           from every x=#Sums -> not B for 40 millisec select x.key, x.total insert into Out;
         end",
        3,
    );
    check(
        "@dist(parallel='2') partition with (v < 20 as 'low' or v >= 20 and v < 70 as 'middle' or v >= 70 as 'high' of A) begin
           from A select count() as n, v as key insert into Out; end;",
        2,
    );
}

#[test]
fn shards_of_one_query_filter_their_keys() {
    for query in [
        "from every a=A -> b=B[v > a.v] within 500 millisec select a.k as key, b.v",
        "from every a=A[v > 20], b=A[v > a.v] select a.k as key, b.v",
        "from A#window.length(2) as a join B#window.time(300) as b select a.k as key, b.v",
    ] {
        check(
            &format!(
                "@dist(parallel='3') partition with (k of A, k of B) begin {query} insert into Out; end"
            ),
            3,
        );
    }
}

#[test]
fn shards_can_stand_between_other_stages() {
    check(
        "from A[v > 10] select k, v insert into Kept;
         @dist(parallel='4') partition with (k of Kept) begin
           from Kept#window.length(3) select k as key, sum(v) as total insert into Sums; end;
         from every a=Sums, b=Sums[total > a.total] select a.total, b.total as next insert into Out;",
        6,
    );
}

#[test]
fn shards_cut_a_chunk_as_the_whole_does_and_keep_its_order() {
    for key in ["k", "v < 30 as 'low' or v > 20 as 'high' or k == 1 as 'one'"] {
        check(
            &format!(
                "from A#window.lengthBatch(5) select k, v insert into Batches;
                 @dist(parallel='3') partition with ({key} of Batches) begin
                   from Batches select sum(v) as total insert into #Sums;
                   from #Sums insert into #Same; from #Same select total, eventTimestamp() * 100000 + total as key insert into Sums; end;
                 from Sums select sum(total) as all_so_far insert into Out;"
            ),
            5,
        );
    }
}

#[test]
fn recorded_chains_give_the_same_when_every_query_is_a_unit() {
    let mut cut = 0;
    for line in include_str!("../conformance/chain.jsonl").lines() {
        let case: Json = serde_json::from_str(line).unwrap();
        let text = case["app"].as_str().unwrap().replacen("\nfrom", "\n@dist(execGroup='first') from", 1);
        let Ok(app) = dunlin_query::compile(&text, &Default::default()) else { continue };
        cut += usize::from(app.definition().units.len() > app.units().len());
        let (split, whole) = split_and_whole(&app, case["input"].as_array().unwrap(), 1);
        let sorted = |lines: &[Json]| lines.iter().map(Json::to_string).collect::<BTreeSet<_>>();
        assert_eq!((split.len(), sorted(&split)), (whole.len(), sorted(&whole)), "{}", case["id"]);
    }
    assert!(cut >= 5, "only {cut} were cut");
}

#[test]
fn the_manuals_examples_are_cut_as_it_says() {
    let examples = include_str!("../../../../docs/scaling.md").split("```sql\n").skip(1);
    let units = |example: &str| compile(example.split("```").next().unwrap()).definition().units.len();
    assert_eq!(examples.map(units).collect::<Vec<_>>()[..3], [3, 4, 2]);
}

#[test]
fn the_operators_of_nested_patterns_run_apart_and_give_the_same_matches() {
    let query = |name: &str, (shape, selection): (&str, &str)| {
        format!(
            "@info(name='{name}') @dist(operators='true') pattern {shape} where a.v < b.v and c.k != a.k
             within 400 millisec match {selection} select a.k, a.v as x, b.v as y, c.v as z insert into"
        )
    };
    let plain = ("seq(seq(A a, B b), A c)", "any");
    for (first, second, units) in [
        (plain, ("and(B c, seq(A a, B b))", "any"), 3),
        (("and(seq(and(A a, A[k > 2] b), B c), seq(B[k > 3] d, B[k < 3] e))", "any"), plain, 6),
        (("seq(or(and(A a, B b), seq(B[k == 0] d, A e)), not(B[k == 1] n), A c)", "next"), plain, 5),
        (("seq(A c, kleene(seq(A a, B b)))", "strict"), plain, 3),
        (("and(seq(B[k > 2] d, A a), seq(B[k > 2] e, A b), B c, not(A[v > 97] n))", "any"), plain, 4),
    ] {
        let queries =
            format!("{} Out; @plan(replan='restless') {} Other;", query("p", first), query("q", second));
        check(&queries, units);
        let text = format!(
            "define stream A (k int, v int, s string); define stream B (k int, v int, s string); {queries}"
        );
        let (split, whole) = (compile(&text), compile(&text.replace("@dist(operators='true')", "")));
        for seed in 0..2 {
            let mut input = random_input(&mut Rng::with_seed(seed));
            input.sort_by_key(|line| line["ts"].as_i64());
            let (split, whole) = (run(&split, &input, Way::Moved(seed)), run(&whole, &input, Way::Straight));
            assert!(!whole.is_empty() && split == whole, "{queries}, seed {seed}");
        }
    }
}

#[test]
fn operators_that_cannot_run_apart_are_refused_with_the_reason() {
    let pattern = "pattern seq(seq(A a, A b), A c) within 1 sec select a.v insert into Out;";
    let named = |name: &str| format!("@info(name='{name}') @dist(operators='true') {pattern}");
    for (queries, reason) in [
        ("@dist(operators='true') from A insert into Out;".to_owned(), "only a nested pattern"),
        (format!("@dist(operators='true') {pattern}"), "named after this query"),
        (format!("@plan(order='a, b, c') {}", named("p")), "takes no `@plan"),
        (format!("{} {} from B insert into A;", named("p"), named("q")), "cannot share an operator"),
    ] {
        let text = format!("define stream A (v int); define stream B (v int); {queries}");
        let refusal = dunlin_query::compile(&text, &Default::default()).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}
