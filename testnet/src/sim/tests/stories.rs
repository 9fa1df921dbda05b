//! What a user sees when peers found, part, meet again and are given up.

use dunlin::balance::PolicyName;
use dunlin::peer::Input;
use dunlin::peer::request::{Edited, RefusalKind};
use dunlin::runner::{CrashMarker, Lane, Runner};
use dunlin_cluster::gossip::Load;
use dunlin_cluster::wire::{Call, Message, Topic};
use dunlin_protocol::{PeerId, UnitId};

use super::*;

const FILTER: &str = "define stream In (n int); from In[n == 1] select n insert into Out;";

fn filters(count: usize) -> String {
    (0..count).fold("define stream In (n int);".into(), |app, n| {
        app + &format!("from In[n == {n}] insert into Out;")
    })
}

fn counts(world: &World) -> Vec<u32> {
    world.peers().map(|peer| peer.record().inventory.queries()).collect()
}

#[test]
fn the_first_seed_founds_only_once_the_others_are_known_to_be_blank() {
    let mut world =
        World::new(fastrand::Rng::with_seed(1), 3, PeerConfig::new(host::address(0)), Traffic::random());
    world.steps(&["restart n1 n3", "wait 20s"]);
    assert!(world.peers().all(|peer| peer.record().cluster.is_none()) && world.warns(0, "has not joined"));
    world.steps(&["restart n2", "await protected", "wipe n1", "restart n1", "wait 1s"]);
    assert_eq!(world.peer(0).unwrap().record().cluster, world.peer(1).unwrap().record().cluster);
}

#[test]
fn peers_of_different_clusters_refuse_each_other_and_say_so() {
    let mut world = cluster(1);
    world.template.seeds.clear();
    world.steps(&["join", "wait 2s"]);
    assert!(
        world.warns(0, "n2 is refused: it belongs to another cluster") && world.warns(1, "n1 is refused")
    );
    assert_eq!(world.status(0).peers.len(), 1);
}

#[test]
fn few_new_queries_stay_until_there_are_enough_to_spread() {
    let mut world = cluster_of(3, |config| config.balance.on_join = false);
    world.submit_text(1, "few", &filters(9)).unwrap();
    world.steps(&["wait 5s"]);
    assert_eq!(counts(&world), [0, 9, 0]);
    world.submit_text(1, "many", &filters(60)).unwrap();
    world.steps(&["wait 1s"]);
    assert!(counts(&world).iter().all(|count| (19..=27).contains(count)), "{:?}", counts(&world));
}

#[test]
fn an_overloaded_node_sheds_only_to_a_node_with_room() {
    let mut world = cluster_of(3, |config| config.balance.policy = PolicyName::Gathika);
    world.submit_text(0, "a", &filters(90)).unwrap();
    world.steps(&["await balanced", "wait 11s"]);
    let before = counts(&world);
    for (host, cpu) in [(0, 0.95), (1, 0.79)] {
        world.give(host, Input::Load(Load { cpu, memory: 0.1, cores: 1.0 }));
    }
    world.until(|world| world.send(0, 90).is_ok() && counts(world)[0] < before[0] / 2);
    assert_eq!(counts(&world)[1], before[1]);
    let last = world.status(1).moves.pop().unwrap();
    assert_eq!((last.from.as_deref(), &*last.to, &*last.reason), (Some("n1"), "n3", "overload: CPU at 95%"));
}

#[test]
fn a_node_whose_engine_hangs_loses_its_queries() {
    let mut world = cluster(3);
    world.submit_text(2, "a", COUNT).unwrap();
    world.send(0, 2).unwrap();
    world.steps(&["await running"]);
    world.hosts[2].process.as_mut().unwrap().runner_hangs_until_ms = u64::MAX;
    world.send(0, 2).unwrap();
    world.until(|world| world.queries(0)[0].owner.as_deref() != Some("n3"));
    assert!(world.warns(0, "the engine of peer n3 makes no progress"));
    assert_eq!(world.results("a"), [1, 2, 3, 4]);
}

