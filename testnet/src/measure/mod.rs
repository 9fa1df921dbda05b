//! `dunlin-testnet measure`: the figures of real processes on this host.

#[cfg(target_os = "linux")]
mod distant;
mod edits;
mod footprint;
mod growth;
mod kafka;
mod latency;
mod nats;
mod process;
mod recovery;
mod scale;
mod single;
mod throughput;
#[cfg(target_os = "linux")]
mod tunnel;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use dunlin::cli::terminal::print;
use dunlin::cli::units;

pub use process::load;

use crate::real::Peers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Figure {
    /// From a kill -9 until all queries run again
    Failover,
    /// From the end of a partition until all peers have the same tables
    Heal,
    /// What moving 100 MB of state adds to the delay of its results
    Move,
    /// The CPU that a peer uses with nothing to do
    Idle,
    /// Events a second through three peers, replicated and synced
    Throughput,
    /// From sending an event until a subscriber has its result
    Latency,
    /// The same events through three NATS JetStream servers, which takes `nats-server` 2.10 or later
    Nats,
    /// Events a second from Kafka to Kafka, beside Kafka's own consumer. It takes a JDK, and Kafka's jars in $KAFKA_JARS
    Kafka,
    /// A result's delay with 20 ms each way between peers, without and with packet loss
    Distant,
    /// How long a spool of single events takes to drain between such peers
    Spool,
    /// `dunlin run` on files, beside serde_json merely parsing them
    Files,
    /// The time and memory that up to a million queries take to load
    Queries,
    /// The CPU that a request about one app takes beside 1,000 apps, and beside 50,000
    Edits,
    /// The time and CPU that an edit of one query takes in an app of 1,000, and in one of 100,000
    Single,
    /// The CPU that 1,000 idle sinks take
    Sinks,
    /// From submitting 100,000 queries until they run on four peers
    Spread,
    /// A million alerts on four peers, and a fifth that joins them. It takes about 7 GB of memory
    Million,
    /// The time that an event takes as windows, keys and runs grow
    Growth,
    /// Memory and disk during a long run with faults
    Soak,
}

#[derive(clap::Args)]
pub struct Args {
    /// [default: all but nats, kafka, distant, spool, million and soak]
    figures: Vec<Figure>,
    /// The length of the soak
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "20min")]
    duration: Duration,
    /// The `dunlin` that the peers run [default: this release]
    #[arg(long, value_name = "PATH")]
    dunlin: Option<PathBuf>,
    /// This process has a network namespace of its own
    #[arg(long, hide = true)]
    isolated: bool,
}

impl Args {
    pub fn run(self, program: &Path) -> anyhow::Result<()> {
        if !self.isolated {
            crate::bench::warn_of_debug_build();
        }
        let can_run_another = |figure: &Figure| {
            use Figure::*;
            !matches!(figure, Heal | Nats | Files | Queries | Growth | Soak)
        };
        ensure!(
            self.dunlin.is_none() || !self.figures.is_empty() && self.figures.iter().all(can_run_another),
            "--dunlin needs named figures, and none of heal, nats, files, queries, growth and soak"
        );
        dunlin::signals::defer()?;
        let is_wanted = |figure: &&Figure| match self.figures.is_empty() {
            true => !matches!(
                figure,
                Figure::Nats
                    | Figure::Kafka
                    | Figure::Distant
                    | Figure::Spool
                    | Figure::Million
                    | Figure::Soak
            ),
            false => self.figures.contains(figure),
        };
        let peers = Peers { program, other: self.dunlin.as_deref() };
        for figure in Figure::value_variants().iter().filter(is_wanted) {
            let name = format!("{figure:?}").to_lowercase();
            let report: Report<'_> = &|line| print(format!("{name:12}{line}\n"));
            match figure {
                Figure::Failover => recovery::failover(peers, report),
                Figure::Heal => recovery::heal(program, report),
                Figure::Move => latency::of_a_move(peers, report),
                Figure::Idle => footprint::idle(peers, report),
                Figure::Throughput => throughput::measure(peers, report),
                Figure::Latency => latency::under_load(peers, report),
                Figure::Nats => nats::measure(report),
                Figure::Kafka => kafka::measure(peers, report),
                #[cfg(target_os = "linux")]
                Figure::Distant | Figure::Spool => {
                    let dunlin = self.dunlin.as_deref();
                    match (self.isolated, figure) {
                        (false, _) => distant::isolate(program, &name, dunlin),
                        (true, Figure::Spool) => distant::spool(program, dunlin, report),
                        (true, _) => distant::delays(program, dunlin, report),
                    }
                }
                #[cfg(not(target_os = "linux"))]
                Figure::Distant | Figure::Spool => Err(anyhow::anyhow!("it takes Linux")),
                Figure::Files => process::files(program, report),
                Figure::Queries => process::queries(program, report),
                Figure::Edits => edits::edits(peers, report),
                Figure::Single => single::edits(peers, report),
                Figure::Sinks => edits::idle_sinks(peers, report),
                Figure::Spread => scale::spread(peers, report),
                Figure::Million => scale::million(peers, report),
                Figure::Growth => growth::measure(report),
                Figure::Soak => footprint::soak(program, self.duration, report),
            }
            .with_context(|| format!("cannot measure {name}"))?;
        }
        Ok(())
    }
}

/// Prints one line of findings.
type Report<'a> = &'a dyn Fn(String) -> anyhow::Result<()>;

/// The sample that this share of them does not pass.
fn percentile(samples: &[Duration], share: f64) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

fn spread(samples: &[Duration]) -> String {
    let (median, worst) = (percentile(samples, 0.5), percentile(samples, 1.0));
    format!("median {median:.2?}, worst {worst:.2?} of {}", samples.len())
}
