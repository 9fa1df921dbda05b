//! Clusters so large that gossip has slowed down.

use dunlin::net::Pace;

use super::*;

const NODES: usize = 120;

#[test]
fn a_feed_has_a_new_writer_before_gossip_misses_the_old_and_no_other_peer_is_taken_for_dead() {
    let (mut world, pace) = (cluster(NODES), Pace::among(NODES));
    world.wait(2 * pace.silence_ms()).unwrap();
    let (writer, killed_at_ms) = (world.writer().unwrap(), world.now_ms);
    world.kill(writer);
    world.until(|world| world.writer().is_some_and(|new| new != writer));
    assert!(world.now_ms < killed_at_ms + 1_500, "{} ms", world.now_ms - killed_at_ms);

    let witness = world.writer().unwrap();
    let dead = |world: &mut World| match world.request(witness, Request::Cluster) {
        Ok(Reply::Cluster(status)) => status.peers.iter().filter(|peer| !peer.alive).count(),
        other => panic!("{other:?}"),
    };
    assert_eq!(dead(&mut world), 0);
    world.until(|world| dead(world) > 0);
    for _ in 0..50 {
        world.wait(100).unwrap();
        assert_eq!(dead(&mut world), 1);
    }
}
