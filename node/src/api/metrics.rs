//! `/metrics`, in the OpenMetrics text format. Only a few queries have series of their own, so the number of series
//! does not grow with that of the queries.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{Request as HttpRequest, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};

use super::problem::Problem;
use super::{Answer, Shared, ask, off_thread};
use crate::connect::ConnectorStats;
use crate::peer::request::Request;
use crate::peer::status::{FeedStatus, PeerStatus, QueryStatus, ranked};

/// How many queries each ranking has.
const RANKED: usize = 10;
/// The list waits for the writers, and a scrape must not fail just when one is cut off.
const QUERIES_PATIENCE: Duration = Duration::from_secs(5);

/// By app and query.
type ResultCounts = foldhash::HashMap<(Arc<str>, Arc<str>), u64>;

#[derive(Default)]
pub(super) struct Counters {
    pub committed_events: AtomicU64,
    pub spooled_events: AtomicU64,
    pub rejected_rows: AtomicU64,
    pub delivered_events: AtomicU64,
    /// By the first digit of the status.
    responses: [AtomicU64; 6],
    /// As of the last scrape.
    results: Mutex<ResultCounts>,
}

pub(super) async fn count(State(api): Shared, request: HttpRequest, next: Next) -> Response {
    let response = next.run(request).await;
    if let Some(counter) = api.counters.responses.get(usize::from(response.status().as_u16() / 100)) {
        counter.fetch_add(1, Ordering::Relaxed);
    }
    response
}

