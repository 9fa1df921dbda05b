//! Events in text: as `symbol:"IBM", price:55.6`, or wherever a mapping's regular expressions find them.

use dunlin_query::connector::{Selector, SourceFormat};

use super::quote;
use super::rows::Rows;
use super::streams::same_name;
use super::values::{Found, push_found};

pub(super) fn read(message: &str, rows: &mut Rows) -> Result<(), String> {
    let map = rows.options.mapping.clone();
    let Some(SourceFormat::Text { regexes, separator }) = map.as_ref().map(|map| &map.format) else {
        return Ok(());
    };
    for event in events(message, separator.as_deref()) {
        if regexes.is_empty() {
            let pairs = pairs(event)?;
            push_found(rows, |selector| named(&pairs, selector))?;
            continue;
        }
        let matches: Vec<_> = regexes.iter().map(|regex| regex.find(event)).collect();
        push_found(rows, |selector| {
            let &Selector::Group { regex, group } = selector else { return Ok(None) };
            Ok(matches[regex]
                .as_ref()
                .map(|groups| groups.get(group).copied().flatten().map_or(Found::NULL, Found::text)))
        })?;
    }
    Ok(())
}

/// The parts between the lines that hold only the separator, each without its last line break.
fn events<'a>(message: &'a str, separator: Option<&str>) -> Vec<&'a str> {
    let (mut events, mut start, mut end) = (Vec::new(), 0, 0);
    for line in message.split_inclusive('\n') {
        if Some(line.trim()) == separator {
            events.push(&message[start..end]);
            start = end + line.len();
        }
        end += line.len();
    }
    events.push(&message[start..]);
    events
        .into_iter()
        .filter(|it| !it.trim().is_empty())
        .map(|it| it.trim_end_matches(['\r', '\n']))
        .collect()
}

/// Names with their values. A value is none if it is `null` without quotes.
type Pairs<'a> = Vec<(&'a str, Option<&'a str>)>;

fn pairs(event: &str) -> Result<Pairs<'_>, String> {
    let (mut pairs, mut rest) = (Vec::new(), event.trim());
    while !rest.is_empty() {
        let (name, after) =
            name(rest).ok_or_else(|| format!("expected NAME:VALUE, found {}", quote(rest)))?;
        let (after, value) = (after.trim_start_matches([' ', '\t']), &mut None);
        match after.chars().next() {
            // Nothing is escaped, so a value ends at the first quote that is followed by the end or by another name.
            Some(mark @ ('"' | '\'')) => {
                let mut quotes = after.match_indices(mark).skip(1).map(|(at, _)| at);
                let end = quotes.find(|&at| ends_value(&after[at + 1..]));
                let end = end.ok_or_else(|| format!("the quote of {name} is never closed"))?;
                (*value, rest) = (Some(&after[1..end]), &after[end + 1..]);
            }
            _ => {
                let bare;
                (bare, rest) = after.split_at(after.find([',', '\n']).unwrap_or(after.len()));
                *value = Some(bare.trim()).filter(|&bare| bare != "null");
            }
        }
        pairs.push((name, *value));
        rest = rest.trim_start_matches(is_gap);
    }
    Ok(pairs)
}

fn is_gap(character: char) -> bool {
    character == ',' || character.is_whitespace()
}

/// The name that the text starts with, and what follows its colon.
fn name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).filter(|&end| end > 0)?;
    Some((&text[..end], text[end..].trim_start_matches(' ').strip_prefix(':')?))
}

fn ends_value(after: &str) -> bool {
    let next = after.trim_start_matches(is_gap);
    next.is_empty() || after[..after.len() - next.len()].contains([',', '\n']) && name(next).is_some()
}

fn named<'a>(pairs: &Pairs<'a>, selector: &Selector) -> Result<Option<Found<'a>>, String> {
    let Selector::Path(path) = selector else { return Ok(None) };
    let has_exact = pairs.iter().any(|(name, _)| *name == path.key);
    let mut fitting = pairs
        .iter()
        .filter(|(name, _)| if has_exact { *name == path.key } else { same_name(name, &path.key) });
    match (fitting.next(), fitting.next()) {
        (_, Some(_)) => Err("it is given twice".into()),
        (only, None) => Ok(only.map(|(_, value)| value.map_or(Found::NULL, Found::text))),
    }
}
