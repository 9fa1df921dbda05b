//! Cron expressions in Quartz's form: second, minute, hour, day, month, weekday, perhaps a year, and perhaps a zone.

use std::ops::RangeInclusive;
use std::sync::Arc;

use dunlin_protocol::Timestamp;
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::calendar::{MONTHS, WEEKDAYS};
use crate::zone::{Zone, zone_named};

const MAX_BYTES: usize = 256;
const YEARS: RangeInclusive<i16> = 1970..=2199;
const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Schedule(Arc<Fields>);

/// The lists are in order.
#[derive(Debug)]
struct Fields {
    source: Box<str>,
    seconds: Vec<i16>,
    minutes: Vec<i16>,
    hours: Vec<i16>,
    /// A date must be one of both.
    days: [Days; 2],
    months: Vec<i16>,
    years: Option<Vec<i16>>,
    zone: TimeZone,
}

/// Weekdays count from 1 for Sunday.
#[derive(Debug)]
enum Days {
    OfMonth(Vec<i16>),
    OfWeek(Vec<i16>),
    /// `15W`, `L` or `L-2`. With `W`, it is the nearest day from Monday to Friday in the month.
    One {
        day: i16,
        is_before_last: bool,
        is_working_day: bool,
    },
    /// `FRI#2`
    Nth {
        weekday: i16,
        nth: i16,
    },
    /// `FRIL`
    Last {
        weekday: i16,
    },
}

struct Field {
    name: &'static str,
    range: RangeInclusive<i16>,
    words: &'static [&'static str],
}

const DAY: Field = Field { name: "day", range: 1..=31, words: &[] };
const WEEKDAY: Field = Field { name: "weekday", range: 1..=7, words: &WEEKDAYS };

impl Field {
    fn numeric(name: &'static str, range: RangeInclusive<i16>) -> Self {
        Self { name, range, words: &[] }
    }

    fn value(&self, text: &str) -> Result<i16, String> {
        let is_named =
            |word: &str| word.get(..text.len().max(3)).is_some_and(|it| it.eq_ignore_ascii_case(text));
        let named = (1..).zip(self.words).find(|(_, word)| is_named(word)).map(|(number, _)| number);
        let value = named.or(text.parse().ok()).filter(|value| self.range.contains(value));
        value.ok_or_else(|| {
            format!("`{text}` is no {} ({} to {})", self.name, self.range.start(), self.range.end())
        })
    }

    /// A range such as `FRI-MON` or `22-2` goes round the end.
    fn values(&self, text: &str) -> Result<Vec<i16>, String> {
        let (least, most, mut values) = (*self.range.start(), *self.range.end(), Vec::new());
        let size = most - least + 1;
        for item in text.split(',') {
            let (span, step) = match item.split_once('/') {
                Some((span, step)) => (span, Some(Field::numeric("step", 1..=i16::MAX).value(step)?)),
                None => (item, None),
            };
            let (first, last) = match (span, span.split_once('-')) {
                ("*" | "?", _) => (least, most),
                ("", _) if step.is_some() => (least, most),
                (_, Some((first, last))) => (self.value(first)?, self.value(last)?),
                _ if step.is_some() => (self.value(span)?, most),
                _ => (self.value(span)?, self.value(span)?),
            };
            let distances = (0..=(last - first).rem_euclid(size)).step_by(step.unwrap_or(1) as usize);
            values.extend(distances.map(|distance| least + (first - least + distance) % size));
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }
}

impl Days {
    fn of_month(text: &str) -> Result<Self, String> {
        let (day, is_working_day) = text.strip_suffix('W').map_or((text, false), |day| (day, true));
        let (day, is_before_last) = match day.strip_prefix("L-") {
            Some(count) => (Field::numeric("number of days", 0..=30).value(count)?, true),
            None if day == "L" => (0, true),
            None if is_working_day => (DAY.value(day)?, false),
            None => return DAY.values(text).map(Days::OfMonth),
        };
        Ok(Days::One { day, is_before_last, is_working_day })
    }

    fn of_week(text: &str) -> Result<Self, String> {
        Ok(match (text.split_once('#'), text.strip_suffix('L')) {
            (Some((day, nth)), _) => {
                Days::Nth { weekday: WEEKDAY.value(day)?, nth: Field::numeric("week", 1..=5).value(nth)? }
            }
            (_, Some("")) => Days::OfWeek(vec![7]),
            (_, Some(day)) => Days::Last { weekday: WEEKDAY.value(day)? },
            _ => Days::OfWeek(WEEKDAY.values(text)?),
        })
    }

