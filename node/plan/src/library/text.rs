//! `str:`. Positions and lengths count Unicode characters.

use dunlin_protocol::Type;

use super::Parameter::{Rest, Text, Whole};
use super::{Datum, Entry, MAX_TEXT_BYTES, entry, index, string};

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("str:charAt", &[Text, Whole], Type::String, |a| {
        string(a[0].as_str()?.chars().nth(index(&a[1])?)?.to_string())
    }),
    entry("str:charFrequency", &[Text, Text], Type::Long, |a| {
        let part = a[1].as_str().filter(|part| !part.is_empty())?;
        Some(Datum::Long(a[0].as_str()?.matches(part).count() as i64))
    }),
    entry("str:coalesce", &[Rest], Type::String, |a| {
        a.iter().find(|value| !value.is_null()).map_or(Some(Datum::Null), |value| string(value.to_text()))
    }),
    entry("str:concat", &[Rest], Type::String, |a| {
        string(a.iter().filter(|value| !value.is_null()).map(Datum::to_text).collect::<String>())
    }),
    entry("str:contains", &[Text, Text], Type::Bool, |a| test(a, |text, part| text.contains(part))),
    entry("str:startsWith", &[Text, Text], Type::Bool, |a| test(a, |text, part| text.starts_with(part))),
    entry("str:endsWith", &[Text, Text], Type::Bool, |a| test(a, |text, part| text.ends_with(part))),
    entry("str:equalsIgnoreCase", &[Text, Text], Type::Bool, |a| {
        test(a, |one, other| {
            if one.is_ascii() && other.is_ascii() {
                return one.eq_ignore_ascii_case(other);
            }
            one.to_lowercase() == other.to_lowercase()
        })
    }),
    entry("str:fillTemplate", &[Text, Rest], Type::String, fill_template),
    entry("str:hex", &[Text], Type::String, |a| {
        string(a[0].as_str()?.chars().map(|c| format!("{:x}", u32::from(c))).collect::<String>())
    }),
    entry("str:length", &[Text], Type::Int, |a| Some(Datum::int(a[0].as_str()?.chars().count() as i32))),
    entry("str:lower", &[Text], Type::String, |a| string(a[0].as_str()?.to_lowercase())),
    entry("str:upper", &[Text], Type::String, |a| string(a[0].as_str()?.to_uppercase())),
    entry("str:repeat", &[Text, Whole], Type::String, |a| {
        let (text, times) = (a[0].as_str()?, index(&a[1])?);
        (text.len().checked_mul(times)? <= MAX_TEXT_BYTES).then(|| text.repeat(times).as_str().into())
    }),
    entry("str:reverse", &[Text], Type::String, |a| string(a[0].as_str()?.chars().rev().collect::<String>())),
    entry("str:strcmp", &[Text, Text], Type::Int, |a| {
        Some(Datum::int(compare(a[0].as_str()?, a[1].as_str()?)))
    }),
    entry("str:substr", &[Text, Whole, Whole], Type::String, substring).optional(1),
    entry("str:trim", &[Text], Type::String, |a| string(a[0].as_str()?.trim_matches(|c| c <= ' '))),
    entry("str:unhex", &[Text], Type::String, |a| {
        let (pairs, []) = a[0].as_str()?.as_bytes().as_chunks::<2>() else { return None };
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let characters = pairs.iter().map(|&[high, low]| char::from_u32(16 * digit(high)? + digit(low)?));
        string(characters.collect::<Option<String>>()?)
    }),
];

fn test(arguments: &[Datum], holds: fn(&str, &str) -> bool) -> Option<Datum> {
    Some(Datum::bool(holds(arguments[0].as_str()?, arguments[1].as_str()?)))
}

/// The difference between the first characters that differ, or else between the lengths.
fn compare(one: &str, other: &str) -> i32 {
    let mut differences = one.chars().zip(other.chars()).map(|(one, other)| one as i32 - other as i32);
    let by_length = || one.chars().count() as i32 - other.chars().count() as i32;
    differences.find(|&difference| difference != 0).unwrap_or_else(by_length)
}

fn substring(arguments: &[Datum]) -> Option<Datum> {
    let offset = |text: &str, count| text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(count);
    let text = arguments[0].as_str()?;
    let rest = &text[offset(text, index(&arguments[1])?)?..];
    match arguments.get(2) {
        Some(length) => string(&rest[..offset(rest, index(length)?)?]),
        None => string(rest),
    }
}

/// Puts the first value in place of `{{1}}` and so on, or with one map, each value in place of `{{key}}`. Other braces
/// stay, and so do those in the values.
fn fill_template(arguments: &[Datum]) -> Option<Datum> {
    let (mut rest, mut filled) = (arguments[0].as_str()?, String::new());
    while let Some((before, after)) = rest.split_once("{{")
        && filled.len() <= MAX_TEXT_BYTES
    {
        let (name, after) = after.split_at(after.find(['{', '}']).unwrap_or(after.len()));
        let value = match (
            &arguments[1..],
            name.bytes().all(|it| it.is_ascii_digit()).then(|| name.parse::<usize>()),
        ) {
            ([only], _) if only.as_map().is_some() => only.as_map()?.member(&name.into()),
            (values, Some(Ok(number))) if after.starts_with("}}") => {
                Some(values.get(number.checked_sub(1)?)?)
            }
            _ => None,
        };
        match (value, after.strip_prefix("}}")) {
            (Some(value), Some(after)) => {
                filled.extend([before, &value.to_text()]);
                rest = after;
            }
            _ => {
                filled.extend([before, "{"]);
                rest = &rest[before.len() + 1..];
            }
        }
    }
    string(filled + rest)
}
