//! Expressions.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Rem, Sub};

use dunlin_plan::{Arithmetic, Comparison, Datum, Expr, Function, library};
use dunlin_protocol::{Timestamp, Type};

use super::{Row, time_of};

/// What a query sees besides its own rows.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub now: Timestamp,
    /// By channel, the rows of a table or a named window.
    pub stored: &'a [Vec<Row>],
    /// Whether a timer has led here, ahead of those that this query has for the same millisecond.
    pub is_before_timers: bool,
}

/// All that an expression can name.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub world: World<'a>,
    /// By slot. One without an event is empty.
    pub rows: &'a [&'a [Datum]],
    pub ts: Timestamp,
    pub aggregates: &'a [Datum],
    pub selected: &'a [Datum],
    pub stored: &'a [Datum],
}

impl<'a> World<'a> {
    pub fn scope(self, rows: &'a [&'a [Datum]], ts: Timestamp) -> Scope<'a> {
        Scope { world: self, rows, ts, aggregates: &[], selected: &[], stored: &[] }
    }

    pub fn value(self, expr: &Expr, row: &[Datum]) -> Datum {
        self.scope(&[row], time_of(row)).value(expr)
    }

    pub fn passes(self, condition: &Option<Expr>, row: &[Datum]) -> bool {
        condition.as_ref().is_none_or(|condition| self.value(condition, row).is_true())
    }
}

impl Scope<'_> {
    pub fn holds(&self, condition: &Expr) -> bool {
        self.value(condition).is_true()
    }

    pub fn values(&self, exprs: &[Expr]) -> Vec<Datum> {
        exprs.iter().map(|expr| self.value(expr)).collect()
    }

    pub fn value(&self, expr: &Expr) -> Datum {
        match expr {
            Expr::Constant(value) => value.clone(),
            Expr::Parameter(..) => unreachable!("the plan is bound"),
            Expr::Field(field) => match self.rows[usize::from(field.slot)] {
                [] => Datum::Null,
                row => row[usize::from(field.column)].clone(),
            },
            Expr::Stamp(Expr::WHOLE_ROW, _) => Datum::Long(self.ts),
            Expr::Stamp(slot, _) => self.rows[usize::from(*slot)].last().cloned().unwrap_or_default(),
            Expr::Aggregate(at) => self.aggregates[*at as usize].clone(),
            Expr::Selected(at) => self.selected[*at as usize].clone(),
            Expr::Stored(column) => self.stored[usize::from(*column)].clone(),
            Expr::Widen(ty, operand) => self.value(operand).to_number(*ty),
            Expr::Arithmetic(operator, pair) => {
                calculate(*operator, self.value(&pair[0]), self.value(&pair[1]))
            }
            Expr::Compare(how, pair) => {
                Datum::bool(compare(*how, &self.value(&pair[0]), &self.value(&pair[1])))
            }
            Expr::And(operands) => Datum::bool(operands.iter().all(|operand| self.holds(operand))),
            Expr::Or(operands) => Datum::bool(operands.iter().any(|operand| self.holds(operand))),
            Expr::Not(operand) => Datum::bool(!self.holds(operand)),
            Expr::IsNull(operand) => Datum::bool(self.value(operand).is_null()),
            Expr::Call(function, arguments) => call(*function, &self.values(arguments), self.world.now),
            Expr::Match(matcher, arguments) => matcher.call(&self.values(arguments)).unwrap_or_default(),
            Expr::In(lookup) => {
                let mut rows = self.world.stored[lookup.store as usize].iter();
                Datum::bool(rows.any(|stored| Scope { stored, ..*self }.holds(lookup.condition())))
            }
        }
    }
}

fn compare(how: Comparison, left: &Datum, right: &Datum) -> bool {
    let order = match (left, right) {
        (Datum::Null, _) | (_, Datum::Null) => None,
        (Datum::Float(_), Datum::Float(_)) | (Datum::Double(_), Datum::Double(_)) => {
            left.as_f64().partial_cmp(&right.as_f64())
        }
        _ => Some(left.cmp(right)),
    };
    match how {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => !order.is_some_and(Ordering::is_eq),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    }
}

/// A result that is NaN has the same bits on every processor.
pub fn double(value: f64) -> Datum {
    Datum::double(if value.is_nan() { f64::NAN } else { value })
}

