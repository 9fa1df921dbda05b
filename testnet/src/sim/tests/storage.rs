//! Disks that fill up and go bad.

use dunlin::peer::request::RefusalKind;
use dunlin_dispatcher::Disk;

use super::*;
use crate::sim::clients::Errand;

fn small_log(config: &mut PeerConfig) {
    (config.retain_bytes, config.max_log_bytes, config.reserve_bytes) = (40_000, 200_000, 20_000);
    config.checkpoint_interval_ms = 200;
}

#[test]
fn the_log_is_trimmed_and_a_unit_that_never_changes_does_not_pin_it() {
    let mut world = cluster_of(3, small_log);
    let quiet = "define stream In (n int); from In[n == 1000] select count() as seen insert into Out;";
    world.submit_text(0, "a", quiet).unwrap();
    world.send(0, 1_001).unwrap();
    for _ in 0..300 {
        world.send(1, 1_000).unwrap();
        assert!(world.hosts.iter().all(|host| host.disk.used_bytes() < 150_000));
    }
    let read = Request::Read { stream: StreamName::shared("In"), from: ReadFrom::At(0), wait: false };
    assert_eq!(world.request(2, read).unwrap_err().kind, RefusalKind::Gone);
    world.steps(&["kill all", "restart all", "await running"]);
    world.send(0, 1_001).unwrap();
    assert_eq!(world.results("a"), [2]);
}

#[test]
fn a_full_disk_refuses_events_and_takes_them_again_once_there_is_room() {
    let mut world = cluster_of(1, small_log);
    world.submit_text(0, "a", COUNT).unwrap();
    world.hosts[0].disk.leave_free(Some(10_000));
    world.steps(&["wait 1s"]);
    let refusal = world.send(0, 1).unwrap_err();
    assert_eq!(
        (refusal.kind, &*refusal.cause),
        (RefusalKind::Full, "the feed's log has no room for more events")
    );
    world.hosts[0].disk.leave_free(None);
    world.steps(&["wait 1s"]);
    world.send(0, 2).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
}

#[test]
fn keepers_whose_disks_are_full_make_the_writer_refuse_too() {
    let mut world = cluster_of(3, small_log);
    world.submit_text(0, "a", COUNT).unwrap();
    (1..3).for_each(|host| world.hosts[host].disk.leave_free(Some(10_000)));
    world.steps(&["wait 1s"]);
    assert_eq!(world.send(0, 1).unwrap_err().kind, RefusalKind::Full);
    world.hosts[1].disk.leave_free(None);
    world.steps(&["wait 1s"]);
    world.send(0, 2).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
}

#[test]
fn a_writer_that_is_short_of_disk_hands_over_and_its_queries_go_on() {
    for free_bytes in [10_000, 0] {
        let mut world = cluster_of(3, small_log);
        world.submit_text(0, "a", COUNT).unwrap();
        world.send(0, 1).unwrap();
        assert_eq!(world.results("a"), [1]);
        world.hosts[0].disk.leave_free(Some(free_bytes));
        world.until(|world| world.status(0).feeds[0].writer != "n1");
        (0..3).for_each(|host| assert!(matches!(world.send(host, 1), Ok(Sent::Committed { .. }))));
        assert_eq!(world.results("a"), [1, 2, 3, 4]);
    }
}

#[test]
fn a_keeper_that_stays_short_of_disk_is_replaced_by_a_spare_peer() {
    let mut world = cluster_of(3, small_log);
    world.steps(&["join"]);
    world.hosts[1].disk.leave_free(Some(10_000));
    world.until(|world| world.status(0).feeds[0].keepers == ["n1", "n3", "n4"] && world.is_protected());
}

