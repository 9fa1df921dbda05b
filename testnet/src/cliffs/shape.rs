//! A random shape of rule, and apps of so many copies of it.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::grammar::Grammar;
use crate::workload::families::{SHOPS, capitalized, country, shop, word};

const HEAD: &str = "@app:playback
define stream Tx (card string, shop string, country string, amount double, code int, note string, path string, \
ok bool, at long);
@OnError(action='stream')
define stream Auth (card string, shop string, country string, amount double, code int, note string, path string, \
ok bool, at long);
";

/// The rules of the grammar that a shape starts from. They take turns, and the broadest have two.
pub(super) const TOPICS: [&str; 24] = [
    "filter",
    "window",
    "rate",
    "join",
    "table",
    "steps",
    "count",
    "logical",
    "absence",
    "sequence",
    "nested",
    "partition",
    "crowded",
    "derived",
    "chain",
    "named",
    "aggregation",
    "trigger",
    "threshold",
    "fault",
    "filter",
    "window",
    "join",
    "partition",
];

static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| Grammar::new(include_str!("shapes.txt")));

pub(super) struct Shape {
    pub topic: &'static str,
    /// What the app has once, before and after the copies.
    before: String,
    after: String,
    rule: String,
}

impl Shape {
    pub(super) fn draw(seed: u64, number: usize) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(number as u64).u64(..));
        let topic = TOPICS[number % TOPICS.len()];
        let text = GRAMMAR.draw(topic, &mut rng).split_whitespace().collect::<Vec<_>>().join(" ");
        let [before, rule, after] = match text.split("@@").collect::<Vec<_>>()[..] {
            [before, rule, after] => [before, rule, after],
            _ => ["", &text, ""],
        }
        .map(|part| part.trim().to_owned());
        Self { topic, before, after, rule }
    }

    /// Without the definitions of the input streams.
    pub(super) fn queries(&self, copies: usize) -> String {
        let rules = (0..copies).map(|copy| fill(&self.rule, copy));
        let parts = [fill(&self.before, 0)].into_iter().chain(rules).chain([fill(&self.after, 0)]);
        parts.filter(|part| !part.is_empty()).map(|part| part + "\n").collect()
    }

    pub(super) fn app(&self, copies: usize) -> String {
        format!("{HEAD}{}", self.queries(copies))
    }
}

/// Puts in the constants of one copy.
fn fill(template: &str, copy: usize) -> String {
    let mut pieces = template.split('<');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('>').and_then(|(name, rest)| Some((constant(name, copy)?, rest))) {
            Some((value, rest)) => text.extend([&value, rest]),
            None => text.extend(["<", piece]),
        }
    }
    text
}

fn constant(name: &str, copy: usize) -> Option<String> {
    let code = |offset: usize| (copy + offset) * 7_919 % SHOPS;
    let low = 1.0 + code(0) as f64 * 0.0249;
    Some(match name {
        "k" => copy.to_string(),
        "shop" => shop(copy),
        "shop2" => shop(copy + 5_000),
        "code" => code(0).to_string(),
        "code2" => code(5_000).to_string(),
        "code3" => code(10_000).to_string(),
        "small" => (code(0) / 40).to_string(),
        "country" => country(copy),
        "word" => word(copy),
        "Word" => capitalized(&word(copy)),
        "low" => format!("{low:.4}"),
        "high" => format!("{:.4}", low + 0.025),
        "tail" => format!("{:.5}", 499.95 + code(0) as f64 * 0.05 / SHOPS as f64),
        "amount" => (20 + copy * 37 % 200).to_string(),
        "n" => (2 + copy % 7).to_string(),
        "seconds" => (1 + copy * 7 % 20).to_string(),
        // The grammar takes this character for its own.
        "or" => "|".to_owned(),
        _ => return None,
    })
}
