//! A cluster goes from one release to the next, peer by peer.

use dunlin_cluster::release::Release;

use super::*;
use crate::sim::operations::{LAST_RELEASE, NEXT_RELEASE};

fn protocols(world: &World) -> Vec<u8> {
    world.peers().map(|peer| peer.record().protocol()).collect()
}

#[test]
fn an_upgrade_rolls_without_a_partition_and_the_protocol_is_raised_only_at_its_end() {
    rolls(LAST_RELEASE, Release::THIS);
    rolls(Release::THIS, NEXT_RELEASE);
}

fn rolls(from: Release, to: Release) {
    let mut world = cluster_of(3, |config| config.release = from);
    world.submit_text(0, "all", &world.clients.traffic.app_of_every_kind()).unwrap();
    (world.clients.rate, world.clients.is_sending) = (100.0, true);
    for host in 0..3 {
        world.steps(&["wait 2s", "await running", "await protected"]);
        assert_eq!(protocols(&world), [from.newest; 3]);
        world.upgrade(host, to, false).unwrap();
        world.steps(&["wait 1s"]);
        assert!((0..3).all(|host| !world.warns(host, "refused") && !world.warns(host, "suspended")));
    }
    world.until(|world| protocols(world) == [to.newest; 3]);
    assert_eq!(world.finale().unwrap().spooled_batches, 0);
}

#[test]
fn peers_that_cannot_talk_are_partitioned_and_say_why_and_lose_nothing() {
    let (mut world, later) = (cluster(3), Release { oldest: 4, ..NEXT_RELEASE });
    world.submit_text(0, "a", COUNT).unwrap();
    world.send(0, 1).unwrap();
    world.upgrade(2, later, false).unwrap();
    world.until(|world| {
        world.warns(0, "n3 is refused: it uses protocol 4") && world.warns(2, "until it is upgraded")
    });
    assert_eq!(world.send(2, 1), Ok(Sent::Spooled));
    for host in [1, 0] {
        world.upgrade(host, later, false).unwrap();
        world.steps(&["wait 5s"]);
        world.send(0, 1).unwrap();
    }
    assert_eq!(world.results("a"), [1, 2, 3, 4]);
    assert!(!world.warns(2, "refused"));
}

#[test]
fn a_query_that_a_later_release_has_run_waits_for_such_a_node_and_does_not_fail() {
    let mut world = cluster_of(3, |config| config.balance.on_join = false);
    world.upgrade(2, NEXT_RELEASE, false).unwrap();
    world.steps(&["wait 3s"]);
    world.submit_text(2, "a", COUNT).unwrap();
    world.send(0, 2).unwrap();
    assert_eq!(world.results("a"), [1, 2]);
    world.steps(&["kill n3"]);
    world.until(|world| world.warns(0, "a later release has run the query"));
    world.send(0, 1).unwrap();
    world.upgrade(1, NEXT_RELEASE, true).unwrap();
    world.steps(&["restart n3"]);
    assert_eq!(world.results("a"), [1, 2, 3]);
}
