//! What a regular expression means in Java. No setting of regex-syntax's own translator gives that.

use regex_syntax::ast::{self, AssertionKind, Ast, Flag, RepetitionKind, RepetitionRange};
use regex_syntax::hir::{self, Class, ClassUnicode, Hir, HirKind, Look};

use super::classes::{Folding, LINE_ENDS, everything, negated_if, perl, range, ranges};
use super::search::Ending;
use super::{possessive, spelling};

/// Bounds the automaton, and so the work for each character of a text.
const MAX_STATES: u64 = 1 << 16;
/// A class with more ranges, such as `\p{L}`, takes several states for each.
const MANY_RANGES: u64 = 64;
const POSSESSIVE: &str = "a possessive quantifier such as `++` is supported only on one character or class, \
                          and where what follows cannot begin with that";

/// For texts with this ending.
pub(super) fn parse(source: &str, ending: Ending) -> Result<Hir, String> {
    let source = spelling::from_java(source);
    let ast = ast::parse::Parser::new().parse(&source).map_err(|error| error.kind().to_string())?;
    let hir = Flags { ending, ..Flags::default() }.translate(&ast)?;
    if ending != Ending::Plain {
        return Ok(hir);
    }
    if states(&hir) > MAX_STATES {
        return Err("it exceeds the size limit".into());
    }
    if ["++", "*+", "?+", "}+"].iter().any(|it| source.contains(it)) {
        let marked = Flags { marks_possessive: true, ..Flags::default() }.translate(&ast)?;
        possessive::are_all_greedy(&marked, &ClassUnicode::empty()).then_some(()).ok_or(POSSESSIVE)?;
    }
    Ok(hir)
}

