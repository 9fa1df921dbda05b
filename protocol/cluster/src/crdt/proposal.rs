//! An edit that holds only if the app is still as its receiver saw it.
//!
//! It does not go through the catalog. The receiver calls the writer of `main`, which compares it with the app's history
//! and appends its record or nothing. A receiver that has been overtaken looks at the app again.

use std::sync::Arc;

use dunlin_protocol::UnitId;
use serde::{Deserialize, Serialize};

use crate::log::QueryEdit;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// The number of the app's version that it was worked out from.
    pub based_on: u64,
    /// None for a whole text or a removal.
    pub query: Option<QueryEdit>,
    /// Set if the edit's definition holds only a part of the app.
    pub scope: Option<Scope>,
}

/// Edits with scopes go ahead side by side, unless one has changed what the other has looked at. Both are lists of
/// hashes, each of a query or of the readers or writers of a stream. None stands for the whole app.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// The units that the definition's units take the place of.
    pub replaces: Vec<UnitId>,
    /// The cluster-wide streams that the app no longer uses.
    pub released: Vec<Arc<str>>,
    /// Sorted.
    pub depends: Option<Box<[u64]>>,
    pub touches: Option<Box<[u64]>>,
}

/// The writer's answer to a proposal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    /// It has made the version with this number.
    Applied(u64),
    Overtaken,
    /// It cannot run beside the other apps.
    Refused(String),
}
