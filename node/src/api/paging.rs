//! Searches a list, and cuts a page from it.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Serialize;

use super::params::Params;
use super::problem::Problem;
use super::{Answer, json};

pub(super) struct Paging {
    search: Option<String>,
    skip: usize,
    limit: usize,
}

impl Paging {
    pub fn read(params: &mut Params) -> Result<Self, Problem> {
        Ok(Self {
            search: params.take("search")?.map(|text: String| text.to_lowercase()),
            skip: params.take("skip")?.unwrap_or(0),
            limit: params.take("limit")?.unwrap_or(usize::MAX),
        })
    }

    /// `line` is the text of an item that is searched. The header `Dunlin-Total` counts all that match.
    pub fn answer<T: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        line: impl Fn(&T) -> String,
    ) -> Answer {
        let is_found =
            |item: &T| self.search.as_ref().is_none_or(|search| line(item).to_lowercase().contains(search));
        let found: Vec<_> = items.into_iter().filter(is_found).collect();
        let page: Vec<_> = found.iter().skip(self.skip).take(self.limit).collect();
        Ok(([("dunlin-total", found.len())], json(StatusCode::OK, &page)?).into_response())
    }
}
