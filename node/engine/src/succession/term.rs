//! Terms: hashes that say what a value is, wherever a plan keeps it and whatever the text calls it.
//!
//! An attribute's term comes from its stream, name and type, and not from its position. A derived stream's column has the
//! term of the expression that fills it. Terms are compared only within one process, so they may change at any time.

use dunlin_plan::{Datum, Expr, Fingerprint};
use serde::Serialize;

pub(super) type Term = u64;

/// The time of an event.
pub(super) const TIME: Term = 0;

pub(super) fn hash(meaning: impl Serialize) -> Term {
    Fingerprint::of(&meaning).short()
}

/// Gives the terms of the expressions in one place of a query.
pub(super) trait Terms {
    /// That of a part which reads something, such as a field or an aggregate.
    fn leaf(&self, expr: &Expr) -> Option<Term>;

    fn of(&self, expr: &Expr) -> Term {
        self.leaf(expr).unwrap_or_else(|| {
            let mut node = expr.clone();
            node.operands_mut().iter_mut().for_each(|operand| *operand = self.standing_for(operand));
            hash(node)
        })
    }

    /// A constant that can be hashed in place of the expression.
    fn standing_for(&self, expr: &Expr) -> Expr {
        Expr::Constant(Datum::Long(self.of(expr) as i64))
    }

    fn of_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Term> {
        exprs.into_iter().map(|expr| self.of(expr)).collect()
    }

    /// The expression as one over a row of the `known` values, if it follows from them.
    fn restated(&self, expr: &Expr, known: &[Term]) -> Option<Expr> {
        let term = self.of(expr);
        if let Some(column) = known.iter().position(|&other| other == term) {
            return Some(Expr::field(0, column as u16));
        }
        if !expr.is_constant() && (self.leaf(expr).is_some() || !expr.is_pure()) {
            return None;
        }
        let mut node = expr.clone();
        for operand in node.operands_mut() {
            *operand = self.restated(operand, known)?;
        }
        Some(node)
    }

    fn all_restated<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        known: &[Term],
    ) -> Option<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.restated(expr, known)).collect()
    }
}

impl<F: Fn(&Expr) -> Option<Term>> Terms for F {
    fn leaf(&self, expr: &Expr) -> Option<Term> {
        self(expr)
    }
}

/// Where each of `wanted` stands among `known`, if all do.
pub(super) fn places(wanted: &[Term], known: &[Term]) -> Option<Vec<usize>> {
    wanted.iter().map(|term| known.iter().position(|other| other == term)).collect()
}
