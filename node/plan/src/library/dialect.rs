//! What a regular expression means. As in Java, `\w`, `\d`, `\s`, `\b` and `(?i)` know only ASCII, while `.` and
//! negated classes match whole characters. No setting of regex-syntax's own translator gives that mixture.

use regex_automata::{Input, meta::Regex};
use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassSet, ClassSetItem, Flag, RepetitionKind, RepetitionRange,
};
use regex_syntax::hir::{self, Class, ClassUnicode, ClassUnicodeRange, Dot, Hir, HirKind, Look};

/// Bounds the automaton, and so the work for each character of a text.
const MAX_STATES: u64 = 1 << 16;
const NO_UNICODE_CLASSES: &str = "Unicode character classes are not supported";

pub(super) fn parse(source: &str) -> Result<Hir, String> {
    let ast = ast::parse::Parser::new().parse(source).map_err(|error| error.kind().to_string())?;
    let hir = Flags::default().translate(&ast)?;
    if states(&hir) > MAX_STATES { Err("it exceeds the size limit".to_owned()) } else { Ok(hir) }
}

/// `Regex::is_match` stops at the first match to end. If that is a `\B` inside a character, it starts again from
/// there, and misses a match that began earlier.
pub(super) fn is_match(regex: &Regex, text: &str) -> bool {
    regex.search_half(&Input::new(text)).is_some()
}

/// About how many states it compiles to, with repetitions written out.
fn states(hir: &Hir) -> u64 {
    let inner = hir.kind().subs().iter().map(states).fold(0, u64::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as u64,
        HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len() as u64 / 4,
        HirKind::Repetition(hir::Repetition { min, max, .. }) => {
            inner.saturating_mul(max.unwrap_or(*min).max(1).into()).saturating_add(1)
        }
        _ => inner.saturating_add(1),
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multi_line: bool,
    dot_matches_all: bool,
    swaps_greed: bool,
    is_crlf: bool,
}

impl Flags {
    fn set(&mut self, flags: &ast::Flags) {
        for (flag, state) in [
            (Flag::CaseInsensitive, &mut self.ignores_case),
            (Flag::MultiLine, &mut self.is_multi_line),
            (Flag::DotMatchesNewLine, &mut self.dot_matches_all),
            (Flag::SwapGreed, &mut self.swaps_greed),
            (Flag::CRLF, &mut self.is_crlf),
        ] {
            *state = flags.flag_state(flag).unwrap_or(*state);
        }
    }

    fn translate(&mut self, ast: &Ast) -> Result<Hir, &'static str> {
        Ok(match ast {
            Ast::Empty(_) => Hir::empty(),
            Ast::Flags(set) => {
                self.set(&set.flags);
                Hir::empty()
            }
            Ast::Literal(literal) => self.class(range(literal.c, literal.c), false),
            Ast::Dot(_) if self.dot_matches_all => Hir::dot(Dot::AnyChar),
            Ast::Dot(_) => Hir::dot(if self.is_crlf { Dot::AnyCharExceptCRLF } else { Dot::AnyCharExceptLF }),
            Ast::Assertion(assertion) => Hir::look(self.look(&assertion.kind)),
            Ast::ClassUnicode(_) => return Err(NO_UNICODE_CLASSES),
            Ast::ClassPerl(class) => self.class(perl(class), false),
            Ast::ClassBracketed(class) => match &class.kind {
                ClassSet::Item(item) => self.class(members(item)?, class.negated),
                ClassSet::BinaryOp(_) => return Err("operations on character classes are not supported"),
            },
            Ast::Repetition(repetition) => {
                let (min, max) = match repetition.op.kind {
                    RepetitionKind::ZeroOrOne => (0, Some(1)),
                    RepetitionKind::ZeroOrMore => (0, None),
                    RepetitionKind::OneOrMore => (1, None),
                    RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
                    RepetitionKind::Range(RepetitionRange::AtLeast(min)) => (min, None),
                    RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
                };
                let (greedy, sub) = (repetition.greedy != self.swaps_greed, self.translate(&repetition.ast)?);
                Hir::repetition(hir::Repetition { min, max, greedy, sub: Box::new(sub) })
            }
            Ast::Group(group) => {
                let mut inner = *self;
                group.flags().into_iter().for_each(|flags| inner.set(flags));
                let sub = inner.translate(&group.ast)?;
                match group.capture_index() {
                    Some(index) => Hir::capture(hir::Capture { index, name: None, sub: Box::new(sub) }),
                    None => sub,
                }
            }
            Ast::Alternation(branches) => Hir::alternation(self.translate_each(&branches.asts)?),
            Ast::Concat(parts) => Hir::concat(self.translate_each(&parts.asts)?),
        })
    }

    fn translate_each(&mut self, asts: &[Ast]) -> Result<Vec<Hir>, &'static str> {
        asts.iter().map(|ast| self.translate(ast)).collect()
    }

    fn look(self, kind: &AssertionKind) -> Look {
        use AssertionKind::*;
        match kind {
            StartLine if self.is_multi_line => {
                if self.is_crlf {
                    Look::StartCRLF
                } else {
                    Look::StartLF
                }
            }
            EndLine if self.is_multi_line => {
                if self.is_crlf {
                    Look::EndCRLF
                } else {
                    Look::EndLF
                }
            }
            StartLine | StartText => Look::Start,
            EndLine | EndText => Look::End,
            WordBoundary => Look::WordAscii,
            NotWordBoundary => Look::WordAsciiNegate,
            WordBoundaryStart | WordBoundaryStartAngle => Look::WordStartAscii,
            WordBoundaryEnd | WordBoundaryEndAngle => Look::WordEndAscii,
            WordBoundaryStartHalf => Look::WordStartHalfAscii,
            WordBoundaryEndHalf => Look::WordEndHalfAscii,
        }
    }

    fn class(self, mut class: ClassUnicode, is_negated: bool) -> Hir {
        if self.ignores_case {
            let mut letters = ascii(b"AZaz", false);
            letters.intersect(&class);
            let other = |letter: char| char::from(letter as u8 ^ 0x20);
            letters.iter().for_each(|span| class.union(&range(other(span.start()), other(span.end()))));
        }
        if is_negated {
            class.negate();
        }
        Hir::class(Class::Unicode(class))
    }
}

