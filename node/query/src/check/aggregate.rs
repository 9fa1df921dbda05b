//! Aggregates, over the rows of a query or over the events of one match.

use dunlin_plan::library::Parameter;
use dunlin_plan::nested::Summary;
use dunlin_plan::{Aggregate, Aggregator, Datum, Expr, Field, Function, Pick};
use dunlin_protocol::Type;

use super::expression::{Scope, Slot, Typed};
use super::function::{ORDERED, arity};
use super::library::call_of;
use super::member::as_key;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call, ExprKind, Reference};

const MILLION: u32 = 1_000_000;
const MAX_PREVIOUS: i64 = 10_000;

/// Those of one argument.
const PLAIN: [(&str, Aggregator); 14] = [
    ("count", Aggregator::Count),
    ("sum", Aggregator::Sum),
    ("avg", Aggregator::Avg),
    ("stdDev", Aggregator::StdDev),
    ("min", Aggregator::Min),
    ("max", Aggregator::Max),
    ("minForever", Aggregator::MinForever),
    ("maxForever", Aggregator::MaxForever),
    ("distinctCount", Aggregator::DistinctCount),
    ("and", Aggregator::And),
    ("or", Aggregator::Or),
    ("unionSet", Aggregator::UnionSet),
    ("median", Aggregator::Percentile(50 * MILLION)),
    ("map:merge", Aggregator::MergeMaps),
];

type Check = fn(&mut Scope<'_>, &Call<'_>) -> Result<Typed>;

const OTHERS: [(&str, Check); 9] = [
    ("percentile", percentile),
    ("math:percentile", percentile),
    ("previous", previous),
    ("list:collect", collect),
    ("list:merge", merge_lists),
    ("map:collect", collect_map),
    ("str:groupConcat", concatenate),
    ("json:group", |scope, call| Ok((call_of("json:toString", [group(scope, call)?.0]), Type::String))),
    ("json:groupAsObject", group),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    PLAIN.iter().map(|(name, _)| *name).chain(OTHERS.iter().map(|(name, _)| *name))
}

