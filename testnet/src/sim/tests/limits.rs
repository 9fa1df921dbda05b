//! No limit drops a query's state, and no query holds up another.

use dunlin::peer::request::{Edited, RefusalKind};
use dunlin::peer::status::AppStatus;

use super::*;

/// It holds every event, and for one with `n == 0` says how many that is.
const HOARD: &str = "define stream In (n int);
    @info(name='q') from In#window.length(100000) select count() as held, n having n == 0 insert into Out;";

/// Each event is charged some 30 ms, which alone is within the budget of a step.
fn hog() -> String {
    let terms: Vec<_> =
        (0..10).map(|term| format!("str:length(str:repeat('0123456789', 10000{term} + n))")).collect();
    format!(
        "define stream Heavy (n int); @info(name='q') from Heavy select sum({}) as total insert into Out;",
        terms.join(" + ")
    )
}

impl World {
    fn restart_with(&mut self, host: usize, configure: impl FnOnce(&mut host::Host)) {
        self.stop(&[host]).unwrap();
        configure(&mut self.hosts[host]);
        self.start(host).unwrap();
        self.until(|world| world.peers().all(|peer| peer.is_ready()));
        self.wait(1_000).unwrap();
    }

    fn query(&mut self, app: &str) -> QueryStatus {
        self.queries(self.active_hosts()[0]).into_iter().find(|query| *query.app == *app).unwrap()
    }

    #[track_caller]
    fn until_state(&mut self, app: &str, state: &str) -> QueryStatus {
        self.until(|world| world.query(app).state == state);
        self.query(app)
    }

    fn app(&mut self, name: &str) -> AppStatus {
        self.apps(self.active_hosts()[0]).into_iter().find(|app| *app.name == *name).unwrap()
    }

    fn resume(&mut self, app: &str) -> Result<Reply, Refusal> {
        self.request(0, Request::Pause { app: app.into(), query: None, paused: false })
    }
}

/// n1 allows the usual state, and runs a query that holds more than the other two allow.
fn unequal_cluster() -> World {
    let mut world = cluster_of(3, |config| {
        (config.balance.on_join, config.balance.on_new_queries, config.limits.state_bytes) =
            (false, false, 10_000);
    });
    world.restart_with(0, |host| host.config.limits.state_bytes = 1 << 30);
    world.submit_text(0, "a", HOARD).unwrap();
    world.send(0, 5_000).unwrap();
    world.until(|world| world.query("a").bytes > Some(10_000));
    world
}

#[test]
fn a_node_with_a_lower_limit_declines_a_move_and_a_drain() {
    let mut world = unequal_cluster();
    let to_n2 = Request::Move { app: "a".into(), query: "q".into(), node: "n2".into() };
    for request in [to_n2, Request::Drain { node: "n1".into() }] {
        let refusal = world.request(1, request).unwrap_err();
        assert!(refusal.kind == RefusalKind::Conflict && refusal.cause.contains("--max-state"), "{refusal}");
    }
    world.send(0, 1).unwrap();
    assert_eq!((world.results("a"), world.query("a").owner.unwrap()), (vec![1, 5_001], "n1".into()));
}

#[test]
fn a_query_that_no_survivor_can_afford_is_suspended_and_goes_on_when_its_node_is_back() {
    let mut world = unequal_cluster();
    world.steps(&["kill n1"]);
    assert!(world.until_state("a", "suspended").reason.unwrap().contains("--max-state"));
    assert!(world.warns(1, "a/q is suspended") && world.app("a").state == "degraded");
    world.send(1, 1).unwrap();
    world.steps(&["restart n1"]);
    assert_eq!((world.results("a"), world.app("a").state), (vec![1, 5_001], "running".into()));
}

#[test]
fn a_query_that_outgrows_its_node_goes_to_one_that_allows_more() {
    let mut world = unequal_cluster();
    world.submit_text(1, "b", &HOARD.replace("100000", "90000")).unwrap();
    assert_eq!(world.until_state("b", "running").owner.unwrap(), "n2");
    world.send(1, 5_000).unwrap();
    world.until(|world| world.query("b").owner.is_some_and(|owner| owner == "n1"));
    world.send(1, 1).unwrap();
    assert_eq!(world.results("b"), [1, 5_001]);
}

#[test]
fn a_failed_query_resumes_with_its_state_once_the_limit_is_raised() {
    let mut world = cluster_of(1, |config| config.limits.state_bytes = 10_000);
    world.clients.is_audited = false;
    world.submit_text(0, "a", HOARD).unwrap();
    for count in [10, 5_000, 1] {
        world.send(0, count).unwrap();
    }
    world.until_state("a", "failed");
    assert_eq!((world.results("a"), world.app("a").state), (vec![1, 11], "degraded".into()));
    world.resume("a").unwrap();
    world.until_state("a", "failed");

    world.restart_with(0, |host| host.config.limits.state_bytes = 1 << 30);
    world.resume("a").unwrap();
    assert_eq!((world.results("a"), world.app("a").state), (vec![1, 11, 5_011], "running".into()));
}

