//! Sources and sinks.
//!
//! A connector is a unit, so it is placed, moved, adopted and paused like any other. Its owner serves it here, on
//! a thread separate from the peer's and the engine's. Its position is kept in the log ([`position`]), which is what
//! lets any other node go on from there. [`source`] and [`sink`] are the same for every kind of endpoint.

mod decode;
mod encode;
mod faults;
mod file;
mod http;
mod kafka;
mod message;
mod mqtt;
mod nats;
mod permits;
pub mod position;
mod properties;
mod registry;
mod schemas;
mod sink;
mod source;
mod stats;
mod syslog;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context as _;
pub use decode::read_options;
use dunlin_protocol::{ClusterId, FeedId, UnitId};
use dunlin_query::Prelude;
use dunlin_query::connector::{Connector, Endpoint, Mapping};
pub use permits::{PermitFlags, Permits};
pub use sink::LOG_SINK_TARGET;
pub use stats::ConnectorStats;
use stats::{Backoff, Monitor};
use tokio::task::JoinHandle;
use watch::FeedWatch;

use crate::peer::request::{Duty, Reply, Request};
use crate::runner::Assignment;
use crate::shell::handle::PeerHandle;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The timeout of one exchange with another system.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a connector's task works with.
struct Context {
    peer: PeerHandle,
    cluster: ClusterId,
    assignment: Assignment,
    connector: Connector,
    permits: Arc<Permits>,
    monitor: Arc<Monitor>,
    feed: Arc<FeedWatch>,
    producer: kafka::ProducerState,
}

impl Context {
    fn name(&self) -> String {
        format!("{}/{}", self.assignment.start.app, self.connector.name)
    }
}

/// A task that ends when this is dropped.
struct Task<T = ()>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn in_time<T, E: Into<anyhow::Error>>(
    exchange: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, exchange).await;
    outcome.ok().with_context(|| format!("no answer came in {PATIENCE:?}"))?.map_err(Into::into)
}

/// Serves the connectors that the peer owns, for as long as the process lives.
pub fn start(peer: PeerHandle, permits: Arc<Permits>, stats: Arc<ConnectorStats>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = move || runtime.block_on(supervise(peer, permits, stats));
    std::thread::Builder::new().name("connectors".into()).spawn(serve)?;
    Ok(())
}

async fn supervise(peer: PeerHandle, permits: Arc<Permits>, stats: Arc<ConnectorStats>) {
    let mut tasks = BTreeMap::<UnitId, (u64, Task)>::new();
    let mut watches = BTreeMap::<(FeedId, u64), (Arc<FeedWatch>, Task)>::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Ok(Reply::Duties(duties)) = peer.ask(Request::Post(stats.connector_report())).await else {
            continue;
        };
        let eras: BTreeMap<_, _> = duties.iter().map(|duty| (duty.assignment.id, duty.era)).collect();
        // A task ends by itself only if a library has panicked.
        tasks.retain(|unit, (era, task)| eras.get(unit) == Some(era) && !task.0.is_finished());
        stats.keep_monitors(|unit| eras.contains_key(&unit));
        // This map and the watch's own task hold one each.
        watches.retain(|_, (watch, _)| Arc::strong_count(watch) > 2);
        // The connectors of an app follow each other, and share its prelude.
        let mut prelude = None;
        for Duty { cluster, assignment, era, commit, crowd } in duties {
            let (feed, _) = watches.entry((assignment.id.feed(), era)).or_insert_with(|| {
                let watch = Arc::new(FeedWatch::default());
                (watch.clone(), Task::spawn(watch.run(peer.clone())))
            });
            feed.commit.store(commit, Ordering::Relaxed);
            feed.crowd.store(crowd, Ordering::Relaxed);
            let monitor = stats.monitor(&assignment);
            monitor.note_commit(commit);
            tasks.entry(assignment.id).or_insert_with(|| {
                let start = &assignment.start;
                prelude.take_if(|(parsed, _)| !Arc::ptr_eq(parsed, start));
                let (_, prelude) = prelude.get_or_insert_with(|| {
                    (
                        start.clone(),
                        Prelude::with_settings(&start.app, &start.prelude, permits.settings.clone()).ok(),
                    )
                });
                let connector =
                    prelude.as_ref().and_then(|prelude| prelude.connector(&assignment.spec).cloned());
                let (peer, permits, feed) = (peer.clone(), permits.clone(), feed.clone());
                let context = connector.map(|connector| Context {
                    peer,
                    cluster,
                    assignment,
                    connector,
                    permits,
                    monitor,
                    feed,
                    producer: Default::default(),
                });
                (era, Task::spawn(serve(context.map(Arc::new))))
            });
        }
    }
}

async fn serve(context: Option<Arc<Context>>) {
    // The runner declines a unit whose connector cannot be found, with the cause.
    let Some(context) = context else { return std::future::pending().await };
    context.monitor.describe(describe(&context.connector));
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = match &context.connector.mapping {
            // It cannot tell which position is its own, and saving another would let that be trimmed.
            _ if let Endpoint::Unresolved { cause } = &context.connector.endpoint => {
                Err(anyhow::anyhow!("{cause}"))
            }
            Mapping::Source(_) => source::run(&context).await,
            Mapping::Sink(map) => sink::run(&context, map).await,
        };
        tokio::time::sleep(backoff.after(&error, &context.monitor)).await;
    }
}

pub fn describe(connector: &Connector) -> String {
    let endpoint = &connector.endpoint;
    let servers: Vec<_> = endpoint.servers().iter().map(ToString::to_string).collect();
    let place = match endpoint {
        Endpoint::Kafka(kafka) => {
            format!("Kafka topic {} at {}", kafka.topics(), servers.join(", "))
        }
        Endpoint::Mqtt(mqtt) => format!("MQTT topic {} at {}", mqtt.topic, mqtt.server),
        Endpoint::Http(http) => http.url.to_string(),
        Endpoint::Syslog(syslog) => {
            format!("syslog on {} {}", if syslog.is_tcp { "TCP" } else { "UDP" }, syslog.address)
        }
        _ if servers.is_empty() => endpoint.to_string(),
        _ => format!("{endpoint} at {}", servers.join(", ")),
    };
    let stream = &connector.stream.stream.name;
    match &connector.mapping {
        _ if let Endpoint::Unresolved { cause } = endpoint => {
            format!("is checked further when it is submitted: {cause}")
        }
        Mapping::Source(map) => format!("reads {stream} as {} from {place}", map.format.name()),
        Mapping::Sink(map) => format!("writes {stream} as {} to {place}", map.format_name()),
    }
}
