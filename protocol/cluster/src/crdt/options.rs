//! What an edit asks for, besides its text.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Proposal, Scope};
use crate::log::{SuccessionPlan, Text};

/// Only `from_start` may be set while the cluster's protocol is below [`EDITING`](crate::release::EDITING).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct EditOptions {
    /// The queries that it starts read all that the log retains, and not only what comes after.
    pub from_start: bool,
    /// The name of the token that it was made with.
    pub author: Option<Arc<str>>,
    /// The app's whole text after it, for the history. The receiver packs it, so that the writer need not.
    pub text: Option<Text>,
    /// The whole text of an earlier version, by its number, which the history lacks.
    pub earlier_text: Option<(u64, Text)>,
    pub proposal: Option<Arc<Proposal>>,
    pub succession: Option<Arc<SuccessionPlan>>,
}

/// Up to format 2 there was only `from_start`, and its two values are the first two variants.
#[derive(Serialize, Deserialize)]
enum Stored {
    Plain,
    FromStart,
    All(#[serde(with = "EditOptions")] EditOptions),
}

impl EditOptions {
    pub fn only_from_start(from_start: bool) -> Self {
        Self { from_start, ..Self::default() }
    }

    /// Set if the edit's definition holds only a part of the app.
    pub fn scope(&self) -> Option<&Scope> {
        self.proposal.as_ref()?.scope.as_ref()
    }

    /// Without what only the history of `main` needs.
    pub fn without_history(&self) -> Self {
        Self { author: None, text: None, earlier_text: None, proposal: None, ..self.clone() }
    }
}

impl Serialize for EditOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match (*self == Self::only_from_start(self.from_start), self.from_start) {
            (true, false) => Stored::Plain,
            (true, true) => Stored::FromStart,
            (false, _) => Stored::All(self.clone()),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for EditOptions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Plain => Self::default(),
            Stored::FromStart => Self::only_from_start(true),
            Stored::All(options) => options,
        })
    }
}
