//! Random patterns, sequences and nested patterns. Each lacks only the target after its `into`.

use super::draw::Draw;
use super::queries::Streams;

/// A pattern in the making.
struct Steps<'a> {
    draw: &'a mut Draw,
    streams: Streams<'a>,
    /// How the events so far can be named, each with its dot.
    events: Vec<String>,
    named: usize,
    /// Its events have fewer conditions, since any that fails one ends a match.
    is_sequence: bool,
}

impl Steps<'_> {
    /// A stream and its condition, which may name the first `known` events.
    fn source(&mut self, known: usize) -> String {
        let (draw, mut tests) = (&mut *self.draw, Vec::new());
        if known > 0 && draw.below(5) < if self.is_sequence { 2 } else { 4 } {
            let earlier = if draw.one_in(2) { 0 } else { draw.below(known) };
            tests.push(draw.relation("", &self.events[earlier]));
        }
        if draw.below(4) < if known == 0 { 3 } else { 1 } && !(self.is_sequence && draw.one_in(2)) {
            tests.push(draw.condition("", 0));
        }
        let filter = if tests.is_empty() { String::new() } else { format!("[{}]", tests.join(" and ")) };
        format!("{}{filter}", draw.stream(self.streams))
    }

    fn event(&mut self, known: usize, count: &str) -> String {
        let (source, name) = (self.source(known), format!("e{}", self.named));
        let picks: &[&str] = if count.is_empty() { &[""] } else { &["[0]", "[last]", "[1]"] };
        self.events.extend(picks.iter().map(|pick| format!("{name}{pick}.")));
        self.named += 1;
        format!("{name}={source}{count}")
    }

    fn absence(&mut self, known: usize) -> String {
        format!("not {} for {} millisec", self.source(known), self.draw.extent(&[2, 5, 15]))
    }

    fn step(&mut self, may_be_empty: bool) -> String {
        let known = self.events.len();
        let counts: &[&str] = match (self.is_sequence, may_be_empty) {
            (true, true) => &["+", "*", "?", "<2>"],
            (true, false) => &["+", "<2>"],
            (false, true) => &["<2>", "<1:3>", "<2:>", "<0:2>", "<1:>"],
            (false, false) => &["<2>", "<1:3>", "<2:>"],
        };
        match self.draw.below(if known == 0 { 30 } else { 16 }) {
            0..=2 => {
                let count = self.draw.pick(counts);
                self.event(known, count)
            }
            3 => format!("{} and {}", self.event(known, ""), self.event(known, "")),
            4 => format!("{} or {}", self.event(known, ""), self.event(known, "")),
            5 => format!("not {} and {}", self.source(known), self.event(known, "")),
            6 | 7 => self.absence(known),
            8 => format!(
                "{} {} {}",
                self.absence(known),
                self.draw.pick(&["and", "or"]),
                self.event(known, "")
            ),
            9 => {
                format!("{} {} {}", self.absence(known), self.draw.pick(&["and", "or"]), self.absence(known))
            }
            _ => self.event(known, ""),
        }
    }

    /// From `select` to `into`.
    fn tail(&mut self) -> String {
        let ids: Vec<_> =
            self.events.iter().enumerate().map(|(at, of)| format!("{of}id as id{at}")).collect();
        let counted = self.events.iter().filter_map(|of| of.strip_suffix("[0]."));
        let ids: Vec<_> = ids
            .into_iter()
            .chain(counted.map(|name| format!("list:collect({name}.id) as {name}s")))
            .collect();
        let (ids, of) = (ids.join(", "), self.events.iter().map(String::as_str).collect::<Vec<_>>());
        let select =
            if self.draw.one_in(6) { self.draw.aggregates(&ids, &of) } else { self.draw.columns(&ids, &of) };
        format!("{select} {} insert into", self.draw.limit_and_rate(false))
    }
}

fn skip(draw: &mut Draw) -> &'static str {
    if draw.one_in(4) { "after match skip past last row" } else { "" }
}

fn chain(draw: &mut Draw, streams: Streams<'_>, is_sequence: bool) -> String {
    let count = draw.pick(&[1, 2, 2, 2, 3, 3, 4]);
    let mut pattern = Steps { draw, streams, events: Vec::new(), named: 0, is_sequence };
    let mut steps: Vec<_> = (0..count).map(|at| pattern.step(at > 0)).collect();
    if pattern.events.is_empty() || count == 1 && is_sequence {
        steps.push(pattern.event(pattern.events.len(), ""));
    }
    let (arrow, last) = (if is_sequence { ", " } else { " -> " }, steps.len() - 1);
    let repeated: &[(usize, usize)] = match pattern.draw.below(12) {
        0 => &[],
        1 => &[(0, last.min(1))],
        2 if !is_sequence && !steps[last].contains("<0:") => &[(last, last)],
        3 if !is_sequence && last > 0 && !steps[last].contains("<0:") => &[(0, 0), (last, last)],
        _ => &[(0, 0)],
    };
    for &(from, to) in repeated {
        steps[from].insert_str(0, "every (");
        steps[to].push(')');
    }
    let within = match pattern.draw.one_in(4) && repeated.len() < 2 {
        true => String::new(),
        false => format!("within {} millisec", pattern.draw.extent(&[3, 10, 25, 60])),
    };
    format!("from {} {within} {} {}", steps.join(arrow), skip(pattern.draw), pattern.tail())
}

