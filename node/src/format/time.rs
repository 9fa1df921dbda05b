//! Times as input writes them. One without a zone is UTC, whatever the host's own zone.

use std::ops::RangeInclusive;
use std::str::FromStr;

use dunlin_protocol::Timestamp;
use jiff::SpanRelativeTo;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::quote;

/// The years 1 to 9999. A number beyond them is in another unit, and would push an app's clock far into the future.
pub const PLAUSIBLE_MS: RangeInclusive<Timestamp> = -62_135_596_800_000..=253_402_300_799_999;

/// As seconds these are the years 2001 to 2096, and as milliseconds five weeks of 1970.
pub(super) const LIKELY_SECONDS: RangeInclusive<Timestamp> = 1_000_000_000..=4_000_000_000;
/// In a column that `--time` names, these may also be a spreadsheet's days, or dates such as 20260304.
pub(super) const LIKELY_NOT_MILLIS: RangeInclusive<Timestamp> = 30_000..=*LIKELY_SECONDS.end();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    Millis,
    Seconds,
    /// In the notation of `strptime`.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "millis" => Ok(Self::Millis),
            "seconds" => Ok(Self::Seconds),
            pattern if pattern.contains('%') => Ok(Self::Pattern(pattern.into())),
            _ => Err("expected `seconds`, `millis`, or a pattern such as '%d/%m/%Y %H:%M'"),
        }
    }
}

pub(super) fn parse(text: &str, format: Option<&TimeFormat>) -> Result<Timestamp, String> {
    let ts = match format {
        None => millis(text).or_else(|| iso_8601(text)).or_else(|| year_first(text)).ok_or_else(|| {
            let example = if text.parse::<f64>().is_ok() { "seconds" } else { "'%d/%m/%Y %H:%M:%S'" };
            format!(
                "is neither epoch milliseconds nor ISO 8601; say what it is, as in --time-format {example}"
            )
        }),
        Some(TimeFormat::Millis) => {
            millis(text).ok_or_else(|| "is not a whole number of milliseconds".into())
        }
        Some(TimeFormat::Seconds) => seconds(text).ok_or_else(|| "is not a number of seconds".into()),
        Some(TimeFormat::Pattern(pattern)) => {
            by_pattern(text, pattern).map_err(|error| format!("does not fit --time-format: {error}"))
        }
    };
    match ts {
        Ok(ts) if PLAUSIBLE_MS.contains(&ts) => Ok(ts),
        Ok(_) => {
            Err(format!("the time {} is outside the years 1 to 9999; is it in another unit?", quote(text)))
        }
        Err(fault) => Err(format!("the time {} {fault}", quote(text))),
    }
}

/// A time in ISO 8601, or a duration such as `2h` or `1d 12h`, which counts back from `now`.
pub fn moment(text: &str, now: Timestamp) -> Option<Timestamp> {
    iso_8601(text).or_else(|| {
        let back = text.parse::<jiff::Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        now.checked_sub(back.as_millis().abs().try_into().ok()?)
    })
}

/// In ISO 8601, and in UTC.
pub fn time_text(ts: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(ts).map_or_else(|_| ts.to_string(), |time| time.to_string())
}

fn millis(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| text.parse::<f64>().ok().filter(|ms| ms.fract() == 0.0).map(|ms| ms as i64))
}

fn seconds(text: &str) -> Option<Timestamp> {
    text.parse::<f64>()
        .ok()
        .filter(|seconds| seconds.is_finite())
        .map(|seconds| (seconds * 1e3).round() as i64)
}

fn iso_8601(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text.strip_suffix(" UTC").unwrap_or(text)).ok()?;
    let offset = pieces.to_numeric_offset();
    // A zone's name alone would need a database of zones.
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    instant(pieces.date(), pieces.time().unwrap_or_default(), offset).ok()
}

/// A date such as `2026/03/04 10:00`. With the year first, the order of month and day is not in doubt.
fn year_first(text: &str) -> Option<Timestamp> {
    (text.find('/') == Some(4)).then(|| iso_8601(&text.replacen('/', "-", 2)))?
}

fn by_pattern(text: &str, pattern: &str) -> Result<Timestamp, jiff::Error> {
    let parts = strtime::parse(pattern, text)?;
    match parts.to_timestamp() {
        Ok(timestamp) => Ok(timestamp.as_millisecond()),
        Err(_) => instant(parts.to_date()?, parts.to_time()?, parts.offset()),
    }
}

fn instant(date: Date, time: Time, offset: Option<Offset>) -> Result<Timestamp, jiff::Error> {
    Ok(offset.unwrap_or(Offset::UTC).to_timestamp(date.to_datetime(time))?.as_millisecond())
}
