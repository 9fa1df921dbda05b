//! The functions that take a regular expression. It is a constant, and matching takes linear time.
//!
//! An expression is checked at once but compiled at its first use, since the index spares most rules that.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use dunlin_protocol::Type;
use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, Look};

use super::Parameter::{Text, Whole};
use super::{Datum, MAX_TEXT_BYTES, Parameter, dialect, index, required, string};

/// The most that one expression keeps of the automaton that it builds while it searches.
const CACHE_BYTES: usize = 256 << 10;

pub struct Signature {
    pub name: &'static str,
    /// The place of the regular expression among the arguments.
    pub place: usize,
    /// The other arguments.
    pub parameters: &'static [Parameter],
    pub result: Type,
    /// Whether a match must begin at the start of the text, and whether it must reach the end.
    anchors: [bool; 2],
    run: Run,
}

type Run = fn(&Regex, &str, &[Datum]) -> Option<Datum>;

const fn test(name: &'static str, place: usize, anchors: [bool; 2]) -> Signature {
    let run: Run = |regex, text, _| Some(Datum::bool(dialect::is_match(regex, text)));
    Signature { name, place, parameters: &[Text], result: Type::Bool, anchors, run }
}

const fn cut(name: &'static str, place: usize, parameters: &'static [Parameter], run: Run) -> Signature {
    Signature { name, place, parameters, result: Type::String, anchors: [false, false], run }
}

pub const MATCHERS: &[Signature] = &[
    test("regex:find", 0, [false, false]),
    test("regex:lookingAt", 0, [true, false]),
    test("regex:matches", 0, [true, true]),
    test("str:regexp", 1, [true, true]),
    cut("regex:group", 0, &[Text, Whole], |regex, text, a| {
        let group = index(&a[1]).filter(|&group| group < regex.captures_len())?;
        let mut found = regex.create_captures();
        regex.captures(text, &mut found);
        found.get_group(group).map_or(Some(Datum::Null), |span| text.get(span.range()).map(Datum::from))
    }),
    cut("str:replaceAll", 1, &[Text, Text], |regex, text, a| {
        replace(regex, text, a[1].as_str()?, usize::MAX)
    }),
    cut("str:replaceFirst", 1, &[Text, Text], |regex, text, a| replace(regex, text, a[1].as_str()?, 1)),
    cut("str:split", 1, &[Text, Whole], |regex, text, a| {
        string(text.get(regex.split(text).nth(index(&a[1])?)?.range())?)
    }),
];

fn replace(regex: &Regex, text: &str, replacement: &str, most: usize) -> Option<Datum> {
    let (mut result, mut done) = (String::new(), 0);
    for found in regex.captures_iter(text).take(most) {
        let whole = found.get_match()?;
        result += text.get(done..whole.start())?;
        done = whole.end();
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => result.push(characters.next()?),
                '$' => {
                    let group = found.get_group(characters.next()?.to_digit(10)? as usize);
                    result += group.map_or(Some(""), |span| text.get(span.range()))?;
                }
                _ => result.push(character),
            }
            if result.len() > MAX_TEXT_BYTES {
                return None;
            }
        }
    }
    string(result + text.get(done..)?)
}

#[derive(Clone, Debug)]
pub struct Matcher {
    function: usize,
    source: Arc<str>,
    regex: Arc<OnceLock<Option<Regex>>>,
}

impl Matcher {
    pub fn new(function: usize, expression: &str) -> Result<Self, String> {
        dialect::parse(expression)?;
        Ok(Self { function, source: expression.into(), regex: Arc::default() })
    }

    /// The regular expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Lists of literals in ASCII lower case. A text that passes holds one of each list, in some case.
    /// `None` if the function is no test.
    pub(crate) fn required_literals(&self) -> Option<Vec<Vec<String>>> {
        let is_test = MATCHERS[self.function].result == Type::Bool;
        Some(required::literals(&dialect::parse(&self.source).ok().filter(|_| is_test)?))
    }

    fn compile(&self) -> Option<Regex> {
        let [start, end] = MATCHERS[self.function].anchors;
        let anchor = |is_wanted, look| if is_wanted { Hir::look(look) } else { Hir::empty() };
        let parts =
            vec![anchor(start, Look::Start), dialect::parse(&self.source).ok()?, anchor(end, Look::End)];
        // The size was bounded when it was parsed.
        let config = Regex::config().nfa_size_limit(None).hybrid_cache_capacity(CACHE_BYTES);
        Regex::builder().configure(config).build_from_hir(&Hir::concat(parts)).ok()
    }

    pub fn name(&self) -> &'static str {
        MATCHERS[self.function].name
    }

    pub fn call(&self, arguments: &[Datum]) -> Option<Datum> {
        if arguments.iter().any(Datum::is_null) {
            return Some(Datum::Null);
        }
        let regex = self.regex.get_or_init(|| self.compile()).as_ref()?;
        (MATCHERS[self.function].run)(regex, arguments[0].as_str()?, arguments)
    }
}

/// An expression that cuts a text into its groups, for a source's text mapping.
#[derive(Clone, Debug)]
pub struct Groups {
    hir: Arc<Hir>,
    regex: Arc<OnceLock<Option<Regex>>>,
}

impl Groups {
    pub fn new(expression: &str) -> Result<Self, String> {
        Ok(Self { hir: Arc::new(dialect::parse(expression)?), regex: Arc::default() })
    }

    /// Without group 0, which is the whole match.
    pub fn count(&self) -> usize {
        self.hir.properties().explicit_captures_len()
    }

    /// The groups of the first match. One that has no part in it is none.
    pub fn find<'t>(&self, text: &'t str) -> Option<Vec<Option<&'t str>>> {
        let compile = || {
            let config = Regex::config().nfa_size_limit(None).hybrid_cache_capacity(CACHE_BYTES);
            Regex::builder().configure(config).build_from_hir(&self.hir).ok()
        };
        let regex = self.regex.get_or_init(compile).as_ref()?;
        let mut found = regex.create_captures();
        regex.captures(text, &mut found);
        found.is_match().then(|| found.iter().map(|span| text.get(span?.range())).collect())
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (self.function, self.source()) == (other.function, other.source())
    }
}

impl Eq for Matcher {}

impl Hash for Matcher {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.function, self.source()).hash(state);
    }
}
