//! The randomness of one rule, and its expressions.
//!
//! Each aspect of a rule has a generator of its own. Drawing one again gives a rule that is alike in all others,
//! which is how rules come to share a shape, a buffer or all of their state.

use fastrand::Rng;

use super::input::KEYS;
use crate::harness::pick;

#[derive(Clone)]
pub struct Draw {
    shape: Rng,
    constants: Rng,
    /// The lengths of windows.
    extents: Rng,
    /// The form of what follows the aggregates, and the constants in that.
    tail: Rng,
    thresholds: Rng,
    /// Makes the names of what the rule defines its own.
    pub number: usize,
}

pub const NUMBERS: [&str; 6] = ["i", "i", "l", "f", "d", "d"];
const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];

impl Draw {
    pub fn new(random: &mut Rng) -> Self {
        let [shape, constants, extents, tail, thresholds] = [(); 5].map(|()| random.fork());
        Self { shape, constants, extents, tail, thresholds, number: 0 }
    }

    /// One that gives much the same rule.
    pub fn akin(&self, random: &mut Rng) -> Self {
        let mut other = Self { thresholds: random.fork(), ..self.clone() };
        match random.u8(..8) {
            0 => other.constants = random.fork(),
            1 => other.extents = random.fork(),
            2 => other.tail = random.fork(),
            _ => {}
        }
        other
    }

    /// The same but for one aspect. Most edits leave the constants before the aggregates alone.
    pub fn edited(&self, aspect: u8, random: &mut Rng) -> Self {
        let mut other = self.clone();
        *match aspect {
            0 => &mut other.constants,
            1 | 2 => &mut other.extents,
            3 | 4 => &mut other.tail,
            5 | 6 => &mut other.thresholds,
            _ => return other,
        } = random.fork();
        other
    }

