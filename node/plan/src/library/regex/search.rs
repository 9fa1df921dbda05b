//! Searches a text as Java does.
//!
//! There `$` also matches before a line break that ends the text, which takes a look ahead. So in such a text the break is
//! replaced by bytes that UTF-8 does not have, and a second automaton knows those as the end of a line.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use regex_syntax::hir::{Hir, Look};

use super::{dialect, required};

/// The most that one automaton keeps of what it builds while it searches.
const CACHE_BYTES: usize = 256 << 10;
/// Stands for the first character of the last line break.
const LAST_BREAK: u8 = 0xff;

/// How a text ends.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
    Plain,
    LineFeed,
    /// Perhaps with a line feed after it.
    CarriageReturn,
}

impl Ending {
    /// Each character of the line break, with the byte that stands for it.
    pub fn stand_ins(self) -> &'static [(u8, u8)] {
        match self {
            Ending::Plain => &[],
            Ending::LineFeed => &[(b'\n', LAST_BREAK)],
            Ending::CarriageReturn => &[(b'\r', LAST_BREAK), (b'\n', 0xfe)],
        }
    }
}

/// It is checked at once but compiled at its first use, since the index spares most rules that.
#[derive(Debug)]
pub(super) struct Expression {
    source: Arc<str>,
    /// Whether a match must begin at the start of the text, and whether it must reach the end.
    anchors: [bool; 2],
    depends_on_ending: bool,
    /// Without group 0, which is the whole match.
    pub group_count: usize,
    by_ending: [OnceLock<Option<Regex>>; 3],
}

impl Expression {
    pub fn new(source: Arc<str>, anchors: [bool; 2]) -> Result<Self, String> {
        let hir = dialect::parse(&source, Ending::Plain)?;
        let (looks, group_count) = (hir.properties().look_set(), hir.properties().explicit_captures_len());
        let depends_on_ending = looks.contains(Look::End) || looks.contains(Look::StartCRLF);
        Ok(Self { source, anchors, depends_on_ending, group_count, by_ending: Default::default() })
    }

    pub fn required_literals(&self) -> Option<Vec<Vec<String>>> {
        Some(required::literals(&dialect::parse(&self.source, Ending::Plain).ok()?))
    }

    fn compile(&self, ending: Ending) -> Option<Regex> {
        let anchor = |is_wanted, look| if is_wanted { Hir::look(look) } else { Hir::empty() };
        let (start, end) = (anchor(self.anchors[0], Look::Start), anchor(self.anchors[1], Look::End));
        let hir = Hir::concat(vec![start, dialect::parse(&self.source, ending).ok()?, end]);
        // The size was bounded when it was parsed.
        let config = Regex::config().nfa_size_limit(None).hybrid_cache_capacity(CACHE_BYTES);
        Regex::builder().configure(config.line_terminator(LAST_BREAK)).build_from_hir(&hir).ok()
    }

    pub fn over<'t>(&self, text: &'t str) -> Option<Search<'_, 't>> {
        let (ending, length) = match text.as_bytes() {
            _ if !self.depends_on_ending => (Ending::Plain, 0),
            [.., b'\r', b'\n'] => (Ending::CarriageReturn, 2),
            [.., b'\r'] => (Ending::CarriageReturn, 1),
            [.., b'\n'] => (Ending::LineFeed, 1),
            _ => (Ending::Plain, 0),
        };
        let mut bytes = Cow::from(text.as_bytes());
        for (at, &(_, stand_in)) in (text.len() - length..text.len()).zip(ending.stand_ins()) {
            bytes.to_mut()[at] = stand_in;
        }
        let regex = self.by_ending[ending as usize].get_or_init(|| self.compile(ending)).as_ref()?;
        Some(Search { regex, text, bytes })
    }
}

pub(super) struct Search<'e, 't> {
    regex: &'e Regex,
    pub text: &'t str,
    bytes: Cow<'t, [u8]>,
}

impl Search<'_, '_> {
    fn input(&self, from: usize) -> Input<'_> {
        Input::new(&self.bytes).range(from..)
    }

    /// `Regex::is_match` stops at the first match to end. If that is a `\B` inside a character, it starts again from
    /// there, and misses a match that began earlier.
    pub fn has_match(&self, from: usize) -> bool {
        self.regex.search_half(&self.input(from)).is_some()
    }

    /// The groups of the first match from there on.
    pub fn groups(&self, from: usize) -> Captures {
        let mut found = self.regex.create_captures();
        self.regex.search_captures(&self.input(from), &mut found);
        found
    }

    /// Unlike in Rust's own iterators, an empty match may follow another match directly.
    pub fn matches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut from = Some(0);
        std::iter::from_fn(move || {
            let found = self.regex.search(&self.input(from?))?.range();
            let step = if found.is_empty() {
                self.text.get(found.end..)?.chars().next().map(char::len_utf8)
            } else {
                Some(0)
            };
            from = step.map(|step| found.end + step);
            Some(found)
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    fn expression(random: &mut Rng, depth: u8) -> String {
        let atoms = r"a b k K ab é É . \w \W \d \s \S \b \B \< ^ $ \n [a-k] [^K] [\W\d] [[:^upper:]] [é-ü] \x4b (?i) (?m) (?s) (?iu)";
        let atoms: Vec<_> = atoms.split(' ').collect();
        let kind = random.u8(..if depth == 0 { 1 } else { 8 });
        let atom = atoms[random.usize(..atoms.len())];
        let repeat = ["*", "+", "?", "+?", "{2}", "{1,2}"][random.usize(..6)];
        let mut inner = || expression(random, depth - 1);
        match kind {
            0 => atom.to_owned(),
            1 => format!("({}|{})", inner(), inner()),
            2 => format!("(?:{}){repeat}", inner()),
            3 => format!("(?i:{})", inner()),
            _ => inner() + &inner(),
        }
    }

    #[test]
    fn the_ways_to_search_agree_and_matches_hold_the_required_literals() {
        let (mut random, mut matches) = (Rng::with_seed(1), 0);
        let alphabet: Vec<_> = "aabbAkK\u{212a}éÉ1٣ \u{a0}\n\r_".chars().collect();
        for _ in 0..3000 {
            let source = expression(&mut random, 3);
            let expression = super::Expression::new(source.as_str().into(), [false; 2]).unwrap();
            let required = expression.required_literals().unwrap();
            for _ in 0..20 {
                let text: String =
                    (0..random.u8(..9)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
                let search = expression.over(&text).unwrap();
                let all: Vec<_> = search.matches().collect();
                let first = search.groups(0).get_match().map(|found| found.range());
                assert_eq!(first.as_ref(), all.first(), "{source} in {text:?}");
                assert_eq!(search.has_match(0), !all.is_empty(), "{source} in {text:?}");
                let holds =
                    |list: &Vec<String>| list.iter().any(|one| text.to_ascii_lowercase().contains(one));
                assert!(all.is_empty() || required.iter().all(holds), "{source} in {text:?}");
                matches += all.len();
            }
        }
        assert!(matches > 10_000);
    }
}
