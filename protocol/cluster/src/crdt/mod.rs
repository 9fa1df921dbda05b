//! The two tables that every peer holds and may change: the catalog and the placement table.
//!
//! Both are delta-state CRDTs. A delta is some entries of the table, and merging is commutative,
//! associative and idempotent, so deltas may be lost, repeated or reordered.

mod catalog;
mod options;
mod placement;
mod proposal;
mod table;
#[cfg(test)]
mod tests;

pub use catalog::{AppEntry, Catalog, Edit, Version};
pub use options::EditOptions;
pub use placement::{Claim, Placement};
pub use proposal::{Decision, Proposal, Scope};
pub use table::{Key, Merge, Sync, Table};
