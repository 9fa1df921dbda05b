//! The functions that take a regular expression or wildcards. That is a constant, and matching takes linear time.

mod classes;
mod dialect;
mod possessive;
mod required;
mod search;
mod spelling;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use dunlin_protocol::Type;
use regex_automata::util::captures::Captures;

use self::search::{Expression, Search};
use super::Parameter::{Flag, Text, Whole};
use super::{Datum, MAX_TEXT_BYTES, Parameter, index, is_set, string};

pub struct Signature {
    pub name: &'static str,
    /// The place of the regular expression among the arguments.
    pub place: usize,
    /// The other arguments.
    pub parameters: &'static [Parameter],
    /// How many of them may be left out at the end.
    pub optional: usize,
    pub result: Type,
    /// Whether a match must begin at the start of the text, and whether it must reach the end.
    anchors: [bool; 2],
    /// Gives the regular expression, if the function takes something else.
    translate: Option<fn(&str) -> String>,
    run: Run,
}

type Run = fn(&Search<'_, '_>, &[Datum]) -> Option<Datum>;

const fn cut(name: &'static str, place: usize, parameters: &'static [Parameter], run: Run) -> Signature {
    let (result, anchors) = (Type::String, [false, false]);
    Signature { name, place, parameters, optional: 0, result, anchors, translate: None, run }
}

const fn test(name: &'static str, place: usize, anchors: [bool; 2]) -> Signature {
    let run: Run = |search, a| {
        let mut starts = search.text.char_indices().map(|(at, _)| at).chain([search.text.len()]);
        let from = a.get(1).map_or(Some(0), |from| starts.nth(index(from)?))?;
        Some(Datum::bool(search.has_match(from)))
    };
    Signature { result: Type::Bool, anchors, ..cut(name, place, &[Text], run) }
}

const fn like(name: &'static str, translate: fn(&str) -> String) -> Signature {
    Signature { translate: Some(translate), ..test(name, 1, [true, true]) }
}

pub const MATCHERS: &[Signature] = &[
    Signature { parameters: &[Text, Whole], optional: 1, ..test("regex:find", 0, [false, false]) },
    test("regex:lookingAt", 0, [true, false]),
    test("regex:matches", 0, [true, true]),
    test("str:regexp", 1, [true, true]),
    like("str:like", |wildcards| spelling::from_wildcards(wildcards, false)),
    like("str:likeIgnoreCase", |wildcards| spelling::from_wildcards(wildcards, true)),
    cut("regex:group", 0, &[Text, Whole], group),
    Signature { optional: 1, ..cut("str:substr", 1, &[Text, Whole], group) },
    cut("str:replaceAll", 1, &[Text, Text], |search, a| replace(search, a[1].as_str()?, usize::MAX)),
    cut("str:replaceFirst", 1, &[Text, Text], |search, a| replace(search, a[1].as_str()?, 1)),
    cut("str:split", 1, &[Text, Whole], |search, a| split(search, index(&a[1])?)),
    Signature { optional: 1, result: Type::Object, ..cut("#str:tokenize", 1, &[Text, Flag], tokenize) },
];

fn group(search: &Search<'_, '_>, arguments: &[Datum]) -> Option<Datum> {
    let found = search.groups(0);
    let number =
        arguments.get(1).map_or(Some(0), index).filter(|&it| it < found.group_info().all_group_len())?;
    found.get_group(number).map_or(Some(Datum::Null), |span| search.text.get(span.range()).map(Datum::from))
}

/// As in Java, an empty match at the start cuts nothing off. Those who call it leave out empty pieces at the end.
fn pieces(search: &Search<'_, '_>) -> impl Iterator<Item = Range<usize>> {
    let (end, mut done) = (search.text.len(), 0);
    let cuts = search.matches().filter(|cut| cut.end > 0).chain(std::iter::once(end..end));
    cuts.map(move |cut| std::mem::replace(&mut done, cut.end)..cut.start)
}

