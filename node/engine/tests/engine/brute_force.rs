//! Random nested patterns, and a matcher for them that only follows the definitions: it lists every match of
//! every part, forwards, and knows nothing of plans.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Event {
    pub stream: usize,
    pub ts: i64,
    pub v: u8,
}

pub enum Shape {
    /// A variable, and its stream.
    Event(usize, usize),
    Seq(Vec<Shape>),
    And(Vec<Shape>),
    Or(Vec<Shape>),
    Not(Box<Shape>),
    Closure(Box<Shape>),
}

#[derive(Clone, Copy)]
pub enum Condition {
    Positive(usize),
    Equal(usize, usize),
    AtMost(usize, usize),
    Rises(usize),
    Short(usize),
}

pub struct Pattern {
    pub root: Shape,
    /// For each variable: whether it is negated, and whether it is in a closure.
    pub variables: Vec<(bool, bool)>,
    pub conditions: Vec<Condition>,
    pub within: i64,
}

/// The closures around something, by their addresses, each with the first event of its round.
type Rounds = Vec<(usize, usize)>;

/// An event of a match, and its variable.
pub type Bound = (usize, usize, Rounds);

/// Whether two events lie in different rounds of some closure.
pub fn are_apart(one: &Bound, other: &Bound) -> bool {
    one.2.iter().any(|a| other.2.iter().any(|b| a.0 == b.0 && a.1 != b.1))
}

/// Numbered events, and what a pattern asks of them besides its shape.
pub trait History {
    fn within(&self) -> i64;
    fn time(&self, event: usize) -> i64;
    /// The events that a variable can take.
    fn candidates(&self, variable: usize, stream: usize) -> Vec<usize>;
    fn satisfies(&self, events: &[Bound]) -> bool;
}

/// Where a negated pattern must not occur. An end is open until some neighbour closes it.
#[derive(Clone)]
struct Gap<'a> {
    forbidden: &'a Shape,
    after: Option<usize>,
    before: Option<usize>,
    rounds: Rounds,
}

#[derive(Clone, Default)]
pub struct Match<'a> {
    pub events: Vec<Bound>,
    gaps: Vec<Gap<'a>>,
}

impl<'a> Match<'a> {
    pub fn first(&self) -> Option<usize> {
        self.events.iter().map(|event| event.0).min()
    }

    pub fn last(&self) -> Option<usize> {
        self.events.iter().map(|event| event.0).max()
    }

    /// Whether a `not` of it reaches to the end of the window.
    pub fn waits(&self) -> bool {
        self.gaps.iter().any(|gap| gap.before.is_none())
    }

    /// The time at which it is certain, if it is a match of the whole pattern.
    pub fn certain_at(&self, history: &dyn History) -> Option<i64> {
        let (start, end, within) =
            (history.time(self.first()?), history.time(self.last()?), history.within());
        let allowed = |event: usize| (end - within..=start + within).contains(&history.time(event));
        let is_match = end - start <= within
            && history.satisfies(&self.events)
            && is_clear(&self.gaps, self, &allowed, history);
        is_match.then(|| if self.waits() { start + within + 1 } else { end })
    }

    fn and(&self, other: &Self) -> Option<Self> {
        let is_shared = self.events.iter().any(|one| other.events.iter().any(|event| event.0 == one.0));
        let (events, gaps) =
            ([&self.events[..], &other.events].concat(), [&self.gaps[..], &other.gaps].concat());
        (!is_shared).then_some(Self { events, gaps })
    }

    fn then(&self, next: &Self) -> Option<Self> {
        if self.last().zip(next.first()).is_some_and(|(last, first)| last >= first) {
            return None;
        }
        let (mut earlier, mut later) = (self.clone(), next.clone());
        earlier.gaps.iter_mut().for_each(|gap| gap.before = gap.before.or(next.first()));
        later.gaps.iter_mut().for_each(|gap| gap.after = gap.after.or(self.last()));
        earlier.and(&later)
    }

