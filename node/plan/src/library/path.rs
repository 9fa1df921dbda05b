//! JSONPath without filters, slices and functions: `$.a['b c'][0]`, `$.a[*].b` and `$..b`. The `$.` may be left out.

use smallvec::SmallVec;

use super::Datum;

const MAX_STEPS: usize = dunlin_protocol::collection::MAX_DEPTH;
/// A search stops at so many values, since `..` within `..` finds each many times.
const MAX_FOUND: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// Negative places count from the end.
    Place(i64),
    Each,
    /// The value itself, and all that lies in it.
    Below,
}

pub(super) struct Path<'a>(pub SmallVec<[Step<'a>; 8]>);

pub fn is_path(text: &str) -> bool {
    Path::parse(text).is_some()
}

impl<'a> Path<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut steps = SmallVec::new();
        let mut rest = match text.strip_prefix('$').filter(|it| it.is_empty() || it.starts_with(['.', '['])) {
            Some(rest) => rest,
            None if text.starts_with('[') => text,
            None => named(text, &mut steps)?,
        };
        while !rest.is_empty() && steps.len() <= MAX_STEPS {
            if rest.starts_with("..") {
                steps.push(Step::Below);
                rest = &rest[1..];
            }
            rest = match rest.strip_prefix(".[").or(rest.strip_prefix('[')) {
                Some(inside) => bracketed(inside, &mut steps)?,
                None => named(rest.strip_prefix('.')?, &mut steps)?,
            };
        }
        (steps.len() <= MAX_STEPS).then_some(Self(steps))
    }

    /// Whether it can lead to one value only.
    pub fn is_definite(&self) -> bool {
        !self.0.iter().any(|step| matches!(step, Step::Each | Step::Below))
    }

    /// In the order of the document. None if they are too many.
    pub fn find<'v>(&self, root: &'v Datum) -> Option<SmallVec<[&'v Datum; 1]>> {
        let mut found = SmallVec::from_buf([root]);
        for &step in &self.0 {
            for value in std::mem::take(&mut found) {
                match step {
                    Step::Each => found.extend(children(value)),
                    Step::Below => descend(value, &mut |inner| found.push(inner)),
                    _ => found
                        .extend(step.place_in(value).and_then(|at| value.as_collection()?.items().get(at))),
                }
                (found.len() <= MAX_FOUND).then_some(())?;
            }
        }
        Some(found)
    }
}

impl Step<'_> {
    /// Where it leads among the items of a list or a map.
    pub fn place_in(self, value: &Datum) -> Option<usize> {
        match self {
            Step::Key(name) => {
                let mut entries = value.as_map()?.entries();
                entries.position(|(key, _)| key.as_bytes() == Some(name.as_bytes())).map(|at| 2 * at + 1)
            }
            Step::Place(place) => {
                let count = value.as_list()?.len();
                usize::try_from(if place < 0 { place + count as i64 } else { place })
                    .ok()
                    .filter(|&at| at < count)
            }
            Step::Each | Step::Below => None,
        }
    }
}

fn children(value: &Datum) -> impl Iterator<Item = &Datum> {
    let values = value.as_map().into_iter().flat_map(|map| map.entries().map(|(_, value)| value));
    value.as_list().into_iter().flatten().chain(values)
}

fn descend<'v>(value: &'v Datum, visit: &mut dyn FnMut(&'v Datum)) {
    visit(value);
    children(value).for_each(|child| descend(child, visit));
}

/// Each of these takes one step off the text, and returns the rest.
fn named<'a>(text: &'a str, steps: &mut SmallVec<[Step<'a>; 8]>) -> Option<&'a str> {
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    steps.push(if name == "*" { Step::Each } else { Step::Key(name) });
    (!name.is_empty() && !name.ends_with("()")).then_some(rest)
}

fn bracketed<'a>(text: &'a str, steps: &mut SmallVec<[Step<'a>; 8]>) -> Option<&'a str> {
    if let Some(quote @ ('\'' | '"')) = text.chars().next() {
        let (key, rest) = text[1..].split_once(quote)?;
        steps.push(Step::Key(key));
        return rest.strip_prefix(']');
    }
    let (inside, rest) = text.split_once(']')?;
    steps.push(if inside == "*" { Step::Each } else { Step::Place(inside.trim().parse().ok()?) });
    Some(rest)
}