fn range(start: char, end: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(start, end)])
}

/// `bounds` holds the first and the last character of each range.
fn ascii(bounds: &[u8], is_negated: bool) -> ClassUnicode {
    let ranges =
        bounds.as_chunks().0.iter().map(|&[start, end]| ClassUnicodeRange::new(start.into(), end.into()));
    let mut class = ClassUnicode::new(ranges);
    if is_negated {
        class.negate();
    }
    class
}

fn perl(class: &ast::ClassPerl) -> ClassUnicode {
    let kind = match class.kind {
        ast::ClassPerlKind::Digit => ast::ClassAsciiKind::Digit,
        ast::ClassPerlKind::Space => ast::ClassAsciiKind::Space,
        ast::ClassPerlKind::Word => ast::ClassAsciiKind::Word,
    };
    ascii(posix(&kind), class.negated)
}

fn posix(kind: &ast::ClassAsciiKind) -> &'static [u8] {
    use ast::ClassAsciiKind::*;
    match kind {
        Alnum => b"09AZaz",
        Alpha => b"AZaz",
        Ascii => b"\0\x7f",
        Blank => b"\t\t  ",
        Cntrl => b"\0\x1f\x7f\x7f",
        Digit => b"09",
        Graph => b"!~",
        Lower => b"az",
        Print => b" ~",
        Punct => b"!/:@[`{~",
        Space => b"\t\r  ",
        Upper => b"AZ",
        Word => b"09AZ__az",
        Xdigit => b"09AFaf",
    }
}

fn members(item: &ClassSetItem) -> Result<ClassUnicode, &'static str> {
    Ok(match item {
        ClassSetItem::Empty(_) => ClassUnicode::empty(),
        ClassSetItem::Literal(literal) => range(literal.c, literal.c),
        ClassSetItem::Range(span) => range(span.start.c, span.end.c),
        ClassSetItem::Ascii(class) => ascii(posix(&class.kind), class.negated),
        ClassSetItem::Perl(class) => perl(class),
        ClassSetItem::Unicode(_) => return Err(NO_UNICODE_CLASSES),
        ClassSetItem::Bracketed(_) => return Err("nested character classes are not supported"),
        ClassSetItem::Union(union) => {
            let classes = union.items.iter().map(members).collect::<Result<Vec<_>, _>>()?;
            ClassUnicode::new(classes.iter().flat_map(|class| class.iter().copied()))
        }
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use regex_automata::meta::Regex;

    fn expression(random: &mut Rng, depth: u8) -> String {
        let atoms = r"a b k K ab é É . \w \W \d \s \S \b \B \< ^ $ [a-k] [^K] [\W\d] [[:^upper:]] [é-ü] \x4b (?i) (?m) (?s) (?U) (?-u) (?R)";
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
    fn expressions_match_as_in_an_ascii_only_engine_and_hold_their_required_literals() {
        let (mut random, mut matches) = (Rng::with_seed(1), 0);
        let alphabet: Vec<_> = "aabbAkK\u{212a}éÉ1٣ \u{a0}\n\r_".chars().collect();
        for _ in 0..3000 {
            let source = expression(&mut random, 3);
            let (hir, lite) = (super::parse(&source).unwrap(), regex_lite::Regex::new(&source).unwrap());
            let regex = Regex::builder().build_from_hir(&hir).unwrap();
            let required = super::super::required::literals(&hir);
            for _ in 0..20 {
                let text: String =
                    (0..random.u8(..9)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
                let expected: Vec<_> = lite.find_iter(&text).map(|found| found.range()).collect();
                let got: Vec<_> = regex.find_iter(&text).map(|found| found.range()).collect();
                assert_eq!(got, expected, "{source} in {text:?}");
                let mut groups = regex.create_captures();
                regex.captures(&text, &mut groups);
                let first = lite.captures(&text).and_then(|groups| Some(groups.get(1)?.range()));
                assert_eq!(groups.get_group(1).map(|span| span.range()), first, "{source} in {text:?}");
                assert_eq!(super::is_match(&regex, &text), !expected.is_empty(), "{source} in {text:?}");
                let holds =
                    |list: &Vec<String>| list.iter().any(|one| text.to_ascii_lowercase().contains(one));
                assert!(expected.is_empty() || required.iter().all(holds), "{source} in {text:?}");
                matches += expected.len();
            }
        }
        assert!(matches > 10_000);
    }

    #[test]
    fn huge_and_unknown_constructs_are_refused() {
        for source in ["(a{1000}){1000}", r"\p{L}", "[a&&b]", "[[a]]", "(?=a)", r"(a)\1", "a)"] {
            assert!(super::parse(source).is_err(), "{source}");
        }
    }
}
