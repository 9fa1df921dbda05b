//! Where a query's results go: into a stream, window or table, or to change a table's rows.

use std::sync::Arc;

use dunlin_protocol::{Schema, Type};

use super::expression::{Scope, Slot, is_number, widen};
use super::{Checker, definition, lookup, shared_table};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Name};
use dunlin_plan::{Action, Change, Expr, Relation, RelationKind};

impl Checker<'_> {
    /// `scope` holds the result's columns.
    pub(super) fn output(
        &mut self,
        output: &ast::Output<'_>,
        scope: Scope<'_>,
    ) -> Result<(Arc<Relation>, Action)> {
        let name = output.target;
        let Some(on) = &output.on else {
            return Ok((self.insertion(name, &scope.selected)?, Action::Insert));
        };
        let table = self.relation(name)?;
        if !matches!(table.kind, RelationKind::Table { .. }) {
            return Err(Problem::at(
                name.span,
                format!("only a table can be changed, and not {}", table.describe()),
            ));
        }
        shared_table::require_writable(name, &table)?;
        let mut scope = Scope { slots: vec![Slot::new(&table, None, Slot::STORED.into())], ..scope };
        let lookup = lookup::in_table(0, &table, scope.condition(on)?);
        if output.action == ast::Action::Delete {
            return Ok((table, Action::Delete(Box::new(lookup))));
        }
        let or_insert = output.action == ast::Action::Upsert;
        if or_insert {
            require_fit(name, &table, &scope.selected)?;
        }
        let set = match &output.set[..] {
            [] => implicit_assignments(&table, &scope.selected)?,
            set => set
                .iter()
                .map(|(column, value)| assignment(column, value, &mut scope))
                .collect::<Result<_>>()?,
        };
        Ok((table, Action::Update(Box::new(Change { lookup, set, or_insert }))))
    }

    fn insertion(&mut self, name: Name<'_>, selected: &[(Name<'_>, Type)]) -> Result<Arc<Relation>> {
        if let Some(target) = self.find(name.text) {
            if matches!(target.kind, RelationKind::Trigger(_) | RelationKind::Aggregation(_)) {
                return Err(Problem::at(
                    name.span,
                    format!("nothing can be inserted into {}", target.describe()),
                ));
            }
            shared_table::require_writable(name, &target)?;
            return require_fit(name, &target, selected).map(|()| target);
        }
        let schema = Schema::of(self.app_stream(name.text), definition::attributes(selected)?);
        match (name.text.chars().next(), &mut self.partition) {
            (Some('!'), _) => self.relation(name),
            (Some('#'), None) => {
                Err(Problem::at(name.span, "an inner stream exists only within a partition"))
            }
            (Some('#'), Some((_, inner))) => Ok(inner.add(Arc::new(schema), RelationKind::Inner, None)),
            _ => Ok(self.symbols.add(Arc::new(schema), RelationKind::Implied, None)),
        }
    }
}

fn require_fit(name: Name<'_>, target: &Relation, selected: &[(Name<'_>, Type)]) -> Result<()> {
    let wanted = &target.schema.attributes;
    let mut pairs = selected.iter().zip(wanted);
    let problem = match pairs.find(|((name, ty), wanted)| *ty != wanted.ty || *name.text != *wanted.name) {
        Some(((column, ty), wanted)) => Problem::at(
            column.span,
            format!(
                "this is `{} {ty}`, where `{}` has `{} {}`",
                column.text, name.text, wanted.name, wanted.ty
            ),
        ),
        None if selected.len() == wanted.len() => return Ok(()),
        None => Problem::at(
            name.span,
            format!(
                "`{}` has {} attributes, but the query selects {}",
                name.text,
                wanted.len(),
                selected.len()
            ),
        ),
    };
    Err(problem.help(format!("the result must match {}", target.schema)))
}

fn fits(from: Type, to: Type) -> bool {
    from == to || is_number(from) && is_number(to) && from < to
}

/// Without `set`, each column of the result replaces the attribute of its name.
fn implicit_assignments(table: &Relation, selected: &[(Name<'_>, Type)]) -> Result<Box<[(u16, Expr)]>> {
    let assign = |(index, &(name, ty)): (u32, &(Name<'_>, Type))| {
        let column =
            table.schema.position(name.text).map(|column| (column, table.schema.attributes[column].ty));
        match column {
            Some((column, to)) if fits(ty, to) => Ok((column as u16, widen((Expr::Selected(index), ty), to))),
            _ => Err(Problem::at(name.span, format!("{} has no `{} {ty}`", table.describe(), name.text))
                .help("name the attributes to change with `set`")),
        }
    };
    (0..).zip(selected).map(assign).collect()
}

fn assignment(column: &ast::Expr<'_>, value: &ast::Expr<'_>, scope: &mut Scope<'_>) -> Result<(u16, Expr)> {
    let (Expr::Stored(column), to) = Scope::of(scope.slots.clone()).check(column)? else {
        return Err(Problem::at(column.span, "expected an attribute of the table"));
    };
    Ok((column, widen(scope.of_type(value, &format!("a value of type {to}"), |ty| fits(ty, to))?, to)))
}
