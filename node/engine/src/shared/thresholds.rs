//! Finds, among many readers, those whose `having` holds.

use dunlin_plan::{Comparison, Datum, Expr, Predicate};

use crate::eval::{Scope, indexable};
use crate::index::Index;
use crate::rows::{OrderedMap, set};

/// The conditions see a row with one cell for each attribute and aggregate that any of them names.
#[derive(Default)]
pub(super) struct Thresholds {
    index: Index<u32>,
    leaves: OrderedMap<Expr, ()>,
    /// The columns that the leaves read, where rows are events.
    pub columns: Vec<u16>,
    /// Bounds that all conditions keep to. They are not narrowed when one leaves.
    pub hull: Option<Vec<Bound>>,
    row: Vec<Datum>,
    is_settled: bool,
}

/// A term, and the least and the greatest value that it may have.
pub(super) struct Bound(Expr, f64, f64);

impl Bound {
    pub fn condition(&self) -> Expr {
        let side = |(comparison, bound): (_, f64)| {
            let operands = || Box::new([self.0.clone(), Expr::Constant(Datum::double(bound))]);
            bound.is_finite().then(|| Expr::Compare(comparison, operands()))
        };
        Expr::And(
            [(Comparison::GreaterOrEqual, self.1), (Comparison::LessOrEqual, self.2)]
                .into_iter()
                .filter_map(side)
                .collect(),
        )
    }

    fn all_of(having: &Expr) -> Vec<Self> {
        let of_test = |test| {
            if let Predicate::Range(term, low, high) = test {
                Some(Self(term.clone(), low, high))
            } else {
                None
            }
        };
        match Predicate::of(&indexable(having)) {
            Predicate::All(tests) => tests.into_iter().filter_map(of_test).take(8).collect(),
            test => of_test(test).into_iter().collect(),
        }
    }
}

impl Thresholds {
    /// `having` has no parameters. Returns its listener.
    pub fn insert(&mut self, having: &Expr, reader: u32) -> u32 {
        let own = Bound::all_of(having);
        match &mut self.hull {
            None => self.hull = Some(own),
            Some(hull) => hull.retain_mut(|Bound(term, low, high)| {
                let Some(other) = own.iter().find(|other| other.0 == *term) else { return false };
                (*low, *high) = (low.min(other.1), high.max(other.2));
                true
            }),
        }
        self.columns.extend(having.columns());
        self.columns.sort_unstable();
        self.columns.dedup();
        let filter = having.replaced(|expr| {
            let is_leaf = matches!(expr, Expr::Field(_) | Expr::Stamp(..) | Expr::Aggregate(_));
            is_leaf.then(|| Expr::field(0, self.leaves.insert_full(expr.clone(), ()).0 as u16))
        });
        self.row.resize(self.leaves.len() + 1, Datum::Null);
        self.is_settled = false;
        self.index.insert(Some(&filter), (reader, None), false)
    }

    pub fn remove(&mut self, listener: u32) {
        self.index.remove(listener);
        self.is_settled = false;
    }

    #[inline]
    pub fn find(&mut self, scope: &Scope<'_>, mut passes: impl FnMut(u32)) {
        if !self.is_settled {
            self.index.settle();
            self.is_settled = true;
        }
        self.row.iter_mut().zip(self.leaves.keys()).for_each(|(cell, leaf)| set(cell, scope.value(leaf)));
        self.index.probe_row(&self.row, |&reader| passes(reader));
    }
}
