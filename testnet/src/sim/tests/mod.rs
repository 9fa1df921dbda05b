mod distribution;
mod edits;
mod gossip;
mod limits;
mod paging;
mod pipeline;
mod random;
mod released;
mod sharing;
mod storage;
mod stories;
mod tables;
mod upgrades;
mod versions;

use std::sync::Arc;

use dunlin::peer::config::PeerConfig;
use dunlin::peer::request::{Refusal, Reply, Request, Sent};
use dunlin::peer::status::{ClusterStatus, QueryStatus};
use dunlin_protocol::{Events, EventsBuilder, FeedId, Page, ReadFrom, Schema, StreamName, Type, Value};

use super::apps::Traffic;
use super::operations::submission_of;
use super::world::World;
use super::{host, script};

const COUNT: &str =
    "define stream In (n int); @info(name='q') from In select count() as seen insert into Out;";

/// Started, with no app and no traffic.
fn cluster_of(nodes: usize, configure: impl FnOnce(&mut PeerConfig)) -> World {
    let mut template = PeerConfig::new(host::address(0));
    configure(&mut template);
    let mut world = World::new(fastrand::Rng::with_seed(1), nodes, template, Traffic::random());
    world.checks_invariants = true;
    (0..nodes).for_each(|host| world.start(host).unwrap());
    world.until(|world| world.peers().all(|peer| peer.is_ready()) && (nodes < 3 || world.is_protected()));
    world
}

fn cluster(nodes: usize) -> World {
    cluster_of(nodes, |_| {})
}

impl World {
    fn steps(&mut self, steps: &[&str]) {
        steps.iter().for_each(|step| script::act(self, &step.parse().unwrap()).expect(step));
    }

    #[track_caller]
    fn until(&mut self, mut is_met: impl FnMut(&mut World) -> bool) {
        self.wait_until(60_000, |world| (!is_met(world)).then(|| "the condition is not met".into())).unwrap();
    }

    fn request(&mut self, host: usize, request: Request) -> Result<Reply, Refusal> {
        self.await_reply(host, request).unwrap()
    }

    fn submit_text(&mut self, host: usize, app: &str, text: &str) -> Result<Reply, Refusal> {
        self.request(host, submission_of(app, text, false).unwrap())
    }

    /// Sends so many events to stream `In`.
    fn send(&mut self, host: usize, count: i32) -> Result<Sent, Refusal> {
        match self
            .request(host, Request::Send { events: numbered(count), producer: None, may_spool: true })?
        {
            Reply::Sent(sent) => Ok(sent),
            other => panic!("{other:?}"),
        }
    }

    fn page(&mut self, host: usize, request: Request) -> Page {
        let Ok(Reply::Page(page)) = self.request(host, request) else { panic!("no page") };
        page
    }

    /// The first column of an app's stream `Out`, once the queries have caught up.
    fn results(&mut self, app: &str) -> Vec<i64> {
        self.until(|world| world.disagreement().is_none());
        let (end, host) = (self.settle().unwrap(), self.active_hosts()[0]);
        let (mut from, mut numbers) = (ReadFrom::Start, Vec::new());
        while !matches!(from, ReadFrom::At(offset) if offset >= end) {
            let page =
                self.page(host, Request::Read { stream: StreamName::of_app(app, "Out"), from, wait: false });
            numbers.extend(numbers_of(&page));
            from = ReadFrom::At(page.next);
        }
        numbers
    }

    fn tentative(&mut self, host: usize, app: &str) -> Vec<i64> {
        let request =
            Request::Tentative { stream: StreamName::of_app(app, "Out"), from: ReadFrom::Start, wait: true };
        numbers_of(&self.page(host, request))
    }

    fn status(&mut self, host: usize) -> ClusterStatus {
        let Ok(Reply::Cluster(status)) = self.request(host, Request::Cluster) else { panic!("no status") };
        status
    }

    fn warns(&mut self, host: usize, words: &str) -> bool {
        self.status(host).warnings.iter().any(|warning| warning.contains(words))
    }

    fn queries(&mut self, host: usize) -> Vec<QueryStatus> {
        let (mut queries, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let Ok(Reply::Queries(page)) = self.request(host, Request::Queries { app: None, from }) else {
                panic!("no queries")
            };
            queries.extend(page.items);
            next = page.next;
        }
        queries.sort_by(|a, b| a.app.cmp(&b.app));
        queries
    }

    fn apps(&mut self, host: usize) -> Vec<dunlin::peer::status::AppStatus> {
        let (mut apps, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let Ok(Reply::Apps(page)) = self.request(host, Request::Apps { from }) else { panic!("no apps") };
            apps.extend(page.items);
            next = page.next;
        }
        apps.sort_by(|a, b| a.name.cmp(&b.name));
        apps
    }
}

/// Events of stream `In`.
fn numbered(count: i32) -> Events {
    let schema = Arc::new(Schema::new(StreamName::shared("In"), &[("n", Type::Int)]));
    let mut events = EventsBuilder::default();
    (0..count).for_each(|n| events.push(&schema, 0, &[Value::Int(n).into()]).unwrap());
    events.finish()
}

fn numbers_of(page: &Page) -> Vec<i64> {
    let rows = page.slices.iter().flat_map(|slice| (0..slice.batch.len()).map(|row| slice.batch.row(row)));
    let number = |row: Vec<Value>| match row[0] {
        Value::Long(number) => number,
        Value::Int(number) => number.into(),
        _ => panic!("{row:?}"),
    };
    rows.map(number).collect()
}
