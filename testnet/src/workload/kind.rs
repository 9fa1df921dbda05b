//! The names of the workloads.

use std::fmt;

use clap::ValueEnum;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One filter that half the events pass
    Filter,
    /// One average over a short sliding window
    Window,
    /// One long sliding window, grouped by 1,000 symbols
    Groupby,
    /// One pattern of three steps, partitioned by 1,000 symbols
    Pattern,
    /// Range filters and batch windows, as in the GATHIKA thesis
    Thesis,
    /// Price alerts, each for one or two of 5,000 symbols
    Alerts,
    /// Timed patterns over 32 types of event
    Rules,
    /// One join of two sliding windows, by symbol
    Join,
    /// Queries of every shape, over events with nulls and text
    Mixed,
    /// Thresholds, averages and outliers over the sensors of 1,000 machines
    Sensors,
    /// Password guessing and impossible travel among 5,000 users
    Logins,
    /// Signatures of attacks, over the text of process starts
    Signatures,
    /// Family: a shop and a least amount
    Equality,
    /// Family: one of eight shops
    List,
    /// Family: a word in the note, in any case
    Contains,
    /// Family: a regular expression on the note
    Regex,
    /// Family: thresholds on one sliding sum
    SameWindow,
    /// Family: counts over windows of 50 lengths
    ManyLengths,
    /// Family: thresholds on one count of distinct values
    Distinct,
    /// Family: the deviation in a window of one shop
    OwnKeyWindow,
    /// Family: a filter that feeds a window
    Chained,
    /// Family: filters on one derived stream
    Derived,
    /// Family: a declined payment that none follows
    Absence,
    /// Family: a pattern with a count
    CountPattern,
    /// Family: a sequence, each in a partition of its own
    Partitioned,
    /// Family: a nested pattern of three events
    Nested,
    /// Family: the first result of each card in a minute
    Suppressed,
}

impl Kind {
    /// The families of rules, which all read the same card payments.
    pub fn families() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied().filter(|kind| kind.is_family())
    }

    pub fn is_family(self) -> bool {
        super::families::rule_of(self).is_some()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
