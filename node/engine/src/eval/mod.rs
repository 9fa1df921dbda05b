//! Evaluates expressions over single rows, by Java's rules for numbers and Siddhi's for nulls.

mod function;
mod meter;
mod simplify;

use std::cmp::Ordering;

use dunlin_plan::{Arithmetic, Comparison, Datum, Expr, Lookup, RelationKind, TimeRange};
use dunlin_protocol::Timestamp;
pub use function::LOG_TARGET;
pub use meter::time_calls_by;
pub(crate) use meter::{LONG_TEXT_BYTES, Meter, Usage};
pub(crate) use simplify::{folded, indexable};

use crate::rows::{Key, Row, time_of};

static NULL: Datum = Datum::Null;

/// The rows that a query looks up, and does not keep itself.
pub(crate) trait Lookups {
    /// Whether a table has a row that satisfies `lookup`.
    fn contains(&self, lookup: &Lookup, scope: &Scope<'_>) -> bool;

    /// Visits at least the rows that satisfy a lookup, in a table, a named window or an aggregation. For any other
    /// kind of relation, they are those of the window that a join shares with others.
    fn candidates(
        &self,
        kind: &RelationKind,
        wanted: (&Lookup, Option<&TimeRange>),
        scope: &Scope<'_>,
        visit: &mut dyn FnMut(&Row),
    );
}

/// What the queries of a unit see besides their rows.
#[derive(Clone, Copy)]
pub(crate) struct Env<'a> {
    pub now: Timestamp,
    pub meter: &'a Meter,
    /// The values of the plan's parameters.
    pub constants: &'a [Datum],
    pub lookups: Option<&'a dyn Lookups>,
    /// Whether a timer has led here, ahead of any that the running query has for this same millisecond.
    pub is_before_timers: bool,
    /// Whether the input has ended, so that nothing may set itself to repeat.
    pub is_flush: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub env: &'a Env<'a>,
    /// By slot. A slot without an event has an empty row.
    pub rows: &'a [&'a Row],
    pub ts: Timestamp,
    pub aggregates: &'a [Datum],
    pub selected: &'a [Datum],
    pub stored: &'a Row,
}

impl<'a> Env<'a> {
    /// For expressions that look into no table.
    #[inline]
    pub fn bare(now: Timestamp, meter: &'a Meter) -> Self {
        Self { now, meter, constants: &[], lookups: None, is_before_timers: false, is_flush: false }
    }

    #[inline]
    pub fn with_constants(self, constants: &'a [Datum]) -> Self {
        Self { constants, ..self }
    }

