//! The delay from an event to its result. It counts from when the event was due to be sent, so a stall that
//! holds up the sender counts in full.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use dunlin::client::{Client, Operate, Producer, Reading, Subscription};
use dunlin_protocol::{Cell, Events, EventsBuilder, NO_TIME, Schema, Timestamp, Value};
use serde::Deserialize;

use super::throughput::{ALERTS, cluster_with, cpu_time};
use super::{Report, percentile};
use crate::real::{PATIENCE, Peers};

const MAX_SAMPLES: usize = 1 << 20;

/// The workload's own times advance by a millisecond every ten events.
const EVENTS_PER_TS: usize = 10;
pub const LOAD_BATCH_EVENTS: usize = 100;
pub const LOAD_INTERVAL: Duration = Duration::from_millis(1);
pub const LOAD_BATCHES: usize = 12_000;
pub const WARM_UP_BATCHES: usize = 2_000;
/// Enough that the sending of one batch need not wait for the commit of another.
pub const SENDERS: usize = 16;

const STATE_ROWS: i64 = 100_000;
const ROW_BYTES: usize = 1_000;
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
const PROBES_PER_PHASE: usize = 1_600;

/// Each result's `ts` with the time of its arrival, until the cluster is gone.
pub fn listen(client: Client, stream: &str) -> anyhow::Result<Receiver<(Timestamp, Instant)>> {
    #[derive(Deserialize)]
    struct Line {
        ts: Timestamp,
    }
    let reading = Reading::live(None, stream);
    let (mut subscription, (sender, arrivals)) =
        (Subscription::open(client, reading)?, sync_channel(MAX_SAMPLES));
    std::thread::spawn(move || -> anyhow::Result<()> {
        while let Some(lines) = subscription.next_lines()? {
            let now = Instant::now();
            for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
                sender.send((line?.ts, now))?;
            }
        }
        Ok(())
    });
    Ok(arrivals)
}

pub fn sleep_until(due: Instant) {
    std::thread::sleep(due.saturating_duration_since(Instant::now()));
}

pub fn under_load(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let (cluster, client) = cluster_with(peers, &ALERTS)?;
    let batches: Vec<_> =
        ALERTS.events().batches(LOAD_BATCHES * LOAD_BATCH_EVENTS, LOAD_BATCH_EVENTS).collect();
    let (arrivals, used, began) = (listen(client, "Alerts")?, cpu_time(&cluster)?, Instant::now());
    let due = |batch: usize| began + LOAD_INTERVAL * batch as u32;
    let writer = &cluster.nodes[cluster.resolve(&[crate::scenario::Who::Writer])?[0]].process;
    super::throughput::in_parallel(SENDERS, |sender| {
        let mut producer = Producer::new(writer.client()?, false)?;
        for (number, batch) in batches.iter().enumerate().skip(sender).step_by(SENDERS) {
            sleep_until(due(number));
            producer.send(batch)?;
        }
        Ok(())
    })?;
    let cores = (cpu_time(&cluster)? - used).div_duration_f64(LOAD_INTERVAL * LOAD_BATCHES as u32);
    let first_ts = batches[0].batches()[0].ts()[0];
    let results = std::iter::from_fn(|| arrivals.recv_timeout(Duration::from_secs(1)).ok());
    let by_batch = results.map(|(ts, at)| ((ts - first_ts) as usize * EVENTS_PER_TS / LOAD_BATCH_EVENTS, at));
    let delays: Vec<_> =
        by_batch.filter(|&(batch, _)| batch >= WARM_UP_BATCHES).map(|(batch, at)| at - due(batch)).collect();
    let [median, high, worst] = [0.5, 0.99, 1.0].map(|share| percentile(&delays, share));
    let count = delays.len();
    report(format!(
        "at 100,000 events/s of alerts: p50 {median:.1?}, p99 {high:.1?}, worst {worst:.1?} of {count} results; \
         the peers use {cores:.2} cores"
    ))
}

/// Rows of distinct text, which no dictionary can shrink.
fn wide_rows(schema: &Arc<Schema>, count: i64, rng: &mut fastrand::Rng) -> anyhow::Result<Events> {
    let mut builder = EventsBuilder::default();
    for _ in 0..count {
        let text: String = (0..ROW_BYTES).map(|_| rng.alphanumeric()).collect();
        builder.push(schema, NO_TIME, &[Cell::Value(Value::from(&*text))])?;
    }
    Ok(builder.finish())
}

/// Each probe pushes one row out of a full window, and so has one result.
pub fn of_a_move(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let cluster = peers.start(3, &[])?;
    let client = cluster.client()?;
    let text = format!(
        "define stream Wide (text string);
         @info(name='q') from Wide#window.length({STATE_ROWS}) select text insert expired events into Old;"
    );
    client.submit("large", &text)?;
    let (schema, mut rng) =
        (client.streams()?.pop().context("the stream is missing")?, fastrand::Rng::with_seed(1));
    let mut producer = Producer::new(client.clone(), false)?;
    for _ in 0..STATE_ROWS / 1_000 {
        producer.send(&wide_rows(&schema, 1_000, &mut rng)?)?;
    }
    client.settle("Old")?;
    let arrivals = listen(client.clone(), "Old")?;
    let mut phase = || -> anyhow::Result<Vec<Duration>> {
        let began = Instant::now();
        let dues: Vec<_> = (0..PROBES_PER_PHASE).map(|probe| began + PROBE_INTERVAL * probe as u32).collect();
        let mut waiting = &dues[..];
        while let Some(&first) = waiting.first() {
            sleep_until(first);
            // Those that fell due during the last commit go together.
            let count = waiting.partition_point(|&due| due <= Instant::now());
            producer.send(&wide_rows(&schema, count as i64, &mut rng)?)?;
            waiting = &waiting[count..];
        }
        dues.iter().map(|&due| Ok(arrivals.recv_timeout(PATIENCE)?.1 - due)).collect()
    };
    let describe = |delays: &[Duration]| {
        format!("p50 {:.1?}, worst {:.1?}", percentile(delays, 0.5), percentile(delays, 1.0))
    };
    report(format!("results of a unit with 100 MB of state, left alone: {}", describe(&phase()?)))?;

    let owner = client.queries()?.pop().and_then(|query| query.owner);
    let target =
        cluster.up().map(|node| &node.process.name).filter(|&name| Some(name) != owner.as_ref()).last();
    let target = target.context("there is no other node")?;
    let (delays, took) = std::thread::scope(|scope| {
        let began = Instant::now();
        let mover = scope.spawn(move || client.move_query("large", "q", target).map(|()| began.elapsed()));
        let mut delays = phase()?;
        while !mover.is_finished() {
            delays.extend(phase()?);
        }
        anyhow::Ok((delays, mover.join().ok().context("the move panicked")??))
    })?;
    report(format!("around its move, which took {took:.2?}: {}", describe(&delays)))
}
