//! A source that counts upwards, served by whichever node owns it, with the connectors' own code for positions.
//!
//! However it is moved, and whichever nodes serve it at once, the log must hold each number once, and in order.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::ensure;
use dunlin::connect::position::{FeedAccess, PositionLog};
use dunlin::peer::request::{Duty, Refusal, RefusalKind, Reply, Request};
use dunlin_cluster::log::{Body, Record};
use dunlin_protocol::{Schema, UnitId, Value};
use dunlin_query::Prelude;
use dunlin_query::connector::Connector;

use super::clients::Errand;
use super::world::World;

pub(super) const APP: &str = "@source(type='file', file.uri='/numbers') define stream Numbers (n long);";
const POLL_MS: u64 = 200;

#[derive(Default)]
pub(super) struct Sources {
    pub is_on: bool,
    /// How many numbers the log has been seen to hold.
    pub counted: i64,
    /// By host, its life, and the unit.
    tasks: BTreeMap<(usize, u32, UnitId), Task>,
    poll_at_ms: u64,
}

struct Task {
    link: Arc<Link>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

pub(super) struct Link {
    unit: UnitId,
    connector: Connector,
    began: Instant,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    now_ms: u64,
    /// Whether the source has further numbers.
    is_flowing: bool,
    request: Option<Request>,
    reply: Option<Result<Reply, Refusal>>,
}

impl Link {
    fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox.lock().expect("a panic ends the run")
    }

    /// None is a connection that broke.
    pub fn deliver(&self, reply: Option<Result<Reply, Refusal>>) {
        self.mailbox().reply =
            reply.or(Some(Err(RefusalKind::Unavailable.because("the peer is down", "wait"))));
    }

    async fn wait_for<T>(&self, mut take: impl FnMut(&mut Mailbox) -> Option<T>) -> T {
        std::future::poll_fn(|_| take(&mut self.mailbox()).map_or(Poll::Pending, Poll::Ready)).await
    }

    async fn sleep(&self, duration_ms: u64) {
        let until_ms = self.mailbox().now_ms + duration_ms;
        self.wait_for(|mailbox| (mailbox.now_ms >= until_ms).then_some(())).await;
    }
}

impl FeedAccess for Link {
    fn unit(&self) -> UnitId {
        self.unit
    }

    fn schema(&self) -> &Arc<Schema> {
        &self.connector.positions
    }

    fn now(&self) -> Instant {
        self.began + Duration::from_millis(self.mailbox().now_ms)
    }

    async fn ask(&self, request: Request) -> Result<Reply, Refusal> {
        self.mailbox().request = Some(request);
        self.wait_for(|mailbox| mailbox.reply.take()).await
    }
}

async fn serve(link: &Arc<Link>, rng: &mut fastrand::Rng) -> anyhow::Result<()> {
    let mut positions =
        PositionLog::open(link, ("source", "numbers".into()), "0".into(), rng.i64(..)).await?;
    loop {
        positions.release_before(positions.offset()).await?;
        link.wait_for(|mailbox| mailbox.is_flowing.then_some(())).await;
        // Two nodes cut their batches differently.
        let first: i64 = positions.position().parse()?;
        let end = first + rng.i64(1..5);
        let mut events = positions.begin(&end.to_string())?;
        (first..end).try_for_each(|n| events.push(&link.connector.stream, n, &[Value::Long(n).into()]))?;
        positions.commit(end.to_string(), events.finish()).await?;
        link.sleep(rng.u64(..200)).await;
    }
}

impl Sources {
    /// Takes each record of the logs once, in order.
    pub fn check(&mut self, record: &Record) -> anyhow::Result<()> {
        let Body::Input(input) = &record.body else { return Ok(()) };
        for batch in input.events.batches().iter().filter(|batch| *batch.schema().stream.name == *"Numbers") {
            for row in (0..batch.len()).map(|row| batch.row(row)) {
                ensure!(
                    row == [Value::Long(self.counted)],
                    "the source gave {row:?} in place of {}",
                    self.counted
                );
                self.counted += 1;
            }
        }
        Ok(())
    }
}

impl World {
    pub fn drive_sources(&mut self) {
        if self.sources.is_on && self.now_ms >= self.sources.poll_at_ms {
            self.sources.poll_at_ms = self.now_ms + POLL_MS;
            for host in self.active_hosts() {
                self.ask(host, Request::Post(Default::default()), Errand::Duties);
            }
        }
        self.sources.tasks.retain(|&(host, life, _), _| self.hosts[host].life == life);
        let mut requests = Vec::new();
        for (&(host, ..), Task { link, future }) in &mut self.sources.tasks {
            if self.hosts[host].active().is_some() {
                link.mailbox().now_ms = self.now_ms;
                link.mailbox().is_flowing = self.clients.is_sending;
                _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                requests.extend(link.mailbox().request.take().map(|request| (host, request, link.clone())));
            }
        }
        for (host, request, link) in requests {
            self.ask(host, request, Errand::Source(link));
        }
    }

    pub fn on_duties(&mut self, host: usize, duties: &[Duty]) {
        let life = self.hosts[host].life;
        self.sources
            .tasks
            .retain(|&(at, _, unit), _| at != host || duties.iter().any(|it| it.assignment.id == unit));
        for Duty { assignment, .. } in duties {
            let prelude = || Prelude::parse(&assignment.start.app, &assignment.start.prelude).ok();
            if !self.sources.tasks.contains_key(&(host, life, assignment.id))
                && let Some(connector) =
                    prelude().and_then(|prelude| prelude.connector(&assignment.spec).cloned())
            {
                let link = Arc::new(Link {
                    unit: assignment.id,
                    connector,
                    began: Instant::now(),
                    mailbox: Mutex::default(),
                });
                let (own, mut rng) = (link.clone(), self.rng.fork());
                let future = Box::pin(async move {
                    while serve(&own, &mut rng).await.is_err() {
                        own.sleep(POLL_MS).await;
                    }
                });
                self.sources.tasks.insert((host, life, assignment.id), Task { link, future });
            }
        }
    }
}
