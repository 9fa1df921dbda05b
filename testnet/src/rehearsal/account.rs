//! What the faults of a rehearsal meant for its results.

use std::fmt;

use dunlin::cli::terminal::counted;
use dunlin::format::printable;
use dunlin_cluster::log::Body;
use dunlin_protocol::Timestamp;

use super::counterfactual::{self, Order};
use super::row::partners;
use super::{Rehearsal, ResultRow};
use crate::scenario::Who;

/// A result that takes longer than this is late.
pub(super) const LATE_MS: i64 = 1_000;
/// How many results of each kind the text shows.
const EXAMPLES: usize = 5;

pub(super) struct Committed {
    pub row: ResultRow,
    /// When it joined the log.
    pub at: Timestamp,
    /// How long after its cause was sent. None if it is one that a run without faults does not give.
    pub delay_ms: Option<i64>,
}

impl Committed {
    pub fn is_late(&self) -> bool {
        self.delay_ms > Some(LATE_MS)
    }
}

pub struct Account {
    events: usize,
    spooled_events: usize,
    lost_events: usize,
    longest_wait_ms: i64,
    pub(super) committed: Vec<Committed>,
    /// With the peer that gave it, and whether it was committed later.
    tentative: Vec<(usize, ResultRow, bool)>,
    /// What a run without faults gives and this one does not, and the reverse.
    missing: Vec<ResultRow>,
    extra: Vec<ResultRow>,
}

/// A sentence, and the results that it is about.
pub(super) struct Finding {
    pub sentence: String,
    pub rows: Vec<String>,
}

impl Account {
    pub(super) fn of(rehearsal: &Rehearsal) -> anyhow::Result<Self> {
        let mut logged = Vec::new();
        for (_, record) in &rehearsal.log {
            if let Body::Results(results) = &record.body {
                logged.extend(ResultRow::all_of(&results.events)?.into_iter().map(|row| (record.stamp, row)));
            }
        }
        let (as_logged, as_sent) = (
            counterfactual::results(rehearsal, Order::AsLogged)?,
            counterfactual::results(rehearsal, Order::AsSent)?,
        );
        let (missing, extra) = (surplus(&as_sent, &as_logged), surplus(&as_logged, &as_sent));

        let mut tentative = Vec::new();
        let peers = rehearsal.tentative.keys().map(|&(peer, _)| peer).max().map_or(0, |last| last + 1);
        for peer in 0..peers {
            let given = rehearsal.tentative.iter().filter(|((giver, _), _)| *giver == peer);
            let given: Vec<_> =
                given.flat_map(|((_, row), &count)| std::iter::repeat_n(row, count)).collect();
            let fates = partners(&given, &rows(&logged));
            tentative.extend(given.iter().zip(fates).map(|(&row, fate)| (peer, row.clone(), fate.is_some())));
        }

        let causes = partners(&rows(&logged), &rows(&as_sent));
        let committed = logged.into_iter().zip(causes).map(|((at, row), cause)| Committed {
            row,
            at,
            delay_ms: cause.map(|cause| at - as_sent[cause].0),
        });
        let batches = || rehearsal.batches.values();
        Ok(Self {
            events: batches().map(|batch| batch.events.len()).sum(),
            spooled_events: batches().filter(|batch| batch.is_spooled).map(|batch| batch.events.len()).sum(),
            lost_events: batches().filter(|batch| !batch.is_logged).map(|batch| batch.events.len()).sum(),
            longest_wait_ms: rehearsal.longest_wait_ms,
            committed: committed.collect(),
            tentative,
            missing,
            extra,
        })
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let (events, results) = (counted(self.events, "event"), counted(self.committed.len(), "result"));
        let sentence =
            format!("{events} gave {results}. Events that waited in a spool: {}.", self.spooled_events);
        let mut findings = vec![Finding { sentence, rows: Vec::new() }];
        if self.lost_events > 0 {
            let sentence = format!(
                "Lost with the one disk that had spooled them, and left out below: {}.",
                self.lost_events
            );
            findings.push(Finding { sentence, rows: Vec::new() });
        }
        if self.longest_wait_ms > LATE_MS {
            let seconds = self.longest_wait_ms as f64 / 1000.0;
            let sentence = format!(
                "The client waited up to {seconds:.1} s for an answer, which held up its next events."
            );
            findings.push(Finding { sentence, rows: Vec::new() });
        }
        let mut add = |what: &str, rows: Vec<String>| {
            let count = if rows.is_empty() { "none".into() } else { rows.len().to_string() };
            findings.push(Finding { sentence: format!("{what}: {count}."), rows });
        };
        let tentative = |fate: bool| {
            let rows = self.tentative.iter().filter(|&&(.., is_committed)| is_committed == fate);
            rows.map(|(peer, row, _)| format!("{row} on {}", Who::Node(*peer))).collect()
        };
        add("Tentative, and committed later", tentative(true));
        add("Tentative, and never committed", tentative(false));
        let mut late: Vec<_> = self.committed.iter().filter(|result| result.is_late()).collect();
        late.sort_by_key(|result| std::cmp::Reverse(result.delay_ms));
        let seconds = |result: &Committed| result.delay_ms.unwrap_or_default() as f64 / 1000.0;
        let late = late.iter().map(|result| format!("{} by {:.1} s", result.row, seconds(result)));
        add("More than a second late", late.collect());
        let texts = |rows: &[ResultRow]| rows.iter().map(ToString::to_string).collect();
        add("Missing, because spooled events joined the log late", texts(&self.missing));
        add("Extra, for the same reason", texts(&self.extra));
        findings
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { sentence, rows } in self.findings() {
            writeln!(f, "{sentence}")?;
            rows.iter().take(EXAMPLES).try_for_each(|row| writeln!(f, "    {}", printable(row)))?;
            if rows.len() > EXAMPLES {
                writeln!(f, "    and {} more", rows.len() - EXAMPLES)?;
            }
        }
        Ok(())
    }
}

fn rows(timed: &[(Timestamp, ResultRow)]) -> Vec<&ResultRow> {
    timed.iter().map(|(_, row)| row).collect()
}

/// Those of `these` that have no partner in `others`.
fn surplus(these: &[(Timestamp, ResultRow)], others: &[(Timestamp, ResultRow)]) -> Vec<ResultRow> {
    let found = partners(&rows(these), &rows(others));
    these
        .iter()
        .zip(found)
        .filter(|(_, partner)| partner.is_none())
        .map(|((_, row), _)| row.clone())
        .collect()
}