fn calculate(operator: Arithmetic, left: Datum, right: Datum) -> Datum {
    let (Some(ty), Some(divisor)) = (left.ty(), right.as_f64()) else { return Datum::Null };
    if divisor == 0.0 && matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) {
        return Datum::Null;
    }
    let result = match (left.as_i64(), right.as_i64()) {
        (Some(left), Some(right)) => Datum::Long(apply::<i128>(operator, left.into(), right.into()) as i64),
        _ => double(apply(operator, left.as_f64().unwrap(), divisor)),
    };
    result.to_number(ty)
}

fn apply<T>(operator: Arithmetic, left: T, right: T) -> T
where
    T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T> + Rem<Output = T>,
{
    match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => left % right,
    }
}

fn call(function: Function, arguments: &[Datum], now: Timestamp) -> Datum {
    let mut present = arguments.iter().filter(|value| !value.is_null()).cloned();
    let result = match (function, arguments) {
        (Function::Cast(ty), _) => present.find(|value| ty == Type::Object || value.ty() == Some(ty)),
        (Function::Convert(Type::Bool), [Datum::Null]) => Some(Datum::bool(false)),
        (Function::Convert(ty), _) => present.next().and_then(|value| convert(value, ty)),
        (Function::InstanceOf(ty), _) => Some(Datum::bool(arguments[0].ty() == Some(ty))),
        (Function::Coalesce, _) => present.next(),
        (Function::IfThenElse, _) => Some(arguments[if arguments[0].is_true() { 1 } else { 2 }].clone()),
        (Function::Maximum, _) => present.max(),
        (Function::Minimum, _) => present.min(),
        (Function::CreateSet, _) => Some(Datum::set_of(arguments.to_vec())),
        (Function::SizeOfSet, _) => Some(Datum::int(arguments[0].as_list().map_or(0, |it| it.len() as i32))),
        (Function::Member, _) => {
            arguments[0].as_collection().and_then(|it| it.member(&arguments[1])).cloned()
        }
        (Function::Extract(ty), _) => Some(arguments[0].extract(ty)),
        (Function::Normal, _) => Some(arguments[0].normal()),
        (Function::Log(_), _) => Some(Datum::TRUE),
        (Function::CurrentTime, _) => Some(Datum::Long(now)),
        (Function::Library(place), _) => library::get(place).unwrap().call(arguments),
        (Function::Uuid | Function::Random | Function::InShard(_), _) => unreachable!("it is not covered"),
    };
    result.unwrap_or_default()
}

fn convert(value: Datum, ty: Type) -> Option<Datum> {
    Some(match (ty, value.as_str(), value.as_bool()) {
        (Type::Object, ..) | (Type::Bool, _, Some(_)) => value,
        (Type::String, ..) => Datum::from(&*value.to_text()),
        (Type::Bool, Some(text), _) => Datum::bool(text.eq_ignore_ascii_case("true")),
        (Type::Bool, ..) => Datum::bool(value.as_f64() == Some(1.0)),
        (Type::Int, Some(text), _) => Datum::int(text.parse().ok()?),
        (Type::Long, Some(text), _) => Datum::Long(text.parse().ok()?),
        (Type::Float, Some(text), _) => Datum::float(java_number(text)?.parse().ok()?),
        (Type::Double, Some(text), _) => Datum::double(java_number(text)?.parse().ok()?),
        (_, _, Some(flag)) => Datum::int(flag.into()).to_number(ty),
        _ => value.to_number(ty),
    })
}

/// Without the spaces and the type's letter that Java allows. `None` for the words that only Rust knows.
fn java_number(text: &str) -> Option<&str> {
    match text.trim_ascii() {
        word @ ("NaN" | "Infinity" | "+Infinity" | "-Infinity") => Some(word),
        text => Some(text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text))
            .filter(|digits| digits.contains(|letter: char| letter.is_ascii_digit())),
    }
}

/// The order of rows by some values, each with whether it descends. Null comes last both ways.
pub fn sort_order(keys: impl IntoIterator<Item = (Datum, Datum, bool)>) -> Ordering {
    keys.into_iter().fold(Ordering::Equal, |order, (one, other, descends)| {
        let by_value = if descends { other.cmp_by_value(&one) } else { one.cmp_by_value(&other) };
        order.then(one.is_null().cmp(&other.is_null())).then(by_value)
    })
}