    fn within(mut self, rounds: &[(usize, usize)]) -> Self {
        self.events.iter_mut().for_each(|event| event.2.extend(rounds));
        self.gaps.iter_mut().for_each(|gap| gap.rounds.extend(rounds));
        self
    }
}

type Combine<'a> = fn(&Match<'a>, &Match<'a>) -> Option<Match<'a>>;

fn pairs<'a>(left: &[Match<'a>], right: &[Match<'a>], combine: Combine<'a>) -> Vec<Match<'a>> {
    left.iter().flat_map(|one| right.iter().filter_map(move |other| combine(one, other))).collect()
}

impl Shape {
    /// Every match of the shape alone.
    pub fn all<'a>(&'a self, history: &dyn History) -> Vec<Match<'a>> {
        let fold = |shapes: &'a [Shape], combine| {
            shapes.iter().fold(vec![Match::default()], |all, shape| pairs(&all, &shape.all(history), combine))
        };
        match self {
            Shape::Event(variable, stream) => history
                .candidates(*variable, *stream)
                .into_iter()
                .map(|event| Match { events: vec![(event, *variable, Vec::new())], gaps: Vec::new() })
                .collect(),
            Shape::Seq(shapes) => fold(shapes, Match::then),
            Shape::And(shapes) => fold(shapes, Match::and),
            Shape::Or(shapes) => shapes.iter().flat_map(|shape| shape.all(history)).collect(),
            Shape::Not(forbidden) => {
                vec![Match {
                    events: Vec::new(),
                    gaps: vec![Gap { forbidden, after: None, before: None, rounds: Vec::new() }],
                }]
            }
            Shape::Closure(inner) => {
                let as_round = |one: Match<'a>| {
                    one.clone().within(&[(std::ptr::from_ref(self).addr(), one.first().unwrap())])
                };
                let rounds: Vec<_> = inner.all(history).into_iter().map(as_round).collect();
                let (mut all, mut longest) = (Vec::new(), rounds.clone());
                while !longest.is_empty() {
                    all.extend_from_slice(&longest);
                    longest = pairs(&longest, &rounds, Match::then);
                }
                all
            }
        }
    }

    fn text(&self) -> String {
        let list = |name, shapes: &[Shape]| {
            format!("{name}({})", shapes.iter().map(Shape::text).collect::<Vec<_>>().join(", "))
        };
        match self {
            Shape::Event(variable, stream) => format!("S{stream} x{variable}"),
            Shape::Seq(shapes) => list("seq", shapes),
            Shape::And(shapes) => list("and", shapes),
            Shape::Or(shapes) => list("or", shapes),
            Shape::Not(inner) => list("not", std::slice::from_ref(inner)),
            Shape::Closure(inner) => list("kleene", std::slice::from_ref(inner)),
        }
    }
}

impl Pattern {
    pub fn random(random: &mut Rng) -> Self {
        let mut variables = Vec::new();
        let root = shape(random, 3, (false, false), &mut variables);
        let mut conditions = Vec::new();
        for _ in 0..random.usize(..4) {
            let (one, other) = (random.usize(..variables.len()), random.usize(..variables.len()));
            let is_pair = one != other && !variables[other].0;
            conditions.push(match random.u8(..5) {
                0 | 1 if is_pair => Condition::Equal(one, other),
                2 if is_pair => Condition::AtMost(one, other),
                3 if variables[one] == (false, true) => Condition::Rises(one),
                4 if variables[one] == (false, true) => Condition::Short(one),
                _ => Condition::Positive(one),
            });
        }
        Self { root, variables, conditions, within: random.i64(2..10) }
    }

    /// From `pattern` to the end of `within`.
    pub fn text(&self) -> String {
        let condition = |condition: &Condition| match *condition {
            Condition::Positive(x) => format!("x{x}.v > 0 and "),
            Condition::Equal(x, y) => format!("x{x}.v == x{y}.v and "),
            Condition::AtMost(x, y) => format!("x{x}.v <= x{y}.v and "),
            Condition::Rises(x) => format!("x{x}.v >= x{x}[previous].v and "),
            Condition::Short(x) => format!("count(x{x}) <= 2 and "),
        };
        let conditions: String = self.conditions.iter().map(condition).collect();
        format!("pattern {} where {conditions}true within {} millisec", self.root.text(), self.within)
    }

