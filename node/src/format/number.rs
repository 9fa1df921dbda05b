//! Numbers as people write them, where a point or a comma may mean either of two things.

use super::quote;

/// What separates thousands, and never decimals.
const GAPS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

/// What an input has before its decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Unknown,
    /// Nothing has shown it, but a point has been read as one.
    Assumed,
    Point,
    Comma,
}

impl DecimalMark {
    /// The one that a number has, if it can have only one. `1,250` and `1.250` can have either.
    pub fn shown_by(text: &str) -> Self {
        let Some(last) = text.rfind(['.', ',']) else { return Self::Unknown };
        let (before, after) = (text[..last].trim_start_matches(['-', '+', '−']), &text[last + 1..]);
        let (mark, own, other) = if text[last..].starts_with('.') {
            ('.', Self::Point, Self::Comma)
        } else {
            (',', Self::Comma, Self::Point)
        };
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let may_be_thousands = matches!(before.len(), 1..=3)
            && is_digits(before)
            && !before.starts_with('0')
            && after.len() == 3
            && is_digits(after);
        match (may_be_thousands, own) {
            (true, Self::Point) => Self::Assumed,
            (true, _) => Self::Unknown,
            _ if without_separators(text, own).is_some() => own,
            _ if before.contains(mark) && without_separators(text, other).is_some() => other,
            _ => Self::Unknown,
        }
    }
}

/// The number as Rust reads it, if it is one with this mark.
fn without_separators(text: &str, mark: DecimalMark) -> Option<String> {
    let (decimal, thousands) = if mark == DecimalMark::Comma { (',', '.') } else { ('.', ',') };
    let text = text.replacen('−', "-", 1);
    let (whole, decimals) = text.split_once(decimal).unwrap_or((&text, ""));
    let digits = whole.trim_start_matches(['-', '+']);
    let groups: Vec<_> = digits.split(|it| it == thousands || GAPS.contains(&it)).collect();
    // India groups all but the last three digits in twos.
    let is_grouped = |width| match &groups[..] {
        [first, between @ .., last] => {
            (1..=width).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && between.iter().all(|it| it.len() == width)
        }
        _ => true,
    };
    let point = if whole.len() < text.len() { "." } else { "" };
    let plain = [&whole[..whole.len() - digits.len()], &groups.concat(), point, decimals].concat();
    ((is_grouped(3) || is_grouped(2)) && plain.parse::<f64>().is_ok()).then_some(plain)
}

/// The number without separators, and with a decimal point. Text that is no number is left as it is.
pub(super) fn normalized(text: &str, known: DecimalMark, is_whole: bool) -> Result<String, String> {
    use DecimalMark::*;
    let (zeros, shown) = (if known == Comma { ",000" } else { ".000" }, DecimalMark::shown_by(text));
    let mark = match (known, shown) {
        // Hardly anyone gives a whole number three decimals, even in an input that has this mark elsewhere.
        (_, Unknown | Assumed) if is_whole && text.ends_with(zeros) && matches!(known, Point | Comma) => {
            return Err(format!("{} may have a thousands separator; write it without", quote(text)));
        }
        (Comma, Point) => {
            return Err(format!("{} has a decimal point, but this input has decimal commas", quote(text)));
        }
        (Point | Assumed, Comma) => {
            return Err(format!(
                "{} has a comma; if this input has decimal commas, give --decimal-comma",
                quote(text)
            ));
        }
        (Point | Comma, _) => known,
        (_, shown @ (Point | Comma)) => shown,
        _ if (text.contains(',') || is_whole && text.ends_with(".000"))
            && without_separators(text, Comma).is_some() =>
        {
            let flags = "say what comes before decimals, with --decimal-comma or --decimal-point";
            return Err(format!("{} may have a thousands separator; {flags}", quote(text)));
        }
        _ => Point,
    };
    Ok(without_separators(text, mark).unwrap_or_else(|| text.to_owned()))
}
