//! `time:`, in UTC. Formats are written in Java's letters, such as `yyyy-MM-dd HH:mm:ss.SSS`.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Timelike};
use dunlin_protocol::{Timestamp, Type};

use super::Parameter::{Moment, Text, Whole};
use super::{Datum, Entry, entry, string};
use crate::Period;
use crate::calendar::{from_date, to_date};

const USUAL_FORMAT: &str = "yyyy-MM-dd HH:mm:ss.SSS";

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("time:date", &[Moment, Text], Type::String, |a| write(read(&a[0], a.get(1))?, "yyyy-MM-dd"))
        .optional(1),
    entry("time:dayOfWeek", &[Moment, Text], Type::String, |a| write(read(&a[0], a.get(1))?, "EEEE"))
        .optional(1),
    entry("time:dateAdd", &[Moment, Whole, Text, Text], Type::String, |a| shift(a, 1)).optional(1),
    entry("time:dateSub", &[Moment, Whole, Text, Text], Type::String, |a| shift(a, -1)).optional(1),
    entry("time:dateDiff", &[Moment, Moment, Text, Text], Type::Int, |a| {
        let difference = read(&a[0], a.get(2))?.checked_sub(read(&a[1], a.get(3))?)?;
        (difference / Period::Day.milliseconds()?).try_into().ok().map(Datum::int)
    })
    .optional(2),
    entry("time:dateFormat", &[Moment, Text, Text], Type::String, |a| {
        write(read(&a[0], a.get(2))?, a[1].as_str()?)
    })
    .optional(1),
    entry("time:extract", &[Moment, Moment, Text], Type::Int, |a| match a[0].as_i64() {
        Some(time) => extract(a[1].as_str()?, time),
        None => extract(a[0].as_str()?, read(&a[1], a.get(2))?),
    })
    .optional(1),
    entry("time:timestampInMilliseconds", &[Text, Text], Type::Long, |a| {
        read(&a[0], a.get(1)).map(Datum::Long)
    })
    .optional(1),
];

/// The same format in the letters of `strftime`.
fn translate(format: &str) -> Option<String> {
    let mut translated = String::new();
    let mut rest = format;
    while let Some(first) = rest.chars().next() {
        let (piece, length) = match first {
            '\'' => match rest[1..].split_once('\'')?.0 {
                "" => ("'".into(), 2),
                quoted => (quoted.replace('%', "%%"), quoted.len() + 2),
            },
            '%' => ("%%".into(), 1),
            _ if first.is_ascii_alphabetic() => {
                let run = rest.len() - rest.trim_start_matches(first).len();
                (field(first, run)?.into(), run)
            }
            _ => (first.to_string(), first.len_utf8()),
        };
        translated += &piece;
        rest = &rest[length..];
    }
    Some(translated)
}

fn field(letter: char, run: usize) -> Option<&'static str> {
    let forms: &[&str] = match letter {
        'y' => &["%Y", "%y", "%Y"],
        'M' => &["%-m", "%m", "%b", "%B"],
        'd' => &["%-d", "%d"],
        'D' => &["%-j", "%-j", "%j"],
        'E' => &["%a", "%a", "%a", "%A"],
        'H' => &["%-H", "%H"],
        'h' => &["%-I", "%I"],
        'a' => &["%p"],
        'm' => &["%-M", "%M"],
        's' => &["%-S", "%S"],
        'S' => &["%3f"],
        'Z' => &["%z"],
        'X' => &["%z", "%z", "%:z"],
        _ => return None,
    };
    forms.get(run - 1).or(forms.last()).copied()
}

fn read(moment: &Datum, format: Option<&Datum>) -> Option<Timestamp> {
    let Some(text) = moment.as_str() else { return moment.as_i64() };
    let format = translate(format.and_then(Datum::as_str).unwrap_or(USUAL_FORMAT))?;
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
    // Setting a field fails where the text has given it, which is as it should be.
    if parsed.year_mod_100().is_none() {
        let _ = parsed.set_year(1970);
    }
    if parsed.ordinal().is_none() {
        let _ = (parsed.set_month(1), parsed.set_day(1));
    }
    let _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0), parsed.set_second(0));
    let local = from_date(parsed.to_naive_datetime_with_offset(0).ok()?);
    Some(local - 1000 * i64::from(parsed.offset().unwrap_or(0)))
}

fn write(time: Timestamp, format: &str) -> Option<Datum> {
    let mut text = String::new();
    write!(text, "{}", to_date(time)?.and_utc().format(&translate(format)?)).ok()?;
    string(text)
}

fn shift(arguments: &[Datum], sign: i64) -> Option<Datum> {
    let unit = arguments[2].as_str()?.to_ascii_lowercase();
    let (period, times) = match unit.as_str() {
        "week" => (Period::Day, 7),
        "quarter" => (Period::Month, 3),
        _ => (Period::parse(&unit)?, 1),
    };
    let count = arguments[1].as_i64()?.checked_mul(sign * times)?;
    let time = period.add(read(&arguments[0], arguments.get(3))?, count)?;
    match arguments[0].as_i64() {
        Some(_) => string(time.to_string()),
        None => write(time, arguments.get(3).and_then(Datum::as_str).unwrap_or(USUAL_FORMAT)),
    }
}

fn extract(unit: &str, time: Timestamp) -> Option<Datum> {
    let date = to_date(time)?;
    let value = match unit.to_ascii_lowercase().as_str() {
        "year" => return Some(Datum::int(date.year())),
        "quarter" => date.month().div_ceil(3),
        "month" => date.month(),
        "week" => date.iso_week().week(),
        "day" => date.day(),
        "hour" => date.hour(),
        "minute" => date.minute(),
        "second" => date.second(),
        _ => return None,
    };
    Some(Datum::int(value as i32))
}
