//! A view for the tests of the parts, in which other peers are only records.

use std::net::SocketAddr;
use std::sync::Arc;

use dunlin_cluster::crdt::{Edit, Version};
use dunlin_cluster::gossip::{Member, PeerRecord};
use dunlin_cluster::log::{Body, Control, Record, Segment};
use dunlin_cluster::wire::RegistrySync;
use dunlin_dispatcher::{Disk, MemoryDisk, Now};
use dunlin_protocol::{
    AppDefinition, ClusterId, EventsBuilder, FeedId, PeerId, Schema, StreamName, Type, UnitId, Value,
};

use super::config::PeerConfig;
use super::effects::Effects;
use super::intake::Sending;
use super::membership::PeerStanding;
use super::view::ClusterView;

pub const CLUSTER: ClusterId = ClusterId(7);

pub fn disk() -> Arc<dyn Disk> {
    Arc::new(MemoryDisk::default())
}

pub fn address(number: u64) -> SocketAddr {
    ([127, 0, 0, 1], 7_700 + number as u16).into()
}

pub fn node(number: u64) -> PeerRecord {
    let mut record = PeerRecord::new(PeerId(number), format!("n{number}"), address(number));
    (record.cluster, record.load.cores) = (Some(CLUSTER), 1.0);
    record
}

/// That of a node beside these living peers, who keep `main`. The first of them writes it.
pub fn view(others: &[PeerRecord]) -> ClusterView {
    let config = PeerConfig::new(address(0));
    let mut view =
        ClusterView::open(config, &disk(), Now::default(), &mut fastrand::Rng::with_seed(1)).unwrap();
    view.membership.enter(CLUSTER).unwrap();
    view.membership.own.load.cores = 1.0;
    view.membership.publish();
    gossip(&mut view, others);
    if let Some(writer) = others.first() {
        let segment = Segment::new(0, writer.id, others.iter().map(|other| other.id).collect());
        view.feeds[FeedId::MAIN].begin_with(&segment).unwrap();
    }
    view
}

/// From now on these are the other peers that live.
pub fn gossip(view: &mut ClusterView, others: &[PeerRecord]) {
    view.membership.hear(others.iter().map(|record| Member::new(record.clone(), true)).collect());
    view.membership.update(|_| PeerStanding::Member).unwrap();
}

/// Lets time pass until the peer finds itself cut off.
pub fn cut_off(view: &mut ClusterView) {
    while !view.calls.is_cut_off(FeedId::MAIN) {
        view.now.ms += 500;
        view.calls.tick(view.now.ms, &view.feeds);
    }
}

/// So many queries, named from `q0` on, each a unit that counts the events of stream `In`.
pub fn definition(queries: usize) -> Arc<AppDefinition> {
    let query = |n| format!("@info(name='q{n}') from In[n > {n}] select count() as seen insert into Out;");
    let text = format!("define stream In (n int); {}", (0..queries).map(query).collect::<String>());
    Arc::new(dunlin_query::compile(&text, &Default::default()).unwrap().definition())
}

pub fn record(control: Control) -> Arc<Record> {
    Arc::new(Record { offset: 0, stamp: 0, body: Body::Control(Arc::new(control)) })
}

/// The writer of `main` tells of a record.
pub fn apply(view: &mut ClusterView, control: Control) {
    let after_revision = view.feeds.revision(FeedId::MAIN);
    let record = Arc::new(Record { offset: after_revision, ..(*record(control)).clone() });
    let sync = RegistrySync::Records { after_revision, records: vec![record] };
    view.feeds.on_registry(PeerId(1), FeedId::MAIN, sync, &mut Effects::default());
}

pub fn apply_edit(view: &mut ClusterView, edit: &Edit) {
    apply(view, view.feeds.main().reconcile(&"app".into(), edit, FeedId::MAIN).unwrap());
}

/// Starts the app of [`definition`], which peer 1 has received.
pub fn start_units(view: &mut ClusterView, count: usize) -> Vec<UnitId> {
    let version = Version { counter: 1, peer: PeerId(1) };
    apply_edit(view, &Edit { version, definition: Some(definition(count)), options: Default::default() });
    view.feeds.live_units().collect()
}

/// One event of stream `In`.
pub fn sending() -> Sending {
    let schema = Arc::new(Schema::new(StreamName::shared("In"), &[("n", Type::Int)]));
    let mut events = EventsBuilder::default();
    events.push(&schema, 0, &[Value::Int(1).into()]).unwrap();
    Sending { shares: vec![(FeedId::MAIN_NAME.into(), events.finish())], producer: None, may_spool: true }
}
