//! Edits that keep state, while peers crash, are cut off, or meet their limits.

use dunlin::peer::request::Edited;

use super::*;
use crate::sim::operations::LAST_RELEASE;
use crate::sim::proposals::{Manner, Wish};

/// Its results count its events, in steps of `factor`.
pub(super) fn counter(factor: u32) -> String {
    format!(
        "define stream In (n int);
        @info(name='q') from In#window.length(100000) select count() * {factor} as seen, max(n) as most insert into Out;"
    )
}

impl World {
    /// Submits a whole text, as the HTTP API does.
    pub(super) fn edit(&mut self, host: usize, app: &str, text: &str, warms: bool) -> Edited {
        let manner = Manner { is_plain: true, warms, ..Manner::default() };
        let wish = Wish { app: app.into(), query: None, text: Some(text.into()), manner };
        let Ok(Reply::Basis(basis)) = self.request(host, Request::Basis(app.into())) else {
            panic!("no basis")
        };
        let request = self.work_out(host, &wish, &basis).unwrap();
        let Ok(Reply::Edited(edited)) = self.request(host, request) else { panic!("the edit is refused") };
        edited
    }

    fn unit_count(&self) -> usize {
        self.peers().next().unwrap().tables().2[0].live_units().count()
    }
}

#[test]
fn a_run_of_edits_keeps_the_state_wherever_a_crash_falls() {
    for crash_ms in [0, 3, 10, 30, 100, 300] {
        let mut world = cluster(3);
        world.tuning.part_bytes = 200;
        world.steps(&["kill all", "restart all"]);
        world.until(|world| world.peers().all(|peer| peer.is_ready()) && world.is_protected());
        world.edit(0, "a", &counter(1), false);
        world.send(0, 100).unwrap();
        for factor in [2, 3] {
            world.edit(1, "a", &counter(factor), false);
            world.send(2, 1).unwrap();
        }
        world.wait(crash_ms).unwrap();
        world.steps(&["kill all", "restart all", "await running"]);
        world.send(0, 1).unwrap();
        assert_eq!(world.results("a"), Vec::from_iter((1..=100).chain([202, 306, 309])));
        world.until(|world| world.unit_count() == 1);
        world.checker.verdict().unwrap();
    }
}

#[test]
fn an_edit_on_the_cut_off_side_detects_with_the_old_state_and_keeps_it_after_the_heal() {
    let mut world = cluster(3);
    world.edit(0, "a", &counter(1), false);
    world.send(0, 2).unwrap();
    world.request(0, Request::Move { app: "a".into(), query: "q".into(), node: "n3".into() }).unwrap();
    assert_eq!(world.results("a"), [1, 2]);

    world.steps(&["partition n3"]);
    assert_eq!(world.edit(2, "a", &counter(10), false), Edited::Pending);
    assert_eq!(world.send(2, 1), Ok(Sent::Spooled));
    world.until(|world| world.tentative(2, "a") == [30]);
    world.until(|world| world.send(0, 1).is_ok());
    world.steps(&["heal"]);
    assert_eq!(world.results("a"), [1, 2, 3, 40]);
}

#[test]
fn an_heir_fails_and_is_resumed_with_the_predecessor_that_it_waits_for() {
    let mut world = cluster_of(1, |config| config.limits.state_bytes = 10_000);
    world.checker.allows_failures = true;
    world.edit(0, "a", &counter(1), false);
    world.request(0, Request::Pause { app: "a".into(), query: None, paused: true }).unwrap();
    world.send(0, 5_000).unwrap();
    world.edit(0, "a", &counter(2), false);
    world.send(0, 1).unwrap();
    world.until(|world| world.queries(0)[0].state == "failed");

    world.stop(&[0]).unwrap();
    world.hosts[0].config.limits.state_bytes = 1 << 30;
    world.steps(&["restart all", "wait 3s"]);
    world.request(0, Request::Pause { app: "a".into(), query: None, paused: false }).unwrap();
    assert_eq!(world.results("a"), Vec::from_iter((1..=5_000).chain([10_002])));
    world.until(|world| world.unit_count() == 1);
}

#[test]
fn the_parts_and_shards_of_a_unit_are_warmed_and_inherit() {
    let text = |factor: u32, length: u32| {
        format!(
            "define stream In (n int);
            @dist(parallel='2') partition with (n of In) begin from In#window.length({length}) select count() as own insert into Own; end;
            @dist(execGroup='last') from Own select sum(own) * {factor} as total insert into Out;"
        )
    };
    let mut world = cluster(3);
    let mut round = |text: String, warms| {
        world.edit(0, "a", &text, warms);
        world.send(1, 2).unwrap();
        world.results("a").pop()
    };
    assert_eq!(round(text(1, 1), false), Some(2));
    assert_eq!(round(text(10, 1), false), Some(40));
    assert_eq!(round(text(10, 5), true), Some(120));
    world.until(|world| world.unit_count() == 3);
    world.checker.verdict().unwrap();
}

#[test]
fn under_protocol_2_an_edit_starts_a_query_afresh() {
    let mut world = cluster_of(3, |config| config.release = LAST_RELEASE);
    for factor in [1, 10] {
        world.edit(0, "a", &counter(factor), false);
        world.send(0, 2).unwrap();
        world.results("a");
    }
    assert_eq!(world.results("a"), [1, 2, 10, 20]);
}
