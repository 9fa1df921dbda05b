use dunlin_cluster::gossip::Declined;
use dunlin_cluster::log::Control;
use dunlin_cluster::wire::{Handover, Offer};

use super::*;
use crate::peer::fixture::{self, node};
use crate::runner::Command;

/// A node beside nodes 1 and 2, with one unit that node 2 owns.
struct Scene {
    view: ClusterView,
    placement: Placement,
    effects: Effects,
    unit: UnitId,
    has_runner: bool,
}

impl Scene {
    fn new() -> Self {
        let mut view = fixture::view(&[node(1), node(2)]);
        let placement = Placement::open(&fixture::disk(), &view, fastrand::Rng::with_seed(1)).unwrap();
        let unit = fixture::start_units(&mut view, 1)[0];
        let mut scene = Self { view, placement, effects: Effects::default(), unit, has_runner: true };
        scene.gossip(&[node(1), node(2)]);
        scene.hear_claim(1, PeerId(2));
        scene.wait(5_000);
        assert_eq!(scene.commands(), "");
        scene
    }

    fn gossip(&mut self, others: &[PeerRecord]) {
        fixture::gossip(&mut self.view, others);
        self.placement.on_members_changed(&self.view, &mut self.effects);
    }

    fn hear_claim(&mut self, epoch: u64, owner: PeerId) {
        let delta = Sync::Delta(vec![(self.unit, Claim { epoch, owner })]);
        self.placement.on_sync(PeerId(1), delta, &self.view, &mut self.effects).unwrap();
    }

    fn wait(&mut self, duration_ms: u64) {
        for _ in 0..duration_ms / 50 {
            self.view.now.ms += 50;
            if self.has_runner {
                self.placement.hear_runner(Lane::MAIN, self.view.now.ms);
            }
            self.placement.tick(&self.view, &mut self.effects).unwrap();
            self.placement.assert_invariants(&self.view);
        }
    }

    fn take_offer(&mut self) {
        let units = vec![(self.unit, self.placement.claim_of(self.unit))];
        let offer = Offer { id: 1, units, revisions: vec![], reason: Reason::Operator, cores: 0.0 };
        self.placement.on_handover(PeerId(2), Handover::Offer(offer), &self.view, &mut self.effects);
    }

    fn catch_up(&mut self) {
        self.placement.claim(&[self.unit], &self.view, &mut self.effects).unwrap();
    }

    fn owning() -> Self {
        let mut scene = Self::new();
        scene.take_offer();
        scene.catch_up();
        assert_eq!(scene.commands(), "start 0");
        scene
    }

    fn decline(&mut self, memory: f32) {
        let decline = Decline { units: vec![self.unit], cause: "too large".into(), memory };
        self.placement.on_declined(Lane::MAIN, decline, &self.view, &mut self.effects).unwrap();
    }

    /// What the runners have been told since the last call, each with its lane.
    fn commands(&mut self) -> String {
        self.placement.assert_invariants(&self.view);
        let word = |effect| match effect {
            Effect::Runner(Lane(lane), Command::Start(_)) => Some(format!("start {lane}")),
            Effect::Runner(Lane(lane), Command::Release(_)) => Some(format!("release {lane}")),
            _ => None,
        };
        self.effects.by_ref().filter_map(word).collect::<Vec<_>>().join(", ")
    }

    fn is_owner(&self) -> bool {
        self.placement.owner_of(self.unit) == Some(self.view.me)
    }

    /// Node 1, which has declined the unit, and so leaves this node first in rank.
    fn unwilling_node(&self) -> PeerRecord {
        let units = [self.unit.0].into_iter().collect();
        PeerRecord { declined: vec![Declined { cause: "no".into(), units }], ..node(1) }
    }
}

#[test]
fn an_offered_unit_is_claimed_only_once_it_has_caught_up_and_is_dropped_for_a_higher_claim() {
    let mut scene = Scene::new();
    scene.take_offer();
    scene.wait(5_000);
    assert_eq!((scene.commands(), scene.is_owner()), ("start 0".into(), false));
    scene.catch_up();
    assert_eq!((scene.commands(), scene.is_owner()), (String::new(), true));
    scene.hear_claim(3, PeerId(1));
    assert_eq!(scene.commands(), "release 0");
}

#[test]
fn a_candidate_goes_on_when_the_owner_gives_up() {
    let mut scene = Scene::new();
    scene.take_offer();
    scene.hear_claim(2, NOBODY);
    scene.catch_up();
    assert_eq!((scene.commands(), scene.is_owner()), ("start 0".into(), true));
}

#[test]
fn an_adopter_claims_before_the_next_in_rank_would_load_too_unless_its_runner_hangs() {
    for has_runner in [true, false] {
        let mut scene = Scene { has_runner, ..Scene::new() };
        scene.gossip(&[scene.unwilling_node()]);
        scene.wait(1_500);
        assert_eq!((scene.commands(), scene.is_owner()), ("start 0".into(), has_runner));
    }
}

#[test]
fn a_node_that_is_cut_off_adopts_nothing() {
    let mut scene = Scene::new();
    scene.gossip(&[]);
    scene.wait(20_000);
    assert_eq!(scene.commands(), "");
}

#[test]
fn a_declined_unit_is_given_up_and_gossiped_and_tried_again_when_there_is_room() {
    let mut scene = Scene::owning();
    scene.gossip(&[scene.unwilling_node()]);
    scene.view.membership.own.load.memory = 0.6;
    scene.decline(0.5);
    scene.wait(20_000);
    assert_eq!((scene.commands(), scene.placement.owner_of(scene.unit)), ("release 0".into(), None));
    scene.placement.describe(&mut scene.view.membership.own, scene.view.now.ms);
    assert_eq!(scene.view.record().decline_of(scene.unit), Some("too large"));

    scene.view.membership.own.load.memory = 0.3;
    scene.wait(2_000);
    assert_eq!((scene.commands(), scene.is_owner()), ("start 0".into(), true));
}

#[test]
fn a_costly_unit_changes_lanes_and_late_word_from_its_old_lane_changes_nothing() {
    let mut scene = Scene::owning();
    let mut complain = |lane| {
        scene.placement.on_wrong_lane(Lane(lane), vec![scene.unit], &scene.view, &mut scene.effects).unwrap();
        scene.commands()
    };
    assert_eq!([0, 0, 1].map(&mut complain), ["release 0, start 1", "", "start 0, release 1"]);
}

#[test]
fn a_unit_that_fails_and_resumes_within_one_step_begins_again() {
    let mut scene = Scene::owning();
    fixture::apply(&mut scene.view, Control::Failed { unit: scene.unit, cause: "too large".into() });
    fixture::apply(&mut scene.view, Control::Pause { units: vec![scene.unit], paused: false });
    scene.placement.review([scene.unit], &scene.view, &mut scene.effects);
    assert_eq!(scene.commands(), "release 0, start 0");
}