impl Scope<'_> {
    /// None if no aggregate has this name.
    pub(super) fn aggregate_call(&mut self, call: &Call<'_>, name: &str) -> Result<Option<Typed>> {
        use Aggregator::*;
        let Some(&(_, aggregator)) = PLAIN.iter().find(|(known, _)| *known == name) else {
            return OTHERS
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, check)| check(self, call))
                .transpose();
        };
        let arguments = arity(call, usize::from(aggregator != Count)..=1)?;
        let nothing = (Expr::Constant(Datum::TRUE), Type::Bool);
        let argument = |scope: &mut Self| match (aggregator, arguments) {
            (Count, [counted]) => {
                Ok(match scope.stamp(counted).filter(|event| scope.closure_in(event).is_some()) {
                    Some(event) => (event, Type::Long),
                    None => Some(scope.check(counted)?)
                        .filter(|(of, _)| scope.closure_in(of).is_some())
                        .unwrap_or(nothing),
                })
            }
            (DistinctCount, [argument]) => scope.check(argument).map(as_key),
            (And | Or, [argument]) => Ok((scope.condition(argument)?, Type::Bool)),
            (UnionSet, [argument]) => scope.of_type(argument, "a set", |ty| ty == Type::Object),
            (MergeMaps, [argument]) => Ok((scope.argument(argument, Parameter::Map)?, Type::Object)),
            (Min | Max | MinForever | MaxForever, [argument]) => {
                scope.taken_as(Type::Double, argument, ORDERED, |ty| ty != Type::Bool)
            }
            (_, [argument]) => scope.number(argument),
            _ => Ok(nothing),
        };
        self.aggregate(call, aggregator, argument).map(Some)
    }

    fn aggregate(
        &mut self,
        call: &Call<'_>,
        aggregator: Aggregator,
        argument: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        // With `aggregates` unset, an aggregate among the arguments is refused.
        let (aggregates, selected) = (self.aggregates.take(), std::mem::take(&mut self.selected));
        let checked = argument(self);
        (self.aggregates, self.selected) = (aggregates, selected);
        let (argument, argument_type) = checked?;
        let aggregate = Aggregate { aggregator, argument, argument_type };
        let ty = aggregate.result_type();
        if let Some(variable) = self.closure_in(&aggregate.argument) {
            let is_plain = |expr: &Expr| match expr {
                Expr::Field(Field { slot, pick, .. }) | Expr::Stamp(slot, pick) => {
                    (*slot, *pick) == (variable, Pick::Present)
                }
                _ => true,
            };
            if aggregate.argument.any(&mut |expr| !is_plain(expr)) || !aggregate.argument.is_pure() {
                return Err(Problem::at(
                    call.span(),
                    "an aggregate over a closure reads only that one variable",
                ));
            }
            self.summaries.push(Summary::Fold(variable.into(), aggregate));
            return Ok((Expr::field(Self::SUMMARIES, self.summaries.len() as u16 - 1), ty));
        }
        let Some(aggregates) = &mut self.aggregates else {
            let problem =
                Problem::at(call.span(), format!("the aggregate `{}` cannot stand here", call.full_name()));
            return Err(problem.help("aggregates belong in `select` and `having`, and do not nest"));
        };
        // Only the first 64 are searched for a duplicate, which keeps checking linear.
        let index = aggregates.iter().take(64).position(|known| *known == aggregate).unwrap_or_else(|| {
            aggregates.push(aggregate);
            aggregates.len() - 1
        });
        Ok((Expr::Aggregate(index as u32), ty))
    }

    /// The variable of a closure whose events `argument` ranges over.
    fn closure_in(&self, argument: &Expr) -> Option<u16> {
        self.slots
            .iter()
            .filter(|slot| slot.is_repeated)
            .map(|slot| slot.index)
            .find(|&index| reads(argument, index))
    }

    /// The value of `expr`, or if it names an event, a map of that event's attributes.
    fn value_or_event(&mut self, expr: &ast::Expr<'_>) -> Result<Typed> {
        self.check(expr).or_else(|problem| {
            let ExprKind::Reference(Reference { owner: None, pick, name }) = expr.kind else {
                return Err(problem);
            };
            self.slot(name, pick).map(|slot| (as_map(&slot), Type::Object)).map_err(|_| problem)
        })
    }

    /// If `expr` is a count's event without an index, or an attribute of one: a list with that of each of its events.
    pub(super) fn all_of_count(&self, expr: &ast::Expr<'_>) -> Option<Expr> {
        let ExprKind::Reference(Reference { owner, pick: None, name }) = expr.kind else { return None };
        let slot = self.slot(owner.unwrap_or(name), None).ok().filter(|slot| slot.is_counted)?;
        let slot = Slot { pick: Pick::All, ..slot };
        if owner.is_none() {
            return Some(call_of("#list:ofColumns", [as_map(&slot)]));
        }
        let (values, _) = slot.field(slot.relation.schema.position(name.text)?);
        Some(Expr::Call(Function::Coalesce, Box::new([values, call_of("list:create", [])])))
    }

    /// A list of the values that the first argument has had, each put through the library's `function` if one is named.
    fn collected(&mut self, call: &Call<'_>, function: Option<&str>, is_distinct: bool) -> Result<Expr> {
        let argument = &call.arguments[0];
        if let Some(list) = self.all_of_count(argument) {
            return Ok(if is_distinct { call_of("#list:distinct", [list]) } else { list });
        }
        let value = |scope: &mut Self| {
            let checked = scope.value_or_event(argument)?;
            let (value, ty) = if is_distinct { as_key(checked) } else { checked };
            if scope.slots.iter().any(|slot| slot.is_counted && reads(&value, slot.index)) {
                let problem = Problem::at(
                    argument.span,
                    "of a count, only the events or one attribute can be collected",
                );
                return Err(problem.help("write `list:collect(b)` or `list:collect(b.price)`"));
            }
            Ok(function.map_or((value.clone(), ty), |name| (call_of(name, [value]), Type::Object)))
        };
        let aggregator = if is_distinct { Aggregator::CollectDistinct } else { Aggregator::Collect };
        Ok(self.aggregate(call, aggregator, value)?.0)
    }
}

