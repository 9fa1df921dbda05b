//! Files, as sources and as sinks.

mod append;
mod follow;
mod lag;
mod listing;
mod mark;
mod rotation;
mod tail;

pub(super) use append::Appender;
pub(super) use follow::read;
pub(super) use lag::report_lag;
