//! Sets of characters. As in Java, `\w`, `\d`, `\s`, `\p{Alpha}` and `(?i)` know only ASCII.

use regex_syntax::ast::{
    self, ClassAsciiKind, ClassSet, ClassSetBinaryOpKind, ClassSetItem, ClassUnicodeKind,
};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// What `.` does not match, as [`ranges`].
pub(super) const LINE_ENDS: &str = "\n\n\r\r\u{85}\u{85}\u{2028}\u{2029}";

/// Whose other case a letter also stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Folding {
    None,
    Ascii,
    Unicode,
}

impl Folding {
    pub fn apply(self, mut class: ClassUnicode) -> ClassUnicode {
        match self {
            Folding::None => {}
            Folding::Unicode => class.case_fold_simple(),
            Folding::Ascii => {
                let mut letters = ranges("AZaz");
                letters.intersect(&class);
                let other = |letter: char| char::from(letter as u8 ^ 0x20);
                letters.iter().for_each(|span| class.union(&range(other(span.start()), other(span.end()))));
            }
        }
        class
    }

    pub fn bracketed(self, class: &ast::ClassBracketed) -> Result<ClassUnicode, String> {
        Ok(negated_if(class.negated, self.set(&class.kind)?))
    }

    fn set(self, set: &ClassSet) -> Result<ClassUnicode, String> {
        match set {
            ClassSet::Item(item) => self.members(item),
            ClassSet::BinaryOp(both) if both.kind == ClassSetBinaryOpKind::Intersection => {
                let mut class = self.set(&both.lhs)?;
                class.intersect(&self.set(&both.rhs)?);
                Ok(class)
            }
            ClassSet::BinaryOp(_) => Err(r"`--` in a class is not supported; write `\-` for a dash".into()),
        }
    }

    fn members(self, item: &ClassSetItem) -> Result<ClassUnicode, String> {
        Ok(match item {
            ClassSetItem::Empty(_) => ClassUnicode::empty(),
            ClassSetItem::Literal(literal) => self.apply(range(literal.c, literal.c)),
            ClassSetItem::Range(span) => self.apply(range(span.start.c, span.end.c)),
            ClassSetItem::Ascii(class) => negated_if(class.negated, self.posix(&class.kind)),
            ClassSetItem::Perl(class) => perl(class),
            ClassSetItem::Unicode(class) => self.property(class)?,
            ClassSetItem::Bracketed(class) => self.bracketed(class)?,
            ClassSetItem::Union(union) => {
                let classes =
                    union.items.iter().map(|item| self.members(item)).collect::<Result<Vec<_>, _>>()?;
                ClassUnicode::new(classes.iter().flat_map(|class| class.iter().copied()))
            }
        })
    }

    /// `\p{…}`
    pub fn property(self, class: &ast::ClassUnicode) -> Result<ClassUnicode, String> {
        let name = match &class.kind {
            ClassUnicodeKind::OneLetter(letter) => letter.to_string(),
            ClassUnicodeKind::Named(name) => name.clone(),
            ClassUnicodeKind::NamedValue { name, value, .. } => format!("{name}={value}"),
        };
        let is_of_one_case = ["Lu", "Ll", "Lt"].contains(&name.trim_start_matches("Is"));
        let members = match ClassAsciiKind::from_name(&name.to_ascii_lowercase()) {
            Some(kind) => Some(self.posix(&kind)),
            None => unicode(if is_of_one_case && self != Folding::None { "LC" } else { &name }),
        };
        let members = members.ok_or_else(|| format!(r"the class `\p{{{name}}}` is not supported"))?;
        Ok(negated_if(class.is_negated(), members))
    }

    fn posix(self, kind: &ClassAsciiKind) -> ClassUnicode {
        use ClassAsciiKind::*;
        ranges(match kind {
            Lower | Upper if self != Folding::None => "AZaz",
            Alnum => "09AZaz",
            Alpha => "AZaz",
            Ascii => "\0\x7f",
            Blank => "\t\t  ",
            Cntrl => "\0\x1f\x7f\x7f",
            Digit => "09",
            Graph => "!~",
            Lower => "az",
            Print => " ~",
            Punct => "!/:@[`{~",
            Space => "\t\r  ",
            Upper => "AZ",
            Word => "09AZ__az",
            Xdigit => "09AFaf",
        })
    }
}

fn unicode(name: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(&format!(r"\p{{{name}}}")).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Literal(only) => str::from_utf8(&only.0).ok()?.chars().next().map(|it| range(it, it)),
        _ => None,
    }
}

pub(super) fn perl(class: &ast::ClassPerl) -> ClassUnicode {
    let kind = match class.kind {
        ast::ClassPerlKind::Digit => ClassAsciiKind::Digit,
        ast::ClassPerlKind::Space => ClassAsciiKind::Space,
        ast::ClassPerlKind::Word => ClassAsciiKind::Word,
    };
    negated_if(class.negated, Folding::None.posix(&kind))
}

pub(super) fn negated_if(is_negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if is_negated {
        class.negate();
    }
    class
}

pub(super) fn everything() -> ClassUnicode {
    range('\0', char::MAX)
}

pub(super) fn range(start: char, end: char) -> ClassUnicode {
    ClassUnicode::new([ClassUnicodeRange::new(start, end)])
}

/// `bounds` holds the first and the last character of each range.
pub(super) fn ranges(bounds: &str) -> ClassUnicode {
    let pairs = bounds.chars().step_by(2).zip(bounds.chars().skip(1).step_by(2));
    ClassUnicode::new(pairs.map(|(start, end)| ClassUnicodeRange::new(start, end)))
}