#[test]
fn history_yields_to_a_disk_that_is_smaller_than_the_retention() {
    let mut world =
        cluster_of(3, |config| (config.reserve_bytes, config.checkpoint_interval_ms) = (100_000, 200));
    world.hosts.iter().for_each(|host| host.disk.leave_free(Some(1_100_000)));
    let rare = "define stream In (n int); from In[n == 0] select count() as seen insert into Out;";
    world.submit_text(0, "a", rare).unwrap();
    for _ in 0..1_000 {
        world.send(0, 1_000).unwrap();
        world.steps(&["wait 20ms"]);
    }
    assert!(world.status(0).feeds[0].start > Some(500_000) && world.is_protected());
    assert_eq!(world.results("a").last(), Some(&1_000));
}

#[test]
fn a_disk_that_something_else_fills_fails_no_query() {
    let mut world = cluster_of(1, |config| config.reserve_bytes = 1 << 20);
    world.submit_text(0, "a", COUNT).unwrap();
    (0..50).for_each(|_| _ = world.send(0, 1_000).unwrap());
    world.hosts[0].disk.leave_free(Some(1_000));
    world.steps(&["wait 90s"]);
    world.hosts[0].disk.leave_free(None);
    world.until(|world| world.send(0, 1).is_ok());
    assert_eq!(world.results("a").last(), Some(&50_001));
}

/// Sends until the feed refuses, before any of so many queries has read a thing, and then lets them catch up.
fn outlast_a_burst(world: &mut World, queries: usize) {
    let query = |n| format!("from In select n, count() as seen insert into Out{n};");
    let app = COUNT.to_string() + &(1..queries).map(query).collect::<String>();
    world.submit_text(0, "a", &app).unwrap();
    world.steps(&["await running"]);
    world.hosts[0].process.as_mut().unwrap().runner_hangs_until_ms = u64::MAX;
    let batches = (0..10_000).take_while(|_| world.send(0, 1_000).is_ok()).count() as i64;
    assert_eq!(world.send(0, 1_000).unwrap_err().kind, RefusalKind::Full);
    world.hosts[0].process.as_mut().unwrap().runner_hangs_until_ms = 0;
    world.until(|world| world.send(0, 1).is_ok());
    assert_eq!(world.results("a").last(), Some(&(batches * 1_000 + 1)));
    assert!(world.queries(0).iter().all(|query| query.state == "running"));
}

#[test]
fn a_burst_is_refused_while_its_results_still_fit_on_the_disk() {
    let mut world = cluster_of(1, |config| config.reserve_bytes = 100_000);
    world.hosts[0].disk.leave_free(Some(2_100_000));
    outlast_a_burst(&mut world, 2);
}

#[test]
fn queries_that_catch_up_outlast_results_far_beyond_the_limit_of_the_log() {
    outlast_a_burst(&mut cluster_of(1, small_log), 40);
}

#[test]
fn a_unit_that_pins_the_log_stops_inputs_first_and_fails_at_the_hard_limit() {
    let mut world = cluster_of(1, small_log);
    world.submit_text(0, "a", COUNT).unwrap();
    world.hosts[0].process.as_mut().unwrap().runner_hangs_until_ms = u64::MAX;
    world.until(|world| world.send(0, 1_000).is_err_and(|refusal| refusal.kind == RefusalKind::Full));
    assert_eq!(world.status(0).feeds[0].pinned_by.as_deref(), Some("a/q"));
    assert_ne!(world.queries(0)[0].state, "failed");

    world.hosts[0].disk.leave_free(Some(4_000));
    world.until(|world| {
        world.queries(0)[0].reason.as_ref().is_some_and(|reason| reason.contains("filled the disk"))
    });
    world.until(|world| world.send(0, 1).is_ok());
}

#[test]
fn a_damaged_block_is_found_unasked_and_mended_from_another_keeper() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    (0..5).for_each(|_| _ = world.send(0, 100).unwrap());
    let (disk, file) = (world.hosts[1].disk.clone(), "log-00000000000000000000");
    let before = disk.read(file, 0, 100).unwrap();
    disk.damage(file, 50);
    assert_ne!(disk.read(file, 0, 100).unwrap(), before);
    world.until(|_| disk.read(file, 0, 100).unwrap() == before);
}