fn split(search: &Search<'_, '_>, number: usize) -> Option<Datum> {
    let (text, mut pieces) = (search.text, pieces(search));
    let piece = pieces.nth(number)?;
    let is_kept = !piece.is_empty() || text.is_empty() || pieces.any(|later| !later.is_empty());
    string(text.get(piece).filter(|_| is_kept)?)
}

fn tokenize(search: &Search<'_, '_>, arguments: &[Datum]) -> Option<Datum> {
    let mut tokens = pieces(search).map(|piece| search.text.get(piece)).collect::<Option<Vec<_>>>()?;
    while !search.text.is_empty() && tokens.pop_if(|last| last.is_empty()).is_some() {}
    if is_set(arguments, 1) {
        let mut known = hashbrown::HashSet::new();
        tokens.retain(|&token| known.insert(token));
    }
    Datum::list_of(tokens.into_iter().map(Datum::from))
}

fn replace(search: &Search<'_, '_>, replacement: &str, most: usize) -> Option<Datum> {
    let (text, mut result, mut done) = (search.text, String::new(), 0);
    for whole in search.matches().take(most) {
        result += text.get(done..whole.start)?;
        done = whole.end;
        let (mut characters, mut groups) = (replacement.chars(), None);
        while let Some(character) = characters.next() {
            match character {
                '\\' => result.push(characters.next()?),
                '$' => {
                    let found = &*groups.get_or_insert_with(|| search.groups(whole.start));
                    let (number, rest) = group_reference(characters.as_str(), found)?;
                    result += found.get_group(number).map_or(Some(""), |span| text.get(span.range()))?;
                    characters = rest.chars();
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

/// The group that `{name}` or a number names, and the text after that. A number takes as many digits as name a group.
fn group_reference<'a>(text: &'a str, found: &Captures) -> Option<(usize, &'a str)> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        return Some((found.group_info().to_index(found.pattern()?, name)?, rest));
    }
    let ends = 1..=text.bytes().take(5).take_while(u8::is_ascii_digit).count();
    let numbers = ends.filter_map(|end| Some((text[..end].parse::<usize>().ok()?, &text[end..])));
    numbers.rev().find(|&(number, _)| number < found.group_len())
}

#[derive(Clone, Debug)]
pub struct Matcher {
    function: usize,
    source: Arc<str>,
    expression: Arc<Expression>,
}

impl Matcher {
    pub fn new(function: usize, source: &str) -> Result<Self, String> {
        let (signature, source) = (&MATCHERS[function], Arc::<str>::from(source));
        let regex = signature.translate.map_or(source.clone(), |translate| translate(&source).into());
        Ok(Self { function, source, expression: Arc::new(Expression::new(regex, signature.anchors)?) })
    }

    /// The regular expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Lists of literals in ASCII lower case. A text that passes holds one of each list, in some case.
    /// `None` if the function is no test.
    pub(crate) fn required_literals(&self) -> Option<Vec<Vec<String>>> {
        (MATCHERS[self.function].result == Type::Bool).then(|| self.expression.required_literals())?
    }

    pub fn name(&self) -> &'static str {
        MATCHERS[self.function].name
    }

    pub fn call(&self, arguments: &[Datum]) -> Option<Datum> {
        if arguments.iter().any(Datum::is_null) {
            return Some(Datum::Null);
        }
        (MATCHERS[self.function].run)(&self.expression.over(arguments[0].as_str()?)?, arguments)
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

/// An expression that cuts a text into its groups, for a source's text mapping.
#[derive(Clone, Debug)]
pub struct Groups(Arc<Expression>);

impl Groups {
    pub fn new(source: &str) -> Result<Self, String> {
        Ok(Self(Arc::new(Expression::new(source.into(), [false, false])?)))
    }

    /// Without group 0, which is the whole match.
    pub fn count(&self) -> usize {
        self.0.group_count
    }

    /// The groups of the first match. One that has no part in it is none.
    pub fn find<'t>(&self, text: &'t str) -> Option<Vec<Option<&'t str>>> {
        let found = self.0.over(text)?.groups(0);
        found.is_match().then(|| found.iter().map(|span| text.get(span?.range())).collect())
    }
}