#[test]
fn submitting_a_failed_query_again_starts_it_afresh_and_says_so() {
    let mut world = cluster_of(1, |config| config.limits.state_bytes = 10_000);
    world.clients.is_audited = false;
    world.submit_text(0, "a", HOARD).unwrap();
    world.send(0, 5_000).unwrap();
    world.until_state("a", "failed");
    let Ok(Reply::Edited(edited)) = world.submit_text(0, "a", HOARD) else { panic!("not edited") };
    assert_eq!(
        edited,
        Edited::Applied { version: 2, started: vec!["q".into()], kept: vec![], stopped: vec!["q".into()] }
    );
    world.send(0, 1).unwrap();
    assert_eq!(world.results("a"), [1, 1]);
}

#[test]
fn states_that_outgrow_the_memory_are_suspended_largest_first_and_go_on_where_there_is_room() {
    let mut world = cluster(1);
    world.restart_with(0, |host| host.memory_bytes = Some(200_000));
    world.submit_text(0, "large", HOARD).unwrap();
    world.submit_text(0, "small", COUNT).unwrap();
    for _ in 0..40 {
        world.send(0, 500).unwrap();
        world.wait(100).unwrap();
    }
    assert!(world.until_state("large", "suspended").reason.unwrap().contains("memory"));
    assert_eq!(world.query("small").state, "running");
    world.steps(&["join"]);
    assert_eq!(world.results("large"), Vec::from_iter((0..40).map(|batch| batch * 500 + 1)));
    world.checker.verdict().unwrap();
}

/// The median time from sending an event until its result can be read.
fn delay_of_cheap_query(world: &mut World) -> u64 {
    let mut delays = [0; 9].map(|_| {
        let read = |from| Request::Read { stream: StreamName::of_app("cheap", "Out"), from, wait: true };
        let (Ok(Sent::Committed { offset: Some(offset) }), sent_at_ms) = (world.send(0, 1), world.now_ms)
        else {
            panic!("not committed");
        };
        world.until(|world| !world.page(0, read(ReadFrom::At(offset))).slices.is_empty());
        world.now_ms - sent_at_ms
    });
    delays.sort_unstable();
    delays[4]
}

#[test]
fn a_hog_delays_no_query_beside_it_whether_its_events_come_at_once_or_one_by_one() {
    for (batches, events) in [(1, 100), (100, 1)] {
        let mut world = cluster(1);
        world.clients.is_audited = false;
        world.submit_text(0, "cheap", COUNT).unwrap();
        world.submit_text(0, "hog", &hog()).unwrap();
        let alone = delay_of_cheap_query(&mut world);
        (0..batches).for_each(|_| _ = world.send_to(0, "Heavy", 0..events).unwrap());
        world.until(|world| world.warns(0, "slow lane, where they hold up no other: hog/q"));
        assert_eq!(delay_of_cheap_query(&mut world), alone);

        assert_eq!(world.results("hog").len(), 100);
        world.until(|world| !world.warns(0, "slow lane"));
    }
}

#[test]
fn a_reader_waits_only_for_the_queries_that_lead_to_its_stream() {
    let mut world = cluster(1);
    world.clients.is_audited = false;
    let define = "define stream Totals (total long);";
    world.submit_text(0, "cheap", COUNT).unwrap();
    world.submit_text(0, "hog", &format!("{define} {}", hog().replace("into Out", "into Totals"))).unwrap();
    world.submit_text(0, "after", &format!("{define} from Totals insert into Out;")).unwrap();
    world.send_to(0, "Heavy", 0..100).unwrap();
    let mut totals_once_settled = |app| {
        world.request(0, Request::SettleFor(StreamName::of_app(app, "Out"))).unwrap();
        let read =
            Request::Read { stream: StreamName::of_app("after", "Out"), from: ReadFrom::Start, wait: false };
        numbers_of(&world.page(0, read)).len()
    };
    assert!(totals_once_settled("cheap") < 50);
    assert_eq!(totals_once_settled("after"), 100);
}

#[test]
fn a_failed_query_is_given_up_rather_than_keep_events_out_of_a_full_log() {
    let mut world = cluster_of(1, |config| {
        (config.limits.state_bytes, config.retain_bytes, config.max_log_bytes) = (10_000, 20_000, 200_000);
    });
    world.clients.is_audited = false;
    world.submit_text(0, "a", HOARD).unwrap();
    world.until(|world| {
        _ = world.send(0, 2_000);
        world.query("a").reason.is_some_and(|reason| reason.contains("the log filled up"))
    });
    world.until(|world| world.send(0, 1).is_ok());
    assert!(world.resume("a").unwrap_err().remedy.contains("submit the app again"));
}
