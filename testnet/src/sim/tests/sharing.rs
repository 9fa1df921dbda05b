//! Units that share state, and the readers of a stateless derived stream.

use std::collections::BTreeSet;

use dunlin::peer::request::Edited;
use dunlin_cluster::log::State;
use dunlin_cluster::wire::{Answer, Call};

use super::*;

const ROWS: i32 = 20_000;

/// Each counts the values in one large window, and gives a result only at `ROWS` and its own number.
fn rules(count: i32) -> String {
    let rule = |number| {
        format!(
            "@info(name='q{number}') from In#window.length(100000) select count() as seen, sum(n) as total
             having seen == {} insert into Out;",
            ROWS + number
        )
    };
    (1..=count).map(rule).fold("define stream In (n int);".into(), |text, rule| text + &rule)
}

impl World {
    /// The bytes of all the snapshots that the latest checkpoints of the app's units refer to, if each unit has one
    /// that is past `ROWS` events.
    fn stored_bytes(&mut self) -> Option<usize> {
        let host = self.host_of("q1");
        let (_, _, registries) = self.peer(host)?.tables();
        let units = registries.into_iter().find_map(|registry| registry.app("app"))?.units.clone();
        let mut call = |call| match self.request(host, Request::Call { unit: units[0], call }) {
            Ok(Reply::Answer(Ok(answer))) => answer,
            other => panic!("{other:?}"),
        };
        let Answer::States { saved, .. } = call(Call::States(units.clone())) else { panic!("no states") };
        assert_eq!(saved.len(), units.len());
        let (mut bytes, mut parts) = (0, BTreeSet::new());
        for saved in saved {
            match saved.state.filter(|_| saved.through > ROWS as u64)? {
                State::Whole(whole) => bytes += whole.len(),
                State::Parts(offsets) => parts.extend(offsets),
            }
        }
        for part in parts {
            let Answer::StatePart(part) = call(Call::StatePart(part)) else { panic!("no part") };
            bytes += part.len();
        }
        Some(bytes)
    }

    fn fill_window(&mut self, rule_count: i32) -> usize {
        self.submit_text(0, "app", &rules(rule_count)).unwrap();
        self.steps(&["await running"]);
        self.send(0, ROWS).unwrap();
        self.until(|world| world.stored_bytes().is_some());
        self.stored_bytes().unwrap()
    }

    fn owner_counts(&mut self) -> Vec<usize> {
        self.until(|world| world.disagreement().is_none());
        let mut owners: Vec<_> =
            self.queries(self.active_hosts()[0]).into_iter().map(|it| it.owner).collect();
        owners.sort();
        let mut counts: Vec<_> = owners.chunk_by(|one, next| one == next).map(<[_]>::len).collect();
        counts.sort_unstable();
        counts
    }

    fn host_of(&mut self, query: &str) -> usize {
        let queries = self.queries(self.active_hosts()[0]);
        let owner = queries.into_iter().find(|it| *it.name == *query).and_then(|it| it.owner).unwrap();
        (0..self.hosts.len()).find(|&host| host::name(host) == owner).unwrap()
    }

    /// Every rule of `rules(200)` must give its one result, from the whole window.
    fn check_thresholds(&mut self) {
        self.send(self.active_hosts()[0], 200).unwrap();
        let mut seen = self.results("app");
        seen.sort_unstable();
        assert_eq!(seen, (1..=200).map(|number| i64::from(ROWS + number)).collect::<Vec<_>>());
    }
}

#[test]
fn two_hundred_rules_on_one_window_store_it_once() {
    let (one, mut world) = (cluster(3).fill_window(1), cluster(3));
    let all = world.fill_window(200);
    println!("one rule stores {one} bytes, and 200 store {all}");
    assert!(one > ROWS as usize && all < 2 * one, "one rule stores {one} bytes, and 200 store {all}");
    assert_eq!(world.owner_counts(), [200]);

    // They are restored together, and so go on sharing.
    world.steps(&["kill all", "restart all", "await running"]);
    world.check_thresholds();
    world.until(|world| world.stored_bytes() != Some(all));
    let (after, nodes) = (world.stored_bytes().unwrap(), world.owner_counts().len());
    assert!(after < 2 * one * nodes, "{nodes} nodes store {after} bytes");
}

