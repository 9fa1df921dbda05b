//! The signatures of functions and aggregators.

use std::ops::RangeInclusive;

use dunlin_protocol::Type;

use super::expression::{Scope, Typed, is_number, widen};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call, ExprKind};
use dunlin_plan::nested::Summary;
use dunlin_plan::{Aggregate, Aggregator, Datum, Expr, Field, Function, Pick, TYPE_NAMES};

const AGGREGATORS: [(&str, Aggregator); 12] = [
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
];

#[derive(Clone, Copy)]
enum Signature {
    /// No arguments.
    Nullary(Function, Type),
    /// One argument of any type.
    Unary(Function, Type),
    /// A value, and the name of a type.
    Conversion(fn(Type) -> Function),
    /// Arguments of one type, which is also the result's, with their least and greatest number.
    Uniform(Function, usize, usize),
    IfThenElse,
    EventTimestamp,
}

const FUNCTIONS: [(&str, Signature); 20] = [
    ("cast", Signature::Conversion(Function::Cast)),
    ("convert", Signature::Conversion(Function::Convert)),
    ("coalesce", Signature::Uniform(Function::Coalesce, 1, usize::MAX)),
    ("default", Signature::Uniform(Function::Coalesce, 2, 2)),
    ("maximum", Signature::Uniform(Function::Maximum, 1, usize::MAX)),
    ("minimum", Signature::Uniform(Function::Minimum, 1, usize::MAX)),
    ("ifThenElse", Signature::IfThenElse),
    ("instanceOfBoolean", Signature::Unary(Function::InstanceOf(Type::Bool), Type::Bool)),
    ("instanceOfInteger", Signature::Unary(Function::InstanceOf(Type::Int), Type::Bool)),
    ("instanceOfLong", Signature::Unary(Function::InstanceOf(Type::Long), Type::Bool)),
    ("instanceOfFloat", Signature::Unary(Function::InstanceOf(Type::Float), Type::Bool)),
    ("instanceOfDouble", Signature::Unary(Function::InstanceOf(Type::Double), Type::Bool)),
    ("instanceOfString", Signature::Unary(Function::InstanceOf(Type::String), Type::Bool)),
    ("createSet", Signature::Unary(Function::CreateSet, Type::Object)),
    ("sizeOfSet", Signature::Unary(Function::SizeOfSet, Type::Int)),
    ("eventTimestamp", Signature::EventTimestamp),
    ("currentTimeMillis", Signature::Nullary(Function::CurrentTime, Type::Long)),
    ("UUID", Signature::Nullary(Function::Uuid, Type::String)),
    ("rand", Signature::Nullary(Function::Random, Type::Double)),
    ("math:rand", Signature::Nullary(Function::Random, Type::Double)),
];

