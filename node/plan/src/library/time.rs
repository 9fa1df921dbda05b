//! `time:`. After its formats, each function may have a zone, in which it reads, counts and writes. Else that is UTC.

use dunlin_protocol::{Timestamp, Type};
use jiff::Span;
use jiff::tz::TimeZone;

use super::Parameter::{Moment, Text, Whole};
use super::{Datum, Entry, entry, string};
use crate::calendar::local;
use crate::date_format::DateFormat;
use crate::{Period, zone_named};

const USUAL_FORMAT: &str = "yyyy-MM-dd HH:mm:ss.SSS";

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("time:date", &[Moment, Text, Text], Type::String, |a| reformat(&a[0], "yyyy-MM-dd", &a[1..]))
        .optional(2),
    entry("time:dayOfWeek", &[Moment, Text, Text], Type::String, |a| reformat(&a[0], "EEEE", &a[1..]))
        .optional(2),
    entry("time:dateAdd", &[Moment, Whole, Text, Text, Text], Type::String, |a| shift(a, 1)).optional(2),
    entry("time:dateSub", &[Moment, Whole, Text, Text, Text], Type::String, |a| shift(a, -1)).optional(2),
    entry("time:dateDiff", &[Moment, Moment, Text, Text, Text], Type::Int, |a| {
        let options = Options::of(&a[2..], 2)?;
        let on_the_wall = |at: usize| Some(local(options.read(&a[at], at)?, &options.zone)?.datetime());
        (on_the_wall(0)?.duration_since(on_the_wall(1)?).as_hours() / 24).try_into().ok().map(Datum::int)
    })
    .optional(3),
    entry("time:dateFormat", &[Moment, Text, Text, Text], Type::String, |a| {
        reformat(&a[0], a[1].as_str()?, &a[2..])
    })
    .optional(2),
    entry("time:extract", &[Moment, Moment, Text, Text], Type::Int, |a| {
        let (moment, unit) = if a[0].as_i64().is_some() { (&a[0], &a[1]) } else { (&a[1], &a[0]) };
        let options = Options::of(&a[2..], 1)?;
        extract(unit.as_str()?, options.read(moment, 0)?, &options.zone)
    })
    .optional(2),
    entry("time:timestampInMilliseconds", &[Text, Text, Text], Type::Long, |a| {
        Options::of(&a[1..], 1)?.read(&a[0], 0).map(Datum::Long)
    })
    .optional(2),
    entry("time:timezoneConvert", &[Text, Text, Text, Text], Type::String, |a| {
        let format = DateFormat::new(a[1].as_str()?).ok()?;
        let from = a.get(3).map_or(Some(TimeZone::UTC), |name| zone_named(name.as_str()?))?;
        string(format.write(format.read(a[0].as_str()?, &from)?, &zone_named(a[2].as_str()?)?)?)
    })
    .optional(1),
];

/// The optional arguments. No zone's name is also a sensible format, so the last can be either.
struct Options<'a> {
    formats: &'a [Datum],
    zone: TimeZone,
}

impl<'a> Options<'a> {
    fn of(arguments: &'a [Datum], most_formats: usize) -> Option<Self> {
        // The app's zone may follow the one that the call names.
        let (mut formats, mut zone) = (arguments, TimeZone::UTC);
        while let Some((last, before)) = formats.split_last()
            && let Some(named) = last.as_str().and_then(zone_named)
        {
            (formats, zone) = (before, named);
        }
        (formats.len() <= most_formats).then_some(Self { formats, zone })
    }

    fn format(&self, at: usize) -> Option<DateFormat> {
        DateFormat::new(self.formats.get(at).and_then(Datum::as_str).unwrap_or(USUAL_FORMAT)).ok()
    }

    fn read(&self, moment: &Datum, at: usize) -> Option<Timestamp> {
        match moment.as_str() {
            Some(text) => self.format(at)?.read(text, &self.zone),
            // A number needs no format, but a misspelt zone must not pass for one.
            None => {
                let extra = self.formats.get(at).and_then(Datum::as_str);
                moment
                    .as_i64()
                    .filter(|_| extra.is_none_or(|it| is_locale(it) || DateFormat::new(it).is_ok()))
            }
        }
    }
}

