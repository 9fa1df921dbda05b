//! Annotations. Each is obeyed, refused, or ignored with a warning: none is passed over in silence.

use std::sync::Arc;

use super::Checker;
use crate::diagnostics::{Problem, Result, near_miss};
use crate::syntax::ast::{Annotation, Element};
use crate::syntax::{Span, parse_duration};
use dunlin_plan::{Playback, Zone};

/// These would change what an app does.
const NOT_SUPPORTED: [&str; 2] = ["cache", "partitionById"];
/// These mean something only in front of one kind of statement.
const PLACED: [(&str, &str); 13] = [
    ("store", "`define table` or `define aggregation`"),
    ("feed", "`define stream`"),
    ("dist", "a query or a partition"),
    ("source", "`define stream`"),
    ("sink", "`define stream`"),
    ("map", "the closing bracket of `@source` or `@sink`"),
    ("onError", "`define stream`"),
    ("spool", "`define stream`"),
    ("primaryKey", "`define table`"),
    ("shared", "`define table`"),
    ("index", "`define table`"),
    ("purge", "a partition or `define aggregation`"),
    ("plan", "a query with a nested pattern"),
];
/// These only tune Siddhi's threads and metrics.
const WITHOUT_EFFECT: [&str; 3] = ["async", "statistics", "synchronized"];
const ELSEWHERE: [&str; 5] = ["info", "name", "description", "playback", "timeZone"];
const MAX_NAME_BYTES: usize = 255;

impl Annotation<'_> {
    pub(crate) fn is(&self, name: &str) -> bool {
        self.name.text.eq_ignore_ascii_case(name)
    }

    /// Whether it is a source or a sink of this type.
    pub(crate) fn has_type(&self, name: &str) -> bool {
        (self.is("source") || self.is("sink")) && self.says("type", name)
    }

    pub(super) fn says(&self, key: &str, value: &str) -> bool {
        self.elements.iter().any(|element| element.key == key && element.value.eq_ignore_ascii_case(value))
    }

    pub(super) fn zone(&self) -> Result<Zone> {
        let [Some(name)] = self.keyed([""])? else {
            return Err(Problem::at(self.name.span, "expected a zone, as in `timeZone('Europe/Berlin')`"));
        };
        zone(name.value, name.span)
    }

    /// The element for each of `keys`. Any other element is an error.
    pub(super) fn keyed<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<&Element<'_>>; N]> {
        if let Some(odd) =
            self.elements.iter().find(|element| !keys.iter().any(|key| element.key.eq_ignore_ascii_case(key)))
        {
            let problem = Problem::at(odd.span, format!("`@{}` has no such element", self.name.text));
            return Err(problem.suggest(&odd.key, keys.into_iter().filter(|key| !key.is_empty())));
        }
        Ok(keys.map(|key| self.elements.iter().find(|element| element.key.eq_ignore_ascii_case(key))))
    }
}

impl Element<'_> {
    pub(super) fn duration(&self, least: i64) -> Result<i64> {
        let what = if least == 0 { "a time" } else { "a time above zero" };
        let duration = parse_duration(self.value).filter(|&duration| duration >= least);
        duration.ok_or_else(|| Problem::at(self.span, format!("expected {what}, such as '5 sec'")))
    }

    pub(super) fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.value));
        found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
            let problem = Problem::unsupported(self.span, format_args!("'{}'", self.value));
            problem.suggest(self.value, choices.iter().map(|(name, _)| *name))
        })
    }

    pub(super) fn flag(&self) -> Result<bool> {
        self.choice(&[("true", true), ("false", false)])
    }
}

pub(super) fn zone(name: &str, span: Span) -> Result<Zone> {
    let problem = || Problem::at(span, format!("'{name}' is no time zone"));
    Zone::named(name).ok_or_else(|| problem().help("write one such as 'Europe/Berlin', 'UTC' or '+05:30'"))
}

fn playback(annotation: &Annotation<'_>) -> Result<Playback> {
    let [lateness, max_ahead, idle, increment] =
        annotation.keyed(["lateness", "max.ahead", "idle.time", "increment"])?;
    let time =
        |element: Option<&Element<'_>>, least| element.map(|element| element.duration(least)).transpose();
    if let (None, Some(increment)) = (idle, increment) {
        return Err(Problem::at(increment.span, "`increment` needs an `idle.time`"));
    }
    let (idle, increment) = (time(idle, 1)?, time(increment, 1)?);
    Ok(Playback {
        streams: Vec::new(),
        lateness: time(lateness, 0)?,
        max_ahead: time(max_ahead, 1)?,
        idle: idle.map(|idle| (idle, increment.unwrap_or(idle))),
    })
}