#[test]
fn a_batch_that_is_spooled_twice_counts_once_in_tentative_results() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    world.steps(&["wait 4s", "partition n3"]);
    for (sequence, count) in [(1, 1), (1, 1), (2, 2)] {
        let send = Request::Send {
            events: numbered(count),
            producer: Some(("p".into(), sequence)),
            may_spool: true,
        };
        assert!(matches!(world.request(2, send), Ok(Reply::Sent(Sent::Spooled))));
    }
    world.until(|world| world.tentative(2, "a").len() >= 3);
    assert_eq!(world.tentative(2, "a"), [1, 2, 3]);
    world.steps(&["heal"]);
    assert_eq!(world.results("a"), [1, 2, 3]);
}

#[test]
fn a_cut_off_keeper_goes_on_from_its_checkpoints_and_takes_new_apps() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    world.send(0, 2).unwrap();
    world.steps(&["wait 4s", "partition n3"]);
    assert_eq!(world.send(2, 1), Ok(Sent::Spooled));
    assert_eq!(world.tentative(2, "a"), [3]);
    assert!(matches!(world.submit_text(2, "b", COUNT), Ok(Reply::Edited(Edited::Pending))));
    assert_eq!(world.send(2, 1), Ok(Sent::Spooled));
    assert_eq!((world.tentative(2, "b"), world.tentative(2, "a")), (vec![1], vec![3, 4]));
    assert!(matches!(world.send(0, 1), Ok(Sent::Committed { .. })));

    world.steps(&["heal"]);
    assert_eq!((world.results("a"), world.results("b")), (vec![1, 2, 3, 4, 5], vec![1]));
    assert_eq!(world.queries(1)[0].owner.as_deref(), Some("n1"));
}

#[test]
fn a_cut_off_node_lists_the_queries_whose_state_it_cannot_reach() {
    let mut world = cluster_of(3, |config| config.balance.on_join = false);
    world.steps(&["join", "wait 1s"]);
    world.submit_text(0, "stateful", COUNT).unwrap();
    world.submit_text(0, "stateless", FILTER).unwrap();
    world.steps(&["wait 1s", "partition n4"]);
    assert_eq!(world.send(3, 3), Ok(Sent::Spooled));
    assert_eq!((world.tentative(3, "stateless"), world.tentative(3, "stateful")), (vec![1], vec![]));
    assert!(world.warns(3, "out of reach or over budget: stateful/q"));
}

#[test]
fn a_stream_may_choose_refusal_over_the_spool() {
    let mut world = cluster(3);
    world.submit_text(0, "a", &format!("@spool('false') {COUNT}")).unwrap();
    world.steps(&["partition n3", "wait 5s"]);
    assert!(world.send(2, 1).unwrap_err().cause.contains("stream In is never spooled"));
    world.steps(&["heal"]);
    assert_eq!(world.results("a"), [0; 0]);
}

#[test]
fn of_two_edits_in_a_partition_one_wins_and_the_other_stays_visible() {
    let mut world = cluster(3);
    world.steps(&["partition n3"]);
    world.submit_text(0, "a", COUNT).unwrap();
    world.submit_text(2, "a", FILTER).unwrap();
    world.submit_text(0, "first", "define stream S (x int); from S insert into Out;").unwrap();
    world.submit_text(2, "second", "define stream S (x string); from S insert into Out;").unwrap();
    world.steps(&["heal"]);
    world.until(|world| world.disagreement().is_none());

    let apps = world.apps(1);
    let mut texts = [apps[0].source.text().unwrap(), apps[0].conflicts[0].clone()];
    texts.sort();
    assert_eq!(texts, [COUNT, FILTER]);
    assert_eq!(apps.iter().map(|app| &*app.state).collect::<Vec<_>>(), ["running", "running", "refused"]);
    assert!(
        world.warns(1, "app 'a' was edited in two places")
            && world.warns(1, "'first' has `define stream S (x int)`")
    );
    world.submit_text(1, "a", COUNT).unwrap();
    assert!(!world.warns(1, "two places"));
}

