//! Tables, registries and ledgers that take many pages.

use dunlin_cluster::release::Release;

use super::*;

#[test]
fn a_peer_joins_and_becomes_a_keeper_with_pages_and_under_protocol_2_without() {
    for newest in [2, 3] {
        let mut world = cluster_of(3, |config| {
            (config.page_bytes, config.retain_bytes) = (300, 16 << 10);
            config.release = Release { newest, ..Release::THIS };
        });
        (0..60).for_each(|app| _ = world.submit_text(app % 3, &format!("a{app}"), COUNT).unwrap());
        (0..20).for_each(|app| _ = world.request(app % 3, Request::remove(&format!("a{app}"))).unwrap());
        world.until(|world| {
            world.send(0, 20).unwrap();
            world.peers().all(|peer| peer.feed(FeedId::MAIN).unwrap().readable().start > 0)
        });

        let newcomer = world.add_host();
        world.start(newcomer).unwrap();
        world.kill(1);
        world.until(|world| {
            let log = world.peer(newcomer).unwrap().feed(FeedId::MAIN).unwrap();
            log.is_filled() && log.registry().apps().count() == 40 && world.disagreement().is_none()
        });
        assert_eq!((world.apps(newcomer).len(), world.queries(newcomer).len()), (40, 40));
        assert!(
            world.peer(newcomer).unwrap().tables().2[0].stream(&StreamName::of_app("a0", "Out")).is_some()
        );
        assert!(world.peers().all(|peer| peer.record().protocol() == newest));
        world.submit_text(newcomer, "late", COUNT).unwrap();
        world.send(newcomer, 3).unwrap();
        assert_eq!(world.results("late"), [1, 2, 3]);
    }
}
