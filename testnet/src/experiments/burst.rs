//! A tenfold burst on a stream whose queries all sit on one node, while the others have room.

use std::time::{Duration, Instant};

use dunlin::balance::BalanceConfig;
use dunlin::client::Operate;

use super::{RETAIN_ALL, Sender};
use crate::real::Peers;
use crate::report::Table;
use crate::workload::{Kind, Workload};

const QUERIES: usize = 600;
/// Joins do not trigger a distribution, so that the queries stay where they are until the burst.
const FLAGS: [&str; 3] = [RETAIN_ALL, "--cpu-limit=0.1", "--balance-on=overload"];
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const BURST: u32 = 10;
const CALM_SAMPLES: usize = 10;
/// So many at the end must be under the threshold, for an overload to count as over.
const QUIET_SAMPLES: usize = 6;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    nodes: usize,
    kind: Kind,
    /// The rate of the burst, as a share of what one node can take.
    peak: f64,
    /// During the burst. The calm has every tenth of these batches, so that an event costs the same in both.
    batches_per_sample: u32,
}

const USUAL: Shape =
    Shape { name: "4 nodes", nodes: 4, kind: Kind::Logins, peak: 1.5, batches_per_sample: 5 };
const SHAPES: [Shape; 8] = [
    USUAL,
    Shape { name: "1 node", nodes: 1, ..USUAL },
    Shape { name: "8 nodes", nodes: 8, ..USUAL },
    Shape { name: "4 nodes, to 250%", peak: 2.5, ..USUAL },
    Shape { name: "4 nodes, to 50%", peak: 0.5, ..USUAL },
    Shape { name: "4 nodes, large batches", batches_per_sample: 1, ..USUAL },
    Shape { name: "4 nodes, small batches", batches_per_sample: 25, ..USUAL },
    Shape { name: "4 nodes, sensors", kind: Kind::Sensors, ..USUAL },
];

struct Sample {
    rate: f64,
    busiest: f64,
    lag: u64,
    moves: u32,
}

pub fn bursts(peers: Peers<'_>, quick: bool) -> anyhow::Result<Vec<Table>> {
    let method = "Real processes, each engine capped at 0.1 of a core. One node runs 600 login queries, at 15% of the \
                  rate that it can take; the others are idle. After 5 s the rate becomes ten times that. The overload \
                  is over when the busiest node is under the threshold of 80%, and stays there; a dash is never. \
                  Some rows vary the peak of 150%, the ten batches a second, or the queries.";
    let mut summary = Table::new(
        "Bursts",
        method,
        &["moved before", "overload over, s", "last move, s", "moved", "moved twice", "lag at the end"],
    );
    let (shapes, burst_samples) = if quick { (&SHAPES[..1], 20) } else { (&SHAPES[..], 50) };
    let mut series = Vec::new();
    for &shape in shapes {
        let (samples, moves) = run(peers, shape, burst_samples)?;
        let threshold = f64::from(BalanceConfig::default().cpu_threshold);
        let last_overloaded = samples.iter().rposition(|sample| sample.busiest > threshold);
        let seconds = |at: usize| (at as f64 + 1.0 - CALM_SAMPLES as f64) * SAMPLE_INTERVAL.as_secs_f64();
        let over = match last_overloaded {
            None => 0.0,
            Some(at) if at + QUIET_SAMPLES < samples.len() => seconds(at + 1),
            Some(_) => f64::NAN,
        };
        let last_move = samples.array_windows().rposition(|[a, b]| a.moves < b.moves);
        let last_move = last_move.map_or(f64::NAN, |at| seconds(at + 1));
        let moved = |times| moves.iter().filter(|&&count| count >= times).count() as f64;
        let (before, lag) = (samples[CALM_SAMPLES - 1].moves.into(), samples[samples.len() - 1].lag as f64);
        summary.rows.push((shape.name.into(), vec![before, over, last_move, moved(1), moved(2), lag]));

        let title = format!("The burst on {}", shape.name);
        let mut table = Table::new(
            &title,
            "Real processes, as above.",
            &["events/s", "busiest node, %", "lag", "moves so far"],
        );
        let row = |(at, sample): (usize, &Sample)| {
            (
                format!("{:.1} s", seconds(at)),
                vec![sample.rate, 100.0 * sample.busiest, sample.lag as f64, sample.moves.into()],
            )
        };
        table.rows = samples.iter().enumerate().map(row).collect();
        series.push(table);
    }
    Ok([summary].into_iter().chain(series).collect())
}

/// Also returns how often each query moved.
fn run(peers: Peers<'_>, shape: Shape, burst_samples: usize) -> anyhow::Result<(Vec<Sample>, Vec<u32>)> {
    let Shape { nodes, kind, peak, batches_per_sample, .. } = shape;
    let workload = Workload { kind, queries: QUERIES, seed: 1 };
    let mut cluster = peers.start(1, &FLAGS)?;
    let mut sender = Sender::new(&cluster, &workload)?;
    sender.client.submit(&kind.to_string(), &workload.app())?;
    let calm_rate = peak / f64::from(BURST) * sender.capacity(Duration::from_secs(4))?;
    cluster.wait_until("the node is at rest", |cluster| {
        Ok(cluster.witness()?.probe.cluster()?.peers[0].load < 0.2)
    })?;
    (1..nodes).try_for_each(|_| cluster.join(&[]))?;

    let (mut owners, mut moves, mut samples) = (sender.client.queries()?, vec![0; QUERIES], Vec::new());
    let (began, pause) = (Instant::now(), SAMPLE_INTERVAL / batches_per_sample);
    for at in 0..CALM_SAMPLES + burst_samples {
        let (is_calm, burst_rate) = (at < CALM_SAMPLES, f64::from(BURST) * calm_rate);
        let rate = if is_calm { calm_rate } else { burst_rate };
        for batch in 1..=batches_per_sample {
            if !is_calm || (at as u32 * batches_per_sample + batch) % BURST == 1 {
                sender.send((burst_rate * pause.as_secs_f64()) as usize)?;
            }
            std::thread::sleep((SAMPLE_INTERVAL * at as u32 + pause * batch).saturating_sub(began.elapsed()));
        }
        let (peers, now) = (sender.client.cluster()?.peers, sender.client.queries()?);
        for ((count, old), new) in moves.iter_mut().zip(&owners).zip(&now) {
            *count += u32::from(old.owner != new.owner);
        }
        owners = now;
        let (busiest, lag) =
            peers.iter().fold((0.0, 0), |(load, lag), peer| (peer.load.max(load), peer.lag.max(lag)));
        samples.push(Sample { rate, busiest, lag, moves: moves.iter().sum() });
    }
    sender.audit()?;
    Ok((samples, moves))
}