/// Whether it reads the event in this slot without an index.
fn reads(expr: &Expr, index: u16) -> bool {
    expr.any(&mut |expr| match *expr {
        Expr::Field(Field { slot, pick, .. }) | Expr::Stamp(slot, pick) => {
            (slot, pick) == (index, Pick::Present)
        }
        _ => false,
    })
}

pub(super) fn as_map(slot: &Slot<'_>) -> Expr {
    let attributes = slot.relation.schema.attributes.iter().enumerate();
    call_of(
        "map:create",
        attributes.flat_map(|(at, it)| [Expr::Constant((*it.name).into()), slot.field(at).0]),
    )
}

/// An argument that may be left out, and is a constant.
fn option<'e, T>(
    argument: Option<&'e ast::Expr<'_>>,
    what: &str,
    read: impl Fn(&'e Datum) -> Option<T>,
) -> Result<Option<T>> {
    let value = |it: &'e ast::Expr<'_>| {
        it.constant().and_then(read).ok_or_else(|| Problem::at(it.span, format!("expected {what}")))
    };
    argument.map(value).transpose()
}

fn is_true(argument: Option<&ast::Expr<'_>>) -> Result<bool> {
    Ok(option(argument, "`true` or `false`", Datum::as_bool)? == Some(true))
}

fn percentile(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let arguments = arity(call, 2..=2)?;
    let millionths = |it: &Datum| {
        Some((it.as_f64()? * f64::from(MILLION)).round() as u32).filter(|it| (1..=100 * MILLION).contains(it))
    };
    let share = option(arguments.last(), "a percentage above 0, up to 100", millionths)?;
    scope.aggregate(call, Aggregator::Percentile(share.unwrap_or(0)), |scope| scope.number(&arguments[0]))
}

fn previous(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let arguments = arity(call, 1..=2)?;
    let rows = |it: &Datum| it.as_i64().filter(|back| (1..=MAX_PREVIOUS).contains(back));
    let back = option(arguments.get(1), &format!("a number of rows from 1 to {MAX_PREVIOUS}"), rows)?;
    scope.aggregate(call, Aggregator::Previous(back.unwrap_or(1) as u32), |scope| scope.check(&arguments[0]))
}

fn collect(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let is_distinct = is_true(arity(call, 1..=2)?.get(1))?;
    Ok((scope.collected(call, None, is_distinct)?, Type::Object))
}

fn merge_lists(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let is_distinct = is_true(arity(call, 1..=2)?.get(1))?;
    let items = call_of("#list:flatten", [scope.collected(call, None, is_distinct)?]);
    Ok((if is_distinct { call_of("#list:distinct", [items]) } else { items }, Type::Object))
}

fn collect_map(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let arguments = arity(call, 2..=2)?;
    scope.aggregate(call, Aggregator::MergeMaps, |scope| {
        let entry = [scope.check(&arguments[0])?.0, scope.value_or_event(&arguments[1])?.0];
        Ok((call_of("map:create", entry), Type::Object))
    })
}

fn concatenate(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let arguments = arity(call, 1..=4)?;
    let separator = option(arguments.get(1), "a separator in quotes", Datum::as_str)?.unwrap_or(",");
    let mut values = scope.collected(call, None, is_true(arguments.get(2))?)?;
    let is_order = |it: &Datum| {
        ["asc", "desc"].into_iter().find(|order| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case(order)))
    };
    if let Some(order) = option(arguments.get(3), "'asc' or 'desc'", is_order)? {
        values = call_of("list:sort", [values, Expr::Constant(order.into())]);
    }
    Ok((call_of("#list:join", [values, Expr::Constant(separator.into())]), Type::String))
}

/// `(element[, enclosing key][, distinct])`
fn group(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Typed> {
    let options = &arity(call, 1..=3)?[1..];
    let key = options.first().and_then(ast::Expr::constant_text);
    let is_distinct = is_true(options.get(usize::from(key.is_some())))?;
    let list = scope.collected(call, Some("#json:element"), is_distinct)?;
    Ok(match key.filter(|key| !key.is_empty()) {
        Some(key) => (call_of("map:create", [Expr::Constant(key.into()), list]), Type::Object),
        None => (list, Type::Object),
    })
}
