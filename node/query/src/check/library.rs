//! Calls of the functions that have a namespace.

use dunlin_protocol::Type;

use super::expression::{Scope, Typed};
use super::function::arity;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call};
use dunlin_plan::library::{self, Entry, MATCHERS, Matcher, Parameter};
use dunlin_plan::{Expr, Function};

/// The functions that return the present time, each with the format that it uses.
const CLOCK_FORMATS: [(&str, &str); 4] = [
    ("time:currentDate", "yyyy-MM-dd"),
    ("time:currentTime", "HH:mm:ss"),
    ("time:currentTimestamp", "yyyy-MM-dd HH:mm:ss"),
    ("time:utcTimestamp", "yyyy-MM-dd HH:mm:ss"),
];

pub(super) fn library_function(call: &Call<'_>, name: &str) -> Result<(Function, &'static Entry)> {
    let found = (0..).zip(library::all()).find(|(_, entry)| entry.name == name);
    found.map(|(place, entry)| (Function::Library(place), entry)).ok_or_else(|| {
        let known = library::all().map(|entry| entry.name).chain(MATCHERS.iter().map(|known| known.name));
        let problem = Problem::unsupported(call.span(), format_args!("the function `{name}`"));
        problem.suggest(name, known.chain(CLOCK_FORMATS.map(|(name, _)| name)))
    })
}

impl Scope<'_> {
    pub(super) fn library_call(&mut self, call: &Call<'_>, name: &str) -> Result<Typed> {
        let now = Expr::Call(Function::CurrentTime, Box::default());
        if name == "time:timestampInMilliseconds" && call.arguments.is_empty() {
            return Ok((now, Type::Long));
        }
        if name == "ip:inRange" {
            return Ok((self.in_ip_ranges(call)?, Type::Bool));
        }
        if let Some(&(_, format)) = CLOCK_FORMATS.iter().find(|(known, _)| *known == name) {
            let zone = arity(call, 0..=1)?.iter().map(|zone| self.argument(zone, Parameter::Text));
            let arguments = [Ok(now), Ok(Expr::Constant(format.into()))].into_iter().chain(zone);
            let (function, _) = library_function(call, "time:dateFormat")?;
            return Ok((Expr::Call(function, arguments.collect::<Result<_>>()?), Type::String));
        }
        // `str:substr` takes a position or a regular expression.
        let takes_position =
            name == "str:substr" && call.arguments.get(1).and_then(ast::Expr::constant_text).is_none();
        if let Some(function) = MATCHERS.iter().position(|known| known.name == name && !takes_position) {
            return self.matcher_call(call, function);
        }
        let (function, entry) = library_function(call, name)?;
        let count = entry.parameters.len();
        let most = if entry.parameters.last() == Some(&Parameter::Rest) { usize::MAX } else { count };
        let parameters = entry.parameters.iter().copied().chain(std::iter::repeat(Parameter::Rest));
        let arguments = arity(call, count - entry.optional..=most)?.iter().zip(parameters);
        let arguments = arguments.map(|(argument, parameter)| self.argument(argument, parameter));
        Ok((Expr::Call(function, arguments.collect::<Result<_>>()?), entry.result))
    }

    fn matcher_call(&mut self, call: &Call<'_>, function: usize) -> Result<Typed> {
        let signature = &MATCHERS[function];
        let count = signature.parameters.len() + 1;
        let mut arguments: Vec<_> = arity(call, count - signature.optional..=count)?.iter().collect();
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
