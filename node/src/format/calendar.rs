//! Dates and times of day, with or without a zone or a year.

use dunlin_plan::{parse_offset, zone_named};
use dunlin_protocol::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const HALF_A_YEAR_MS: Timestamp = 183 * 86_400_000;
/// A time that lies back by more than this is not merely out of order.
const DISORDER_MS: Timestamp = 600_000;
const NO_YEAR: &str = "has no year; give --year";

/// What completes the times of one input. They mostly come in order, which settles a repeated hour and a new year.
#[derive(Default)]
pub(super) struct Calendar {
    pub zone: Option<TimeZone>,
    pub year: Option<i16>,
    last: Option<Timestamp>,
}

/// A name of the zone database, or an offset of up to 18 hours. Short names such as `CST` stand for several zones, and are
/// not taken.
pub(super) fn parse_zone(text: &str) -> Option<TimeZone> {
    if text.contains('/') {
        return zone_named(text);
    }
    parse_offset(text).filter(|offset| offset.seconds().abs() < 19 * 3600).map(TimeZone::fixed)
}

/// Takes off the zone that follows a time of day.
fn split_zone(text: &str) -> (&str, Option<TimeZone>) {
    let Some(clock) = text.find(':') else { return (text, None) };
    let mut starts =
        text[clock..].match_indices([' ', '+', '-', 'Z']).map(|(at, _)| text.split_at(clock + at));
    let found = starts.find_map(|(time, zone)| Some((time.trim_end(), parse_zone(zone.trim_start())?)));
    found.map_or((text, None), |(time, zone)| (time, Some(zone)))
}

/// Its place in the list, if the word is that name or its first three letters or more.
fn position_of(word: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| word.len() >= 3 && name.starts_with(&word.to_ascii_lowercase()))
}

impl Calendar {
    pub fn new(zone: Option<TimeZone>, year: Option<i16>) -> Self {
        Self { zone, year, last: None }
    }

    /// Any spelling that leaves no doubt which number is the day and which the month.
    pub fn unaided(&mut self, text: &str) -> Result<Timestamp, String> {
        let year_first =
            text.find(['/', '.']).filter(|&at| at == 4).map(|at| text.replacen(&text[at..=at], "-", 2));
        if let Some(ts) = self.iso_8601(year_first.as_deref().unwrap_or(text)) {
            return Ok(ts);
        }
        let (local, zone) = split_zone(text.trim_matches(['[', ']']));
        let (year, month, day, time) = with_month_name(local).ok_or(
            "is neither epoch milliseconds nor ISO 8601; say what it is, as in --time-format '%d/%m/%Y %H:%M:%S'",
        )?;
        self.complete(year, zone, |year| Ok(Date::new(year, month, day)?.to_datetime(time)))
    }

    pub fn iso_8601(&mut self, text: &str) -> Option<Timestamp> {
        let (pieces, zone) = match Pieces::parse(text) {
            Ok(pieces) => (pieces, None),
            Err(_) => {
                let (local, zone) = split_zone(text);
                (Pieces::parse(local).ok()?, zone)
            }
        };
        let zone = match pieces.to_numeric_offset() {
            Some(offset) => Some(TimeZone::fixed(offset)),
            None => pieces.to_time_zone_with(&TimeZoneDatabase::bundled()).ok()?.or(zone),
        };
        self.instant(pieces.date().to_datetime(pieces.time().unwrap_or_default()), zone).ok()
    }

    /// A zone at the end may be in any spelling, whether the pattern has one or not.
    pub fn by_pattern(&mut self, text: &str, pattern: &str) -> Result<Timestamp, String> {
        let zoneless =
            ["%z", "%:z", "%Z", "%Q"].iter().find_map(|zone| pattern.strip_suffix(zone)).unwrap_or(pattern);
        let (mut parts, zone) = match strtime::parse(pattern, text) {
            Ok(parts) => (parts, None),
            Err(error) => {
                let (local, zone) = split_zone(text);
                let parts = zone.as_ref().and_then(|_| strtime::parse(zoneless.trim_end(), local).ok());
                (parts.ok_or_else(|| format!("does not fit --time-format: {error}"))?, zone)
            }
        };
        if let Some(timestamp) = parts.timestamp() {
            return Ok(timestamp.as_millisecond());
        } else if parts.year().is_some_and(|year| (0..1_000).contains(&year)) {
            return Err("has no year of four digits; for one of two, --time-format takes %y".into());
        }
        let named =
            parts.iana_time_zone().map(|name| parse_zone(name).ok_or("is in a zone that is not known"));
        let zone = parts.offset().map(TimeZone::fixed).or(named.transpose()?).or(zone);
        self.complete(parts.year().or(parts.iso_week_year()), zone, |year| {
            if parts.iso_week_year().is_none() {
                parts.set_year(Some(year))?;
            }
            parts.to_datetime()
        })
    }

