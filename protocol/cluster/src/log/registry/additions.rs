//! What format 3 has added to the registry. While all of it is empty, the registry is stored and sent as format 2.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::History;
use super::estates::Estates;
use crate::collections::SharedMap;
use crate::log::Loaded;
use crate::pages::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Additions {
    pub history: History,
    /// The rows of the shared tables, by name.
    pub tables: SharedMap<Arc<str>, Loaded>,
    pub estates: Estates,
}

impl Additions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn page(&self, window: &mut Window) -> Self {
        Self {
            history: self.history.page(window),
            tables: window.take(&self.tables),
            estates: self.estates.page(window),
        }
    }

    pub fn absorb(&mut self, page: Self) {
        self.history.absorb(&page.history);
        self.tables.extend(page.tables.iter());
        self.estates.absorb(&page.estates);
    }
}
