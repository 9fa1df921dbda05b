//! Rewrites what only Java spells so, into the syntax that regex-syntax parses.

use std::iter::Peekable;
use std::str::Chars;

const HORIZONTAL_SPACE: &str = r"\x20\t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}";
const VERTICAL_SPACE: &str = r"\n-\r\x85\x{2028}\x{2029}";

pub(super) fn from_java(source: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(source.len()), source.chars().peekable());
    let (mut open_classes, mut is_after_class) = (0usize, false);
    while let Some(character) = rest.next() {
        // `[\w-.]` has no range in it.
        let is_plain_dash = std::mem::take(&mut is_after_class) && character == '-' && open_classes > 0;
        match character {
            '\\' => {
                is_after_class = rest.peek().is_some_and(|letter| "wWdDsShHvVpP".contains(*letter));
                escape(&mut rest, &mut out);
            }
            '[' => {
                open_classes += 1;
                out.push('[');
                out.extend(rest.next_if_eq(&'^'));
                out.extend(rest.next_if_eq(&']'));
            }
            ']' => {
                open_classes = open_classes.saturating_sub(1);
                out.push(']');
            }
            _ if is_plain_dash || character == '~' => push_literal(character.into(), &mut out),
            _ => out.push(character),
        }
    }
    out
}

/// `*` stands for any characters and `?` for one. Nothing escapes them, so that `C:\Users\*` means what it seems to.
pub(super) fn from_wildcards(source: &str, ignores_case: bool) -> String {
    let mut out = String::from(if ignores_case { "(?siu)" } else { "(?s)" });
    for character in source.chars() {
        match character {
            '*' => out.push_str(".*"),
            '?' => out.push('.'),
            _ => regex_syntax::escape_into(character.encode_utf8(&mut [0; 4]), &mut out),
        }
    }
    out
}

fn push_literal(code: u32, out: &mut String) {
    *out += &format!(r"\x{{{code:x}}}");
}

/// What follows a backslash.
fn escape(rest: &mut Peekable<Chars<'_>>, out: &mut String) {
    let Some(letter) = rest.next() else { return out.push('\\') };
    match letter {
        'Q' => {
            while let Some(quoted) = rest.next()
                && (quoted != '\\' || rest.next_if_eq(&'E').is_none())
            {
                push_literal(quoted.into(), out);
            }
        }
        'h' => out.extend(["[", HORIZONTAL_SPACE, "]"]),
        'H' => out.extend(["[^", HORIZONTAL_SPACE, "]"]),
        'v' => out.extend(["[", VERTICAL_SPACE, "]"]),
        'V' => out.extend(["[^", VERTICAL_SPACE, "]"]),
        'R' => out.extend([r"(?:\r\n|[", VERTICAL_SPACE, "])"]),
        'Z' => out.push_str("(?-m:$)"),
        'e' => push_literal(0x1b, out),
        'c' if rest.peek().is_some() => push_literal(rest.next().map_or(0, u32::from) ^ 0x40, out),
        '0' if rest.peek().is_some_and(|next| next.is_digit(8)) => {
            let most = if rest.peek().is_some_and(|&first| first <= '3') { 3 } else { 2 };
            let digits = std::iter::from_fn(|| rest.next_if(|it| it.is_digit(8))?.to_digit(8));
            push_literal(digits.take(most).fold(0, |code, digit| 8 * code + digit), out);
        }
        'p' | 'P' => {
            out.extend(['\\', letter]);
            if rest.peek() == Some(&'{') {
                out.extend(std::iter::from_fn(|| rest.next_if(|&it| it != '}')));
            }
            out.extend(rest.next());
        }
        _ if letter.is_ascii_alphanumeric() => out.extend(['\\', letter]),
        _ => push_literal(letter.into(), out),
    }
}
