//! Rows as JSON objects: one a line, spread over lines, or in an array.
//!
//! A row is an envelope if its `event` is an object, a move of the clock if it has only `ts`, and otherwise
//! the event itself.

use std::sync::Arc;

use dunlin_protocol::{NO_TIME, Schema, Timestamp, Type};
use dunlin_query::connector::{Path, SourceFormat};

use super::cell::{Field, Spelling, decoded};
use super::quote;
use super::rows::{NAME_THE_STREAM, Rows, Step, as_text};
use super::scan::{self, Member, Scanned, Stop, Token};
use super::streams::{attribute_for, near_miss, same_name};
use super::template::RowTemplates;

#[derive(Default)]
pub(super) struct JsonRows {
    in_array: bool,
    templates: RowTemplates,
    scanned: Scanned,
    /// For each attribute, the value that gives it.
    attribute_values: Vec<Option<Token>>,
    /// The last row's schema, which the next row usually has too.
    schema: Option<Arc<Schema>>,
    /// Whether `schema` is known to be that of the current row.
    knows_stream: bool,
}

impl JsonRows {
    pub fn is_in_array(&self) -> bool {
        self.in_array
    }

    /// Gets ready for another input, and keeps what it has learnt.
    pub fn restart(&mut self) {
        self.in_array = false;
    }

    pub fn step(&mut self, window: &[u8], rows: &mut Rows) -> Step {
        match window.first() {
            None => return Step::Incomplete,
            Some(b' ' | b'\t' | b'\n' | b'\r' | b',') => return Step::Taken(1),
            Some(&bracket @ (b'[' | b']')) if self.in_array == (bracket == b']') => {
                self.in_array = !self.in_array;
                return Step::Taken(1);
            }
            Some(_) => {}
        }
        if let Some(length) = self.templates.take(window, rows) {
            return Step::Taken(length);
        }
        self.knows_stream = false;
        match self.scanned.scan(window) {
            Ok(length) => match as_text(&window[..length]).and_then(|row| self.object(row, rows)) {
                Ok(None) => Step::Taken(length),
                Ok(Some(ts)) => Step::Clock(length, ts),
                Err(cause) => {
                    rows.bad_row_stream = self.schema.clone().filter(|_| self.knows_stream);
                    Step::BadRow(length, cause)
                }
            },
            Err(Stop::Incomplete) => Step::Incomplete,
            Err(Stop::Malformed(fault)) => {
                let cause = format!("malformed JSON: {fault}");
                // An array may be all on one line, so its rows are told apart by their brackets.
                match self.in_array.then(|| scan::value_length(window)) {
                    Some(Ok(length)) => Step::BadRow(length, cause),
                    Some(Err(Stop::Incomplete)) => Step::Incomplete,
                    Some(Err(_)) => Step::BadLine(format!("{cause}; the rest of this line is skipped")),
                    None => Step::BadLine(cause),
                }
            }
        }
    }

    /// An object is a row, unless the mapping says that it encloses them. Then it gives all of them or none.
    fn object(&mut self, text: &str, rows: &mut Rows) -> Result<Option<Timestamp>, String> {
        let Some(SourceFormat::Json { enclosing: Some(path) }) = rows.format() else {
            return self.row(text, rows, true);
        };
        let enclosing = descend(text, whole(text), &path.steps).ok_or_else(|| format!("it has no {path}"))?;
        let items = scan::items_of(text, &enclosing).unwrap_or_else(|| vec![enclosing]);
        rows.all_or_none(|rows| {
            items.iter().try_for_each(|item| {
                let row = item.field(text).text;
                if item.spelling != Spelling::Nested || self.scanned.scan(row.as_bytes()).is_err() {
                    return Err(format!("expected an object in enclosing.element, found {}", quote(row)));
                }
                self.row(row, rows, false).and_then(|_| rows.check_growth())
            })
        })?;
        Ok(None)
    }

    /// Appends the row's event, or returns its time if it has nothing else.
    fn row(&mut self, row: &str, rows: &mut Rows, may_learn: bool) -> Result<Option<Timestamp>, String> {
        let Scanned { outer, event, has_event } = &self.scanned;
        let outer_value = |key: &str| {
            outer.iter().find(|member| member.key.field(row).text == key).map(|member| &member.value)
        };
        let outer_field = |key| outer_value(key).map(|value| value.field(row));
        let ts_is_attribute =
            !has_event && rows.destination.named.as_ref().is_some_and(|named| named.position("ts").is_some());
        let own_time = outer_value("ts").filter(|_| !ts_is_attribute);
        if !has_event && outer.len() == 1 && own_time.is_some() {
            return rows
                .time(own_time.map(|time| time.field(row)))
                .map(|ts| Some(ts).filter(|&ts| ts != NO_TIME));
        }

        let (members, stream) = if *has_event { (event, outer_field("stream")) } else { (outer, None) };
        if !has_event && rows.destination.named.is_none() && outer_field("stream").is_some() {
            return Err("it has no \"event\" object".into());
        }
        // A sink's line names the stream that it came from, which says nothing of where it is to go.
        let is_source = rows.options.mapping.is_some();
        let stream = stream.filter(|_| !is_source || outer_value("id").is_none());
        let schema = find_schema(&mut self.schema, stream, rows)?;
        self.knows_stream = true;
        let strays = assign(schema, members, row, &mut self.attribute_values)?;
        for rename in &rows.options.columns {
            if let Some(attribute) = schema.position(&rename.attribute) {
                let mut found = find(members, row, &rename.path, *has_event && is_source);
                if is_source && schema.attributes[attribute].ty == Type::String {
                    found.iter_mut().for_each(Token::take_as_text);
                }
                self.attribute_values[attribute] = found;
            }
        }
        if strays && self.attribute_values.iter().any(Option::is_none) {
            check_strays(schema, members, row, &self.attribute_values, rows)?;
        }

        let time = rows.time_path.as_ref().and_then(|path| find(members, row, path, *has_event && is_source));
        let ts = rows.time(time.as_ref().or(own_time).map(|time| time.field(row)))?;
        let time_attribute =
            time.as_ref().and_then(|_| self.attribute_values.iter().position(|value| *value == time));
        let fields = self.attribute_values.iter().map(|value| value.as_ref().map(|value| value.field(row)));
        rows.push(schema, ts, time_attribute, fields)?;

        if may_learn && self.templates.wants_to_learn(row) {
            // The stream's name stays in the template, since it decides what the values mean.
            let name = outer_value("stream").filter(|_| *has_event);
            let values =
                outer.iter().chain(event).map(|member| &member.value).filter(|&value| Some(value) != name);
            self.templates.learn(
                row,
                values.collect(),
                schema,
                &self.attribute_values,
                time.as_ref().or(own_time),
            );
        }
        Ok(None)
    }
}

