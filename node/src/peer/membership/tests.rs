use dunlin_dispatcher::MemoryDisk;

use super::*;
use crate::peer::fixture::{CLUSTER, address, node};

fn blank(disk: &Arc<MemoryDisk>, release: Release) -> Membership {
    let config = PeerConfig { release, ..PeerConfig::new(address(0)) };
    Membership::open(disk.clone(), &config, fastrand::Rng::with_seed(1)).unwrap()
}

fn member(release: Release) -> Membership {
    let mut membership = blank(&Arc::default(), release);
    membership.enter(CLUSTER).unwrap();
    membership
}

fn release(oldest: u8, newest: u8) -> Release {
    Release { oldest, newest, semantics: newest.into() }
}

fn meet(membership: &mut Membership, others: &[PeerRecord]) {
    membership.hear(others.iter().map(|record| Member::new(record.clone(), true)).collect());
    membership.update(|_| PeerStanding::Member).unwrap();
}

#[test]
fn only_the_first_seed_founds_a_cluster_and_only_once_the_others_are_seen_to_be_blank() {
    let (mut membership, seeds) = (blank(&Arc::default(), Release::THIS), [address(0), address(1)]);
    assert_eq!(membership.find_beginning(&seeds, false), None);
    membership.hear(vec![Member::new(PeerRecord { cluster: None, ..node(1) }, true)]);
    assert!(matches!(membership.find_beginning(&seeds, false), Some(Beginning::Found(_))));
    assert_eq!(membership.find_beginning(&[seeds[1], seeds[0]], false), None);
    membership.hear(vec![Member::new(node(1), true)]);
    assert_eq!(membership.find_beginning(&seeds, false), Some(Beginning::Join(CLUSTER)));
}

#[test]
fn a_peer_that_cannot_be_understood_is_dead_with_a_cause_until_it_is_upgraded() {
    let mut membership = member(Release::THIS);
    meet(&mut membership, &[PeerRecord { release: Release::FIRST, ..node(1) }]);
    assert!(membership.alive(PeerId(1)).is_none());
    assert!(
        membership.refusals().any(|it| it.contains("uses protocol 1") && it.contains("until it is upgraded"))
    );
    meet(&mut membership, &[PeerRecord { generation: 2, ..node(1) }]);
    assert!(membership.alive(PeerId(1)).is_some());
    assert_eq!(membership.refusals().count(), 0);
}

#[test]
fn a_peer_that_missed_a_new_version_learns_it_from_gossip_if_it_can_follow() {
    let ahead = [PeerRecord { release: release(3, 4), cluster_protocol: 3, ..node(1) }];
    for (own, is_alive) in [(release(2, 3), true), (release(2, 2), false)] {
        let mut membership = member(own);
        meet(&mut membership, &ahead);
        assert_eq!(
            (membership.alive(PeerId(1)).is_some(), membership.own.protocol()),
            (is_alive, own.newest)
        );
    }
}

#[test]
fn a_version_is_common_only_once_every_remembered_member_is_known_to_speak_it() {
    let (disk, newer) = (Arc::default(), release(2, 3));
    let mut membership = blank(&disk, newer);
    membership.enter(CLUSTER).unwrap();
    meet(&mut membership, &[PeerRecord { release: release(2, 2), ..node(1) }]);
    assert_eq!(membership.common_protocol(), Some(2));
    let mut restarted = blank(&disk, newer);
    assert_eq!(restarted.common_protocol(), None);
    meet(&mut restarted, &[PeerRecord { release: newer, ..node(1) }]);
    assert_eq!(restarted.common_protocol(), Some(3));
}

#[test]
fn the_terms_are_the_highest_limits_and_the_lowest_semantics_of_the_nodes() {
    let mut membership = member(release(2, 3));
    let limits = |state_bytes| QueryLimits { state_bytes, ..QueryLimits::default() };
    let dispatcher = PeerRecord { role: Role::Dispatcher, limits: limits(9 << 30), ..node(2) };
    let earlier = PeerRecord { limits: limits(2 << 30), release: release(2, 2), ..node(1) };
    meet(&mut membership, &[earlier, dispatcher]);
    let limits = QueryLimits { state_bytes: 2 << 30, ..membership.own.limits };
    assert_eq!(membership.terms(), Terms { limits, semantics: 2 });
}