    /// For one of several queries in a rule, which are often akin to the one before.
    pub fn sibling(&mut self, before: Option<&Self>) -> Self {
        let mut random = self.shape.fork();
        let mut sibling = Self { number: self.number, ..Self::new(&mut random) };
        (sibling.constants, sibling.extents) = (self.constants.fork(), self.extents.fork());
        sibling.thresholds = self.thresholds.fork();
        before.filter(|_| random.bool()).map_or(sibling, |before| before.akin(&mut random))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.shape, choices)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.shape.usize(..end)
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub fn constant<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.constants, choices)
    }

    pub fn extent<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.extents, choices)
    }

    /// Draws what readers of the same state may differ in.
    pub fn in_tail<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> T {
        let swap = |it: &mut Self| {
            std::mem::swap(&mut it.shape, &mut it.tail);
            std::mem::swap(&mut it.constants, &mut it.thresholds);
        };
        swap(self);
        let drawn = draw(self);
        swap(self);
        drawn
    }

    /// Its type is part of the shape.
    pub fn number(&mut self) -> &'static str {
        let choices: [&[&str]; 5] = [
            &["0", "1", "2", "3", "-1"],
            &["0", "1", "2", "4"],
            &["1L", "3L", "9007199254740992L", "9007199254740993L"],
            &["0.0", "0.1", "1.5", "2.75", "1.0e300"],
            &["0.1f", "1.5f", "2.0f"],
        ];
        let choices = self.pick(&choices);
        self.constant(choices)
    }

    pub fn comparison(&mut self) -> &'static str {
        self.pick(&COMPARISONS)
    }

    /// A number from the event that `of` names, which is empty or ends in a dot.
    pub fn term(&mut self, of: &str) -> String {
        let (one, other) = (self.pick(&NUMBERS), self.pick(&NUMBERS));
        match self.below(12) {
            0 | 1 => format!("{of}{one} {} {of}{other}", self.pick(&["+", "-", "*", "/", "%"])),
            2 => format!("{of}{one} {} {}", self.pick(&["+", "*", "/"]), self.number()),
            3 => self
                .pick(&[
                    "map:create('a', list:create(@i, @d)).a[1] * 1",
                    "coalesce(@d, @f)",
                    "ifThenElse(@b, @i, @l)",
                    "math:abs(@d)",
                    "str:length(@k)",
                ])
                .replace('@', of),
            _ => format!("{of}{one}"),
        }
    }

    /// A condition on one event.
    pub fn condition(&mut self, of: &str, depth: u8) -> String {
        let key = self.constant(&KEYS[..5]);
        match self.below(if depth == 0 { 11 } else { 17 }) {
            0 | 1 => format!("{} {} {}", self.term(of), self.comparison(), self.number()),
            2 => format!("{} {} {}", self.number(), self.comparison(), self.term(of)),
            3 | 4 => format!("{of}k {} '{key}'", self.pick(&["==", "==", "!="])),
            5 => format!("({of}k == '{key}' or {of}k == 'b')"),
            6 => {
                let term = self.term(of);
                format!(
                    "{term} > {} and {term} <= {}",
                    self.constant(&["-1", "0", "1"]),
                    self.constant(&["2", "3"])
                )
            }
            7 => self.pick(&["@b", "@b == false", "not @b", "not (@d is null)", "@i < @d"]).replace('@', of),
            8 => format!("{of}i {} {}", self.pick(&["==", ">", "<"]), self.constant(&["0", "1", "2"])),
            9 => {
                let tests = [
                    "str:contains(@k, '$')",
                    "str:startsWith(@k, '$')",
                    "str:endsWith(str:lower(@k), '$')",
                    "str:equalsIgnoreCase(@k, '$')",
                    "regex:find('$.*', @k)",
                ];
                self.pick(&tests)
                    .replace('@', of)
                    .replace('$', self.constant(&["a", "b", "line", "too long"]))
            }
            10 => {
                // The index solves these for a term without a constant.
                let tests = [
                    "@d ? @f * N",
                    "@d ? @f + N",
                    "math:abs(@d - N) ? 1.0",
                    "N - @d ? 0.5 * 2",
                    "@i + 1 == 3",
                    "not (@d < 0.1) and not (@d > N)",
                ];
                let test = self.pick(&tests).replace('?', self.comparison()).replace('@', of);
                test.replace('N', self.constant(&["0.5", "1.0", "1.5", "-2.0"]))
            }
            11 => format!("not ({})", self.condition(of, depth - 1)),
            12 | 13 => format!("({} or {})", self.condition(of, depth - 1), self.condition(of, depth - 1)),
            _ => format!("{} and {}", self.condition(of, depth - 1), self.condition(of, depth - 1)),
        }
    }

    /// A filter in brackets, or as often nothing.
    pub fn filter(&mut self) -> String {
        let depth = u8::from(self.one_in(3));
        if self.one_in(2) { format!("[{}]", self.condition("", depth)) } else { String::new() }
    }

    /// An equality between two events, of the kind that state waits for.
    pub fn equality(&mut self, one: &str, other: &str) -> String {
        let usual = [("k", "k"), ("k", "k"), ("k", "k"), ("i", "i"), ("i", "i"), ("l", "l")];
        let odd = [
            ("i", "l"),
            ("l", "i"),
            ("d", "d"),
            ("f", "i"),
            ("b", "b"),
            ("i + 1", "i"),
            ("i", "i - 1"),
            ("id % 3", "i"),
        ];
        let (left, right) = if self.one_in(4) { self.pick(&odd) } else { self.pick(&usual) };
        if self.one_in(4) {
            format!("{other}{right} == {one}{left}")
        } else {
            format!("{one}{left} == {other}{right}")
        }
    }

    /// Any condition between two events.
    pub fn relation(&mut self, one: &str, other: &str) -> String {
        let compared = format!("{} {} {}", self.term(one), self.comparison(), self.term(other));
        match self.below(10) {
            0 => compared,
            1 => format!("{} and {compared}", self.equality(one, other)),
            2 => format!("{} and {}", self.equality(one, other), self.equality(one, other)),
            3 if self.one_in(2) => format!("({} or {compared})", self.equality(one, other)),
            _ => self.equality(one, other),
        }
    }

    /// An aggregate that gives a list, a map or a text of its rows.
    pub fn collection(&mut self, of: &str) -> String {
        let all =
            ["list:collect(@i)", "list:collect(@k, true)", "map:collect(@k, @d)", "str:groupConcat(@k, '|')"];
        self.pick(&all).replace('@', of)
    }

    /// An aggregate that gives a number.
    pub fn aggregate(&mut self, of: &str) -> String {
        let names =
            ["sum", "sum", "avg", "stdDev", "min", "max", "max", "distinctCount", "minForever", "maxForever"];
        match self.below(17) {
            0 => "count()".to_owned(),
            14 => format!("percentile({}, {})", self.term(of), self.pick(&["50", "25.0", "99.9", "100"])),
            15 => format!("previous({}{})", self.term(of), self.pick(&["", ", 2"])),
            16 => format!("str:length({}({of}k))", self.pick(&["min", "max", "previous"])),
            1 => format!("distinctCount({of}k)"),
            2 => format!("sizeOfSet(unionSet(createSet({of}{})))", self.pick(&["k", "i", "d"])),
            3 => format!("ifThenElse({}({of}b), 1, 0)", self.pick(&["and", "or"])),
            4 => format!("{}(eventTimestamp({}) % 100)", self.pick(&names), of.trim_end_matches('.')),
            _ => format!("{}({})", self.pick(&names), self.term(of)),
        }
    }
}
