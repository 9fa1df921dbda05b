//! Files, as sources and as sinks.

mod append;
mod follow;
mod listing;
mod mark;
mod tail;

pub(super) use append::Appender;
pub(super) use follow::read;
