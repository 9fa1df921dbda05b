//! Tests of text as searches for literals, so that one pass over a string can serve all of them.

use super::predicate::{Predicate, constant};
use super::{Datum, Expr, Function, library};

/// What is done to a string before it is searched, by Unicode's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    None,
    Lower,
    Upper,
}

/// Where in a string a literal must stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    Anywhere,
    Start,
    End,
    Whole,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    /// Never empty.
    pub text: Box<str>,
    pub anchor: Anchor,
    /// Whether ASCII letters match in either case. It is set under every fold, so that ASCII text needs no folding.
    pub ignores_case: bool,
    /// Whether it fails in a folded text of over [`library::MAX_TEXT_BYTES`], for which `str:lower` gives null.
    pub is_bounded: bool,
}

fn library_call(expr: &Expr) -> Option<(&'static str, &[Expr])> {
    let Expr::Call(Function::Library(place), arguments) = expr else { return None };
    Some((library::get(*place)?.name, arguments))
}

/// A string term without its outermost change of case.
fn unfolded(term: &Expr) -> (&Expr, Fold) {
    match library_call(term) {
        Some(("str:lower", [inner])) => (inner, Fold::Lower),
        Some(("str:upper", [inner])) => (inner, Fold::Upper),
        _ => (term, Fold::None),
    }
}

/// A constant string that is not empty, which may be written with a change of case.
fn constant_text(expr: &Expr) -> Option<String> {
    let (inner, fold) = unfolded(expr);
    let text = constant(inner)?.as_str()?;
    let text = match fold {
        Fold::None => text.to_owned(),
        Fold::Lower => text.to_lowercase(),
        Fold::Upper => text.to_uppercase(),
    };
    (1..=library::MAX_TEXT_BYTES).contains(&text.len()).then_some(text)
}

fn search<'a>(term: &'a Expr, text: &str, anchor: Anchor) -> Predicate<'a> {
    let (term, fold) = unfolded(term);
    let is_impossible = match fold {
        Fold::None => false,
        Fold::Lower => text.bytes().any(|byte| byte.is_ascii_uppercase()),
        Fold::Upper => text.bytes().any(|byte| byte.is_ascii_lowercase()),
    };
    if is_impossible {
        return Predicate::Any(Vec::new());
    }
    let is_folded = fold != Fold::None;
    let literal = Literal { text: text.into(), anchor, ignores_case: is_folded, is_bounded: is_folded };
    Predicate::Text(term, fold, literal)
}

fn in_any_case(text: String, anchor: Anchor) -> Literal {
    Literal { text: text.into(), anchor, ignores_case: true, is_bounded: false }
}

/// `term == value`, where the term changes the case of a string.
pub(super) fn of_equality<'a>(term: &'a Expr, value: &Datum) -> Option<Predicate<'a>> {
    let text = value.as_str().filter(|text| !text.is_empty() && unfolded(term).1 != Fold::None)?;
    Some(search(term, text, Anchor::Whole))
}

/// A call that tests a string against a constant.
pub(super) fn of_call(call: &Expr) -> Option<Predicate<'_>> {
    if let Expr::Match(matcher, arguments) = call {
        let (term, fold) = unfolded(arguments.first()?);
        let hint = |text: String| {
            // Lower case keeps ASCII literals, and most other tests search that form already.
            let fold = if fold == Fold::None && text.is_ascii() { Fold::Lower } else { fold };
            Predicate::Text(term, fold, in_any_case(text, Anchor::Anywhere))
        };
        let lists = matcher.required_literals()?.into_iter();
        let hints = lists.map(|list| Predicate::any(list.into_iter().map(hint)));
        return Some(Predicate::all(hints.chain([Predicate::Other(call)])));
    }
    let (name, [term, other]) = library_call(call)? else { return None };
    let anchor = match name {
        "str:contains" => Anchor::Anywhere,
        "str:startsWith" => Anchor::Start,
        "str:endsWith" => Anchor::End,
        "str:equalsIgnoreCase" => {
            let side = |term, other| Some((term, constant_text(other)?));
            let (term, text) = side(term, other).or_else(|| side(other, term))?;
            return Some(Predicate::Text(term, Fold::Lower, in_any_case(text.to_lowercase(), Anchor::Whole)));
        }
        _ => return None,
    };
    Some(search(term, &constant_text(other)?, anchor))
}
