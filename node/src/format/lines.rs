//! Raw lines, as logs have them: whole, or taken apart by a regular expression.

use dunlin_protocol::Type;

use super::cell::{Field, Spelling};
use super::rows::{NAME_THE_STREAM, Rows};
use super::streams::{attribute_of_column, same_name};
use super::{ReadError, quote};

/// Refuses what would fail on every line, and warns of what would be null in each.
pub(super) fn check(rows: &mut Rows) -> Result<(), ReadError> {
    let refuse = |cause: String| Err(ReadError::Unusable(cause));
    let Some(schema) = rows.destination.named.clone() else {
        return refuse(format!("lines need a stream, so {NAME_THE_STREAM}"));
    };
    let Some(regex) = rows.options.regex.clone() else {
        let has_string = schema.attributes.iter().any(|attribute| attribute.ty == Type::String);
        return if has_string { Ok(()) } else { refuse(format!("{schema} has no string to take a line")) };
    };
    let given: Vec<_> = regex
        .capture_names()
        .flatten()
        .filter_map(|name| attribute_of_column(&schema, &rows.options.columns, name))
        .collect();
    if given.is_empty() {
        return refuse(format!(
            "no group of --regex is an attribute of {schema}; name them as in (?<name>\\w+)"
        ));
    }
    for (_, attribute) in schema.attributes.iter().enumerate().filter(|(at, _)| !given.contains(at)) {
        rows.warn(format!("no group of --regex gives {}, so it is null in every row", attribute.name));
    }
    Ok(())
}

pub(super) fn read(line: &str, rows: &mut Rows) -> Result<(), String> {
    let Some(schema) = rows.destination.named.clone() else { return Ok(()) };
    let (field, mut fields) =
        (|text| Some(Field { text, spelling: Spelling::Quoted }), vec![None; schema.attributes.len()]);
    let Some(regex) = &rows.options.regex else {
        let first_string = schema.attributes.iter().position(|attribute| attribute.ty == Type::String);
        first_string.into_iter().for_each(|at| fields[at] = field(line));
        let ts = rows.time(None)?;
        return rows.push(&schema, ts, None, fields.into_iter());
    };
    let groups = regex.captures(line).ok_or_else(|| format!("--regex does not match {}", quote(line)))?;
    let named = || {
        regex.capture_names().zip(groups.iter()).filter_map(|(name, group)| Some((name?, group?.as_str())))
    };
    let time_names: Vec<_> = rows.options.time.as_deref().unwrap_or("ts").split(',').collect();
    let (mut times, mut time_attribute) = (vec![None; time_names.len()], None);
    for (name, text) in named() {
        let attribute = attribute_of_column(&schema, &rows.options.columns, name);
        attribute.into_iter().for_each(|at| fields[at] = field(text));
        let part = time_names.iter().position(|wanted| same_name(name, wanted));
        if let Some(part) = part.filter(|_| rows.options.time.is_some() || attribute.is_none()) {
            (times[part], time_attribute) = (field(text), attribute);
        }
    }
    let ts = rows.joined_time(times.into_iter())?;
    rows.push(&schema, ts, time_attribute, fields.into_iter())
}
