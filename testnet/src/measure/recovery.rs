//! How long a cluster under traffic takes to get over a fault. The checker judges these runs like any other.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Report, spread};
use crate::real::{PATIENCE, Peers, Session};
use crate::scenario::Scenario;

const ROUNDS: usize = 5;
const QUERIES: usize = 1_000;

fn session(peers: Peers<'_>, nodes: usize) -> anyhow::Result<Session> {
    let scenario = Scenario { nodes, queries: QUERIES, ..Default::default() };
    Session::open(peers.start(nodes, &[])?, &scenario, false)
}

/// Until every query has a living owner, and has read an event that was committed after that.
pub fn failover(peers: Peers<'_>, report: Report<'_>) -> anyhow::Result<()> {
    let mut session = session(peers, 3)?;
    for victim in ["writer", "keeper"] {
        let round = |_| {
            session.play(&["restart all", "await protected", "await balanced", "wait 3s"])?;
            let began = Instant::now();
            session.play(&[&format!("kill {victim}"), "await running"])?;
            session.await_progress()?;
            Ok(began.elapsed())
        };
        let times = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
        report(format!("kill -9 of a {victim}, until {QUERIES} queries have caught up: {}", spread(&times)))?;
    }
    session.judge().map(drop)
}

pub fn heal(program: &Path, report: Report<'_>) -> anyhow::Result<()> {
    let mut session = session(Peers { program, other: None }, 5)?;
    let round = |_| -> anyhow::Result<Duration> {
        session.play(&[
            "await protected",
            "wait 2s",
            "partition n4 n5",
            "await running",
            "await tentative n4",
        ])?;
        session.play(&["submit left via n1", "submit right via n4"])?;
        let began = Instant::now();
        session.play(&["heal"])?;
        session
            .wait_until("the tables have converged", PATIENCE, |session| session.cluster.has_converged())?;
        Ok(began.elapsed())
    };
    let times = (0..ROUNDS).map(round).collect::<Result<Vec<_>, _>>()?;
    report(format!(
        "after a 3|2 partition, until all peers give the same apps and owners: {}",
        spread(&times)
    ))?;
    session.judge().map(drop)
}
