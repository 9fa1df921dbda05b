//! Shared tables on both sides of a partition, on further feeds, and during an upgrade.

use dunlin::peer::request::RefusalKind;
use dunlin_cluster::release::Release;
use dunlin_protocol::{TableDefinition, TableRows};

use super::*;
use crate::sim::operations::LAST_RELEASE;

pub(super) const READER: &str = "define stream In (n int); @shared define table T (v int);
    @info(name='q') from In join T select v insert into Out;";

impl World {
    /// Leaves table `T` with one row.
    pub(super) fn load(&mut self, host: usize, value: i32) -> Result<Reply, Refusal> {
        let (schema, mut rows) =
            (Arc::new(Schema::new(StreamName::shared("T"), &[("v", Type::Int)])), EventsBuilder::default());
        rows.push(&schema, 0, &[Value::Int(value).into()]).unwrap();
        let (table, rows) = (
            TableDefinition { schema, key: Box::default() },
            TableRows::new(rows.finish().batches()[0].clone()),
        );
        self.request(host, Request::Load { table, rows, producer: None })
    }
}

#[test]
fn a_cut_off_node_detects_with_the_rows_that_it_has_and_takes_no_load() {
    let mut world = cluster(3);
    world.submit_text(0, "app", READER).unwrap();
    world.load(1, 1).unwrap();
    world.send(2, 1).unwrap();
    assert_eq!(world.results("app"), [1]);
    world.request(0, Request::Move { app: "app".into(), query: "q".into(), node: "n1".into() }).unwrap();

    world.steps(&["partition n3"]);
    world.until(|world| world.load(0, 2).is_ok());
    world.send(0, 1).unwrap();
    assert_eq!(world.send(2, 1), Ok(Sent::Spooled));
    world.until(|world| world.tentative(2, "app") == [1]);
    world.submit_text(2, "pending", READER).unwrap();
    world.send(2, 1).unwrap();
    world.until(|world| world.tentative(2, "app") == [1, 1] && world.tentative(2, "pending") == [1]);
    assert_eq!(world.load(2, 3).unwrap_err().kind, RefusalKind::Unavailable);

    world.steps(&["heal"]);
    assert_eq!(world.results("app"), [1, 2, 2, 2]);
}

#[test]
fn a_load_is_answered_once_every_feed_has_it_and_a_lagging_reader_keeps_to_the_log() {
    let mut world = cluster(4);
    world.submit_text(0, "app", &format!("@feed('far') {READER}")).unwrap();
    world.until(|world| world.disagreement().is_none());
    (0..4).for_each(|host| {
        world.hosts[host].process.as_mut().unwrap().runner_hangs_until_ms = world.now_ms + 3_000
    });
    for value in 0..8 {
        world.load(value % 4, value as i32).unwrap();
        world.send_to((value + 1) % 4, "In", 0..1).unwrap();
    }
    let owner = world.queries(0).remove(0).owner.unwrap();
    world.steps(&[&format!("kill {owner}")]);
    assert_eq!(world.results("app"), Vec::from_iter(0..8));
}

#[test]
fn a_table_can_be_shared_only_once_all_peers_are_upgraded() {
    let mut world = cluster_of(3, |config| config.release = LAST_RELEASE);
    world.upgrade(0, Release::THIS, true).unwrap();
    world.until(|world| world.peers().filter(|peer| peer.is_ready()).count() == 3);
    assert!(world.submit_text(0, "app", READER).unwrap_err().cause.contains("once all peers are upgraded"));
    assert!(world.load(0, 1).is_err());
    (1..3).for_each(|host| world.upgrade(host, Release::THIS, true).unwrap());
    world.until(|world| world.submit_text(0, "app", READER).is_ok() && world.load(0, 1).is_ok());
}
