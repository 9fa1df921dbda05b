//! Random texts from a grammar.
//!
//! A rule is a line `name = template`, and an indented line goes on with the one before. In a template,
//! `{a|b}` is a choice and `$name` stands for a rule.

use fastrand::Rng;

/// One rule a line.
pub(crate) struct Grammar(String);

impl Grammar {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.replace("\n    |", "|").replace("\n    ", " "))
    }

    pub(crate) fn draw(&self, rule: &str, random: &mut Rng) -> String {
        let mut text = String::new();
        self.expand(&format!("${rule}"), 0, random, &mut text);
        text
    }

    fn expand(&self, template: &str, depth: usize, random: &mut Rng, out: &mut String) {
        let mut rest = template;
        while let Some(at) = rest.find(['{', '$']) {
            *out += &rest[..at];
            let is_choice = rest[at..].starts_with('{');
            rest = &rest[at + 1..];
            let length = if is_choice {
                let (choices, length) = choices(rest);
                // The first choices of a rule that can recur do not.
                let considered = if depth > 8 { choices.len().min(2) } else { choices.len() };
                self.expand(choices[random.usize(..considered)], depth + 1, random, out);
                length
            } else {
                let length = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
                let rule =
                    self.0.lines().find_map(|line| line.strip_prefix(&rest[..length])?.strip_prefix(" = "));
                self.expand(rule.expect("every rule is defined"), depth + 1, random, out);
                length
            };
            rest = &rest[length..];
        }
        *out += rest;
    }
}

/// The choices up to the brace that closes them, and the length with that.
fn choices(text: &str) -> (Vec<&str>, usize) {
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        if depth == 0 && matches!(character, '|' | '}') {
            choices.push(&text[start..at]);
            start = at + 1;
        }
        depth += i32::from(character == '{') - i32::from(character == '}');
        if depth < 0 {
            break;
        }
    }
    (choices, start)
}
