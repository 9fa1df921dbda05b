//! Filters in the form that an index needs: `and` and `or` over tests of a *term* against constants.
//!
//! A term is a column, or any pure expression such as `high - low`. Negations are pushed down to the tests.
//! A predicate holds for exactly the rows for which its filter is true, nulls and NaN included.

use dunlin_protocol::Type;

use super::literal::{self, Fold, Literal};
use super::{Comparison, Datum, Expr};

/// Above this, neighbouring longs fall on one double.
pub const MAX_EXACT: u64 = 1 << 52;

#[derive(Clone, Debug)]
pub enum Predicate<'a> {
    All(Vec<Predicate<'a>>),
    Any(Vec<Predicate<'a>>),
    /// Never of `All`, `Any` or `Not`.
    Not(Box<Predicate<'a>>),
    /// A number lies within these bounds, inclusive.
    Range(&'a Expr, f64, f64),
    /// A column of flags is true, or, if the flag here is false, it is anything else.
    Flag(&'a Expr, bool),
    /// A term equals a value that is neither null nor a float.
    Equals(&'a Expr, Datum),
    /// A string, after a change of case, holds a literal.
    Text(&'a Expr, Fold, Literal),
    Other(&'a Expr),
}

/// Whether the index can find the rows that may pass `filter`, so that the others cost it nothing.
pub fn is_indexed(filter: &Expr) -> bool {
    filter.is_pure() && Predicate::of(filter).is_indexed()
}

/// The value of an operand that is the same for every row.
pub(super) fn constant(expr: &Expr) -> Option<&Datum> {
    match expr {
        Expr::Constant(value) => Some(value),
        _ => None,
    }
}

impl<'a> Predicate<'a> {
    pub fn of(filter: &'a Expr) -> Self {
        match filter {
            Expr::And(operands) => Self::all(operands.iter().map(Self::of)),
            Expr::Or(operands) => Self::any(operands.iter().map(Self::of)),
            Expr::Not(operand) => Self::of(operand).negated(),
            Expr::Field(_) => Self::Flag(filter, true),
            Expr::Compare(comparison, operands) => {
                let [left, right] = &**operands;
                let compared = match (constant(left), constant(right)) {
                    (_, Some(value)) => Self::compared(left, *comparison, value),
                    (Some(value), _) => Self::compared(right, comparison.mirrored(), value),
                    _ => None,
                };
                compared.unwrap_or(Self::Other(filter))
            }
            _ => literal::of_call(filter).unwrap_or(Self::Other(filter)),
        }
    }

    pub fn is_indexed(&self) -> bool {
        match self {
            Self::All(parts) => parts.iter().any(Self::is_indexed),
            Self::Any(parts) => parts.iter().all(Self::is_indexed),
            // Nearly every row differs from a single value.
            Self::Not(part) => matches!(**part, Self::Range(_, low, high) if low < high),
            Self::Range(..) | Self::Flag(..) | Self::Equals(..) | Self::Text(..) => true,
            Self::Other(_) => false,
        }
    }

    pub(super) fn all(parts: impl Iterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        parts.for_each(|part| if let Self::All(inner) = part { flat.extend(inner) } else { flat.push(part) });
        // Looking at only so many keeps a long filter linear.
        let first = flat.len().min(16);
        let mut pairs = (0..first).flat_map(|one| (0..first).map(move |other| (one, other)));
        if let Some((one, other, gap)) =
            pairs.find_map(|(one, other)| Some((one, other, flat[one].gap_to(&flat[other])?)))
        {
            flat[one] = gap;
            flat.remove(other);
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::All(flat) }
    }

    /// "Not below" and "not above" as one range, or else no number at all.
    fn gap_to(&self, other: &Self) -> Option<Self> {
        let (Self::Not(below), Self::Not(above)) = (self, other) else { return None };
        let (&Self::Range(term, f64::NEG_INFINITY, low), &Self::Range(same, high, f64::INFINITY)) =
            (&**below, &**above)
        else {
            return None;
        };
        let missing = Self::Not(Box::new(Self::Range(term, f64::NEG_INFINITY, f64::INFINITY)));
        (term == same).then(|| Self::Any(vec![Self::Range(term, low.next_up(), high.next_down()), missing]))
    }

    pub(super) fn any(parts: impl Iterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        parts.for_each(|part| if let Self::Any(inner) = part { flat.extend(inner) } else { flat.push(part) });
        if flat.len() == 1 { flat.remove(0) } else { Self::Any(flat) }
    }

    fn negated(self) -> Self {
        match self {
            Self::All(parts) => Self::any(parts.into_iter().map(Self::negated)),
            Self::Any(parts) => Self::all(parts.into_iter().map(Self::negated)),
            Self::Not(part) => *part,
            Self::Flag(column, is_true) => Self::Flag(column, !is_true),
            test => Self::Not(Box::new(test)),
        }
    }

    fn compared(term: &'a Expr, comparison: Comparison, value: &Datum) -> Option<Self> {
        match (comparison, value.ty()?) {
            (Comparison::NotEqual, _) => Self::compared(term, Comparison::Equal, value).map(Self::negated),
            (Comparison::Equal, Type::Bool | Type::Int | Type::Long | Type::String) => {
                Some(Self::equal(term, value))
            }
            _ => Self::range(term, comparison, value),
        }
    }

    fn equal(term: &'a Expr, value: &Datum) -> Self {
        match (term, value) {
            (Expr::Widen(Type::Long, narrow), &Datum::Long(whole)) => i32::try_from(whole)
                .map_or(Self::Any(Vec::new()), |whole| Self::Equals(narrow, Datum::int(whole))),
            (Expr::Field(_), _) => Self::Equals(term, value.clone()),
            _ if value.is_true() => Self::of(term),
            // Unlike a call, these never give null.
            (Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Compare(..), Datum::Bool(_)) => {
                Self::of(term).negated()
            }
            _ => literal::of_equality(term, value).unwrap_or_else(|| Self::Equals(term, value.clone())),
        }
    }

    fn range(term: &'a Expr, comparison: Comparison, value: &Datum) -> Option<Self> {
        if value.as_i64().is_some_and(|whole| whole.unsigned_abs() > MAX_EXACT) {
            return None;
        }
        let bound = value.as_f64().filter(|bound| bound.is_finite())?;
        let (low, high) = match comparison {
            Comparison::Equal => (bound, bound),
            Comparison::Less => (f64::NEG_INFINITY, bound.next_down()),
            Comparison::LessOrEqual => (f64::NEG_INFINITY, bound),
            Comparison::Greater => (bound.next_up(), f64::INFINITY),
            Comparison::GreaterOrEqual => (bound, f64::INFINITY),
            Comparison::NotEqual => return None,
        };
        let term = if let Expr::Widen(Type::Long | Type::Double, narrow) = term { narrow } else { term };
        Some(Self::Range(term, low, high))
    }
}
