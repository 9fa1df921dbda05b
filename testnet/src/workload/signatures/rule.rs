//! One signature: how it is drawn, and how it is written in SiddhiQL and in Sigma.

use fastrand::Rng;

use super::vocabulary::{COMMAND_LINE, FIELDS, IMAGE, PARENT_IMAGE, Vocabulary};
use crate::workload::draw::{normal, pick};

const MEDIAN_LITERALS: usize = 5;
/// The few rules that are long lists of known names, by number and size.
const LISTS: [(usize, usize); 3] = [(500, 3_500), (1_000, 900), (1_500, 900)];
/// What follows the literal of a regular expression, and a text that it matches.
const REGEX_TAIL: (&str, &str) = (r"\s+-[a-z]{1,3}\d+", "  -ab12");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Contains,
    EndsWith,
    StartsWith,
    /// The only one that heeds case.
    Regex,
}

#[derive(Clone)]
pub(super) struct Test {
    /// Its position in [`FIELDS`].
    pub field: usize,
    pub operator: Operator,
    pub literals: Vec<String>,
    /// Otherwise one literal is enough.
    pub needs_all: bool,
}

pub(super) struct Rule {
    /// No ordinary event passes the first of these. The others may well ask for common things.
    pub required: Vec<Test>,
    pub forbidden: Option<Test>,
}

impl Rule {
    pub(super) fn draw(vocabulary: &Vocabulary, seed: u64, number: usize) -> Self {
        use Operator::{Contains, EndsWith, Regex, StartsWith};
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(number as u64).u64(..));
        let list = LISTS.iter().find(|(at, _)| *at == number);
        let size = match list {
            Some(&(_, size)) => size,
            // The first rule is typical, since the cost of all is compared with its cost.
            None if number == 0 => MEDIAN_LITERALS,
            None => (MEDIAN_LITERALS as f64 * (1.05 * normal(rng)).exp()).round().max(1.0) as usize,
        };
        let operators: &[Operator] = match if number == 0 || list.is_some() { 0 } else { rng.u8(..100) } {
            0..28 => &[Contains, EndsWith],
            28..62 => &[Contains],
            62..88 => &[EndsWith],
            88..94 => &[StartsWith],
            94..97 => &[StartsWith, EndsWith],
            _ => &[Regex],
        };
        let second = if operators.len() > 1 { rng.usize(1..=2) } else { 0 };
        let excepted = if size > second + 1 && rng.u8(..100) < 29 { (size / 4).max(1) } else { 0 };
        let first = size.saturating_sub(second + excepted).max(1);

        let mut required = vec![Test::rare(vocabulary, rng, operators[0], first)];
        if operators[0] == Contains && (2..=8).contains(&first) && rng.u8(..100) < 64 {
            required[0].needs_all = true;
            for literal in &mut required[0].literals[1..] {
                if rng.bool() {
                    *literal = vocabulary.argument(rng);
                }
            }
        }
        if second > 0 {
            let literals = (0..second).map(|_| vocabulary.program(rng)).collect();
            let field = pick(rng, &[IMAGE, IMAGE, PARENT_IMAGE]);
            required.push(Test { field, operator: EndsWith, literals, needs_all: false });
        }
        let operator = if operators[0] == Regex { Contains } else { pick(rng, operators) };
        Self { required, forbidden: (excepted > 0).then(|| Test::rare(vocabulary, rng, operator, excepted)) }
    }

    pub(super) fn to_siddhi(&self, number: usize) -> String {
        let forbidden = self.forbidden.iter().map(|test| format!("not {}", test.to_siddhi()));
        let parts: Vec<_> = self.required.iter().map(Test::to_siddhi).chain(forbidden).collect();
        format!("from Process[{}] select {number} as rule, Computer insert into Hits;", parts.join(" and "))
    }

    pub(super) fn to_sigma(&self, number: usize) -> String {
        let mut text =
            format!("title: rule {number}\nlogsource:\n  category: process_creation\ndetection:\n");
        for (position, test) in self.required.iter().enumerate() {
            text += &format!("  selection{position}:\n{}", test.to_sigma());
        }
        let names: Vec<_> = (0..self.required.len()).map(|position| format!("selection{position}")).collect();
        let condition = format!("  condition: {}", names.join(" and "));
        match &self.forbidden {
            Some(test) => format!("{text}  filter:\n{}{condition} and not filter\n", test.to_sigma()),
            None => format!("{text}{condition}\n"),
        }
    }
}