/// About how many states it compiles to, with repetitions written out.
fn states(hir: &Hir) -> u64 {
    let inner = hir.kind().subs().iter().map(states).fold(0, u64::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as u64,
        HirKind::Class(Class::Unicode(class)) => match class.ranges().len() as u64 {
            many @ MANY_RANGES.. => many,
            few => 1 + few / 4,
        },
        HirKind::Repetition(hir::Repetition { min, max, .. }) => {
            inner.saturating_mul(max.unwrap_or(*min).max(1).into()).saturating_add(1)
        }
        _ => inner.saturating_add(1),
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    has_unicode_case: bool,
    is_multi_line: bool,
    dot_matches_all: bool,
    ending: Ending,
    marks_possessive: bool,
}

impl Flags {
    fn set(&mut self, flags: &ast::Flags) -> Result<(), String> {
        if flags.flag_state(Flag::SwapGreed) == Some(true) {
            return Err(r"the flag `U` is not supported; write `\p{L}` for a letter of any script".into());
        }
        for (flag, state) in [
            (Flag::CaseInsensitive, &mut self.ignores_case),
            (Flag::Unicode, &mut self.has_unicode_case),
            (Flag::MultiLine, &mut self.is_multi_line),
            (Flag::DotMatchesNewLine, &mut self.dot_matches_all),
        ] {
            *state = flags.flag_state(flag).unwrap_or(*state);
        }
        Ok(())
    }

    fn folding(self) -> Folding {
        match (self.ignores_case, self.has_unicode_case) {
            (false, _) => Folding::None,
            (true, false) => Folding::Ascii,
            (true, true) => Folding::Unicode,
        }
    }

    fn translate(&mut self, ast: &Ast) -> Result<Hir, String> {
        Ok(match ast {
            Ast::Empty(_) => Hir::empty(),
            Ast::Flags(set) => self.set(&set.flags).map(|()| Hir::empty())?,
            Ast::Literal(literal) => self.class(self.folding().apply(range(literal.c, literal.c))),
            Ast::Dot(_) if self.dot_matches_all => self.class(everything()),
            Ast::Dot(_) => self.class(negated_if(true, ranges(LINE_ENDS))),
            Ast::Assertion(assertion) => self.look(&assertion.kind),
            Ast::ClassUnicode(class) => self.class(self.folding().property(class)?),
            Ast::ClassPerl(class) => self.class(perl(class)),
            Ast::ClassBracketed(class) => self.class(self.folding().bracketed(class)?),
            Ast::Repetition(repetition) => self.repetition(repetition)?,
            Ast::Group(group) => {
                let mut inner = *self;
                group.flags().into_iter().try_for_each(|flags| inner.set(flags))?;
                let sub = Box::new(inner.translate(&group.ast)?);
                let name = match &group.kind {
                    ast::GroupKind::CaptureName { name, .. } => Some(name.name.as_str().into()),
                    _ => None,
                };
                match group.capture_index() {
                    Some(index) => Hir::capture(hir::Capture { index, name, sub }),
                    None => *sub,
                }
            }
            Ast::Alternation(branches) => Hir::alternation(self.translate_each(&branches.asts)?),
            Ast::Concat(parts) => Hir::concat(self.translate_each(&parts.asts)?),
        })
    }

    fn translate_each(&mut self, asts: &[Ast]) -> Result<Vec<Hir>, String> {
        asts.iter().map(|ast| self.translate(ast)).collect()
    }

    fn repetition(&mut self, repetition: &ast::Repetition) -> Result<Hir, String> {
        let sub = Box::new(self.translate(&repetition.ast)?);
        let (min, max) = match repetition.op.kind {
            // The parser takes `a++` for a repetition of a repetition.
            RepetitionKind::OneOrMore if matches!(*repetition.ast, Ast::Repetition(_)) => {
                let mark = |sub| Hir::capture(hir::Capture { index: possessive::MARK, name: None, sub });
                return Ok(if self.marks_possessive { mark(sub) } else { *sub });
            }
            RepetitionKind::ZeroOrOne => (0, Some(1)),
            RepetitionKind::ZeroOrMore => (0, None),
            RepetitionKind::OneOrMore => (1, None),
            RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
            RepetitionKind::Range(RepetitionRange::AtLeast(min)) => (min, None),
            RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
        };
        Ok(Hir::repetition(hir::Repetition { min, max, greedy: repetition.greedy, sub }))
    }

    fn look(self, kind: &AssertionKind) -> Hir {
        use AssertionKind::*;
        let end = Hir::look(if self.ending == Ending::Plain { Look::End } else { Look::EndLF });
        Hir::look(match kind {
            StartLine if self.is_multi_line => Look::StartCRLF,
            EndLine if self.is_multi_line => return Hir::alternation(vec![Hir::look(Look::EndCRLF), end]),
            EndLine => return end,
            StartLine | StartText => Look::Start,
            EndText => Look::End,
            WordBoundary => Look::WordAscii,
            NotWordBoundary => Look::WordAsciiNegate,
            WordBoundaryStart | WordBoundaryStartAngle => Look::WordStartAscii,
            WordBoundaryEnd | WordBoundaryEndAngle => Look::WordEndAscii,
            WordBoundaryStartHalf => Look::WordStartHalfAscii,
            WordBoundaryEndHalf => Look::WordEndHalfAscii,
        })
    }

    /// A class also matches the stand-ins of its members.
    fn class(self, class: ClassUnicode) -> Hir {
        let has = |member: u8| class.iter().any(|it| (it.start()..=it.end()).contains(&member.into()));
        let stand_ins = self.ending.stand_ins().iter().filter(|(member, _)| has(*member));
        let mut forms: Vec<_> = stand_ins.map(|&(_, byte)| Hir::literal([byte])).collect();
        forms.push(Hir::class(Class::Unicode(class)));
        Hir::alternation(forms)
    }
}

#[cfg(test)]
mod tests {
    use super::Ending;

    #[test]
    fn what_an_automaton_cannot_do_is_refused_by_name() {
        for (source, cause) in [
            ("(a{1000}){1000}", "size limit"),
            (r"\p{L}{1,200}", "size limit"),
            (r"\p{InGreek}", r"`\p{InGreek}`"),
            ("(?=a)", "look-around"),
            (r"(a)\1", "backreferences"),
            ("a++a", "possessive"),
            (r"(\w*+)\d", "possessive"),
            ("(?:ab)++", "possessive"),
            ("(?U)a", "flag `U`"),
            ("a)", "unopened"),
        ] {
            let error = super::parse(source, Ending::Plain).unwrap_err();
            assert!(error.contains(cause), "{source}: {error}");
        }
    }
}
