//! The work that queries share, and the ways of running that take a slice's rows together.
//!
//! A piece of shared work knows its [`readers`]: the queries whose stateful part it is. It hands each row and its
//! aggregates to those whose `having` holds, and they write their results out, or [`mail`] them to their unit's graph.

pub(crate) mod buffer;
pub(crate) mod fanout;
mod filing;
mod groups;
pub(crate) mod keyed;
mod lanes;
pub(crate) mod mail;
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

use self::fanout::RowRoom;
use self::mail::Post;
use crate::eval::Meter;
use crate::timeline::Timeline;

/// What an aggregate needs while it runs.
pub(crate) struct Room<'a, 'p> {
    pub timeline: Timeline<'a>,
    pub post: &'a mut Post<'p>,
    pub meter: &'a Meter,
    pub row: &'a mut RowRoom,
    /// For the values of aggregates.
    pub values: &'a mut Vec<Datum>,
}