#[test]
fn a_dead_keeper_is_replaced_and_can_be_forgotten() {
    let mut world = cluster(3);
    world.steps(&["join", "kill n2", "wait 2s"]);
    assert!(!world.status(0).feeds[0].protected);
    let refusal = world.request(0, Request::Forget { peer: "n3".into() }).unwrap_err();
    assert_eq!(refusal.cause, "peer 'n3' is alive");
    world.steps(&["await protected"]);
    world.request(0, Request::Forget { peer: "n2".into() }).unwrap();
    let status = world.status(3);
    assert_eq!((status.peers.len(), status.feeds[0].keepers.join(" ")), (3, "n1 n3 n4".into()));
}

#[test]
fn after_losing_a_majority_one_keeper_goes_on_and_the_lost_stay_out() {
    let mut world = cluster(3);
    world.steps(&["join", "wait 1s"]);
    world.submit_text(3, "a", COUNT).unwrap();
    world.send(0, 2).unwrap();
    assert_eq!(world.request(2, Request::Recover { confirm: true }).unwrap_err().kind, RefusalKind::Conflict);
    // Node 4 runs the query on events that the surviving keeper never sees.
    world.steps(&["wait 1s", "partition n3"]);
    world.clients.is_audited = false;
    world.send(0, 5).unwrap();
    world.steps(&["wait 1s", "kill n1 n2", "heal", "wait 6s"]);

    let Ok(Reply::Recovery(plan)) = world.request(2, Request::Recover { confirm: false }) else {
        panic!("no plan")
    };
    assert!(!plan.done && plan.lost.len() == 2 && world.status(2).feeds[0].writer == "n1");
    world.request(2, Request::Recover { confirm: true }).unwrap();
    world.send(3, 1).unwrap();
    assert_eq!(world.results("a"), [1, 2, 3]);
    world.steps(&["restart n1 n2", "wait 5s"]);
    assert!(world.warns(2, "n1 is refused: it was given up in a recovery"));
}

#[test]
fn a_unit_that_twice_takes_its_process_down_is_quarantined_alone() {
    let mut world = cluster(1);
    world.clients.is_audited = false;
    world.submit_text(0, "sound", COUNT).unwrap();
    world.submit_text(0, "poison", COUNT).unwrap();
    world.hosts[0].process.as_mut().unwrap().runner_hangs_until_ms = u64::MAX;
    let Ok(Sent::Committed { offset: Some(offset) }) = world.send(0, 2) else { panic!("not committed") };

    // A first crash leaves the offset. The second life must name each unit before it tries it.
    let restart_after = |world: &mut World, crash_marker| {
        world.steps(&["kill n1", "restart all"]);
        let (trail, crash_markers) = std::sync::mpsc::channel();
        let config = world.template.runner();
        let runner = Runner::new(
            config,
            Lane::MAIN,
            Some(crash_marker),
            Box::new(move |crash_marker| _ = trail.send(crash_marker)),
        );
        world.hosts[0].process.as_mut().unwrap().lanes[0].runner = runner;
        crash_markers
    };
    let crash_markers = restart_after(&mut world, CrashMarker { offset, unit: None });
    let second = CrashMarker { offset, unit: Some(UnitId(1)) };
    world.until(|_| crash_markers.try_iter().any(|crash_marker| crash_marker == Some(second)));
    restart_after(&mut world, second);

    world.until(|world| world.queries(0)[0].state == "failed");
    assert!(world.queries(0)[0].reason.as_ref().unwrap().contains("quarantined"));
    assert_eq!(world.results("sound"), [1, 2]);
}

