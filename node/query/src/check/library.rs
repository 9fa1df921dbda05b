//! Calls of the functions that have a namespace.

use dunlin_protocol::Type;

use super::aggregate;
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

fn library_function(call: &Call<'_>, name: &str) -> Result<(Function, &'static Entry)> {
    let found = (0..).zip(library::all()).find(|(_, entry)| entry.name == name);
    found.map(|(place, entry)| (Function::Library(place), entry)).ok_or_else(|| {
        let known = library::all().map(|entry| entry.name).chain(MATCHERS.iter().map(|known| known.name));
        let known = known.filter(|name| !name.starts_with('#')).chain(aggregate::names());
        let problem = Problem::unsupported(call.span(), format_args!("the function `{name}`"));
        problem.suggest(name, known.chain(CLOCK_FORMATS.map(|(name, _)| name)))
    })
}

/// A call that the compiler makes up.
pub(super) fn call_of(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let place = library::all().position(|entry| entry.name == name).expect("the library has this function");
    Expr::Call(Function::Library(place as u8), arguments.into_iter().collect())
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
            let arguments =
                arguments.collect::<Result<Vec<_>>>()?.into_iter().chain(self.zone_for(call, name));
            return Ok((call_of("time:dateFormat", arguments), Type::String));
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
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        if name == "map:create" && arguments.len() % 2 == 1 {
            return Err(Problem::at(call.span(), "`map:create` takes a value after each key"));
        }
        arguments.extend(self.zone_for(call, name));
        Ok((Expr::Call(function, arguments.into()), entry.result))
    }

    /// The app's zone, as a last argument for a function that goes by it.
    fn zone_for(&self, call: &Call<'_>, name: &str) -> Option<Expr> {
        let heeds_zone = match name {
            "time:utcTimestamp" => false,
            "time:timezoneConvert" => call.arguments.len() == 3,
            _ => name.starts_with("time:"),
        };
        self.zone().filter(|_| heeds_zone).map(|zone| Expr::Constant((*zone.name).into()))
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
        let is_text = |ty| ty == Type::String;
        if let Some(list) = self.all_of_count(argument).filter(|_| parameter == Parameter::List) {
            return Ok(list);
        }
        let checked = match parameter {
            Parameter::Path if argument.constant_text().is_some_and(|text| !library::is_path(text)) => {
                let problem = Problem::at(argument.span, "this is no path that Dunlin can follow");
                Err(problem.help("a path has keys, positions, `*` and `..`, as in $.items[*].name; it has no filters or slices"))
            }
            Parameter::Text | Parameter::Path => self.taken_as(Type::String, argument, "a string", is_text),
            Parameter::Whole => self.taken_as(Type::Long, argument, "a whole number", is_whole),
            Parameter::Number => self.number(argument),
            Parameter::Flag => return self.condition(argument),
            Parameter::Moment => self.of_type(argument, "a string or a long", |ty| {
                is_text(ty) || is_whole(ty) || ty == Type::Object
            }),
            Parameter::List => self.of_type(argument, "a list", |ty| ty == Type::Object),
            Parameter::Map => self.of_type(argument, "a map", |ty| ty == Type::Object),
            Parameter::Json => {
                self.of_type(argument, "a string or an object", |ty| is_text(ty) || ty == Type::Object)
            }
            Parameter::Any | Parameter::Rest => self.check(argument),
        };
        Ok(checked?.0)
    }
}
