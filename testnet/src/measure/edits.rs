//! What one app costs beside many others, and what idle sinks cost.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use dunlin::cli::terminal::grouped;
use dunlin::client::{Client, Operate, Producer};
use dunlin_protocol::{EventsBuilder, Value};

use super::footprint::usage;
use super::{Peers, Report, percentile};
use crate::real::Cluster;

const INSTALLED: [usize; 2] = [1_000, 50_000];
const IN_FLIGHT: [usize; 2] = [1, 64];
const EDITED: usize = 1_024;
/// A binary that takes longer than this to install the apps is measured with as many as it has by then.
const INSTALL_LIMIT: Duration = Duration::from_secs(120);
const SINKS: usize = 1_000;
const IDLE: Duration = Duration::from_secs(20);

/// The text of the nth app in the given version.
type Shape = fn(usize, usize) -> String;

const SHAPES: [(&str, Shape); 2] = [
    ("on one stream", |n, version| {
        format!("define stream S (v int); from S[v > {n}{version}] insert into O;")
    }),
    ("with streams of their own", |n, version| {
        format!(
            "define stream I{n} (v int); define stream O{n} (v int); from I{n}[v > {version}] insert into O{n};"
        )
    }),
];

/// Calls `request` with each number below `count`, on so many threads. Returns how many calls there was time for.
pub(super) fn in_parallel(
    cluster: &Cluster,
    (threads, count): (usize, usize),
    request: impl Fn(&Client, usize) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<usize> {
    let (next, began) = (AtomicUsize::new(0), Instant::now());
    let work = |client: Client| {
        let numbers = std::iter::from_fn(|| {
            (began.elapsed() < INSTALL_LIMIT).then(|| next.fetch_add(1, Ordering::Relaxed))
        });
        numbers.take_while(|&number| number < count).try_for_each(|number| {
            dunlin::signals::check()?;
            request(&client, number)
        })
    };
    let clients = (0..threads).map(|_| cluster.client()).collect::<Result<Vec<_>, _>>()?;
    std::thread::scope(|scope| {
        let threads: Vec<_> = clients.into_iter().map(|client| scope.spawn(|| work(client))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client does not panic"))
    })?;
    Ok(next.into_inner().min(count))
}

pub(super) fn cpu_time(cluster: &Cluster) -> anyhow::Result<Duration> {
    cluster.nodes.iter().map(|node| Ok(usage(&node.process)?.0)).sum()
}

/// Sends an event that no query matches every 20 ms until `is_done`, and returns how long each took to commit.
fn trickle(client: Client, is_done: &AtomicBool) -> anyhow::Result<Vec<Duration>> {
    let (schema, mut times) = (client.stream("S")?, Vec::new());
    let mut producer = Producer::new(client, false)?;
    while !is_done.load(Ordering::Relaxed) {
        let (mut events, began) = (EventsBuilder::default(), Instant::now());
        events.push(&schema, 0, &[Value::Int(-1).into()])?;
        producer.send(&events.finish())?;
        times.push(began.elapsed());
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(times)
}

/// The peers' CPU time for creating, editing, reading and removing an app.
fn costs(cluster: &Cluster, shape: Shape, threads: usize, first: usize) -> anyhow::Result<String> {
    let mut figures = Vec::new();
    for (step, verb) in ["create", "edit", "read", "remove"].into_iter().enumerate() {
        let before = cpu_time(cluster)?;
        let count = in_parallel(cluster, (threads, EDITED), |client, number| {
            let (app, text) = (format!("a{}", first + number), shape(first + number, step));
            match verb {
                "read" => drop(client.get_bytes(&format!("/v1/apps/{app}"))?),
                "remove" => drop(client.remove(&app)?),
                _ => drop(client.submit(&app, &text)?),
            }
            Ok(())
        })?;
        figures.push(format!(
            "{verb} {:.2} ms",
            1e3 * (cpu_time(cluster)? - before).as_secs_f64() / count as f64
        ));
    }
    Ok(figures.join(", "))
}

pub(super) fn edits(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    report("one peer's CPU time for a request about one app, while 50 events a second arrive".into())?;
    for (name, shape) in SHAPES {
        let (cluster, mut installed, mut unused) = (peers.start(1, &[])?, 0, INSTALLED[1]);
        cluster.client()?.submit("events", "define stream S (v int);")?;
        for wanted in INSTALLED {
            installed += in_parallel(&cluster, (IN_FLIGHT[1], wanted - installed), |client, number| {
                Ok(client
                    .submit(&format!("a{}", installed + number), &shape(installed + number, 0))
                    .map(drop)?)
            })?;
            for threads in IN_FLIGHT {
                let (is_done, client) = (AtomicBool::new(false), cluster.client()?);
                let (costs, times) = std::thread::scope(|scope| {
                    let sender = scope.spawn(|| trickle(client, &is_done));
                    let costs = costs(&cluster, shape, threads, unused);
                    is_done.store(true, Ordering::Relaxed);
                    anyhow::Ok((costs?, sender.join().expect("a client does not panic")?))
                })?;
                unused += EDITED;
                report(format!(
                    "beside {} apps {name}, {threads} in flight: {costs}; an event commits in {:.1?}, at worst {:.1?}",
                    grouped(installed as u64),
                    percentile(&times, 0.5),
                    percentile(&times, 1.0),
                ))?;
            }
        }
    }
    Ok(())
}

pub(super) fn idle_sinks(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let mut cluster = peers.start(1, &[])?;
    let sink = |number| format!("@sink(type='log') define stream S{number} (v int);");
    cluster.client()?.submit("sinks", &(0..SINKS).map(sink).collect::<String>())?;
    cluster.wait_until("the sinks run", Cluster::is_running)?;
    ensure!(cluster.client()?.queries()?.len() == SINKS, "sinks are missing");
    std::thread::sleep(IDLE / 4);
    let (before, began) = (cpu_time(&cluster)?, Instant::now());
    std::thread::sleep(IDLE);
    let share = 100.0 * (cpu_time(&cluster)? - before).div_duration_f64(began.elapsed());
    report(format!("one peer with {} idle sinks uses {share:.1}% of a core", grouped(SINKS as u64)))
}
