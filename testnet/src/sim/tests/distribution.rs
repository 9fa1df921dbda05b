//! Shards, split queries and further feeds, as users meet them.

use std::collections::BTreeSet;

use dunlin::peer::request::{Edited, RefusalKind};
use dunlin_protocol::Events;

use super::*;
use crate::sim::clients::Errand;

impl World {
    /// Sends these numbers to a stream with one attribute, on whichever feeds the cluster has it.
    pub(super) fn send_to(
        &mut self,
        host: usize,
        stream: &str,
        numbers: impl Iterator<Item = i32>,
    ) -> Result<Reply, Refusal> {
        let Ok(Reply::Streams(streams)) = self.request(host, Request::Streams { fresh: true }) else {
            panic!()
        };
        let schema = streams.present.values().find(|schema| *schema.stream.name == *stream).unwrap();
        let mut events = EventsBuilder::default();
        numbers.for_each(|n| events.push(schema, 0, &[Value::Int(n).into()]).unwrap());
        let events: Events = events.finish();
        self.request(host, Request::Send { events, producer: None, may_spool: true })
    }

    fn owners(&mut self) -> BTreeSet<String> {
        self.until(|world| world.disagreement().is_none());
        self.queries(0).into_iter().filter_map(|query| query.owner).collect()
    }
}

#[test]
fn shards_are_placed_and_moved_alone() {
    let mut world = cluster(4);
    let text = "define stream In (n int); @dist(parallel='4') partition with (n of In) begin
                @info(name='q') from In select count() as seen insert into Out; end";
    world.submit_text(0, "app", text).unwrap();
    assert_eq!(world.owners().len(), 4);
    world.send(1, 50).unwrap();

    let shift = |query: &str| Request::Move { app: "app".into(), query: query.into(), node: "n1".into() };
    assert_eq!(world.request(2, shift("q")).unwrap_err().remedy, "name one, from 'q#0' to 'q#3'");
    ["q#1", "q#2", "q#3"].into_iter().for_each(|shard| _ = world.request(2, shift(shard)).unwrap());
    assert!(world.owners().len() <= 2);
    world.send(1, 50).unwrap();
    assert_eq!(world.results("app"), [[1; 50], [2; 50]].concat());
}

#[test]
fn a_split_chain_gives_its_last_results_after_it_is_removed() {
    let mut world = cluster(3);
    let text = "define stream In (n int);
                @dist(execGroup='a') from In[n % 2 == 0] select n insert into Even;
                @dist(execGroup='b') from every e=Even, i=In select e.n + i.n as sum insert into Out;";
    world.submit_text(0, "app", text).unwrap();
    assert_eq!(world.owners().len(), 2);
    (0..3).for_each(|host| {
        world.hosts[host].process.as_mut().unwrap().runner_hangs_until_ms = world.now_ms + 2_000
    });
    world.send(1, 6).unwrap();
    world.request(1, Request::remove("app")).unwrap();
    world.send(1, 6).unwrap();
    assert_eq!(world.results("app"), [0, 4, 8]);
}

#[test]
fn feeds_have_their_writers_on_different_peers_and_results_cross_them() {
    let mut world = cluster(4);
    let streams = "@feed('wide', key='n', shards='2') define stream Wide (n int); @feed('mid') define stream Mid (n int);";
    let first = format!("{streams} from Wide[n >= 10] select n insert into Mid;");
    let Ok(Reply::Edited(Edited::Applied { started, .. })) = world.submit_text(0, "first", &first) else {
        panic!()
    };
    assert_eq!(BTreeSet::from_iter(started), ["query1#0".into(), "query1#1".into()].into());
    world
        .submit_text(1, "second", &format!("{streams} from Mid select count() as seen insert into Out;"))
        .unwrap();
    world.until(|world| world.is_protected());
    let feeds = world.status(2).feeds;
    assert_eq!(feeds.iter().map(|feed| &*feed.name).collect::<Vec<_>>(), ["main", "mid", "wide.0", "wide.1"]);
    assert_eq!(feeds.iter().map(|feed| &feed.writer).collect::<BTreeSet<_>>().len(), 4);

    world.send_to(2, "Wide", 0..40).unwrap();
    let writer = world.writer_of(FeedId::of("mid")).unwrap();
    world.kill(writer);
    world.send_to((writer + 1) % 4, "Wide", 0..40).unwrap();
    assert_eq!(world.results("second"), Vec::from_iter(1..=60));

    let clash = world.submit_text((writer + 1) % 4, "third", "define stream Mid (n int);").unwrap_err();
    assert!(
        clash.kind == RefusalKind::Conflict
            && clash.cause.contains("`@feed('mid') define stream Mid (n int)`")
    );
}