    /// Every match, with the time at which it is certain.
    pub fn matches(&self, events: &[Event]) -> Vec<(i64, Match<'_>)> {
        let history = (self, events);
        self.root
            .all(&history)
            .into_iter()
            .filter_map(|found| Some((found.certain_at(&history)?, found)))
            .collect()
    }
}

impl History for (&Pattern, &[Event]) {
    fn within(&self) -> i64 {
        self.0.within
    }

    fn time(&self, event: usize) -> i64 {
        self.1[event].ts
    }

    fn candidates(&self, _variable: usize, stream: usize) -> Vec<usize> {
        (0..self.1.len()).filter(|&event| self.1[event].stream == stream).collect()
    }

    fn satisfies(&self, events: &[Bound]) -> bool {
        let of = |variable| {
            let mut own: Vec<_> = events.iter().filter(|event| event.1 == variable).collect();
            own.sort();
            own.into_iter().map(|bound| (self.1[bound.0].v, bound)).collect::<Vec<_>>()
        };
        let always = |x, y, test: fn(&u8, &u8) -> bool| {
            of(x)
                .iter()
                .all(|one| of(y).iter().all(|other| are_apart(one.1, other.1) || test(&one.0, &other.0)))
        };
        self.0.conditions.iter().all(|condition| match *condition {
            Condition::Positive(x) => of(x).iter().all(|event| event.0 > 0),
            Condition::Equal(x, y) => always(x, y, u8::eq),
            Condition::AtMost(x, y) => always(x, y, u8::le),
            Condition::Rises(x) => of(x).is_sorted_by_key(|event| event.0),
            Condition::Short(x) => of(x).len() <= 2,
        })
    }
}

/// `allowed` says which events lie within the window, or within the gap around these.
fn is_clear(
    gaps: &[Gap<'_>],
    around: &Match<'_>,
    allowed: &dyn Fn(usize) -> bool,
    history: &dyn History,
) -> bool {
    gaps.iter().all(|gap| {
        let allowed =
            |event| allowed(event) && gap.after < Some(event) && gap.before.is_none_or(|end| event < end);
        !gap.forbidden.all(history).into_iter().map(|found| found.within(&gap.rounds)).any(|found| {
            found.events.iter().all(|event| allowed(event.0))
                && around.and(&found).is_some_and(|both| {
                    history.satisfies(&both.events) && is_clear(&found.gaps, &both, &allowed, history)
                })
        })
    })
}

fn shape(
    random: &mut Rng,
    depth: u8,
    (is_negated, is_repeated): (bool, bool),
    variables: &mut Vec<(bool, bool)>,
) -> Shape {
    let choice =
        if depth == 0 || variables.len() > 3 { 9 } else { random.u8(..if depth == 3 { 6 } else { 14 }) };
    let mut operands = |may_negate: bool| {
        let count = random.usize(2..4);
        let positive = random.usize(..count);
        let operand = |at| match may_negate && at != positive && random.u8(..3) == 0 {
            true => Shape::Not(Box::new(shape(random, depth - 1, (true, is_repeated), variables))),
            false => shape(random, depth - 1, (is_negated, is_repeated), variables),
        };
        (0..count).map(operand).collect()
    };
    match choice {
        0..=2 => Shape::Seq(operands(true)),
        3 => Shape::And(operands(true)),
        4 => Shape::Or(operands(false)),
        5..=7 => Shape::Closure(Box::new(shape(random, depth - 1, (is_negated, true), variables))),
        _ => {
            variables.push((is_negated, is_repeated));
            Shape::Event(variables.len() - 1, random.usize(..3))
        }
    }
}
