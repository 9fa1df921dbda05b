//! Times as input writes them. One without a zone is UTC unless `--zone` says otherwise, whatever the host's own zone.

use std::ops::RangeInclusive;
use std::str::FromStr;

use dunlin_protocol::Timestamp;
use jiff::SpanRelativeTo;

use super::calendar::{Calendar, parse_zone};
use super::quote;

/// The years 1 to 9999. A number beyond them is in another unit, and would push an app's clock far into the future.
pub const PLAUSIBLE_MS: RangeInclusive<Timestamp> = -62_135_596_800_000..=253_402_300_799_999;
/// From 1990 to 2100. No number lies there in two units.
pub(super) const LIKELY_MS: RangeInclusive<Timestamp> = 631_152_000_000..=4_102_444_800_000;
/// In a column that `--time` names, these may be a spreadsheet's days.
pub(super) const LIKELY_DAYS: RangeInclusive<Timestamp> = 30_000..=80_000;

/// The units of epoch times, each with the power of ten that makes milliseconds of it.
const UNITS: [(&str, i32); 4] = [("millis", 0), ("seconds", 3), ("micros", -3), ("nanos", -6)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    /// A number that gives milliseconds when it is multiplied by this power of ten.
    Epoch(i32),
    /// In the notation of `strptime`.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match UNITS.iter().find(|(name, _)| *name == text) {
            Some(&(_, power)) => Ok(Self::Epoch(power)),
            None if text.contains('%') => Ok(Self::Pattern(text.into())),
            None => {
                Err("expected `seconds`, `millis`, `micros`, `nanos`, or a pattern such as '%d/%m/%Y %H:%M'")
            }
        }
    }
}

/// The zone of the times that name none.
#[derive(Clone, Debug)]
pub struct Zone(pub(super) jiff::tz::TimeZone);

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_zone(text).map(Self).ok_or("expected a zone such as Europe/Oslo, or an offset such as +01:00")
    }
}

pub(super) fn parse(
    text: &str,
    format: Option<&TimeFormat>,
    calendar: &mut Calendar,
) -> Result<Timestamp, String> {
    let ts = match format {
        None => epoch(text, 0).map_or_else(|| calendar.unaided(text), Ok),
        Some(&TimeFormat::Epoch(power)) => epoch(text, power).ok_or_else(|| "is not a number".into()),
        Some(TimeFormat::Pattern(pattern)) => calendar.by_pattern(text, pattern),
    };
    match ts {
        Ok(ts) if PLAUSIBLE_MS.contains(&ts) => Ok(ts),
        Ok(_) => {
            let hint =
                likely_format(text).map(|format| format!(" Try --time-format {format}")).unwrap_or_default();
            Err(format!(
                "the time {} is outside the years 1 to 9999; is it in another unit?{hint}",
                quote(text)
            ))
        }
        Err(fault) => Err(format!("the time {} {fault}", quote(text))),
    }
}

/// The `--time-format` that makes a time of our own days of a number, if one does.
pub(super) fn likely_format(text: &str) -> Option<&'static str> {
    let compact = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")]
        .into_iter()
        .find(|(length, _)| *length == text.len());
    let is_likely = |ts: Option<Timestamp>| ts.is_some_and(|ts| LIKELY_MS.contains(&ts));
    let compact = compact
        .map(|(_, pattern)| pattern)
        .filter(|it| is_likely(Calendar::default().by_pattern(text, it).ok()));
    compact.or_else(|| UNITS.iter().find(|&&(_, power)| is_likely(epoch(text, power))).map(|(name, _)| *name))
}

/// A time in ISO 8601, or a duration such as `2h` or `1d 12h`, which counts back from `now`.
pub fn moment(text: &str, now: Timestamp) -> Option<Timestamp> {
    Calendar::default().iso_8601(text).or_else(|| {
        let back = text.parse::<jiff::Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        now.checked_sub(back.as_millis().abs().try_into().ok()?)
    })
}

/// In ISO 8601, and in UTC.
pub fn time_text(ts: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(ts).map_or_else(|_| ts.to_string(), |time| time.to_string())
}

/// Seconds are rounded, since they have often passed through a double. Finer units lose their fraction of a millisecond.
fn epoch(text: &str, power: i32) -> Option<Timestamp> {
    match text.parse::<i64>() {
        Ok(whole) if power <= 0 => Some(whole.div_euclid(10i64.pow(power.unsigned_abs()))),
        _ => {
            let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
            Some(if power > 0 {
                (number * 10f64.powi(power)).round()
            } else {
                (number / 10f64.powi(-power)).floor()
            } as i64)
        }
    }
}
