//! Starts of processes: mostly ordinary, and some with all or part of what a rule looks for.

use fastrand::Rng;

use super::rule::{Rule, Test};
use super::vocabulary::{Content, FIELDS, Vocabulary};
use crate::workload::families::capitalized;

type Values = [String; FIELDS.len()];

pub(super) fn draw(vocabulary: &Vocabulary, rules: &[Rule], rng: &mut Rng) -> Values {
    let mut values = FIELDS.map(|(_, content)| ordinary(vocabulary, content, rng));
    let rule = &rules[rng.usize(..rules.len())];
    match rng.u8(..100) {
        0..20 => rule.required.iter().for_each(|test| satisfy(test, &mut values, rng)),
        // The others are near misses, unless the rule has no more to it.
        20..30 => {
            rule.required.iter().chain(&rule.forbidden).for_each(|test| satisfy(test, &mut values, rng))
        }
        30..38 => {
            let test = &rule.required[0];
            test.plant(&test.literals[0], &mut values[test.field], rng);
        }
        _ => {}
    }
    values
}

fn satisfy(test: &Test, values: &mut Values, rng: &mut Rng) {
    let one = rng.usize(..test.literals.len());
    for literal in if test.needs_all { &test.literals[..] } else { &test.literals[one..=one] } {
        test.plant(literal, &mut values[test.field], rng);
    }
}

fn ordinary(vocabulary: &Vocabulary, content: Content, rng: &mut Rng) -> String {
    match content {
        Content::Folder => vocabulary.folder(rng).split('\\').map(capitalized).collect::<Vec<_>>().join(r"\"),
        Content::Program => ordinary(vocabulary, Content::Folder, rng) + &vocabulary.program(rng),
        Content::Command(most) => {
            let program = ordinary(vocabulary, Content::Program, rng);
            (0..rng.usize(..=most)).fold(program, |command, _| command + &vocabulary.argument(rng))
        }
        Content::Phrase(words) => {
            (0..words).map(|_| capitalized(vocabulary.word(rng))).collect::<Vec<_>>().join(" ")
        }
        Content::Hashes => {
            let [md5, high, low, imports] = [(); 4].map(|()| rng.u128(..));
            format!("MD5={md5:032X},SHA256={high:032X}{low:032X},IMPHASH={imports:032X}")
        }
    }
}