#[test]
fn damage_that_the_other_keepers_have_trimmed_counts_as_trimmed() {
    let mut world = cluster_of(1, |config| config.checkpoint_interval_ms = 200);
    for _ in 0..2 {
        let host = world.add_host();
        small_log(&mut world.hosts[host].config);
        world.start(host).unwrap();
    }
    world.submit_text(0, "a", COUNT).unwrap();
    world.until(|world| world.is_protected());
    world.until(|world| {
        world.send(0, 1_000).unwrap();
        (1..3).all(|host| world.peer(host).unwrap().feed(FeedId::MAIN).unwrap().readable().start > 5_000)
    });
    let submit_from_start =
        |world: &mut World| world.request(0, submission_of("b", COUNT, true).unwrap()).unwrap();
    let hang_engines = |world: &mut World, until_ms| {
        let processes = world.hosts.iter_mut().flat_map(|host| &mut host.process);
        processes.for_each(|process| process.runner_hangs_until_ms = until_ms);
    };
    hang_engines(&mut world, u64::MAX);
    submit_from_start(&mut world);
    world.hosts[0].disk.damage("log-00000000000000000000", 6_000);
    world.until(|world| world.queries(0)[1].reason.as_ref().is_some_and(|it| it.contains("submit it again")));
    hang_engines(&mut world, 0);

    submit_from_start(&mut world);
    let (all, retained) = (world.results("a"), world.results("b"));
    let lost = all.last().unwrap() - retained.last().unwrap();
    assert!((1_000..5_000).contains(&lost), "{lost}");
}

#[test]
fn a_replaced_keeper_deletes_its_log_only_after_its_successor_has_filled() {
    let mut world = cluster(3);
    world.submit_text(0, "a", COUNT).unwrap();
    world.send(0, 3).unwrap();
    world.steps(&["join", "wait 1s", "drain n1", "partition n4", "wait 9s"]);
    assert!(!world.peer(0).unwrap().feed(FeedId::MAIN).unwrap().readable().is_empty());
    world.steps(&["heal"]);
    world.until(|world| world.peer(0).unwrap().feed(FeedId::MAIN).unwrap().readable().is_empty());
    world.steps(&["kill n1 n2", "await running"]);
    assert_eq!(world.results("a"), [1, 2, 3]);
}

#[test]
fn results_that_a_full_feed_cannot_take_are_named_as_the_pin() {
    let mut world = cluster_of(1, small_log);
    let mid = "@feed('mid') define stream Mid (n int);";
    let first = format!("{mid} define stream In (n int); from In insert into Mid;");
    world.submit_text(0, "first", &first).unwrap();
    world.submit_text(0, "second", &format!("{mid} @info(name='q') from Mid insert into Out;")).unwrap();
    world.request(0, Request::Pause { app: "second".into(), query: None, paused: true }).unwrap();
    world.until(|world| {
        world.steps(&["wait 1s"]);
        world.send(0, 5_000).is_err_and(|refusal| refusal.kind == RefusalKind::Full)
    });
    let pins: Vec<_> = world.status(0).feeds.into_iter().filter_map(|feed| feed.pinned_by).collect();
    assert_eq!(pins, ["results for feed 'mid'", "second/q"]);
}

#[test]
fn the_checker_reads_a_burst_that_is_trimmed_at_once() {
    let mut world = cluster_of(1, small_log);
    world.submit_text(0, "a", "define stream In (n int);").unwrap();
    for _ in 0..40 {
        for _ in 0..8 {
            let request = Request::Send { events: numbered(4_000), producer: None, may_spool: false };
            world.ask(0, request, Errand::Ignored);
        }
        world.steps(&["wait 310ms"]);
    }
    let held = world.peer(0).unwrap().feed(FeedId::MAIN).unwrap().readable();
    assert!(held.start > 1_000_000, "{held:?}");
    assert_eq!(world.checker.end(FeedId::MAIN), held.end);
}