/// Figures for Prometheus
#[utoipa::path(
    get, path = "/metrics", operation_id = "metrics",
    responses(
        (status = 200, description = "The text format", body = String, content_type = "application/openmetrics-text"),
    ),
)]
pub(super) async fn get(State(api): Shared) -> Answer {
    let mut scrape = Scrape(Registry::with_prefix("dunlin"));
    scrape.0.register("ready", "Whether this peer takes requests", gauge(api.peer.is_ready().into()));
    scrape.requests(&api.counters);
    let help = "How long each stage between an event and its result takes at this peer";
    scrape.family("stage_seconds", help, "stage", api.peer.stages.histograms());
    scrape.connectors(&api.stats);
    // A peer that has not joined yet still answers, with its own figures.
    if let Ok(cluster) = ask!(api, Request::Cluster, Cluster) {
        scrape.peers(&cluster.peers);
        scrape.feeds(&cluster.feeds);
        let queries = tokio::time::timeout(QUERIES_PATIENCE, super::cluster::all_queries(&api, None)).await;
        if let Ok(Ok(queries)) = queries {
            let api = api.clone();
            let rank = move |_: &_| {
                scrape.queries(
                    &queries,
                    &mut api.counters.results.lock().unwrap_or_else(PoisonError::into_inner),
                );
                scrape
            };
            scrape = off_thread(rank).await?;
        }
    }
    if let Ok(busiest) = ask!(api, Request::Busiest(RANKED), Busiest) {
        let shares = busiest.iter().map(|(name, cores)| (&**name, ConstGauge::new(f64::from(*cores))));
        scrape.family(
            "query_cores",
            "Of this node's queries that cost most, as estimated from their work",
            "query",
            shares,
        );
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &scrape.0).map_err(Problem::internal)?;
    Ok(([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

fn counter(total: &AtomicU64) -> ConstCounter<u64> {
    ConstCounter::new(total.load(Ordering::Relaxed))
}

fn gauge(value: u64) -> ConstGauge<i64> {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

/// The first few by a figure, with their names.
fn leading(queries: &[QueryStatus], figure: impl Fn(&QueryStatus) -> u64) -> Vec<(String, &QueryStatus)> {
    let first = ranked(queries, RANKED, |query| figure(query));
    first.into_iter().map(|query| (format!("{}/{}", query.app, query.name), query)).collect()
}

/// The figures at one moment. They are registered anew for each request, so that a peer or a feed that has gone
/// leaves no series behind. The library adds `_total` to the names of counters.
struct Scrape(Registry);

impl Scrape {
    fn requests(&mut self, counters: &Counters) {
        let taken = [
            ("committed", counter(&counters.committed_events)),
            ("spooled", counter(&counters.spooled_events)),
        ];
        self.family("events_taken", "Events that this peer has taken", "state", taken);
        self.0.register("rows_rejected", "Rows that it could not read", counter(&counters.rejected_rows));
        self.0.register(
            "events_delivered",
            "Events that it has sent to readers",
            counter(&counters.delivered_events),
        );
        let classes =
            [("2xx", 2), ("4xx", 4), ("5xx", 5)].map(|(name, at)| (name, counter(&counters.responses[at])));
        self.family("http_responses", "Its HTTP responses", "status", classes);
    }

    fn connectors(&mut self, stats: &ConnectorStats) {
        let (totals, (all, retrying)) = (&stats.totals, stats.connector_counts());
        let states =
            [("running", all - retrying), ("retrying", retrying)].map(|(name, n)| (name, gauge(n as u64)));
        self.family("connectors", "The sources and sinks that this node serves", "state", states);
        let events = [("source", counter(&totals.taken)), ("sink", counter(&totals.delivered))];
        self.family("connector_events", "Events that they have taken or delivered", "role", events);
        self.0.register(
            "connector_faults",
            "Messages that they have sent to a fault stream",
            counter(&totals.faults),
        );
        self.0.register("connector_failures", "Their attempts that have failed", counter(&totals.failures));
    }

    fn peers(&mut self, peers: &[PeerStatus]) {
        let counts =
            |of: fn(&PeerStatus) -> u64| peers.iter().map(move |peer| (&*peer.name, gauge(of(peer))));
        let ratios = |of: fn(&PeerStatus) -> f64| {
            peers.iter().map(move |peer| (&*peer.name, ConstGauge::new(of(peer))))
        };
        self.family(
            "peer_alive",
            "Whether this peer hears that one",
            "peer",
            counts(|peer| peer.alive.into()),
        );
        let (load, memory) = (ratios(|peer| peer.load), ratios(|peer| peer.memory));
        self.family("peer_load_ratio", "The share in use of the CPU that it may use", "peer", load);
        self.family("peer_memory_ratio", "The share in use of the memory that it may use", "peer", memory);
        self.family("peer_queries", "The queries that it owns", "peer", counts(|peer| peer.queries as u64));
        self.family("peer_lag_offsets", "What its queries have yet to read", "peer", counts(|peer| peer.lag));
    }

    fn feeds(&mut self, feeds: &[FeedStatus]) {
        let mut per_feed = |name, help, value: fn(&FeedStatus) -> Option<u64>| {
            let samples = feeds.iter().filter_map(|feed| Some((&*feed.name, gauge(value(feed)?))));
            self.family(name, help, "feed", samples);
        };
        per_feed("feed_protected", "Whether it survives the loss of any one peer", |feed| {
            Some(feed.protected.into())
        });
        per_feed("feed_keepers", "The peers that store it", |feed| Some(feed.keepers.len() as u64));
        per_feed("feed_spooled_events", "Events in this peer's spool", |feed| Some(feed.spooled));
        per_feed("feed_start_offset", "The oldest offset that is retained", |feed| feed.start);
        per_feed("feed_end_offset", "The offset of the next record", |feed| feed.end);
    }

    fn queries(&mut self, queries: &[QueryStatus], last_results: &mut ResultCounts) {
        let count =
            |state| (state, gauge(queries.iter().filter(|query| query.state == state).count() as u64));
        self.family(
            "queries",
            "The cluster's queries and connectors",
            "state",
            QueryStatus::STATES.map(count),
        );

        let key = |query: &QueryStatus| (query.app.clone(), query.name.clone());
        let new_results = |query: &QueryStatus| {
            let (results, last) = (query.results.unwrap_or(0), last_results.get(&key(query)).unwrap_or(&0));
            // An edit starts the count again.
            results.checked_sub(*last).unwrap_or(results)
        };
        let noisiest = leading(queries, new_results);
        let totals = noisiest.iter().map(|(name, it)| (&**name, ConstCounter::new(it.results.unwrap_or(0))));
        self.family(
            "query_results",
            "Of the queries that have given most since the last scrape",
            "query",
            totals,
        );
        *last_results = queries.iter().filter_map(|query| Some((key(query), query.results?))).collect();

        let mut ranking = |name, help, figure: fn(&QueryStatus) -> u64| {
            let first = leading(queries, figure);
            self.family(name, help, "query", first.iter().map(|(name, it)| (&**name, gauge(figure(it)))));
        };
        ranking("query_state_bytes", "Of the queries that keep most", |query| query.bytes.unwrap_or(0));
        ranking("query_lag_offsets", "Of the queries that are furthest behind", |query| {
            if query.connector.is_some() { 0 } else { query.lag }
        });
    }

    fn family<'a, M: Metric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        samples: impl IntoIterator<Item = (&'a str, M)>,
    ) {
        let samples = samples.into_iter().map(|(value, metric)| (value.to_owned(), metric)).collect();
        self.0.register(name, help, Labelled { label, samples });
    }
}

/// One metric for each value of a label. Unlike the library's `Family`, it takes fixed values and keeps their order.
#[derive(Debug)]
struct Labelled<M> {
    label: &'static str,
    samples: Vec<(String, M)>,
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Labelled<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        for (value, metric) in &self.samples {
            metric.encode(encoder.encode_family(&[(self.label, &**value)])?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
