//! Many rows of a slice with the aggregates that each has led to, column by column.
//!
//! Most rows fail every reader's `having`. Whole columns of doubles rule those out, and only the rest are tested exactly.

use dunlin_plan::{Aggregate, Comparison, Datum, Expr, MAX_EXACT};
use dunlin_protocol::{Type, Values};

use crate::eval::reals;
use crate::index::View;

const NUMBERS: [Type; 4] = [Type::Int, Type::Long, Type::Float, Type::Double];

pub(crate) struct Lanes<'a, 'v> {
    pub view: &'a View<'v>,
    pub rows: &'a [u16],
    /// By aggregate, and then by row.
    pub values: &'a [Datum],
}

/// Whose parameters and aggregates an expression names.
pub(super) type Context<'a> = (&'a [Datum], &'a [Aggregate]);

impl<'a> Lanes<'a, '_> {
    #[inline]
    pub fn of_aggregate(&self, aggregate: u32) -> &'a [Datum] {
        &self.values[aggregate as usize * self.rows.len()..][..self.rows.len()]
    }

    /// The aggregates of one row.
    #[inline]
    pub fn load(&self, at: usize, aggregates: &mut Vec<Datum>) {
        aggregates.clear();
        aggregates.extend(self.values[at..].iter().step_by(self.rows.len()).cloned());
    }

    /// Clears the flags of rows for which `condition` cannot hold. It may leave others.
    pub(super) fn narrow(&self, condition: &Expr, context: Context<'_>, flags: &mut [bool]) {
        match condition {
            Expr::And(operands) => operands.iter().for_each(|operand| self.narrow(operand, context, flags)),
            Expr::Or(operands) => {
                let mut any = vec![false; flags.len()];
                operands.iter().for_each(|operand| self.widen(operand, context, &mut any));
                flags.iter_mut().zip(any).for_each(|(flag, holds)| *flag &= holds);
            }
            Expr::Compare(comparison, operands) => {
                let Some(left) = self.numbers(&operands[0], context) else { return };
                let Some(right) = self.numbers(&operands[1], context) else { return };
                let (low, high) = match comparison {
                    Comparison::Greater | Comparison::GreaterOrEqual => (right, left),
                    _ => (left, right),
                };
                let pairs = flags.iter_mut().zip(low.into_iter().zip(high));
                match comparison {
                    Comparison::NotEqual => {}
                    Comparison::Equal => pairs.for_each(|(flag, (low, high))| *flag &= low == high),
                    Comparison::LessOrEqual | Comparison::GreaterOrEqual => {
                        pairs.for_each(|(flag, (low, high))| *flag &= low <= high)
                    }
                    // Large longs that differ may be equal as doubles.
                    Comparison::Less | Comparison::Greater => {
                        pairs.for_each(|(flag, (low, high))| {
                            *flag &= (low < high) | (low == high) & (low.abs() > MAX_EXACT as f64)
                        });
                    }
                }
            }
            _ => {}
        }
    }

    /// Sets the flags of at least the rows for which `condition` holds.
    pub(super) fn widen(&self, condition: &Expr, context: Context<'_>, flags: &mut [bool]) {
        let mut own = vec![true; flags.len()];
        self.narrow(condition, context, &mut own);
        flags.iter_mut().zip(own).for_each(|(flag, holds)| *flag |= holds);
    }

    /// With NaN for null. `None` unless it is a number that columns of doubles can work out.
    pub(super) fn numbers(&self, expr: &Expr, context: Context<'_>) -> Option<Vec<f64>> {
        let ty = self
            .type_of(expr, context)
            .filter(|ty| matches!(ty, Type::Int | Type::Long | Type::Float | Type::Double))?;
        let number = |value: &Datum| value.as_f64().unwrap_or(f64::NAN);
        Some(match expr {
            Expr::Constant(value) => vec![number(value); self.rows.len()],
            Expr::Parameter(place, _) => vec![number(&context.0[*place as usize]); self.rows.len()],
            Expr::Aggregate(at) => self.of_aggregate(*at).iter().map(number).collect(),
            Expr::Field(field) => {
                let values = &*self.view.column(field.column).values;
                self.rows.iter().map(|&row| values[usize::from(row)]).collect()
            }
            Expr::Widen(Type::Long | Type::Double, narrow) => self.numbers(narrow, context)?,
            Expr::Arithmetic(operator, operands) if ty == Type::Double => {
                reals(*operator, &self.numbers(&operands[0], context)?, &self.numbers(&operands[1], context)?)
            }
            _ => return None,
        })
    }

    fn type_of(&self, expr: &Expr, context: Context<'_>) -> Option<Type> {
        match expr {
            Expr::Constant(value) => value.ty(),
            Expr::Parameter(_, ty) | Expr::Widen(ty, _) => Some(*ty),
            Expr::Arithmetic(_, operands) => self.type_of(&operands[0], context),
            Expr::Field(field) if !matches!(self.view.part.column(field.column).values, Values::Absent) => {
                Some(self.view.part.batch.schema().attributes[usize::from(field.column)].ty)
            }
            Expr::Aggregate(at) => {
                Some(context.1[*at as usize].result_type()).filter(|ty| NUMBERS.contains(ty))
            }
            _ => None,
        }
    }
}
