//! A pure expression over the events of one stream, ready to be worked out for the rows of a slice.

use dunlin_plan::{Datum, Expr};

use crate::eval::Env;
use crate::index::View;

/// It has no parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub expr: Expr,
    reads: Box<[u16]>,
}

impl Term {
    pub fn new(expr: Expr) -> Self {
        Self { reads: expr.columns().into(), expr }
    }

    /// The column that is all there is to it.
    #[inline]
    pub fn column(&self) -> Option<u16> {
        if let Expr::Field(field) = self.expr { Some(field.column) } else { None }
    }

    /// Appends its values in some rows.
    pub fn gather(&self, view: &View<'_>, rows: &[u16], to: &mut Vec<Datum>) {
        let part = view.part;
        if let Some(column) = self.column() {
            return part.gather(column, rows, to);
        }
        let mut cells = Vec::new();
        to.extend(rows.iter().map(|&row| {
            part.load(row.into(), &self.reads, &mut cells);
            Env::bare(0, view.meter).value(&self.expr, &cells)
        }));
    }
}