/// Such as `en_US`, which Siddhi's `time:extract` takes.
fn is_locale(text: &str) -> bool {
    matches!(text.as_bytes(), [b'a'..=b'z', b'a'..=b'z', b'_', b'A'..=b'Z', b'A'..=b'Z'])
}

/// What is wrong with the units, formats and zones of a call, as far as they are constants. Other arguments are none.
pub(super) fn doubt(name: &str, arguments: &[Option<&str>]) -> Option<String> {
    let (unit, is_unit): (_, fn(&str) -> bool) = match name {
        "time:dateAdd" | "time:dateSub" => (arguments.get(2), |unit| periods_of(unit).is_some()),
        // Its unit is whichever of the first two is no time.
        "time:extract" => (
            arguments.iter().take(2).find(|it| it.is_some_and(|text| text.chars().all(char::is_alphabetic))),
            |unit| extract(unit, 0, &TimeZone::UTC).is_some(),
        ),
        _ => (None, |_| true),
    };
    if let Some(unit) = unit.copied().flatten().filter(|unit| !is_unit(unit)) {
        return Some(format!("`{name}` gives null, since '{unit}' is no unit that it knows"));
    }
    let first = match name {
        "time:dateAdd" | "time:dateSub" => 3,
        "time:dateDiff" | "time:extract" => 2,
        _ => 1,
    };
    (first..arguments.len()).find_map(|at| {
        let text = arguments[at].filter(|text| zone_named(text).is_none() && !is_locale(text))?;
        let is_written = name == "time:dateFormat" && at == 1;
        match DateFormat::new(text) {
            Err(cause) => {
                Some(format!("`{name}` gives null, since '{text}' is no time zone, and as a format {cause}"))
            }
            Ok(format) => (is_written && format.has_week_year_without_week()).then(|| {
                format!("`Y` in '{text}' gives the next year in the last days of December; `y` does not")
            }),
        }
    })
}

fn reformat(moment: &Datum, format: &str, options: &[Datum]) -> Option<Datum> {
    let options = Options::of(options, 1)?;
    string(DateFormat::new(format).ok()?.write(options.read(moment, 0)?, &options.zone)?)
}

/// A unit as so many periods.
fn periods_of(unit: &str) -> Option<(Period, i64)> {
    Some(match &*unit.to_ascii_lowercase() {
        "week" => (Period::Day, 7),
        "quarter" => (Period::Month, 3),
        unit => (Period::parse(unit)?, 1),
    })
}

fn shift(arguments: &[Datum], sign: i64) -> Option<Datum> {
    let ((period, times), options) = (periods_of(arguments[2].as_str()?)?, Options::of(&arguments[3..], 1)?);
    let (time, count) = (options.read(&arguments[0], 0)?, arguments[1].as_i64()?.checked_mul(sign * times)?);
    // Days and longer periods keep the time on the wall.
    let on_calendar = |span: Result<Span, _>| {
        Some(local(time, &options.zone)?.checked_add(span.ok()?).ok()?.timestamp().as_millisecond())
    };
    let time = match period {
        Period::Day => on_calendar(Span::new().try_days(count)),
        Period::Month => on_calendar(Span::new().try_months(count)),
        Period::Year => on_calendar(Span::new().try_years(count)),
        _ => period.add(time, count),
    }?;
    match arguments[0].as_i64() {
        Some(_) => string(time.to_string()),
        None => string(options.format(0)?.write(time, &options.zone)?),
    }
}

fn extract(unit: &str, time: Timestamp, zone: &TimeZone) -> Option<Datum> {
    let date = local(time, zone)?.datetime();
    let value = match unit.to_ascii_lowercase().as_str() {
        "year" => return Some(Datum::int(date.year().into())),
        "quarter" => (date.month() + 2) / 3,
        "month" => date.month(),
        "week" => date.iso_week_date().week(),
        "day" => date.day(),
        "hour" => date.hour(),
        "minute" => date.minute(),
        "second" => date.second(),
        _ => return None,
    };
    Some(Datum::int(value.into()))
}