#[test]
fn a_unit_that_passes_a_limit_fails_alone() {
    let mut world = cluster_of(1, |config| config.limits.state_bytes = 10_000);
    world.clients.is_audited = false;
    world
        .submit_text(0, "greedy", "define stream In (n int); from In#window.length(100000) insert into Out;")
        .unwrap();
    world.submit_text(0, "sound", FILTER).unwrap();
    (0..3).for_each(|_| _ = world.send(0, 30_000).unwrap());
    assert_eq!(world.results("sound"), [1, 1, 1]);
    assert_eq!(world.queries(0).iter().map(|query| &*query.state).collect::<Vec<_>>(), ["failed", "running"]);
}

#[test]
fn a_late_repeat_of_a_pause_does_not_undo_the_resumption() {
    let mut world = cluster(1);
    world.submit_text(0, "a", COUNT).unwrap();
    let record = world.peer(0).unwrap().record().clone();
    let call = Call::Pause {
        units: vec![UnitId(0)],
        paused: true,
        revision: world.peer(0).unwrap().tables().2[0].revision(),
    };
    let frame =
        Message::Call { feed: FeedId::MAIN, era: 0, id: 1, call }.encode(record.cluster.unwrap(), 2).unwrap();
    let state_after_the_call = |world: &mut World| {
        world.give(0, dunlin::peer::Input::Frame { from: PeerId(9), frame: frame.clone() });
        world.steps(&["wait 1s"]);
        world.queries(0).remove(0).state
    };
    assert_eq!(state_after_the_call(&mut world), "paused");
    world.request(0, Request::Pause { app: "a".into(), query: None, paused: false }).unwrap();
    assert_eq!(state_after_the_call(&mut world), "running");
}

#[test]
fn a_paused_query_misses_nothing() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    world.send(0, 2).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
    let pause = |paused| Request::Pause { app: "a".into(), query: Some("q".into()), paused };
    world.request(1, pause(true)).unwrap();
    world.send(0, 2).unwrap();
    world.steps(&["kill n1", "wait 5s"]);
    assert_eq!((world.results("a"), &*world.queries(2)[0].state), (vec![1, 2], "paused"));
    world.request(2, pause(false)).unwrap();
    assert_eq!(world.results("a"), [1, 2, 3, 4]);
}

#[test]
fn an_app_submitted_from_the_start_reads_the_retained_log() {
    let mut world = cluster(3);
    world.submit_text(0, "a", FILTER).unwrap();
    world.send(0, 2).unwrap();
    world.request(1, submission_of("b", COUNT, true).unwrap()).unwrap();
    world.send(0, 1).unwrap();
    assert_eq!(world.results("b"), [1, 2, 3]);
}

#[test]
fn an_update_names_the_queries_that_keep_their_state() {
    let mut world = cluster(1);
    let app = |n| format!("{COUNT} @info(name='w') from In#window.length({n}) insert into Other;");
    world.submit_text(0, "a", &app(500)).unwrap();
    world.send(0, 2).unwrap();
    let Ok(Reply::Edited(edited)) = world.submit_text(0, "a", &app(600)) else { panic!("not edited") };
    assert_eq!(
        edited,
        Edited::Applied {
            version: 2,
            started: vec!["w".into()],
            kept: vec!["q".into()],
            stopped: vec!["w".into()]
        }
    );
    world.send(0, 600).unwrap();
    assert_eq!(world.results("a"), Vec::from_iter(1..=602));
    world.until(|world| world.queries(0)[1].bytes > Some(600 * 4));
    assert!(world.queries(0)[0].bytes < Some(600 * 4));
}