impl Test {
    /// With literals that begin like ordinary text, but are not in it.
    fn rare(vocabulary: &Vocabulary, rng: &mut Rng, operator: Operator, size: usize) -> Self {
        let field = match (operator, rng.u8(..100)) {
            (_, 0..12) => rng.usize(PARENT_IMAGE + 1..FIELDS.len()),
            (Operator::Contains | Operator::Regex, 12..92) => COMMAND_LINE,
            (_, 12..75) => IMAGE,
            _ => PARENT_IMAGE,
        };
        let literal = |_| {
            let (one, other) = (vocabulary.word(rng), vocabulary.word(rng));
            let odd: String = (0..rng.usize(5..=16)).map(|_| rng.lowercase()).collect();
            match operator {
                Operator::Contains if rng.u8(..100) < 18 => {
                    let mut characters =
                        [pick(rng, &['^', '~', '%', '$', '!', '@']), rng.digit(36), rng.digit(36)];
                    rng.shuffle(&mut characters);
                    characters.iter().collect()
                }
                Operator::Contains => format!("{one}{}{other}{odd}", pick(rng, &[" ", " -", r"\"])),
                Operator::EndsWith => format!(r"\{one}\{odd}{other}.exe"),
                Operator::StartsWith => format!(r"c:\{one}\{other}{odd}"),
                Operator::Regex => format!("{one}{odd}"),
            }
        };
        Self { field, operator, literals: (0..size).map(literal).collect(), needs_all: false }
    }

    /// Changes the value of the field so that it meets `literal`.
    pub(super) fn plant(&self, literal: &str, value: &mut String, rng: &mut Rng) {
        let cased = if rng.bool() { literal.to_uppercase() } else { literal.to_owned() };
        let middle = value.find(' ').unwrap_or(value.len() / 2);
        match self.operator {
            Operator::Contains => value.insert_str(middle, &cased),
            Operator::EndsWith => value.push_str(&cased),
            Operator::StartsWith => value.insert_str(0, &cased),
            Operator::Regex => value.insert_str(middle, &format!("{literal}{}", REGEX_TAIL.1)),
        }
    }

    fn to_siddhi(&self) -> String {
        let field = FIELDS[self.field].0;
        let call = |literal: &String| match self.operator {
            Operator::Contains => format!("str:contains(str:lower({field}), '{literal}')"),
            Operator::EndsWith => format!("str:endsWith(str:lower({field}), '{literal}')"),
            Operator::StartsWith => format!("str:startsWith(str:lower({field}), '{literal}')"),
            Operator::Regex => format!("regex:find('{literal}{}', {field})", REGEX_TAIL.0),
        };
        let calls: Vec<_> = self.literals.iter().map(call).collect();
        format!("({})", calls.join(if self.needs_all { " and " } else { " or " }))
    }

    fn to_sigma(&self) -> String {
        let modifier = match self.operator {
            Operator::Contains => "contains",
            Operator::EndsWith => "endswith",
            Operator::StartsWith => "startswith",
            Operator::Regex => "re",
        };
        let item = |literal: &String| match self.operator {
            Operator::Regex => format!("      - '{literal}{}'\n", REGEX_TAIL.0),
            _ => format!("      - '{}'\n", literal.replace('\\', r"\\")),
        };
        let (field, all) = (FIELDS[self.field].0, if self.needs_all { "|all" } else { "" });
        format!("    {field}|{modifier}{all}:\n{}", self.literals.iter().map(item).collect::<String>())
    }
}
