//! The functions of the namespaces, such as `str:` and `time:`, each with its signature.
//!
//! A function gives `None` if it cannot do what it is asked. The engine passes null through without calling.

mod json;
mod list;
mod map;
mod math;
mod path;
mod place;
mod regex;
mod text;
mod time;
mod xml;

use dunlin_protocol::Type;

pub use self::path::is_path;
pub use self::place::ip_range;
pub use self::regex::{Groups, MATCHERS, Matcher};
pub use self::xml::in_xml;
use super::predicate::constant;
use super::{Datum, Expr};

/// No function makes a longer string, so that a query that feeds itself cannot exhaust memory.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Text,
    Whole,
    Number,
    /// A date in a string, or epoch milliseconds.
    Moment,
    Flag,
    List,
    Map,
    /// A list or a map, or its JSON in a string.
    Json,
    /// Into those, such as `$.a[0]`.
    Path,
    /// Null too.
    Any,
    /// Any value, null too, and any number of them. It comes last.
    Rest,
}

pub struct Entry {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    /// How many of them may be left out at the end.
    pub optional: usize,
    pub result: Type,
    run: Run,
}

type Run = fn(&[Datum]) -> Option<Datum>;

const fn entry(name: &'static str, parameters: &'static [Parameter], result: Type, run: Run) -> Entry {
    Entry { name, parameters, optional: 0, result, run }
}

impl Entry {
    const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub fn call(&self, arguments: &[Datum]) -> Option<Datum> {
        let takes_null = |parameter: &Parameter| matches!(parameter, Parameter::Any | Parameter::Rest);
        if arguments.iter().zip(self.parameters).any(|(it, parameter)| it.is_null() && !takes_null(parameter))
        {
            return Some(Datum::Null);
        }
        (self.run)(arguments)
    }

    /// Why a call with these arguments is unlikely to do what is meant.
    pub fn doubt(&self, arguments: &[Expr]) -> Option<String> {
        let texts = || arguments.iter().map(|it| constant(it)?.as_str()).collect::<Vec<_>>();
        self.name.starts_with("time:").then(|| time::doubt(self.name, &texts()))?
    }
}

/// A name that begins with `#` cannot be called. Stream functions and aggregates are built on those.
const NAMESPACES: [&[Entry]; 7] = [
    text::FUNCTIONS,
    math::FUNCTIONS,
    time::FUNCTIONS,
    place::FUNCTIONS,
    list::FUNCTIONS,
    map::FUNCTIONS,
    json::FUNCTIONS,
];

pub fn all() -> impl Iterator<Item = &'static Entry> {
    NAMESPACES.into_iter().flatten()
}

pub fn get(place: u8) -> Option<&'static Entry> {
    let mut place = usize::from(place);
    for namespace in NAMESPACES {
        match namespace.get(place) {
            Some(entry) => return Some(entry),
            None => place -= namespace.len(),
        }
    }
    None
}

fn string(text: impl AsRef<str>) -> Option<Datum> {
    Some(text.as_ref()).filter(|text| text.len() <= MAX_TEXT_BYTES).map(Datum::from)
}

fn index(value: &Datum) -> Option<usize> {
    value.as_i64()?.try_into().ok()
}

fn flag(value: bool) -> Option<Datum> {
    Some(Datum::bool(value))
}

/// Whether the optional argument at this place is there, and true.
fn is_set(arguments: &[Datum], place: usize) -> bool {
    arguments.get(place).is_some_and(Datum::is_true)
}
