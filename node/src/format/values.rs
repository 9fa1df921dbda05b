//! The step that text, XML and the formats with schemas share. Each finds a value for each of the mapping's selectors,
//! as text, and those become a row just as the fields of JSON do.

use std::borrow::Cow;

use dunlin_query::connector::Selector;

use super::cell::{Field, Spelling};
use super::rows::Rows;

pub(super) struct Found<'a> {
    pub text: Cow<'a, str>,
    pub spelling: Spelling,
}

impl<'a> Found<'a> {
    pub const NULL: Self = Self { text: Cow::Borrowed("null"), spelling: Spelling::Literal };

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), spelling: Spelling::Quoted }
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
    let ts = rows.time(time.as_ref().map(Found::field))?;
    let time_attribute = in_body().position(|(_, selector)| Some(selector) == timed);
    rows.push(&schema, ts, time_attribute, values.iter().map(|value| value.as_ref().map(Found::field)))
}