impl Checker<'_> {
    pub(super) fn app_annotation(&mut self, annotation: &Annotation<'_>) -> Result<()> {
        if !self.symbols.relations.is_empty() {
            return Err(Problem::at(annotation.name.span, "`@app:` annotations come before everything else"));
        }
        if annotation.is("name") {
            let [element] = &annotation.elements[..] else {
                return Err(Problem::at(
                    annotation.name.span,
                    "expected one name, as in `@app:name('Alerts')`",
                ));
            };
            if !self.has_fixed_name {
                element.expect(
                    !element.value.contains('/'),
                    "an app's name without `/`, which ends it in APP/QUERY",
                )?;
                self.symbols.app = checked_name(element)?;
            }
        } else if annotation.is("playback") {
            self.symbols.playback = Some(playback(annotation)?);
        } else if annotation.is("timeZone") {
            self.symbols.zone = Some(annotation.zone()?);
        } else if !annotation.is("description") {
            self.other_annotation(annotation)?;
        }
        Ok(())
    }

    /// The name that `@info` gives to a query.
    pub(super) fn query_name<'n>(
        &mut self,
        annotations: impl Iterator<Item = &'n Annotation<'n>>,
    ) -> Result<Option<Arc<str>>> {
        let mut found = None;
        for annotation in annotations {
            if !annotation.is("info") {
                self.other_annotation(annotation)?;
                continue;
            }
            for element in annotation.elements.iter().filter(|element| matches!(&*element.key, "name" | "")) {
                let name = checked_name(element)?;
                if found.is_some() {
                    return Err(Problem::at(element.span, "this query already has a name"));
                }
                if !self.query_names.insert(name.clone()) {
                    return Err(Problem::at(element.span, format!("another query is named `{name}`")));
                }
                found = Some(name);
            }
        }
        Ok(found)
    }

    /// No outside store is ever used, so the user must say that a table of the cluster's own will do.
    pub(super) fn store(&mut self, annotation: &Annotation<'_>) {
        let span = annotation.name.span;
        if self.setup.local_stores || self.is_admitted {
            let message =
                "the outside store is neither read nor written: the rows are kept here, and start empty";
            let has_password = annotation.elements.iter().any(|it| it.key.contains("password"));
            let help =
                has_password.then(|| "an app's text is open to all readers, so take the password out".into());
            self.warn(Problem { help, ..*Problem::at(span, message) });
        } else {
            let help =
                "with --local-stores its rows are kept in the cluster, and the outside store is not touched";
            self.refusals.push(*Problem::unsupported(span, "`@store`").help(help));
        }
    }

    /// Deals with an annotation that means nothing where it stands.
    pub(super) fn other_annotation(&mut self, annotation: &Annotation<'_>) -> Result<()> {
        let (name, span) = (annotation.name.text, annotation.name.span);
        if NOT_SUPPORTED.iter().any(|known| annotation.is(known)) {
            return Err(Problem::unsupported(span, format_args!("`@{name}`")));
        }
        if let Some((_, place)) = PLACED.iter().find(|(known, _)| annotation.is(known)) {
            return Err(Problem::at(span, format!("`@{name}` belongs before {place}")));
        }
        if annotation.is("info") || annotation.is("description") {
            return Ok(());
        }
        let reason = if WITHOUT_EFFECT.iter().any(|known| annotation.is(known)) {
            "it only tunes Siddhi's own threads or metrics"
        } else if ELSEWHERE.iter().any(|known| annotation.is(known)) {
            return Err(Problem::at(span, format!("`@{name}` is for the whole app"))
                .help(format!("write `@app:{name}`")));
        } else if let Some(meant) =
            near_miss(name, NOT_SUPPORTED.into_iter().chain(ELSEWHERE).chain(PLACED.map(|(name, _)| name)))
        {
            return Err(Problem::at(span, format!("unknown annotation `{name}`")).suggest(name, [meant]));
        } else {
            "it is unknown"
        };
        self.warn(*Problem::at(span, format!("`@{name}` is ignored: {reason}")));
        Ok(())
    }
}

pub(super) fn checked_name(element: &Element<'_>) -> Result<Arc<str>> {
    let name = element.value;
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let message = format!("a name has 1 to {MAX_NAME_BYTES} bytes, and no control character");
        return Err(Problem::at(element.span, message));
    }
    Ok(name.into())
}