impl Scope<'_> {
    pub fn call(&mut self, call: &Call<'_>) -> Result<Typed> {
        let name = call.full_name();
        if let Some(&(_, aggregator)) = AGGREGATORS.iter().find(|(known, _)| *known == name) {
            return self.aggregate(call, aggregator);
        }
        let Some(&(_, signature)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            if call.namespace.is_some() {
                return self.library_call(call, &name);
            }
            let known =
                AGGREGATORS.iter().map(|(known, _)| *known).chain(FUNCTIONS.iter().map(|(known, _)| *known));
            return Err(Problem::at(call.span(), format!("unknown function `{name}`")).suggest(&name, known));
        };
        let (function, arguments, ty) = match signature {
            Signature::Nullary(function, ty) => arity(call, 0..=0).map(|_| (function, Vec::new(), ty))?,
            Signature::Unary(function, ty) => {
                let argument = &arity(call, 1..=1)?[0];
                let fits = |ty| function != Function::SizeOfSet || ty == Type::Object;
                (function, vec![self.of_type(argument, "a set", fits)?.0], ty)
            }
            Signature::Conversion(function) => {
                let arguments = arity(call, 2..=2)?;
                let ty = named_type(&arguments[1])?;
                (function(ty), vec![self.check(&arguments[0])?.0], ty)
            }
            Signature::Uniform(function, least, most) => {
                let arguments = arity(call, least..=most)?;
                let (arguments, ty) = self.uniform(arguments, function != Function::Coalesce)?;
                (function, arguments, ty)
            }
            Signature::IfThenElse => {
                let condition = self.condition(&arity(call, 3..=3)?[0])?;
                let (branches, ty) = self.uniform(&call.arguments[1..], false)?;
                (Function::IfThenElse, [condition].into_iter().chain(branches).collect(), ty)
            }
            Signature::EventTimestamp => {
                let stamp = match arity(call, 0..=1)? {
                    [event] => {
                        self.stamp(event).ok_or(Problem::at(event.span, "expected the name of an event"))?
                    }
                    _ => Expr::Stamp(Expr::WHOLE_ROW, Pick::Present),
                };
                return Ok((stamp, Type::Long));
            }
        };
        Ok((Expr::Call(function, arguments.into()), ty))
    }

    /// Arguments that must share a type. Numbers are widened to one.
    fn uniform(&mut self, arguments: &[ast::Expr<'_>], needs_numbers: bool) -> Result<(Vec<Expr>, Type)> {
        let first = if needs_numbers { self.number(&arguments[0])? } else { self.check(&arguments[0])? };
        let mut ty = first.1;
        let mut checked = vec![first];
        for argument in &arguments[1..] {
            let fits = |other| other == ty || is_number(other) && is_number(ty);
            let next = self.of_type(argument, &format!("a value of type {ty}"), fits)?;
            ty = ty.max(next.1);
            checked.push(next);
        }
        Ok((checked.into_iter().map(|argument| widen(argument, ty)).collect(), ty))
    }

    fn aggregate(&mut self, call: &Call<'_>, aggregator: Aggregator) -> Result<Typed> {
        use Aggregator::*;
        // With `aggregates` unset, an aggregate among the arguments is refused.
        let aggregates = self.aggregates.take();
        let selected = std::mem::take(&mut self.selected);
        let nothing = (Expr::Constant(Datum::TRUE), Type::Bool);
        let (argument, argument_type) = match (aggregator, arity(call, usize::from(aggregator != Count)..=1)?)
        {
            (Count, [counted]) => {
                match self.stamp(counted).filter(|event| self.closure_in(event).is_some()) {
                    Some(event) => (event, Type::Long),
                    None => Some(self.check(counted)?)
                        .filter(|(of, _)| self.closure_in(of).is_some())
                        .unwrap_or(nothing),
                }
            }
            (DistinctCount, [argument]) => self.check(argument)?,
            (And | Or, [argument]) => (self.condition(argument)?, Type::Bool),
            (UnionSet, [argument]) => self.of_type(argument, "a set", |ty| ty == Type::Object)?,
            (_, [argument]) => self.number(argument)?,
            _ => nothing,
        };
        let ty = match aggregator {
            Count | DistinctCount => Type::Long,
            Sum if argument_type <= Type::Long => Type::Long,
            Sum | Avg | StdDev => Type::Double,
            _ => argument_type,
        };
        let aggregate = Aggregate { aggregator, argument, argument_type };
        self.selected = selected;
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
            self.aggregates = aggregates;
            self.summaries.push(Summary::Fold(variable.into(), aggregate));
            return Ok((Expr::field(Self::SUMMARIES, self.summaries.len() as u16 - 1), ty));
        }
        let Some(mut aggregates) = aggregates else {
            let problem =
                Problem::at(call.span(), format!("the aggregate `{}` cannot stand here", call.name.text));
            return Err(problem.help("aggregates belong in `select` and `having`, and do not nest"));
        };
        // Only the first 64 are searched for a duplicate, which keeps checking linear.
        let index = aggregates.iter().take(64).position(|known| *known == aggregate).unwrap_or_else(|| {
            aggregates.push(aggregate);
            aggregates.len() - 1
        });
        self.aggregates = Some(aggregates);
        Ok((Expr::Aggregate(index as u32), ty))
    }

    /// The variable of a closure whose events `argument` ranges over.
    fn closure_in(&self, argument: &Expr) -> Option<u16> {
        let mut repeated = self.slots.iter().filter(|slot| slot.is_repeated).map(|slot| slot.index);
        repeated.find(|&index| {
            argument.any(&mut |expr| match *expr {
                Expr::Field(Field { slot, pick, .. }) | Expr::Stamp(slot, pick) => {
                    (slot, pick) == (index, Pick::Present)
                }
                _ => false,
            })
        })
    }
}

/// The arguments of `call`, if their number is allowed.
pub(super) fn arity<'c, 'a>(
    call: &'c Call<'a>,
    allowed: RangeInclusive<usize>,
) -> Result<&'c [ast::Expr<'a>]> {
    let given = call.arguments.len();
    let wanted = match (*allowed.start(), *allowed.end()) {
        _ if allowed.contains(&given) => return Ok(&call.arguments),
        (1, 1) => "1 argument".to_owned(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, usize::MAX) => format!("{least} or more arguments"),
        (least, most) => format!("{least} to {most} arguments"),
    };
    Err(Problem::at(call.span(), format!("`{}` takes {wanted}, not {given}", call.full_name())))
}

impl ast::Expr<'_> {
    pub(super) fn constant(&self) -> Option<&Datum> {
        if let ExprKind::Constant(value) = &self.kind { Some(value) } else { None }
    }

    pub(super) fn constant_text(&self) -> Option<&str> {
        self.constant()?.as_str()
    }
}

fn named_type(argument: &ast::Expr<'_>) -> Result<Type> {
    let name = argument.constant_text().unwrap_or_default();
    let found = TYPE_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|&(_, ty)| ty).ok_or_else(|| {
        let problem = Problem::at(argument.span, "expected the name of a type, in quotes");
        problem.suggest(name, TYPE_NAMES.iter().map(|(known, _)| *known))
    })
}
