//! Fifteen families of rules as people write them, over one stream of card payments.
//!
//! The rules of a family differ only in their constants. Where they pick a shop, 1,000 of them together see
//! one event in twenty.

use dunlin_protocol::{Schema, StreamName, Type, Value};
use fastrand::Rng;

use super::draw::{cents, long, text, uniform};
use super::{EventSource, FIRST_TS, Kind, Queries, Recipe};

pub(crate) const SHOPS: usize = 20_000;
/// So many words are those that rules look for.
const WATCHED_WORDS: usize = 1_000;
const PLAIN_WORDS: usize = 3_000;

/// The text of the rule with a given number.
type Rule = fn(usize) -> String;

pub(crate) fn word(number: usize) -> String {
    let mut rng = Rng::with_seed(number as u64);
    (0..rng.usize(6..=11)).map(|_| rng.lowercase()).collect()
}

/// Words that no rule looks for.
pub(crate) fn plain_words() -> Vec<String> {
    (0..PLAIN_WORDS).map(|number| word(usize::MAX - number)).collect()
}

/// The first 20,000 numbers give every shop once, in a scattered order.
pub(crate) fn shop(number: usize) -> String {
    format!("s{}", number * 7_919 % SHOPS)
}

/// One of 40.
pub(crate) fn country(number: usize) -> String {
    [b'A' + (number / 8 % 5) as u8, b'F' + (number % 8) as u8].map(char::from).iter().collect()
}

pub(crate) fn capitalized(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}

/// `None` for a workload that is no family.
pub(super) fn rule_of(kind: Kind) -> Option<Rule> {
    Some(match kind {
        Kind::Equality => |k| {
            let (shop, least) = (shop(k), 100 + k % 300);
            format!("from Tx[shop == '{shop}' and amount > {least}] select card insert into Out;")
        },
        Kind::List => |k| {
            let shops: Vec<_> =
                (8 * k..8 * k + 8).map(|number| format!("shop == '{}'", shop(number))).collect();
            format!("from Tx[{}][amount > {}] select card insert into Out;", shops.join(" or "), 400 + k % 90)
        },
        Kind::Contains => |k| {
            format!(
                "from Tx[str:contains(str:lower(note), '{}') and not ok] select card insert into Out;",
                word(k)
            )
        },
        Kind::Regex => {
            |k| format!(r"from Tx[regex:find('{}\s+\w+x', note)] select card insert into Out;", word(k))
        }
        Kind::SameWindow => |k| {
            format!(
                "from Tx#window.time(30 sec) select card, sum(amount) as total group by card \
                 having total > {} insert into Totals;",
                4_000 + k
            )
        },
        Kind::ManyLengths => |k| {
            let (seconds, least) = (5 + k % 50, 6 + k / 50);
            format!(
                "from Tx[not ok]#window.time({seconds} sec) select card, count() as n group by card \
                 having n > {least} insert into Counts;"
            )
        },
        Kind::Distinct => |k| {
            format!(
                "from Tx#window.time(20 sec) select card, distinctCount(country) as n group by card \
                 having n > {} insert into Counts;",
                9 + k % 40
            )
        },
        Kind::OwnKeyWindow => |k| {
            format!(
                "from Tx[shop == '{}']#window.externalTime(at, 30 sec) select shop, stdDev(amount) as s \
                 having s > 150 insert into Spread;",
                shop(k)
            )
        },
        Kind::Chained => |k| {
            format!(
                "from Tx[shop == '{}'] select card, amount insert into M{k}; \
                 from M{k}#window.length(5) select avg(amount) as a having a > 300 insert into Means;",
                shop(k)
            )
        },
        Kind::Derived => |k| {
            let (shop, least) = (shop(k), 100 + k % 300);
            format!("from Gross[shop == '{shop}' and gross > {least}] select card insert into Out;")
        },
        Kind::Absence => |k| {
            format!(
                "from every a=Tx[shop == '{}' and not ok] -> not Tx[card == a.card and ok] for 5 sec \
                 select a.card insert into Out;",
                shop(k)
            )
        },
        Kind::CountPattern => |k| {
            format!(
                "from every a=Tx[shop == '{}'] -> b=Tx[card == a.card and not ok]<2:> \
                 -> c=Tx[card == a.card and ok] within 20 sec select a.card insert into Out;",
                shop(k)
            )
        },
        Kind::Partitioned => |k| {
            format!(
                "partition with (card of Tx) begin from every a=Tx[shop == '{}'], b=Tx[amount > a.amount * 2] \
                 within 10 sec select a.card insert into Out; end;",
                shop(k)
            )
        },
        Kind::Nested => |k| {
            let (shop, least) = (shop(k), 450 + k % 40);
            format!(
                "pattern seq(Tx[shop == '{shop}'] a, Tx[not ok] b, Tx c) \
                 where a.card == b.card and b.card == c.card and c.amount > {least} within 5 sec \
                 select a.card insert into Out;"
            )
        },
        Kind::Suppressed => |k| {
            format!(
                "from Tx[shop == '{}'] select card group by card output first every 1 min insert into Out;",
                shop(k)
            )
        },
        _ => return None,
    })
}

