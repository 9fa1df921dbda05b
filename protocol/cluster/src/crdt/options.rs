//! What an edit asks for, besides its text.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Only `from_start` may be set while the cluster's protocol is below [`EDITING`](crate::release::EDITING).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct EditOptions {
    /// The queries that it starts read all that the log retains, and not only what comes after.
    pub from_start: bool,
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
        let mut options = Self::default();
        options.from_start |= from_start;
        options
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
