//! What a feed holds, and what every peer derives from it.

mod flow;
mod load;
mod other_feeds;
mod record;
mod registry;
mod results;
mod segment;
mod succession;
mod terms;
mod version;

pub use load::{Load, LoadCause, LoadId, Loaded};
pub use other_feeds::{Opening, OtherFeeds, Relayed};
pub use record::{
    AppChange, Body, ChangeAdditions, Checkpoint, Control, InputBatch, Producer, Record, State, UnitState,
};
pub use registry::{AppState, Estate, History, Registry, RemovedApps, Start, Unit};
pub use results::{ResultMark, Results, Run, row_hashes};
pub use segment::Segment;
pub use succession::{Formers, Lineage, PlannedHeir, QueryKey, Succession, SuccessionPlan};
pub use terms::{QueryLimits, Terms};
pub use version::{AppVersion, NewVersion, QueryEdit, Text};