/// How often events meet each other, and the rules.
#[derive(Clone, Copy)]
struct Density {
    cards: usize,
    /// The events have the shops and the words of the rules below these numbers.
    shops: usize,
    watched_words: usize,
    watched_word_share: f64,
    declined_share: f64,
    /// The rules of `regex` heed case, so they find nothing in a capitalized note.
    capitalized_share: f64,
    gap_ms: u64,
}

const USUAL: Density = Density {
    cards: 10_000,
    shops: SHOPS,
    watched_words: WATCHED_WORDS,
    watched_word_share: 1.0 / 901.0,
    declined_share: 0.1,
    capitalized_share: 1.0,
    gap_ms: 1,
};

const DENSE: Density = Density {
    cards: 100,
    shops: 64,
    watched_words: 64,
    watched_word_share: 0.1,
    declined_share: 0.3,
    capitalized_share: 0.5,
    gap_ms: 25,
};

pub(super) fn recipe(kind: Kind, rule: Rule) -> Recipe {
    let common = match kind {
        Kind::Derived => "from Tx select card, shop, amount * 1.1 as gross insert into Gross;\n",
        _ => "",
    };
    payments(USUAL, Queries::Numbered { common, rule: Box::new(rule) })
}

/// Payments of so few cards and shops that a few thousand give results in a few dozen rules of any family.
pub fn dense_payments(seed: u64) -> EventSource {
    let recipe = payments(DENSE, Queries::One(""));
    EventSource { tick_ms: DENSE.gap_ms, ..EventSource::new(recipe, Rng::with_seed(seed)) }
}

fn payments(density: Density, queries: Queries) -> Recipe {
    let attributes = [
        ("card", Type::String),
        ("shop", Type::String),
        ("country", Type::String),
        ("amount", Type::Double),
        ("note", Type::String),
        ("ok", Type::Bool),
        ("at", Type::Long),
    ];
    let (plain, watched) = (plain_words(), Vec::from_iter((0..density.watched_words).map(word)));
    let mut at = FIRST_TS;
    Recipe {
        streams: vec![Schema::new(StreamName::shared("Tx"), &attributes)],
        queries,
        events: Box::new(move |rng, cells| {
            let is_capitalized = rng.f64() < density.capitalized_share;
            let note = [(); 8].map(|()| {
                let words = if rng.f64() < density.watched_word_share { &watched } else { &plain };
                let word = &words[rng.usize(..words.len())];
                if is_capitalized { capitalized(word) } else { word.clone() }
            });
            cells.extend([
                text(format!("c{}", rng.usize(..density.cards)).into()),
                text(shop(rng.usize(..density.shops)).into()),
                text(country(rng.usize(..40)).into()),
                cents(uniform(rng, 1.0..500.0)),
                text(note.join(" ").into()),
                Value::Bool(rng.f64() >= density.declined_share).into(),
                long(at),
            ]);
            at += density.gap_ms as i64;
            0
        }),
        events_per_ms: 1,
    }
}
