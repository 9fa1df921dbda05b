//! Between distant peers, nothing waits for a round trip that it does not need.

use dunlin_cluster::release::Release;

use super::*;
use crate::sim::clients::Errand;
use crate::sim::operations::LAST_RELEASE;

const ONE_WAY_MS: u64 = 100;

/// How many times the way between two peers the slowest result takes, from the writer and back, in steady traffic.
fn longest_wait(release: Release, is_on_keeper: bool) -> u64 {
    let mut world = cluster_of(4, |config| (config.release, config.balance.on_join) = (release, false));
    let writer = world.writer().unwrap();
    let is_keeper = |host| world.peer(host).unwrap().feed(FeedId::MAIN).unwrap().is_keeper();
    let node = (0..4).find(|&host| host != writer && is_keeper(host) == is_on_keeper).unwrap();
    world.submit_text(writer, "a", COUNT).unwrap();
    world
        .request(writer, Request::Move { app: "a".into(), query: "q".into(), node: host::name(node) })
        .unwrap();
    world.network.fixed_delay_ms = Some(ONE_WAY_MS);
    let (mut sent_at_ms, mut waits_ms) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        world.ask(
            writer,
            Request::Send { events: numbered(1), producer: None, may_spool: false },
            Errand::Ignored,
        );
        sent_at_ms.push(world.now_ms);
        let read =
            Request::Read { stream: StreamName::of_app("a", "Out"), from: ReadFrom::Start, wait: false };
        let (asked_at_ms, results) = (world.now_ms, numbers_of(&world.page(writer, read)).len());
        waits_ms.push(asked_at_ms - sent_at_ms[results]);
    }
    waits_ms[100..].iter().max().unwrap().div_ceil(ONE_WAY_MS)
}

#[test]
fn a_result_takes_two_round_trips_on_a_keeper_and_three_on_another_node() {
    assert_eq!([true, false].map(|is_on_keeper| longest_wait(Release::THIS, is_on_keeper)), [4, 6]);
    assert!(longest_wait(LAST_RELEASE, true) > 8);
}
