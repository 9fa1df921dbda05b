//! The literals without which a regular expression cannot match, wherever in it they stand.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Alternatives are multiplied out up to this many strings.
const MAX_STRINGS: usize = 16;
/// A class with more characters ends a literal.
const MAX_CLASS_CHARACTERS: usize = 4;
/// Further lists would rule out few more texts.
const MAX_LISTS: usize = 3;
/// Shorter literals are in most texts, and serve only if there is nothing better.
const TELLING_BYTES: usize = 3;

/// Lists of literals in ASCII lower case, the most telling first. Every match holds one of each list.
pub(super) fn literals(hir: &Hir) -> Vec<Vec<String>> {
    let mut lists = needs(hir).into_lists();
    let telling = lists.iter().take_while(|list| shortest(list) >= TELLING_BYTES).count();
    lists.truncate(telling.clamp(1, MAX_LISTS));
    lists
}

enum Needs {
    /// A match is one of these strings.
    Exactly(Vec<String>),
    /// A match holds one string of each list.
    Within(Vec<Vec<String>>),
}

impl Needs {
    fn into_lists(self) -> Vec<Vec<String>> {
        let mut lists = match self {
            Needs::Exactly(strings) => vec![strings],
            Needs::Within(lists) => lists,
        };
        lists.retain(|list| shortest(list) > 0);
        lists.sort_by_key(|list| (std::cmp::Reverse(shortest(list)), list.len()));
        lists
    }
}

fn shortest(list: &[String]) -> usize {
    list.iter().map(String::len).min().unwrap_or(0)
}

fn distinct(strings: impl Iterator<Item = String>) -> Vec<String> {
    let mut strings: Vec<_> = strings.map(|string| string.to_ascii_lowercase()).collect();
    strings.sort();
    strings.dedup();
    strings
}

fn needs(hir: &Hir) -> Needs {
    let nothing = Needs::Within(Vec::new());
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Needs::Exactly(vec![String::new()]),
        HirKind::Literal(literal) => {
            str::from_utf8(&literal.0).map_or(nothing, |text| Needs::Exactly(vec![text.to_ascii_lowercase()]))
        }
        HirKind::Class(Class::Unicode(class)) => {
            let characters = class.iter().flat_map(|range| range.start()..=range.end());
            let few: Vec<_> = characters.take(MAX_CLASS_CHARACTERS + 1).map(String::from).collect();
            if few.len() > MAX_CLASS_CHARACTERS { nothing } else { Needs::Exactly(distinct(few.into_iter())) }
        }
        HirKind::Class(Class::Bytes(_)) => nothing,
        HirKind::Capture(capture) => needs(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min == 0 => nothing,
        HirKind::Repetition(repetition) => Needs::Within(needs(&repetition.sub).into_lists()),
        HirKind::Concat(parts) => of_sequence(parts),
        HirKind::Alternation(branches) => of_alternatives(branches),
    }
}

fn of_sequence(parts: &[Hir]) -> Needs {
    let (mut lists, mut run) = (Vec::new(), vec![String::new()]);
    for part in parts {
        match needs(part) {
            Needs::Exactly(ends) if ends.len() == 1 => run.iter_mut().for_each(|start| *start += &ends[0]),
            Needs::Exactly(ends) if run.len() * ends.len() <= MAX_STRINGS => {
                run = run.iter().flat_map(|start| ends.iter().map(move |end| start.clone() + end)).collect();
            }
            Needs::Exactly(ends) => lists.push(std::mem::replace(&mut run, ends)),
            Needs::Within(inner) => {
                lists.push(std::mem::replace(&mut run, vec![String::new()]));
                lists.extend(inner);
            }
        }
    }
    if lists.is_empty() {
        return Needs::Exactly(run);
    }
    lists.push(run);
    Needs::Within(lists)
}

fn of_alternatives(branches: &[Hir]) -> Needs {
    let branches: Vec<_> = branches.iter().map(needs).collect();
    let is_exact = branches.iter().all(|branch| matches!(branch, Needs::Exactly(_)));
    let best = |branch| match branch {
        Needs::Exactly(strings) => strings,
        within => within.into_lists().into_iter().next().unwrap_or(vec![String::new()]),
    };
    let strings = distinct(branches.into_iter().flat_map(best));
    if is_exact { Needs::Exactly(strings) } else { Needs::Within(vec![strings]) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn inner_and_alternative_literals_are_found() {
        let of = |source| super::literals(&super::super::dialect::parse(source, Default::default()).unwrap());
        assert_eq!(of(r"\d+(?i)Secret\s+\w+x"), [["secret"]]);
        assert_eq!(of(r"^.*(cmd|pwsh)\.exe.+ -enc"), [vec!["cmd.exe", "pwsh.exe"], vec![" -enc"]]);
        assert_eq!(of(r"(abc\d+|\w+wxyz)+"), [["abc", "wxyz"]]);
        assert!(of(r"abc|\d+").is_empty() && of("(abc)?").is_empty());
    }
}