#[test]
fn some_sharers_move_and_the_others_fail_over_from_one_snapshot_of_many_parts() {
    let mut world = cluster(3);
    world.tuning.part_bytes = 4 << 10;
    world.steps(&["kill all", "restart all"]);
    world.until(|world| world.is_protected());
    world.fill_window(200);
    let owner = world.host_of("q1");
    for query in ["q1", "q77", "q200"] {
        let request =
            Request::Move { app: "app".into(), query: query.into(), node: host::name((owner + 1) % 3) };
        world.request(owner, request).unwrap();
    }
    assert_eq!(world.owner_counts(), [3, 197]);
    world.kill(owner);
    world.steps(&["await running"]);
    world.check_thresholds();
}

#[test]
fn a_shared_snapshot_outlasts_trimming_and_the_removal_of_other_sharers() {
    let mut world =
        cluster_of(3, |config| (config.retain_bytes, config.checkpoint_interval_ms) = (100_000, 200));
    world.fill_window(201);
    world.submit_text(0, "app", &rules(200)).unwrap();
    world.submit_text(0, "other", "define stream Other (n int);").unwrap();
    let feed = |world: &World| world.peer(0).unwrap().feed(FeedId::MAIN).unwrap().readable();
    let end = feed(&world).end;
    world.until(|world| {
        world.send_to(0, "Other", 0..5_000).unwrap();
        feed(world).start > end
    });
    world.steps(&["kill all", "restart all", "await running"]);
    world.check_thresholds();
}

#[test]
fn a_cut_off_node_gives_tentative_results_from_a_shared_snapshot() {
    let mut world = cluster(3);
    world.fill_window(200);
    let host = (0..3).find(|&host| host != world.host_of("q1") && Some(host) != world.writer()).unwrap();
    world.steps(&["wait 1s", &format!("partition {}", host::name(host))]);
    world.send(host, 2).unwrap();
    world.until(|world| world.tentative(host, "app").len() == 2);
    assert_eq!(world.tentative(host, "app"), [ROWS + 1, ROWS + 2].map(i64::from));
}

#[test]
fn readers_of_a_derived_stream_spread_and_an_edit_names_those_that_it_restarts() {
    let reader =
        |n| format!("@info(name='r{n}') from Even[n == {}] select count() as seen insert into Out;", 2 * n);
    let text = format!(
        "define stream In (n int); @info(name='even') from In[n % 2 == 0] insert into Even; {}
         @info(name='odd') from In[n % 2 == 1] insert into Odd;
         @info(name='odds') from Odd select count() as seen having seen % 30 == 0 insert into Out;",
        (0..27).map(reader).collect::<String>()
    );
    let mut world = cluster(3);
    world.submit_text(0, "app", &text).unwrap();
    assert_eq!(world.owner_counts(), [10, 10, 10]);
    world.send(1, 60).unwrap();

    let mut started = |text: &str| {
        let Ok(Reply::Edited(Edited::Applied { started, .. })) = world.submit_text(2, "app", text) else {
            panic!()
        };
        started.iter().map(|name| name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(started(&text), [""; 0]);
    assert_eq!(started(&text.replace("n % 2 == 1", "n % 2 != 0")), ["odd", "odds"]);
    world.send(1, 60).unwrap();
    let mut seen = world.results("app");
    seen.sort_unstable();
    assert_eq!(seen, [&[1; 27][..], &[2; 27], &[30, 30]].concat());

    let stream = StreamName::of_app("app", "Even");
    let page = world.page(0, Request::Read { stream, from: ReadFrom::Start, wait: false });
    assert_eq!(numbers_of(&page), (0..60).step_by(2).chain((0..60).step_by(2)).collect::<Vec<_>>());
}
