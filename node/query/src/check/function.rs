//! The signatures of the core functions.

use std::ops::RangeInclusive;

use dunlin_protocol::Type;

use super::aggregate;
use super::expression::{Scope, Typed, extracted, is_number, widen};
use super::member::is_member;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call, ExprKind};
use dunlin_plan::{Datum, Expr, Function, Pick, TYPE_NAMES};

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
    Random,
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
    ("rand", Signature::Random),
    ("math:rand", Signature::Random),
];

impl Scope<'_> {
    pub fn call(&mut self, call: &Call<'_>) -> Result<Typed> {
        let name = call.full_name();
        if let Some(aggregate) = self.aggregate_call(call, &name)? {
            return Ok(aggregate);
        }
        let Some(&(_, signature)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            if call.namespace.is_some() {
                return self.library_call(call, &name);
            }
            let known = aggregate::names().chain(FUNCTIONS.iter().map(|(known, _)| *known));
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
                let (value, _) = self.check(&arguments[0])?;
                let extracts = function(ty) == Function::Cast(ty) && is_number(ty) && is_member(&value);
                (if extracts { Function::Extract(ty) } else { function(ty) }, vec![value], ty)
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
            Signature::Random => {
                let seed = |argument: &ast::Expr<'_>| {
                    let seed = argument.constant().and_then(Datum::as_i64).map(Datum::Long);
                    seed.map(Expr::Constant)
                        .ok_or(Problem::at(argument.span, "a seed is a constant whole number"))
                };
                (Function::Random, arity(call, 0..=1)?.iter().map(seed).collect::<Result<_>>()?, Type::Double)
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

    /// Arguments that must share a type. Numbers are widened to one, and objects are taken as the others' type.
    fn uniform(&mut self, arguments: &[ast::Expr<'_>], needs_order: bool) -> Result<(Vec<Expr>, Type)> {
        let (mut common, mut checked) = (None::<Type>, Vec::new());
        for argument in arguments {
            let next = match common {
                None => self.of_type(argument, ORDERED, |ty| !needs_order || ty != Type::Bool)?,
                Some(ty) => {
                    let fits =
                        |other| other == ty || other == Type::Object || is_number(other) && is_number(ty);
                    self.of_type(argument, &format!("a value of type {ty}"), fits)?
                }
            };
            common = common.max(Some(next.1).filter(|&ty| ty != Type::Object));
            checked.push(next);
        }
        let has_object = checked.iter().any(|(_, ty)| *ty == Type::Object);
        let ty = match common {
            Some(ty) if has_object && is_number(ty) => Type::Double,
            Some(ty) => ty,
            None if needs_order => Type::Double,
            None => return Ok((checked.into_iter().map(|(object, _)| object).collect(), Type::Object)),
        };
        Ok((checked.into_iter().map(|argument| widen(extracted(argument, ty), ty)).collect(), ty))
    }
}

pub(super) const ORDERED: &str = "a number or a string";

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
