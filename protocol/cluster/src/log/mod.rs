//! What a feed holds, and what every peer derives from it.

mod flow;
mod other_feeds;
mod record;
mod registry;
mod results;
mod segment;
mod terms;

pub use other_feeds::{Opening, OtherFeeds, Relayed};
pub use record::{AppChange, Body, Checkpoint, Control, InputBatch, Producer, Record, State, UnitState};
pub use registry::{AppState, Registry, RemovedApps, Start, Unit};
pub use results::{ResultMark, Results, Run, row_hashes};
pub use segment::Segment;
pub use terms::{QueryLimits, Terms};