    #[inline]
    pub fn scope(&'a self, rows: &'a [&'a Row], ts: Timestamp) -> Scope<'a> {
        Scope { env: self, rows, ts, aggregates: &[], selected: &[], stored: &[] }
    }

    #[inline]
    pub fn value(&self, expr: &Expr, row: &Row) -> Datum {
        self.scope(&[row], time_of(row)).value(expr)
    }

    /// Whether there is no condition, or it holds for `row`.
    #[inline]
    pub fn passes(&self, condition: Option<&Expr>, row: &Row) -> bool {
        condition.is_none_or(|condition| self.scope(&[row], time_of(row)).holds(condition))
    }
}

impl<'a> Scope<'a> {
    /// The value of `expr`, if it already lies somewhere.
    #[inline(always)]
    fn place<'e>(&self, expr: &'e Expr) -> Option<&'e Datum>
    where
        'a: 'e,
    {
        // Tested apart, since a branch is predicted better than a jump through a table.
        if let Expr::Field(field) = expr {
            return Some(self.rows[usize::from(field.slot)].get(usize::from(field.column)).unwrap_or(&NULL));
        }
        Some(match expr {
            Expr::Parameter(place, _) => &self.env.constants[*place as usize],
            Expr::Constant(value) => value,
            Expr::Aggregate(index) => &self.aggregates[*index as usize],
            Expr::Selected(index) => &self.selected[*index as usize],
            _ => return None,
        })
    }

    /// Lends the value of `expr`, which saves a copy where it is stored.
    #[inline(always)]
    pub fn with<T>(&self, expr: &Expr, read: impl FnOnce(&Datum) -> T) -> T {
        let computed;
        read(match self.place(expr) {
            Some(stored) => stored,
            None => {
                computed = self.compute(expr);
                &computed
            }
        })
    }

    #[inline(always)]
    pub fn value(&self, expr: &Expr) -> Datum {
        self.place(expr).map_or_else(|| self.compute(expr), Datum::clone)
    }

    #[inline]
    pub fn key(&self, parts: &[Expr]) -> Key {
        match parts {
            [] => Key::NONE,
            [only] => Key::One(self.value(only)),
            _ => Key::Many(parts.iter().map(|part| self.value(part)).collect()),
        }
    }

    fn compute(&self, expr: &Expr) -> Datum {
        match expr {
            Expr::Arithmetic(operator, operands) => self.with(&operands[0], |left| {
                self.with(&operands[1], |right| arithmetic(*operator, left, right))
            }),
            Expr::Widen(ty, operand) => self.with(operand, |value| value.to_number(*ty)),
            Expr::Stamp(Expr::WHOLE_ROW, _) => Datum::Long(self.ts),
            Expr::Stamp(slot, _) => self.rows[usize::from(*slot)].last().cloned().unwrap_or_default(),
            Expr::Call(function, arguments) => self.call(*function, arguments),
            Expr::Match(matcher, arguments) => {
                self.call_library(matcher.name(), arguments, |a| matcher.call(a))
            }
            Expr::Stored(column) => self.stored[usize::from(*column)].clone(),
            Expr::In(lookup) => Datum::bool(self.env.lookups.is_some_and(|all| all.contains(lookup, self))),
            Expr::Compare(..) | Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::IsNull(_) => {
                Datum::bool(self.holds(expr))
            }
            Expr::Field(_)
            | Expr::Constant(_)
            | Expr::Parameter(..)
            | Expr::Aggregate(_)
            | Expr::Selected(_) => self.value(expr),
        }
    }

    /// Whether a condition is true. Null is not.
    #[inline(always)]
    pub fn holds(&self, condition: &Expr) -> bool {
        if let Expr::Compare(comparison, operands) = condition
            && let (Some(left), Some(right)) = (self.place(&operands[0]), self.place(&operands[1]))
        {
            return compare(*comparison, left, right);
        }
        self.decide(condition)
    }

    fn decide(&self, condition: &Expr) -> bool {
        match condition {
            Expr::Compare(comparison, operands) => self.with(&operands[0], |left| {
                self.with(&operands[1], |right| compare(*comparison, left, right))
            }),
            Expr::And(operands) => operands.iter().all(|operand| self.holds(operand)),
            Expr::Or(operands) => operands.iter().any(|operand| self.holds(operand)),
            Expr::Not(operand) => !self.holds(operand),
            Expr::IsNull(operand) => self.with(operand, Datum::is_null),
            _ => self.with(condition, Datum::is_true),
        }
    }
}

#[inline(always)]
fn compare(comparison: Comparison, left: &Datum, right: &Datum) -> bool {
    let order = match (left, right) {
        (Datum::Double(left), Datum::Double(right)) => left.get().partial_cmp(&right.get()),
        (Datum::Int(left), Datum::Int(right)) => Some(left.get().cmp(&right.get())),
        (Datum::Long(left), Datum::Long(right)) => Some(left.cmp(right)),
        (Datum::Float(left), Datum::Float(right)) => left.get().partial_cmp(&right.get()),
        (Datum::Null, _) | (_, Datum::Null) => None,
        _ => (left == right).then_some(Ordering::Equal),
    };
    comparison.holds(order)
}

#[inline]
fn arithmetic(operator: Arithmetic, left: &Datum, right: &Datum) -> Datum {
    let result = match (left, right) {
        (&Datum::Double(left), &Datum::Double(right)) => {
            real(operator, left.get(), right.get()).map(Datum::double)
        }
        // A double has over twice a float's digits, so rounding twice gives what rounding once would.
        (&Datum::Float(left), &Datum::Float(right)) => {
            real(operator, left.get().into(), right.get().into()).map(|result| Datum::float(result as f32))
        }
        (&Datum::Long(left), &Datum::Long(right)) => whole(operator, left, right).map(Datum::Long),
        (&Datum::Int(left), &Datum::Int(right)) => {
            whole(operator, left.get().into(), right.get().into()).map(|result| Datum::int(result as i32))
        }
        _ => None,
    };
    result.unwrap_or_default()
}

#[inline]
fn real(operator: Arithmetic, left: f64, right: f64) -> Option<f64> {
    Some(plain_nan(match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        _ if right == 0.0 => return None,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => libm::fmod(left, right),
    }))
}

/// Applies the operator to many pairs of doubles, with NaN for null.
pub(crate) fn reals(operator: Arithmetic, left: &[f64], right: &[f64]) -> Vec<f64> {
    let pairs = left.iter().zip(right);
    match operator {
        Arithmetic::Add => pairs.map(|(left, right)| left + right).collect(),
        Arithmetic::Subtract => pairs.map(|(left, right)| left - right).collect(),
        Arithmetic::Multiply => pairs.map(|(left, right)| left * right).collect(),
        _ => pairs.map(|(&left, &right)| real(operator, left, right).unwrap_or(f64::NAN)).collect(),
    }
}

/// Processors differ in the bits that they give a NaN, and keys compare by bits.
#[inline]
pub(crate) fn plain_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

#[inline]
fn whole(operator: Arithmetic, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
        Arithmetic::Add => left.wrapping_add(right),
        Arithmetic::Subtract => left.wrapping_sub(right),
        Arithmetic::Multiply => left.wrapping_mul(right),
        _ if right == 0 => return None,
        Arithmetic::Divide => left.wrapping_div(right),
        Arithmetic::Remainder => left.wrapping_rem(right),
    })
}

/// The order of `order by` and of the sort window, in which null comes last both ways.
pub(crate) fn sort_order(left: &Datum, right: &Datum, is_descending: bool) -> Ordering {
    let order = if is_descending { right.cmp_by_value(left) } else { left.cmp_by_value(right) };
    left.is_null().cmp(&right.is_null()).then(order)
}