#[test]
fn any_peer_answers_a_query_on_demand_from_the_node_that_keeps_the_table() {
    let mut world = cluster(3);
    let app =
        "define stream In (n int); define table Seen (n int); @info(name='q') from In insert into Seen;";
    world.submit_text(0, "a", app).unwrap();
    world.send(0, 5).unwrap();
    world.settle().unwrap();
    let mut ask = |topic| world.request(2, Request::Inquire { app: "a".into(), query: "q".into(), topic });
    let Ok(Reply::Rows(rows)) = ask(Topic::Lookup("from Seen on n > 1 select sum(n) as total".into())) else {
        panic!("no rows")
    };
    assert_eq!((rows.len(), rows.row(0)), (1, vec![Value::Long(9)]));
    assert!(ask(Topic::Lookup("from Seen select m".into())).unwrap_err().cause.contains("`m`"));
    assert!(matches!(ask(Topic::Explain), Ok(Reply::Description(it)) if it.text.contains("reads In")));
    let Ok(Reply::Description(description)) = ask(Topic::Describe("q".into())) else {
        panic!("no description")
    };
    assert_eq!(description.funnel.unwrap().selected, 5);
}

#[test]
fn spooled_events_of_a_stream_that_has_changed_are_read_if_they_fit_and_else_counted_aloud() {
    for (changed, results) in [("n long", &[1, 2, 3][..]), ("n string", &[])] {
        let mut world = cluster(3);
        world.submit_text(0, "a", COUNT).unwrap();
        world.steps(&["wait 1s", "partition n3", "wait 5s"]);
        world.submit_text(2, "a", &COUNT.replace("n int", changed)).unwrap();
        assert_eq!(world.send(2, 3), Ok(Sent::Spooled));
        world.steps(&["heal"]);
        assert_eq!(world.results("a"), results);
        assert_eq!(world.warns(2, "3 events from this peer's spool reached no query"), results.is_empty());
    }
}

#[test]
fn a_spooled_batch_below_its_producers_window_enters_the_log_once_more_at_most() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    let send = |world: &mut World, sequence| {
        let request = Request::Send {
            events: Default::default(),
            producer: Some(("even".into(), sequence)),
            may_spool: true,
        };
        world.request(2, request)
    };
    (1..=1_030).for_each(|number| _ = send(&mut world, 2 * number).unwrap());
    assert_eq!(send(&mut world, 1).unwrap_err().kind, RefusalKind::Conflict);
    world.steps(&["partition n3", "wait 5s"]);
    (0..3).for_each(|_| assert!(matches!(send(&mut world, 1), Ok(Reply::Sent(Sent::Spooled)))));
    world.steps(&["heal"]);
    // The checker fails the run on any batch that is in the log twice.
    assert_eq!(world.results("a"), [0; 0]);
    world.steps(&["wait 1s"]);
    world.checker.verdict().unwrap();
}

#[test]
fn a_peer_that_restarts_does_not_place_its_old_apps_again() {
    let mut world = cluster(3);
    world.submit_text(0, "a", &filters(90)).unwrap();
    world.steps(&["wait 3s", "kill n1", "await running", "restart all", "wait 3s", "await balanced"]);
    let moves = world.status(1).moves;
    assert!(moves.iter().all(|it| it.from.is_none() || it.reason != "new queries"), "{moves:?}");
}

#[test]
fn a_call_to_settle_that_is_repeated_after_its_answer_adds_no_barrier() {
    let mut world = cluster(3);
    world.submit_text(0, "app", "define stream In (n int);").unwrap();
    let writer = world.writer().unwrap();
    let caller = world.peer((writer + 1) % 3).unwrap().record();
    let (from, cluster) = (caller.id, caller.cluster.unwrap());
    let mut end_after_call = |id| {
        let frame = Message::Call { feed: FeedId::MAIN, era: 0, id, call: Call::Settle(None) }
            .encode(cluster, 2)
            .unwrap();
        world.give(writer, Input::Frame { from, frame });
        world.steps(&["wait 1s"]);
        world.peer(writer).unwrap().feed(FeedId::MAIN).unwrap().readable().end
    };
    let end = end_after_call(1);
    assert_eq!([end_after_call(1), end_after_call(2)], [end, end + 1]);
}
