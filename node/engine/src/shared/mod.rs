//! The work that queries share, and the operators that take a slice's rows together.
//!
//! A piece of shared work knows its [`readers`]: the queries whose stateful part it is. It hands each row and its
//! aggregates to those whose `having` holds, and they write their results out, or send them to their unit's graph
//! through the [`mailbox`].

pub(crate) mod buffer;
pub(crate) mod fanout;
mod filing;
mod groups;
pub(crate) mod keyed;
mod lanes;
pub(crate) mod mailbox;
pub(crate) mod matcher;
pub(crate) mod passing;
pub(crate) mod projection;
pub(crate) mod reader;
pub(crate) mod readers;
mod ring;
pub(crate) mod sliding;
pub(crate) mod term;
mod thresholds;
pub(crate) mod tumbling;

use dunlin_plan::Datum;

use self::fanout::RowScratch;
use self::mailbox::Destinations;
use crate::eval::Meter;
use crate::timeline::Timeline;

/// What an aggregate needs while it runs.
pub(crate) struct AggregateContext<'a, 'p> {
    pub timeline: Timeline<'a>,
    pub destinations: &'a mut Destinations<'p>,
    pub meter: &'a Meter,
    pub row: &'a mut RowScratch,
    /// For the values of aggregates.
    pub values: &'a mut Vec<Datum>,
}