    fn contains(&self, date: Date) -> bool {
        let (today, last) = (i16::from(date.day()), i16::from(date.days_in_month()));
        let own_weekday = i16::from(date.weekday().to_sunday_one_offset());
        match *self {
            Days::OfMonth(ref days) => days.contains(&today),
            Days::OfWeek(ref weekdays) => weekdays.contains(&own_weekday),
            Days::Nth { weekday, nth } => weekday == own_weekday && (today + 6) / 7 == nth,
            Days::Last { weekday } => weekday == own_weekday && today + 7 > last,
            Days::One { day, is_before_last, is_working_day } => {
                let day = if is_before_last { last - day } else { day };
                let Ok(named) = Date::new(date.year(), date.month(), day as i8) else { return false };
                let shift = match named.weekday() {
                    Weekday::Saturday if is_working_day => [-1, 2][usize::from(day == 1)],
                    Weekday::Sunday if is_working_day => [1, -2][usize::from(day == last)],
                    _ => 0,
                };
                today == day + shift
            }
        }
    }
}

impl Fields {
    fn first_time_from(&self, earliest: Time) -> Option<Time> {
        let from = |values: &[i16], least: i8| values.partition_point(|&value| value < least.into());
        self.hours[from(&self.hours, earliest.hour())..].iter().find_map(|&hour| {
            let earliest = if hour == i16::from(earliest.hour()) { earliest } else { Time::midnight() };
            self.minutes[from(&self.minutes, earliest.minute())..].iter().find_map(|&minute| {
                let least = if minute == i16::from(earliest.minute()) { earliest.second() } else { 0 };
                let second = *self.seconds.get(from(&self.seconds, least))?;
                Time::new(hour as i8, minute as i8, second as i8, 0).ok()
            })
        })
    }

    fn first_from(&self, earliest: DateTime) -> Option<DateTime> {
        let (mut date, mut from) = (earliest.date(), earliest.time());
        while date.year() <= *YEARS.end() {
            if self.years.as_ref().is_some_and(|years| !years.contains(&date.year())) {
                date = date.last_of_year();
            } else if !self.months.contains(&date.month().into()) {
                date = date.last_of_month();
            } else if self.days.iter().all(|days| days.contains(date))
                && let Some(time) = self.first_time_from(from)
            {
                return Some(date.to_datetime(time));
            }
            (date, from) = (date.tomorrow().ok()?, Time::midnight());
        }
        None
    }
}

impl Schedule {
    /// `usual` is the zone of one that names none. The error says what is wrong with it.
    pub fn parse(source: &str, usual: Option<&Zone>) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let mut fields: Vec<_> = source.split_whitespace().collect();
        let has_zone = fields.len() > 6;
        let zone = match fields.pop_if(|last| has_zone && !last.starts_with(|it| "*/0123456789".contains(it)))
        {
            Some(name) => zone_named(name).ok_or_else(|| format!("`{name}` is no time zone"))?,
            None => match usual {
                Some(usual) if matches!(fields.len(), 6 | 7) => {
                    return Self::parse(&format!("{source} {}", usual.name), None);
                }
                _ => TimeZone::UTC,
            },
        };
        let year = if fields.len() == 7 { fields.pop() } else { None };
        let [second, minute, hour, day, month, weekday] = fields[..] else {
            return Err("it needs six fields, or seven with a year".into());
        };
        Ok(Self(Arc::new(Fields {
            source: source.into(),
            seconds: Field::numeric("second", 0..=59).values(second)?,
            minutes: Field::numeric("minute", 0..=59).values(minute)?,
            hours: Field::numeric("hour", 0..=23).values(hour)?,
            days: [Days::of_month(&day.to_uppercase())?, Days::of_week(&weekday.to_uppercase())?],
            months: Field { name: "month", range: 1..=12, words: &MONTHS }.values(month)?,
            years: year.map(|year| Field::numeric("year", YEARS).values(year)).transpose()?,
            zone,
        })))
    }

    /// The first time that it names after `time`.
    ///
    /// Where clocks change, a schedule that has every hour keeps its pace. Any other has each time of day once: a
    /// repeated one the first time, and a skipped one at the change.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let (fields, now) = (&*self.0, jiff::Timestamp::from_second(time.div_euclid(1000).max(0)).ok()?);
        let (mut from, mut offset) = (now.checked_add(SECOND).ok()?, fields.zone.to_offset(now));
        let (mut changes, is_hourly) = (fields.zone.following(now).peekable(), fields.hours.len() == 24);
        loop {
            let local = fields.first_from(offset.to_datetime(from))?;
            let at = offset.to_timestamp(local).ok()?;
            if let Some(change) = changes.next_if(|change| change.timestamp() <= at) {
                (from, offset) = (change.timestamp(), change.offset());
                if !is_hourly && local < offset.to_datetime(from) {
                    return Some(from.as_millisecond());
                }
            } else if is_hourly || fields.zone.to_ambiguous_timestamp(local).earlier().ok()? == at {
                return Some(at.as_millisecond());
            } else {
                from = at.checked_add(SECOND).ok()?;
            }
        }
    }
}

impl Serialize for Schedule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.source.serialize(serializer)
    }
}
