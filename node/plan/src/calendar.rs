//! The periods of aggregations, and the ways of writing a time. Without a zone, all is in UTC.

use dunlin_protocol::Timestamp;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};
use serde::Serialize;

use super::date_format::DateFormat;
use super::{Datum, Zone};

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
    pub fn start(self, time: Timestamp, zone: Option<&Zone>) -> Option<Timestamp> {
        if let Some(length) = self.milliseconds().filter(|_| self < Period::Day || zone.is_none()) {
            let shown = time.checked_add(zone.map_or(0, |zone| zone.offset_at(time)))?;
            return time.checked_sub(shown.rem_euclid(length));
        }
        let date = local(time, &rules(zone))?.date();
        let first = match self {
            Period::Year => date.first_of_year(),
            Period::Month => date.first_of_month(),
            _ => date,
        };
        Some(first.to_zoned_datetime(rules(zone)).ok()?.timestamp().as_millisecond())
    }

    /// The first start of a month after `time`, in UTC, that is a whole number of so many months from a January.
    pub(crate) fn next_of_months(time: Timestamp, months: i64) -> Option<Timestamp> {
        let date = local(time, &TimeZone::UTC)?;
        let passed = (12 * i64::from(date.year()) + i64::from(date.month()) - 1).rem_euclid(months);
        Period::Month.add(Period::Month.start(time, None)?, months - passed)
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

fn rules(zone: Option<&Zone>) -> TimeZone {
    zone.map_or(TimeZone::UTC, |zone| zone.rules.clone())
}

const WHOLE_SECONDS: &str = "yyyy-MM-dd HH:mm:ss";

/// Epoch milliseconds, or `2024-03-01 12:00:00` with perhaps an offset such as ` +05:30`.
pub fn instant(value: &Datum, zone: Option<&Zone>) -> Option<Timestamp> {
    let Some(text) = value.as_str() else { return value.as_i64() };
    let read = |format| DateFormat::new(format).ok()?.read(text, &rules(zone));
    read("yyyy-MM-dd HH:mm:ss XXX").or_else(|| read(WHOLE_SECONDS))
}

/// The times that `within` names: from one instant up to another, or those that fit `2024-03-** **:**:**`.
pub fn time_range(bounds: &[Datum], zone: Option<&Zone>) -> Option<std::ops::Range<Timestamp>> {
    let text = match bounds {
        [from, to] => return Some(instant(from, zone)?..instant(to, zone)?),
        [pattern] => pattern.as_str()?,
        _ => return None,
    };
    let open = text.matches("**").count();
    // Each field after the year takes three characters, with its separator.
    let (given, offset) = (text.get(..19usize.checked_sub(3 * open)?)?, text.get(19..)?);
    let first = format!("{given}{}", &"0000-01-01 00:00:00"[given.len()..]);
    let next = Period::ALL.get(open)?.add(instant(&first.as_str().into(), None)?, 1);
    let next = next
        .and_then(|next| DateFormat::new(WHOLE_SECONDS).ok()?.write(next, &TimeZone::UTC))
        .unwrap_or_default();
    let [start, end] = [first, next].map(|wall| instant(&(wall + offset).as_str().into(), zone));
    // No time after the year 9999 can be written.
    Some(start?..end.unwrap_or(Timestamp::MAX))
}
