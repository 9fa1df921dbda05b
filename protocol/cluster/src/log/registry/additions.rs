//! What format 3 has added to the registry. While all of it is empty, the registry is stored and sent as format 2.

use serde::{Deserialize, Serialize};

use crate::pages::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Additions {}

impl Additions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn page(&self, _window: &mut Window) -> Self {
        Self {}
    }

    pub fn absorb(&mut self, _page: Self) {}
}
