//! What an edit of one query costs in a small app, and in a large one.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use dunlin::cli::terminal::grouped;
use dunlin::client::{Client, Operate};

use super::edits::{cpu_time, in_parallel};
use super::{Peers, Report, percentile};
use crate::real::Cluster;

const INSTALLED: [usize; 2] = [1_000, 100_000];
const IN_FLIGHT: [usize; 2] = [1, 16];
const EDITED: usize = 256;
const INSTALL_LIMIT: Duration = Duration::from_secs(120);
const HEAD: &str =
    "define stream Trades (user int, price double); from Trades[price > 0] insert into Valid;\n";

/// The text of the nth user's alert, with the given threshold.
type Shape = fn(usize, usize) -> String;

const SHAPES: [(&str, Shape); 2] = [
    ("into one stream", |n, least| {
        format!("from Trades[user == {n} and price > {least}] insert into Alerts")
    }),
    ("from a derived stream into their own", |n, least| {
        format!("from Valid[user == {n} and price > {least}] insert into Alerts{n}")
    }),
];

pub(super) fn edits(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    report("an edit of one query: the median time until its answer, and the peer's CPU time".into())?;
    for ((name, shape), installed) in SHAPES.into_iter().flat_map(|it| INSTALLED.map(|count| (it, count))) {
        let mut cluster = peers.start(1, &[])?;
        let alerts = (0..installed).map(|n| format!("@info(name='u{n}') {};\n", shape(n, 0)));
        let patient = Client::plain([cluster.nodes[0].process.address], INSTALL_LIMIT)?;
        patient.submit("alerts", &(HEAD.to_owned() + &alerts.collect::<String>()))?;
        cluster.wait_until("the alerts run", Cluster::is_running)?;
        let began = Instant::now();
        cluster.client()?.edit_query("alerts", "first", Some(&shape(0, 1)))?;
        report(format!(
            "{} alerts {name}: the first edit {:.1?}",
            grouped(installed as u64),
            began.elapsed()
        ))?;
        for (round, threads) in IN_FLIGHT.into_iter().enumerate() {
            let mut figures = Vec::new();
            // The alerts that are edited and removed came with the app's text.
            for (verb, first) in [("create", installed), ("edit", 0), ("remove", 0)] {
                let (before, times) = (cpu_time(&cluster)?, Mutex::new(Vec::new()));
                let count = in_parallel(&cluster, (threads, EDITED), |client, number| {
                    let (user, began) = (first + round * EDITED + number, Instant::now());
                    let text = (verb != "remove").then(|| shape(user, 1));
                    client.edit_query("alerts", &format!("u{user}"), text.as_deref())?;
                    times.lock().unwrap_or_else(PoisonError::into_inner).push(began.elapsed());
                    Ok(())
                })?;
                let median = percentile(&times.into_inner().unwrap_or_else(PoisonError::into_inner), 0.5);
                figures.push(format!(
                    "{verb} {median:.1?} ({:.1?})",
                    (cpu_time(&cluster)? - before) / count as u32
                ));
            }
            report(format!("  {threads} in flight: {}", figures.join(", ")))?;
        }
    }
    Ok(())
}
