//! The periods of aggregations, and the ways of writing a time. All is in UTC unless a text names an offset.

use dunlin_protocol::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};
use serde::Serialize;

use super::Datum;
use super::date_format::DateFormat;

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Period {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Year,
}

impl Period {
    pub const ALL: [Period; 6] =
        [Period::Second, Period::Minute, Period::Hour, Period::Day, Period::Month, Period::Year];

    pub fn parse(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().trim_end_matches('s') {
            "sec" | "second" => Period::Second,
            "min" | "minute" => Period::Minute,
            "hour" => Period::Hour,
            "day" => Period::Day,
            "month" => Period::Month,
            "year" => Period::Year,
            _ => return None,
        })
    }

    /// The period's length, unless that varies.
    pub fn milliseconds(self) -> Option<i64> {
        [1000, 60_000, 3_600_000, 86_400_000].get(self as usize).copied()
    }

    /// The start of the period that `time` lies in.
    pub fn start(self, time: Timestamp) -> Option<Timestamp> {
        if let Some(length) = self.milliseconds() {
            return time.checked_sub(time.rem_euclid(length));
        }
        let date = local(time, &TimeZone::UTC)?;
        let month = if self == Period::Month { date.month() } else { 1 };
        Some(
            Date::new(date.year(), month, 1)
                .ok()?
                .to_zoned_datetime(TimeZone::UTC)
                .ok()?
                .timestamp()
                .as_millisecond(),
        )
    }

    pub fn add(self, time: Timestamp, count: i64) -> Option<Timestamp> {
        if let Some(length) = self.milliseconds() {
            return time.checked_add(count.checked_mul(length)?);
        }
        let months =
            Span::new().try_months(count.checked_mul(if self == Period::Year { 12 } else { 1 })?).ok()?;
        Some(local(time, &TimeZone::UTC)?.checked_add(months).ok()?.timestamp().as_millisecond())
    }
}

/// None beyond the year 9999.
pub(crate) fn local(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(jiff::Timestamp::from_millisecond(time).ok()?.to_zoned_datetime(zone.clone()))
}

/// Epoch milliseconds, or `2024-03-01 12:00:00` with perhaps an offset such as ` +05:30`.
pub fn instant(value: &Datum) -> Option<Timestamp> {
    let Some(text) = value.as_str() else { return value.as_i64() };
    let read = |format| DateFormat::new(format).ok()?.read(text, &TimeZone::UTC);
    read("yyyy-MM-dd HH:mm:ss XXX").or_else(|| read("yyyy-MM-dd HH:mm:ss"))
}

/// The times that `within` names: from one instant up to another, or those that fit `2024-03-** **:**:**`.
pub fn time_range(bounds: &[Datum]) -> Option<std::ops::Range<Timestamp>> {
    let text = match bounds {
        [from, to] => return Some(instant(from)?..instant(to)?),
        [pattern] => pattern.as_str()?,
        _ => return None,
    };
    let open = text.matches("**").count();
    // Each field after the year takes three characters, with its separator.
    let given = text.get(..19usize.checked_sub(3 * open)?)?;
    let filled = format!("{given}{}{}", &"0000-01-01 00:00:00"[given.len()..], text.get(19..)?);
    let start = instant(&filled.as_str().into())?;
    let local = instant(&filled[..19].into())?;
    Some(start..Period::ALL.get(open)?.add(local, 1)? - local + start)
}
