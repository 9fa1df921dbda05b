//! Queries on demand, which read what a unit keeps at the moment.

use std::sync::Arc;

use crate::UnitPlan;
use crate::check;
use crate::diagnostics::{Diagnostics, Problem, Result};
use crate::syntax::Parser;
use crate::units::relations;
use dunlin_plan::{Query, Relation, Request};
use dunlin_protocol::TableDefinition;

const MAX_REQUEST_BYTES: usize = 1 << 20;

impl UnitPlan {
    /// Whether the unit keeps the table, window or aggregation that this query on demand reads.
    pub fn answers(&self, request: &str) -> std::result::Result<bool, Diagnostics> {
        located(request, || Ok(self.store(Parser::new(request, 0).lone_request()?.name.text).is_some()))
    }

    /// A query that uses what this query on demand reads, and so runs beside it however the unit is cut.
    #[doc(hidden)]
    pub fn keeper_of(&self, request: &str) -> Option<&str> {
        let store = self.store(Parser::new(request, 0).lone_request().ok()?.name.text)?;
        let is_user =
            |query: &Query| relations(query).any(|it| Arc::ptr_eq(it, &self.channels[store].relation));
        self.queries.iter().position(is_user).map(|query| &*self.labels[query].name)
    }

    #[doc(hidden)]
    pub fn compile_request(&self, text: &str) -> std::result::Result<Request, Diagnostics> {
        located(text, || {
            let request = Parser::new(text, 0).lone_request()?;
            let name = request.name;
            let store = self.store(name.text).ok_or_else(|| {
                Problem::at(
                    name.span,
                    format!("no query fills a table, window or aggregation `{}`", name.text),
                )
            })?;
            check::request(&request, &self.channels[store].relation, store as u32)
        })
    }

    fn store(&self, name: &str) -> Option<usize> {
        self.channels
            .iter()
            .position(|channel| channel.relation.is_unit_state() && channel.relation.name() == name)
    }
}

/// A query on demand, if it reads one of these shared tables.
pub fn request_on_shared_table(
    text: &str,
    tables: &[TableDefinition],
) -> std::result::Result<Option<(Arc<Relation>, Request)>, Diagnostics> {
    located(text, || {
        let request = Parser::new(text, 0).lone_request()?;
        let Some(table) = tables.iter().find(|table| **table.name() == *request.name.text) else {
            return Ok(None);
        };
        let relation = Arc::new(Relation::new(table.schema.clone(), check::kind_of(table), 0));
        check::request(&request, &relation, 0).map(|request| Some((relation, request)))
    })
}

fn located<T>(text: &str, check: impl FnOnce() -> Result<T>) -> std::result::Result<T, Diagnostics> {
    let too_long = || Err(Problem::at(Default::default(), "a query on demand must be shorter than 1 MiB"));
    let outcome = if text.len() < MAX_REQUEST_BYTES { check() } else { too_long() };
    outcome.map_err(|problem| Diagnostics::locate(text, vec![*problem], false))
}
