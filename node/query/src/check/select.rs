//! `select`, `group by`, `having` and `order by`.

use std::sync::Arc;

use super::expression::Scope;
use super::member::as_key;
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{self, ExprKind, Name};
use dunlin_plan::{Expr, Relation, Retraction, Select};

impl<'a> Scope<'a> {
    /// Leaves the names and types of the result in `selected`. `*` stands for the attributes of
    /// `sources`, which are the first slots, and errors about it point at `span`.
    pub fn select(
        &mut self,
        select: &ast::Select<'a>,
        (sources, span): (&'a [Arc<Relation>], Span),
        retraction: Retraction,
    ) -> Result<Select> {
        let group_by =
            select.group_by.iter().map(|key| Ok(as_key(self.check(key)?).0)).collect::<Result<_>>()?;
        self.aggregates = Some(Vec::new());
        let mut columns = Vec::with_capacity(select.columns.len());
        let mut selected = Vec::with_capacity(select.columns.len());
        for (expr, alias) in &select.columns {
            let (column, ty) = self.check(expr)?;
            selected.push((alias.map_or_else(|| own_name(expr), Ok)?, ty));
            columns.push(column);
        }
        if select.columns.is_empty() {
            for (slot, source) in self.slots.iter().zip(sources) {
                for (column, attribute) in source.schema.attributes.iter().enumerate() {
                    columns.push(slot.field(column).0);
                    selected.push((Name { text: &attribute.name, span }, attribute.ty));
                }
            }
        }
        self.selected = selected;
        let having = select.having.as_ref().map(|having| self.condition(having).map(Box::new)).transpose()?;
        let aggregates = self.aggregates.take().unwrap_or_default().into();
        let order_by = select
            .order_by
            .iter()
            .map(|(key, is_descending)| Ok((self.result_column(key, &columns)?, *is_descending)));
        Ok(Select {
            order_by: order_by.collect::<Result<_>>()?,
            columns: columns.into(),
            aggregates,
            retraction,
            group_by,
            having,
            offset: select.offset.unwrap_or(0),
            limit: select.limit,
        })
    }

    fn result_column(&mut self, key: &ast::Expr<'_>, columns: &[Expr]) -> Result<usize> {
        match self.check(key)?.0 {
            Expr::Selected(column) => Ok(column as usize),
            other => columns.iter().position(|column| *column == other).ok_or_else(|| not_selected(key.span)),
        }
    }
}

fn own_name<'a>(expr: &ast::Expr<'a>) -> Result<Name<'a>> {
    match &expr.kind {
        ExprKind::Reference(reference) => Ok(reference.name),
        _ => Err(Problem::at(expr.span, "this result has no name").help("add `as` and a name")),
    }
}

fn not_selected(span: Span) -> Box<Problem> {
    Problem::at(span, "only what is selected can be ordered by").help("add it to `select`")
}