/// The value at a key, or else at a path of keys and positions such as `legs.0.price`. The path starts among `members`,
/// or failing that at the envelope around them.
fn find(members: &[Member], row: &str, path: &Path, in_envelope: bool) -> Option<Token> {
    let Some((first, rest)) = path.steps.split_first() else { return Some(whole(row)) };
    value_at(members, row, &path.key)
        .or_else(|| descend(row, value_at(members, row, first)?, rest))
        .or_else(|| descend(row, in_envelope.then(|| whole(row))?, &path.steps))
}

fn whole(row: &str) -> Token {
    Token { range: 0..row.len(), spelling: Spelling::Nested }
}

fn descend(row: &str, start: Token, steps: &[String]) -> Option<Token> {
    steps.iter().try_fold(start, |outer, step| {
        let item = step.parse().ok().and_then(|position| scan::item_of(row, &outer, position));
        item.or_else(|| value_at(&scan::members_of(row, &outer), row, step))
    })
}

fn value_at(members: &[Member], row: &str, name: &str) -> Option<Token> {
    let keys = || members.iter().map(|member| decoded(member.key.field(row)).unwrap_or_default());
    let at = keys().position(|key| key == name).or_else(|| keys().position(|key| same_name(&key, name)));
    at.map(|at| members[at].value.clone())
}

fn find_schema<'a>(
    last: &'a mut Option<Arc<Schema>>,
    stream: Option<Field<'_>>,
    rows: &Rows,
) -> Result<&'a Arc<Schema>, String> {
    let stream = stream.map(decoded).transpose()?;
    let name = match (stream.as_deref(), &rows.destination.named) {
        (Some(name), Some(named)) if name != &*named.stream.name => {
            return Err(format!("it is for the stream {}, and this input for {}", quote(name), named.stream));
        }
        (_, Some(named)) => &named.stream.name,
        (Some(name), None) => name,
        (None, None) => {
            return Err(format!("it names no stream; add \"stream\" and \"event\", or {NAME_THE_STREAM}"));
        }
    };
    if last.as_ref().is_none_or(|schema| &*schema.stream.name != name) {
        *last = rows.destination.streams.get(name).cloned();
    }
    last.as_ref().ok_or_else(|| rows.destination.streams.unknown(name))
}

/// Finds the member that gives each attribute, and returns whether any gives none.
fn assign(
    schema: &Schema,
    members: &[Member],
    row: &str,
    attribute_values: &mut Vec<Option<Token>>,
) -> Result<bool, String> {
    let key_is = |key: &Token, attribute: usize| {
        schema.attributes.get(attribute).is_some_and(|attribute| *attribute.name == *key.field(row).text)
    };
    attribute_values.clear();
    attribute_values.resize(schema.attributes.len(), None);
    let (mut expected, mut strays) = (0, false);
    for Member { key, value } in members {
        // Keys nearly always come in the order of the attributes.
        let found = if key_is(key, expected) {
            Some(expected)
        } else {
            attribute_for(schema, &decoded(key.field(row))?)
        };
        let Some(attribute) = found else {
            strays = true;
            continue;
        };
        if attribute_values[attribute].replace(value.clone()).is_some() {
            return Err(format!("it gives {} twice", schema.attributes[attribute].name));
        }
        expected = attribute + 1;
    }
    Ok(strays)
}

/// Warns of a likely typo: a key that fits no attribute, in a row that lacks some attribute.
fn check_strays(
    schema: &Schema,
    members: &[Member],
    row: &str,
    attribute_values: &[Option<Token>],
    rows: &mut Rows,
) -> Result<(), String> {
    if attribute_values.iter().all(Option::is_none) {
        return Err(format!("none of its keys is an attribute of {schema}; match them with --column"));
    }
    let missing = || {
        schema
            .attributes
            .iter()
            .zip(attribute_values)
            .filter(|(_, value)| value.is_none())
            .map(|(a, _)| &*a.name)
    };
    for member in members.iter().filter(|member| !attribute_values.contains(&Some(member.value.clone()))) {
        let key = member.key.field(row).text;
        for inner in scan::members_of(row, &member.value).iter().map(|inner| inner.key.field(row).text) {
            if let Some(attribute) = missing().find(|attribute| same_name(inner, attribute)) {
                let flag = quote(&format!("{attribute}={key}.{inner}"));
                rows.warn(format!("{attribute} is null; if it is the nested one, give --column {flag}"));
            }
        }
        if let Some(attribute) = near_miss(key, missing()) {
            rows.warn(format!("the key {} is ignored, and {attribute} is null; is it misspelt?", quote(key)));
        }
    }
    Ok(())
}