    fn complete(
        &mut self,
        year: Option<i16>,
        zone: Option<TimeZone>,
        mut in_year: impl FnMut(i16) -> Result<DateTime, jiff::Error>,
    ) -> Result<Timestamp, String> {
        let (first, last) = (year.or(self.year).ok_or(NO_YEAR)?, self.last);
        let mut read = |year| {
            in_year(year)
                .and_then(|time| self.instant(time, zone.clone()))
                .map_err(|error| format!("is no time: {error}"))
        };
        let ts = read(first)?;
        let Some(last) = last.filter(|&last| year.is_none() && ts.abs_diff(last) > HALF_A_YEAR_MS as u64)
        else {
            return Ok(ts);
        };
        // A step of many months forward is a gap in the input, unless the new year has only just been passed.
        let other = first + if ts < last { 1 } else { -1 };
        let nearer = read(other).ok().filter(|near| ts < last || near.abs_diff(last) < 86_400_000);
        (self.year, self.last) = nearer.map_or((self.year, Some(ts)), |near| (Some(other), Some(near)));
        Ok(nearer.unwrap_or(ts))
    }

    /// Of an hour that the clocks show twice, it takes the first, unless the input has passed that.
    fn instant(&mut self, time: DateTime, zone: Option<TimeZone>) -> Result<Timestamp, jiff::Error> {
        let Some(zone) = zone.as_ref().or(self.zone.as_ref()) else {
            return Ok(*self.last.insert(Offset::UTC.to_timestamp(time)?.as_millisecond()));
        };
        let either = zone.to_ambiguous_timestamp(time);
        let (usual, later) = (either.compatible()?.as_millisecond(), either.later()?.as_millisecond());
        let is_later = self.last.is_some_and(|last| usual < last - DISORDER_MS);
        Ok(*self.last.insert(if is_later { later } else { usual }))
    }
}

/// The year, month, day and time of `04/Mar/2026:10:00:00`, `Wed, 4 Mar 2026 10:00`, `March 4, 2026 1:00 PM` and the like.
fn with_month_name(text: &str) -> Option<(Option<i16>, i8, i8, Time)> {
    let (mut year, mut month, mut day, mut time, mut is_afternoon) = (None, None, None, None, None);
    for mut word in text.split([' ', ',', '/', '-']).filter(|word| !word.is_empty()) {
        if let Some((digits, clock)) = word.split_once(':').filter(|(digits, _)| digits.len() == 4) {
            (year, word) = (Some(digits.parse().ok()?), clock);
        }
        let (bare, only_once) = (word.trim_end_matches('.'), |had_one: bool| (!had_one).then_some(()));
        if word.contains(':') {
            let padded = if word.find(':') == Some(1) { format!("0{word}") } else { word.to_owned() };
            only_once(
                time.replace(
                    padded
                        .parse::<Time>()
                        .ok()
                        .filter(|_| word.ends_with(char::is_numeric) && !word.contains('+'))?,
                )
                .is_some(),
            )?;
        } else if let Some(at) = position_of(bare, &MONTHS) {
            only_once(month.replace(at as i8 + 1).is_some())?;
        } else if let Some(at) = ["am", "pm"].iter().position(|half| half.eq_ignore_ascii_case(word)) {
            is_afternoon = Some(at == 1);
        } else if position_of(bare, &WEEKDAYS).is_none() {
            only_once(match bare.len() {
                4 => year.replace(bare.parse().ok()?).is_some(),
                _ => day.replace(bare.parse().ok()?).is_some(),
            })?;
        }
    }
    let mut time = time.unwrap_or_default();
    if let Some(is_afternoon) = is_afternoon {
        let hour = Some(time.hour()).filter(|hour| (1..=12).contains(hour))?;
        time = time.with().hour(hour % 12 + 12 * i8::from(is_afternoon)).build().ok()?;
    }
    Some((year, month?, day?, time))
}
