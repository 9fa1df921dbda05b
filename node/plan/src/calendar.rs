//! The periods of aggregations, and the ways of writing a time. All is in UTC unless a text names an offset.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime};
use dunlin_protocol::Timestamp;
use serde::Serialize;

use super::Datum;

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
        let date = to_date(time)?;
        let month = if self == Period::Month { date.month() } else { 1 };
        Some(from_date(NaiveDate::from_ymd_opt(date.year(), month, 1)?.into()))
    }

    pub fn add(self, time: Timestamp, count: i64) -> Option<Timestamp> {
        if let Some(length) = self.milliseconds() {
            return time.checked_add(count.checked_mul(length)?);
        }
        let months = count.unsigned_abs().checked_mul(if self == Period::Year { 12 } else { 1 })?;
        let (date, months) = (to_date(time)?, Months::new(months.try_into().ok()?));
        if count < 0 { date.checked_sub_months(months) } else { date.checked_add_months(months) }
            .map(from_date)
    }
}

pub(super) fn to_date(time: Timestamp) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_millis(time).map(|date| date.naive_utc())
}

pub(super) fn from_date(date: NaiveDateTime) -> Timestamp {
    date.and_utc().timestamp_millis()
}

/// Epoch milliseconds, or `2024-03-01 12:00:00` with perhaps an offset such as ` +05:30`.
pub fn instant(value: &Datum) -> Option<Timestamp> {
    let Some(text) = value.as_str() else { return value.as_i64() };
    let in_zone = DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S %:z").map(|date| date.naive_utc());
    in_zone.or_else(|_| NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S")).ok().map(from_date)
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
