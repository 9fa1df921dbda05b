//! Events in text: as `symbol:"IBM", price:55.6`, or wherever a mapping's regular expressions find them.

use dunlin_query::connector::{Selector, SourceFormat};

use super::cell::{Field, Spelling, decoded};
use super::quote;
use super::rows::Rows;
use super::scan::scalar_at;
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

type Pairs<'a> = Vec<(&'a str, Field<'a>)>;

fn pairs(event: &str) -> Result<Pairs<'_>, String> {
    let (mut pairs, mut rest) = (Vec::new(), event.trim());
    while !rest.is_empty() {
        let (name, after) =
            name(rest).ok_or_else(|| format!("expected NAME:VALUE, found {}", quote(rest)))?;
        let value;
        (value, rest) = take_value(after.trim_start_matches([' ', '\t']))
            .ok_or_else(|| format!("the quote of {name} is never closed"))?;
        pairs.push((name, value));
        rest = rest.trim_start_matches(is_gap);
    }
    Ok(pairs)
}

/// The value that the text starts with, and what follows it.
fn take_value(text: &str) -> Option<(Field<'_>, &str)> {
    let Some(mark @ ('"' | '\'')) = text.chars().next() else {
        let (bare, rest) = text.split_at(text.find([',', '\n']).unwrap_or(text.len()));
        let spelling = if bare.trim() == "null" { Spelling::Literal } else { Spelling::Quoted };
        return Some((Field { text: bare.trim(), spelling }, rest));
    };
    // A sink writes JSON's strings.
    if let Some((token, end)) = scalar_at(text.as_bytes(), 0).filter(|_| mark == '"')
        && ends_value(&text[end..])
        && decoded(token.field(text)).is_ok()
    {
        return Some((token.field(text), &text[end..]));
    }
    // Others escape nothing, so their value ends at the first quote that is followed by the end or by another name.
    let end = text.match_indices(mark).skip(1).map(|(at, _)| at).find(|&at| ends_value(&text[at + 1..]))?;
    Some((Field { text: &text[1..end], spelling: Spelling::Quoted }, &text[end + 1..]))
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
        (only, None) => {
            Ok(only.map(|(_, value)| Found { spelling: value.spelling, ..Found::text(value.text) }))
        }
    }
}
