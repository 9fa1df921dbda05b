//! Whole runs of `dunlin run`, from start to exit, in CPU seconds over all of their threads.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use dunlin::cli::terminal::{grouped, print};

use crate::workload::{Kind, Workload};

/// The shell reports the CPU time of its children, which the standard library cannot.
const TIMED: &str = r#""$@" run app.siddhi --input events.jsonl > results.jsonl && times"#;

pub struct WholeRuns<'a> {
    /// The words that start the `dunlin` command.
    pub command: Vec<OsString>,
    pub repeats: usize,
    pub folder: &'a Path,
}

/// What a workload's cost is compared with. It has the same events.
fn yardstick(workload: Workload) -> Option<Workload> {
    match workload.kind {
        Kind::Signatures => Some(Workload { queries: 1, ..workload }),
        kind => kind.is_family().then_some(Workload { kind: Kind::Equality, ..workload }),
    }
}

impl WholeRuns<'_> {
    /// Takes each workload with its number of events.
    pub fn report(&self, suite: impl Iterator<Item = (Workload, usize)>) -> anyhow::Result<()> {
        print(format!(
            "{:15}{:>9}{:>11}{:>11}{:>9}{:>14}\n",
            "WORKLOAD", "QUERIES", "EVENTS", "RESULTS", "CPU", "EVENTS/CPU S"
        ))?;
        let mut written = None;
        for (workload, events) in suite {
            let yardstick = yardstick(workload);
            let source = yardstick.unwrap_or(workload);
            if written.replace(source) != Some(source) {
                source.write(events, self.folder)?;
            }
            // The two take turns, so that a busy spell of the machine slows both.
            let (mut own, mut other, mut results) = (Vec::new(), Vec::new(), 0);
            for _ in 0..self.repeats {
                other.extend(yardstick.filter(|&it| it != workload).map(|it| self.seconds(it)).transpose()?);
                own.push(self.seconds(workload)?);
                results =
                    BufReader::new(std::fs::File::open(self.folder.join("results.jsonl"))?).lines().count();
            }
            let seconds = median(own).context("nothing was run")?;
            let ratio = median(other).map_or_else(String::new, |base| {
                let name = if workload.kind.is_family() { "equality" } else { "one rule" };
                format!("  {:.2}× {name} ({base:.2} s)", seconds / base)
            });
            let [queries, events, results, rate] =
                [workload.queries, events, results, (events as f64 / seconds) as usize]
                    .map(|it| grouped(it as u64));
            print(format!(
                "{:15}{queries:>9}{events:>11}{results:>11}{seconds:>7.2} s{rate:>14}{ratio}\n",
                workload.kind
            ))?;
        }
        Ok(())
    }

    fn seconds(&self, workload: Workload) -> anyhow::Result<f64> {
        std::fs::write(self.folder.join("app.siddhi"), workload.app())?;
        let mut shell = Command::new("sh");
        let output = shell.current_dir(self.folder).args(["-c", TIMED, "sh"]).args(&self.command).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{} failed: {}",
            workload.kind,
            errors.lines().last().unwrap_or_default()
        );
        let seconds = children_seconds(&String::from_utf8_lossy(&output.stdout));
        // The shell counts in hundredths, and a run of no time would have no rate.
        Ok(seconds.context("the shell gave no times")?.max(0.01))
    }
}

/// The sum of user and system time on the last line of `times`.
fn children_seconds(times: &str) -> Option<f64> {
    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(60.0 * minutes.parse::<f64>().ok()? + seconds.replace(',', ".").parse::<f64>().ok()?)
    };
    times.lines().last()?.split_whitespace().map(seconds).sum()
}

fn median(mut samples: Vec<f64>) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_is_that_of_the_children() {
        assert_eq!(super::children_seconds("0m0.01s 0m0.02s\n1m2.500000s 0m0,250s\n"), Some(62.75));
        assert_eq!(super::children_seconds("times: not found"), None);
    }
}
