//! The step that text, XML and the formats with schemas share. Each finds a value for each of the mapping's selectors,
//! as text, and those become a row just as the fields of JSON do.

use std::borrow::Cow;

use dunlin_protocol::Timestamp;
use dunlin_query::connector::Selector;

use super::cell::{Field, Spelling};
use super::rows::Rows;
use super::time::PLAUSIBLE_MS;

pub(super) struct Found<'a> {
    pub text: Cow<'a, str>,
    pub spelling: Spelling,
    /// Set where a schema says that it is a time, in whatever unit.
    pub millis: Option<Timestamp>,
}

impl<'a> Found<'a> {
    pub const NULL: Self = Self { text: Cow::Borrowed("null"), spelling: Spelling::Literal, millis: None };

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), spelling: Spelling::Quoted, millis: None }
    }

    /// A number or a truth value.
    pub fn literal(value: impl ToString) -> Self {
        Self { text: value.to_string().into(), ..Self::NULL }
    }

    /// What JSON has no number for is a string.
    pub fn into_json(self) -> serde_json::Value {
        let literal = (self.spelling == Spelling::Literal).then(|| serde_json::from_str(&self.text).ok());
        literal.flatten().unwrap_or_else(|| self.text.into())
    }

    fn field(&self) -> Field<'_> {
        Field { text: &self.text, spelling: self.spelling }
    }
}

/// Appends one event. `find` gives none for a value that the message lacks.
pub(super) fn push_found<'a>(
    rows: &mut Rows,
    mut find: impl FnMut(&Selector) -> Result<Option<Found<'a>>, String>,
) -> Result<(), String> {
    let (Some(map), Some(schema)) = (rows.options.mapping.clone(), rows.destination.named.clone()) else {
        return Err("only a source reads this format".into());
    };
    let in_body = || map.attributes.iter().filter(|(_, selector)| selector.property().is_none());
    let mut values = Vec::with_capacity(schema.attributes.len());
    for (attribute, selector) in in_body() {
        let found = find(selector).map_err(|cause| format!("{attribute}: {cause}"))?;
        rows.growth_bytes += found.as_ref().map_or(0, |found| found.text.len());
        rows.check_growth()?;
        values.push(found);
    }
    if values.iter().all(Option::is_none) {
        return Err(format!("it has none of the attributes of {schema}"));
    }
    let timed = map.time.as_ref().filter(|selector| selector.property().is_none());
    let time = timed.map(find).transpose().map_err(|cause| format!("its time: {cause}"))?.flatten();
    let ts = match time.as_ref().and_then(|time| time.millis) {
        Some(ts) if PLAUSIBLE_MS.contains(&ts) => ts,
        Some(_) => return Err("its time is outside the years 1 to 9999".into()),
        None => rows.time(time.as_ref().map(Found::field))?,
    };
    let time_attribute = in_body().position(|(_, selector)| Some(selector) == timed);
    rows.push(&schema, ts, time_attribute, values.iter().map(|value| value.as_ref().map(Found::field)))
}
