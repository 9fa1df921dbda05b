//! Rows as JSON objects: one a line, spread over lines, or in an array.
//!
//! A row is an envelope if it has an object `event` and only Dunlin's keys beside that, a move of the clock if it has only
//! `ts`, and otherwise the event itself. An object may also hold its events in an array.

use std::sync::Arc;

use dunlin_protocol::{NO_TIME, Schema, Timestamp};
use dunlin_query::connector::{Path, SourceFormat};

use super::cell::{Field, Spelling, decoded};
use super::rows::{NAME_THE_STREAM, Rows, Step, as_text};
use super::scan::{self, Member, Scanned, Stop, Token};
use super::streams::{attribute_for, near_miss, same_name};
use super::template::RowTemplates;
use super::{MAX_ROW_BYTES, quote};

#[derive(Default)]
pub(super) struct JsonRows {
    in_array: bool,
    /// The array is in an object that is too large for one row, and whose closing brace is still to come.
    in_object: bool,
    /// For each attribute of a stream that is named outside the data, whether any row has given it.
    given: Vec<bool>,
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
        (self.in_array, self.in_object) = (false, false);
    }

    /// Warns of the attributes that no row has given. With `only_named`, just of those that `--column` names.
    pub fn warn_of_absent(&self, rows: &mut Rows, only_named: bool) {
        let Some(schema) = rows.destination.named.clone() else { return };
        for (attribute, _) in schema.attributes.iter().zip(&self.given).filter(|(_, is_given)| !**is_given) {
            let name = &attribute.name;
            match rows.options.columns.iter().find(|rename| *rename.attribute == **name) {
                Some(rename) => rows
                    .warn(format!("no row has {}, so {name} is null in every row", quote(&rename.path.key))),
                None if only_named || rows.has_warned(&format!("{name} is null")) => {}
                None => rows.warn(format!("no row has {name}, so it is null in every row")),
            }
        }
    }

    pub fn step(&mut self, window: &[u8], rows: &mut Rows) -> Step {
        match window.first() {
            None => return Step::Incomplete,
            Some(b' ' | b'\t' | b'\n' | b'\r' | b',') => return Step::Taken(1),
            Some(&bracket @ (b'[' | b']')) if self.in_array == (bracket == b']') => {
                self.in_array = !self.in_array;
                return Step::Taken(1);
            }
            Some(b'}') if self.in_object && !self.in_array => {
                self.in_object = false;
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
            Err(Stop::Incomplete) if window.len() > MAX_ROW_BYTES && !self.in_array => {
                let opening = scan::array_opening(window).filter(|(key, _)| {
                    as_text(&window[key.range.clone()]).is_ok_and(|key| holds_rows(key, rows))
                });
                (self.in_array, self.in_object) = (opening.is_some(), opening.is_some());
                opening.map_or(Step::Incomplete, |(_, length)| Step::Taken(length))
            }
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

    /// An object is a row, unless it encloses them. Then it gives all of them or none.
    fn object(&mut self, text: &str, rows: &mut Rows) -> Result<Option<Timestamp>, String> {
        let find = |path: &Path| {
            let enclosing =
                descend(text, whole(text), &path.steps).ok_or_else(|| format!("it has no {path}"))?;
            Ok::<_, String>(scan::items_of(text, &enclosing).unwrap_or_else(|| vec![enclosing]))
        };
        let (items, around) = match (rows.format(), rows.options.rows.as_deref()) {
            (Some(SourceFormat::Json { enclosing: Some(path) }), _) => (find(path)?, None),
            // An item of a large object is read on its own.
            (_, Some(path)) if !self.in_object => {
                (find(&Path::dotted(path))?, Some(scan::members_of(text, &whole(text))))
            }
            _ => match self.scanned.sole_array(text).filter(|(key, _)| holds_rows(key, rows)) {
                Some((_, items)) => (items, None),
                None => return self.row(text, rows, true),
            },
        };
        rows.all_or_none(|rows| {
            items.iter().try_for_each(|item| {
                let row = item.field(text).text;
                if item.spelling != Spelling::Nested || self.scanned.scan(row.as_bytes()).is_err() {
                    return Err(format!("expected an object for each event, found {}", quote(row)));
                }
                match &around {
                    Some(around) => self.item(text, (&scan::members_of(text, item), around), rows)?,
                    None => drop(self.row(row, rows, false)?),
                }
                rows.check_growth()
            })
        })?;
        Ok(None)
    }

    /// Appends the event of an array's item, which also has the keys around the array.
    fn item(
        &mut self,
        text: &str,
        (own, around): (&[Member], &[Member]),
        rows: &mut Rows,
    ) -> Result<(), String> {
        let schema = find_schema(&mut self.schema, None, rows)?.clone();
        let ts = [own, around].into_iter().find_map(|members| value_at(members, text, "ts"));
        let ts = ts.filter(|_| schema.position("ts").is_none());
        self.event(text, &schema, (own, around), ts, rows).map(drop)
    }

    /// Appends the row's event, or returns its time if it has nothing else.
    fn row(&mut self, row: &str, rows: &mut Rows, may_learn: bool) -> Result<Option<Timestamp>, String> {
        let scanned = std::mem::take(&mut self.scanned);
        let outcome = self.scanned_row(row, &scanned, rows, may_learn);
        self.scanned = scanned;
        outcome
    }

    fn scanned_row(
        &mut self,
        row: &str,
        scanned: &Scanned,
        rows: &mut Rows,
        may_learn: bool,
    ) -> Result<Option<Timestamp>, String> {
        let (Scanned { outer, event, event_value }, named) = (scanned, rows.destination.named.as_ref());
        let outer_value = |key: &str| {
            outer.iter().find(|member| member.key.field(row).text == key).map(|member| &member.value)
        };
        let outer_field = |key| outer_value(key).map(|value| value.field(row));
        let is_for_named =
            || outer_field("stream").zip(named).is_some_and(|(it, named)| *it.text == *named.stream.name);
        let is_envelope =
            scanned.is_envelope(row) || event_value.is_some() && (named.is_none() || is_for_named());
        let ts_is_attribute =
            event_value.is_none() && named.is_some_and(|named| named.position("ts").is_some());
        let own_time = outer_value("ts").filter(|_| !ts_is_attribute);
        if event_value.is_none() && outer.len() == 1 && own_time.is_some() {
            return rows
                .time(own_time.map(|time| time.field(row)))
                .map(|ts| Some(ts).filter(|&ts| ts != NO_TIME));
        } else if !is_envelope && named.is_none() && outer_field("stream").is_some() {
            return Err("it has no \"event\" object".into());
        }
        // A sink's line names the stream that it came from, which says nothing of where it is to go.
        let is_of_sink = rows.options.mapping.is_some() && outer_value("id").is_some();
        let schema = find_schema(
            &mut self.schema,
            outer_field("stream").filter(|_| is_envelope && !is_of_sink),
            rows,
        )?
        .clone();
        self.knows_stream = true;
        // The scan has set the object `event` apart, and a template knows only its members.
        let takes_event = !is_envelope && event_value.is_some() && attribute_for(&schema, "event").is_some();
        let all = if takes_event { scan::members_of(row, &whole(row)) } else { Vec::new() };
        // Only an envelope that names its stream is surely one. In any other row both levels can give attributes.
        let members: (&[Member], &[Member]) = match is_envelope {
            true if outer_value("stream").is_some() || outer.len() == usize::from(own_time.is_some()) => {
                (event, &[])
            }
            true => (event, outer),
            false if takes_event => (&all, event),
            false => (outer, event),
        };
        let time = self.event(row, &schema, members, own_time.cloned(), rows)?;

        if may_learn
            && !takes_event
            && self.templates.wants_to_learn(row)
            && (time.is_some() || rows.options.time.is_none())
        {
            // The stream's name stays in the template, since it decides what the values mean.
            let name = outer_value("stream").filter(|_| event_value.is_some());
            let values =
                outer.iter().chain(event).map(|member| &member.value).filter(|&value| Some(value) != name);
            self.templates.learn(row, values.collect(), &schema, &self.attribute_values, time.as_ref());
        }
        Ok(None)
    }

    /// Appends the event that `members` give, and `further` for what they lack. Returns the one value that gave its time.
    fn event(
        &mut self,
        row: &str,
        schema: &Arc<Schema>,
        (members, further): (&[Member], &[Member]),
        own_time: Option<Token>,
        rows: &mut Rows,
    ) -> Result<Option<Token>, String> {
        let (values, find) = (&mut self.attribute_values, |path: &Path| find((members, further), row, path));
        let strays = assign(schema, members, row, values)?;
        for (attribute, value) in
            schema.attributes.iter().zip(values.iter_mut()).filter(|(_, value)| value.is_none())
        {
            *value = value_at(further, row, &attribute.name);
        }
        for rename in &rows.options.columns {
            schema
                .position(&rename.attribute)
                .into_iter()
                .for_each(|attribute| values[attribute] = find(&rename.path));
        }
        let (time, parts) =
            (rows.time_path.as_ref().and_then(find), Vec::from_iter(rows.time_parts.iter().map(find)));
        if strays && values.iter().any(Option::is_none) {
            check_strays(schema, members, row, values, rows)?;
        }
        let time_attribute = time.as_ref().and_then(|_| values.iter().position(|value| *value == time));
        let time = time.or(own_time.filter(|_| parts.iter().all(Option::is_none)));
        let ts = match time.is_some() || parts.is_empty() {
            true => rows.time(time.as_ref().map(|time| time.field(row)))?,
            false => rows.joined_time(parts.iter().map(|part| part.as_ref().map(|part| part.field(row))))?,
        };
        rows.push(
            schema,
            ts,
            time_attribute,
            values.iter().map(|value| value.as_ref().map(|value| value.field(row))),
        )?;
        self.given.resize(values.len(), false);
        self.given.iter_mut().zip(values).for_each(|(is_given, value)| *is_given |= value.is_some());
        Ok(time)
    }
}

/// Whether an object's only key holds its rows, as in CloudTrail's `{"Records":[…]}`, and is no value of one row.
fn holds_rows(key: &str, rows: &Rows) -> bool {
    let leads_in = |path: &Path| path.steps.first().is_none_or(|first| same_name(key, first));
    match &rows.options.rows {
        Some(path) => path == key,
        None => {
            rows.destination.named.as_ref().is_some_and(|schema| attribute_for(schema, key).is_none())
                && !rows.options.columns.iter().any(|rename| leads_in(&rename.path))
        }
    }
}

/// The value at a key, or else at a path of keys and positions such as `legs.0.price`. The path starts among `members`,
/// or failing that among the `further` ones, or at the whole row.
fn find((members, further): (&[Member], &[Member]), row: &str, path: &Path) -> Option<Token> {
    let Some((first, rest)) = path.steps.split_first() else { return Some(whole(row)) };
    let among = |members| {
        value_at(members, row, &path.key).or_else(|| descend(row, value_at(members, row, first)?, rest))
    };
    among(members).or_else(|| among(further)).or_else(|| descend(row, whole(row), &path.steps))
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
        let array = members
            .iter()
            .find(|it| it.value.spelling == Spelling::Nested && it.value.field(row).text.starts_with('['));
        let rows =
            array.map(|it| format!(", or give --rows {}", quote(it.key.field(row).text))).unwrap_or_default();
        return Err(format!("none of its keys is an attribute of {schema}; match them with --column{rows}"));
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
        if let Some(attribute) = near_miss(key, missing()).filter(|_| key != "ts") {
            rows.warn(format!("the key {} is ignored, and {attribute} is null; is it misspelt?", quote(key)));
        }
    }
    Ok(())
}
