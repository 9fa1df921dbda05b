//! `@shared` tables, which an app defines or borrows from the cluster, and only reads.

use std::sync::Arc;

use dunlin_plan::{Query, QueryInput, Relation, RelationKind, Source};
use dunlin_protocol::TableDefinition;
use xxhash_rust::xxh3::xxh3_128;

use super::Checker;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Name;

pub(crate) fn kind_of(table: &TableDefinition) -> RelationKind {
    RelationKind::Table { primary_key: table.key.clone() }
}

impl Checker<'_> {
    /// A unit is the same whether its app has defined the table or borrowed it.
    pub(super) fn add_shared_table(&mut self, table: TableDefinition) -> Arc<Relation> {
        let digest = xxh3_128(table.to_string().as_bytes());
        let relation = self.symbols.add(table.schema.clone(), kind_of(&table), Some(digest));
        self.tables.push(table);
        relation
    }
}

pub(super) fn require_writable(name: Name<'_>, target: &Relation) -> Result<()> {
    if !target.is_shared_table() {
        return Ok(());
    }
    let problem = Problem::at(name.span, format!("a query cannot change {}", target.describe()));
    Err(problem
        .help("its rows come from `dunlin load`; a table that queries fill is defined without `@shared`"))
}

/// Whether its source looks events up in a shared table, and keeps none of them.
pub(super) fn only_looks_up(query: &Query) -> bool {
    let is_shared = |input: &QueryInput| input.relation.is_shared_table();
    match &query.source {
        Source::Windowed(windowed) => windowed.window.is_none() && query.inputs.iter().any(is_shared),
        Source::Join(sides) => {
            sides.iter().all(|side| side.windowed.window.is_none())
                && query.inputs.iter().take(2).any(is_shared)
        }
        Source::Plain | Source::Pattern(_) | Source::Nested(_) => false,
    }
}