pub fn pattern(draw: &mut Draw, streams: Streams<'_>) -> String {
    chain(draw, streams, false)
}

/// `every` event of one kind, and then steps that each wait for a key and for no time.
pub fn keyed(draw: &mut Draw, streams: Streams<'_>) -> String {
    let mut pattern = Steps { draw, streams, events: Vec::new(), named: 0, is_sequence: false };
    let mut text = format!("every {}", pattern.event(0, ""));
    for _ in 0..pattern.draw.pick(&[1, 1, 2, 3]) {
        let (known, shape) = (pattern.events.len(), pattern.draw.below(8));
        let mut part = |is_absent: bool, count: &str| {
            let source = if is_absent {
                format!("not {}", pattern.source(known))
            } else {
                pattern.event(known, count)
            };
            let key =
                pattern.draw.pick(&["k == e0.k", "k == e0.k", "i == e0.i", "l == e0.i", "i + 1 == e0.i * 2"]);
            format!("{}[{key}]{count}", source.strip_suffix(count).unwrap())
        };
        text += &match shape {
            0 => format!(" -> {} and {}", part(false, ""), part(false, "")),
            1 => format!(" -> {} or {}", part(false, ""), part(false, "")),
            2 => format!(" -> {} and {}", part(true, ""), part(false, "")),
            3 => format!(" -> {}", part(false, "<2:>")),
            4 => format!(" -> {} -> {}", part(false, "<0:2>"), part(false, "")),
            _ => format!(" -> {}", part(false, "")),
        };
    }
    let within = pattern.draw.pick(&["", "within 3 millisec", "within 25 millisec", "within 60 millisec"]);
    let ids: Vec<_> = pattern.events.iter().enumerate().map(|(at, of)| format!("{of}id as id{at}")).collect();
    let select = pattern.draw.columns(&ids.join(", "), &["e0."]);
    format!("from {text} {within} {select} {} insert into", pattern.draw.limit_and_rate(false))
}

pub fn sequence(draw: &mut Draw, streams: Streams<'_>) -> String {
    chain(draw, streams, true)
}

/// A variable is a digit, which is followed by `+` if it is repeated and by `!` if it is negated.
const SHAPES: [&str; 14] = [
    "seq(0, 1)",
    "seq(0, 1)",
    "seq(0, 1, 2)",
    "seq(0, 1, 2)",
    "and(0, 1)",
    "seq(0, and(1, 2))",
    "seq(and(0, 1), 2)",
    "seq(0, or(1, 2))",
    "seq(or(0, 1), 2)",
    "seq(0, not(1!), 2)",
    "seq(0, 1, not(2!))",
    "seq(not(0!), 1, 2)",
    "seq(0, 1+, 2)",
    "seq(0+, not(1!), 2)",
];

pub fn nested(draw: &mut Draw, streams: Streams<'_>) -> String {
    let (shape, mut text, mut tests) = (draw.pick(&SHAPES), String::new(), vec!["true".to_owned()]);
    let (mut events, mut others) = (Vec::<String>::new(), Vec::<String>::new());
    for (at, letter) in shape.char_indices().filter(|(_, letter)| !"+!".contains(*letter)) {
        if !letter.is_ascii_digit() {
            text.push(letter);
            continue;
        }
        let (of, mark) = (format!("x{letter}."), &shape[at + 1..at + 2]);
        let (stream, mut filter) = (draw.stream(streams), draw.filter());
        if mark == "+" {
            // A closure has a match for every subset of its events, so it must have few.
            filter = format!("[id % 6 == {}]", draw.constant(&[0, 1]));
            let test = draw.pick(&["true", "count(@) <= 2", "@.i >= @[previous].i", "sum(@.i) > 1"]);
            tests.push(test.replace('@', &of[..2]));
        }
        text += &format!("{stream}{filter}{} x{letter}", if mark == "+" { mark } else { "" });
        if !others.is_empty() && !draw.one_in(4) {
            let other = draw.pick(&others);
            tests.push(draw.relation(&of, &other));
        }
        events.extend((mark != "!").then(|| of.clone()));
        others.push(of);
    }
    let (within, selection) = (draw.extent(&[2, 5, 8]), draw.pick(&["any", "any", "next", "next", "strict"]));
    let tail =
        format!("{} {}", skip(draw), Steps { draw, streams, events, named: 0, is_sequence: false }.tail());
    format!("pattern {text} where {} within {within} millisec match {selection} {tail}", tests.join(" and "))
}