#[test]
fn writers_spread_over_peers_that_join_later() {
    let mut world = cluster(1);
    world.submit_text(0, "app", "@feed('wide', key='n', shards='2') define stream Wide (n int);").unwrap();
    for _ in 0..2 {
        let host = world.add_host();
        world.start(host).unwrap();
    }
    world.until(|world| {
        world.feeds().into_iter().map(|feed| world.writer_of(feed)).collect::<BTreeSet<_>>().len() == 3
    });
}

#[test]
fn a_cut_off_peer_spools_for_a_feed_that_is_not_open_yet() {
    let mut world = cluster(3);
    world.steps(&["partition n3", "wait 5s"]);
    let reply = world.submit_text(2, "app", &format!("@feed('new') {COUNT}"));
    assert!(matches!(reply, Ok(Reply::Edited(Edited::Pending))));
    assert!(matches!(world.send_to(2, "In", 0..3), Ok(Reply::Sent(Sent::Spooled))));
    world.until(|world| world.tentative(2, "app") == [1, 2, 3]);
    world.steps(&["heal"]);
    assert_eq!(world.results("app"), [1, 2, 3]);
}

#[test]
fn a_sink_on_another_feed_starts_before_its_apps_first_result_arrives() {
    let mut world = cluster(3);
    let streams = "define stream In (n int); @feed('mid') define stream Mid (n int);";
    world.submit_text(0, "app", streams).unwrap();
    world.until(|world| world.is_protected());
    let (main, mid) = (world.writer().unwrap(), world.writer_of(FeedId::of("mid")).unwrap());
    assert_ne!(main, mid);
    world.kill(mid);
    let text = format!("{} from In insert into Mid;", streams.replace("@feed", "@sink(type='log') @feed"));
    world.ask(main, submission_of("app", &text, false).unwrap(), Errand::Kept);
    world.send(main, 1).unwrap();

    let read = || Request::Read { stream: StreamName::shared("Mid"), from: ReadFrom::Start, wait: true };
    world.until(|world| !world.page(main, read()).slices.is_empty());
    let first_result = world.page(main, read()).slices[0].offsets[0];
    let registries = world.peers().next().unwrap().tables().2;
    let sink = registries.iter().flat_map(|it| it.live_units()).find(|(_, unit)| unit.spec.is_connector());
    assert!(sink.unwrap().1.first_offset <= first_result);
}

#[test]
fn results_cross_feeds_on_a_disk_that_is_too_full_for_events() {
    let mut world = cluster(1);
    let mid = "@feed('mid') define stream Mid (n int);";
    world
        .submit_text(0, "first", &format!("{mid} define stream In (n int); from In insert into Mid;"))
        .unwrap();
    world
        .submit_text(0, "second", &format!("{mid} from Mid select count() as seen insert into Out;"))
        .unwrap();
    let pause = |paused| Request::Pause { app: "first".into(), query: None, paused };
    world.request(0, pause(true)).unwrap();
    world.send(0, 2).unwrap();
    world.hosts[0].disk.leave_free(Some(PeerConfig::new(host::address(0)).reserve_bytes / 2));
    world.steps(&["wait 1s"]);
    assert_eq!(world.send(0, 1).unwrap_err().kind, RefusalKind::Full);
    world.request(0, pause(false)).unwrap();
    assert_eq!(world.results("second"), [1, 2]);
}
