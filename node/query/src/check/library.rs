//! Calls of the functions that have a namespace.

use dunlin_protocol::Type;

use super::expression::{Scope, Typed};
use super::function::arity;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call};
use dunlin_plan::library::{self, MATCHERS, Matcher, Parameter};
use dunlin_plan::{Expr, Function};

/// The functions that return the present time, each with the format that it uses.
const CLOCK_FORMATS: [(&str, &str); 4] = [
    ("time:currentDate", "yyyy-MM-dd"),
    ("time:currentTime", "HH:mm:ss"),
    ("time:currentTimestamp", "yyyy-MM-dd HH:mm:ss"),
    ("time:utcTimestamp", "yyyy-MM-dd HH:mm:ss"),
];

impl Scope<'_> {
    pub(super) fn library_call(&mut self, call: &Call<'_>, name: &str) -> Result<Typed> {
        let find = |name| (0..).zip(library::all()).find(|(_, entry)| entry.name == name);
        let now = Expr::Call(Function::CurrentTime, Box::default());
        if name == "time:timestampInMilliseconds" && call.arguments.is_empty() {
            return Ok((now, Type::Long));
        }
        if let Some(&(_, format)) = CLOCK_FORMATS.iter().find(|(known, _)| *known == name)
            && let Some((place, _)) = find("time:dateFormat")
        {
            let arguments = Box::new([now, Expr::Constant(format.into())]);
            return arity(call, 0..=0)
                .map(|_| (Expr::Call(Function::Library(place), arguments), Type::String));
        }
        if let Some(function) = MATCHERS.iter().position(|known| known.name == name) {
            return self.matcher_call(call, function);
        }
        let Some((place, entry)) = find(name) else {
            let known = library::all().map(|entry| entry.name).chain(MATCHERS.iter().map(|known| known.name));
            let problem = Problem::unsupported(call.span(), format_args!("the function `{name}`"));
            return Err(problem.suggest(name, known.chain(CLOCK_FORMATS.map(|(name, _)| name))));
        };
        let count = entry.parameters.len();
        let most = if entry.parameters == [Parameter::Rest] { usize::MAX } else { count };
        let arguments =
            arity(call, count - entry.optional..=most)?.iter().zip(entry.parameters.iter().cycle());
        let arguments = arguments.map(|(argument, &parameter)| self.argument(argument, parameter));
        Ok((Expr::Call(Function::Library(place), arguments.collect::<Result<_>>()?), entry.result))
    }

    fn matcher_call(&mut self, call: &Call<'_>, function: usize) -> Result<Typed> {
        let signature = &MATCHERS[function];
        let count = signature.parameters.len() + 1;
        let mut arguments: Vec<_> = arity(call, count..=count)?.iter().collect();
        let regex = arguments.remove(signature.place);
        let text = regex
            .constant_text()
            .ok_or(Problem::at(regex.span, "expected a regular expression in quotes"))?;
        let matcher = Matcher::new(function, text).map_err(|error| {
            Problem::at(regex.span, format!("this regular expression is refused: {error}"))
        })?;
        let arguments = arguments.iter().zip(signature.parameters);
        let arguments = arguments.map(|(argument, &parameter)| self.argument(argument, parameter));
        Ok((Expr::Match(Box::new(matcher), arguments.collect::<Result<_>>()?), signature.result))
    }

    pub(super) fn argument(&mut self, argument: &ast::Expr<'_>, parameter: Parameter) -> Result<Expr> {
        let is_whole = |ty| matches!(ty, Type::Int | Type::Long);
        let checked = match parameter {
            Parameter::Text => self.of_type(argument, "a string", |ty| ty == Type::String),
            Parameter::Whole => self.of_type(argument, "a whole number", is_whole),
            Parameter::Number => self.number(argument),
            Parameter::Moment => {
                self.of_type(argument, "a string or a long", |ty| ty == Type::String || is_whole(ty))
            }
            Parameter::Rest => self.check(argument),
        };
        Ok(checked?.0)
    }
}
