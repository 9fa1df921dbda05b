//! Time zones by name. Their rules are part of the program, so that all nodes agree whatever their machines have.

use std::sync::{Arc, LazyLock};

use dunlin_protocol::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use serde::Serialize;

use crate::Period;

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Those that stand for one offset in most logs, with its hours. `IST` and `BST` have several meanings.
const ABBREVIATIONS: [(&str, i8); 19] = [
    ("HST", -10),
    ("AKST", -9),
    ("AKDT", -8),
    ("PST", -8),
    ("PDT", -7),
    ("MST", -7),
    ("MDT", -6),
    ("CST", -6),
    ("CDT", -5),
    ("EST", -5),
    ("EDT", -4),
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
];

const HOUR: i64 = 3_600_000;
/// What `1 month` and `1 year` are in SiddhiQL, with the months that they stand for on a calendar.
const CALENDAR_UNITS: [(i64, i64); 2] = [(31_556_900_000, 12), (2_630_000_000, 1)];
/// The first Monday of 1970, so that weeks begin on one.
const MONDAY: Timestamp = 4 * 24 * HOUR;

/// The zone of an app, an aggregation or a window.
#[derive(Clone, Debug, Serialize)]
pub struct Zone {
    pub name: Arc<str>,
    #[serde(skip)]
    pub(crate) rules: TimeZone,
}

/// The first time after `now` that is a whole number of periods from `anchor`.
pub fn next_boundary(anchor: Timestamp, period: i64, now: Timestamp) -> Timestamp {
    let into_period = (i128::from(now) - i128::from(anchor)).rem_euclid(period.into()) as i64;
    now.saturating_add(period - into_period)
}

impl Zone {
    pub fn named(name: &str) -> Option<Self> {
        zone_named(name).map(|rules| Self { name: name.into(), rules })
    }

    /// What its clocks are ahead of UTC.
    pub(crate) fn offset_at(&self, time: Timestamp) -> i64 {
        jiff::Timestamp::from_millisecond(time)
            .map_or(0, |time| 1000 * i64::from(self.rules.to_offset(time).seconds()))
    }

    fn change_after(&self, time: Timestamp) -> Option<Timestamp> {
        let change = self.rules.following(jiff::Timestamp::from_millisecond(time).ok()?).next()?;
        Some(change.timestamp().as_millisecond())
    }

    /// Where a window of `span` begins that ends on the boundary `end` of `period`: so many boundaries earlier, however
    /// long the periods between them were.
    pub fn window_start(&self, span: i64, period: i64, end: Timestamp) -> Timestamp {
        if period <= HOUR {
            return end.saturating_sub(span);
        }
        let plain = end.saturating_sub(span - span % period);
        let on_the_wall = plain.saturating_add(self.offset_at(end) - self.offset_at(plain));
        self.next_boundary(None, period, on_the_wall.saturating_sub(period / 2)).saturating_sub(span % period)
    }

    /// The first time after `now` at which its clocks show a whole number of periods, shifted by `start`.
    ///
    /// Where clocks change, periods of up to an hour keep their pace. A longer one ends at the change if its end is
    /// skipped.
    pub fn next_boundary(&self, start: Option<i64>, period: i64, now: Timestamp) -> Timestamp {
        let shown = |time: Timestamp| time.saturating_add(self.offset_at(time));
        let after = |wall: Timestamp| {
            let months = CALENDAR_UNITS
                .iter()
                .find(|(unit, _)| period % unit == 0)
                .map(|(unit, each)| period / unit * each);
            let shift = start.unwrap_or(0);
            let on_calendar = months.and_then(|months| {
                Period::next_of_months(wall.checked_sub(shift)?, months)?.checked_add(shift)
            });
            on_calendar.unwrap_or_else(|| next_boundary(start.unwrap_or(MONDAY), period, wall))
        };
        let (mut from, mut wall) = (now, after(shown(now)));
        loop {
            let end = wall.saturating_sub(self.offset_at(from));
            let Some(change) = self.change_after(from).filter(|&change| change <= end) else { return end };
            if period <= HOUR {
                wall = wall.min(after(shown(change) - 1));
            }
            if wall <= shown(change) {
                return change;
            }
            from = change;
        }
    }
}

/// A zone such as `Europe/Berlin`, or an offset such as `+05:30` or `GMT-8`.
pub fn zone_named(name: &str) -> Option<TimeZone> {
    parse_offset(name).map(TimeZone::fixed).or_else(|| ZONES.get(name).ok().filter(|zone| !zone.is_unknown()))
}

/// The zone that is written beside a time. There `CET` is winter time, also in summer.
pub(crate) fn zone_of_time(name: &str) -> Option<TimeZone> {
    match ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some(&(_, hours)) => Offset::from_hours(hours).ok().map(TimeZone::fixed),
        None => zone_named(name),
    }
}

/// Such as `+01`, `-0530`, `GMT+1` or `Z`.
pub fn parse_offset(text: &str) -> Option<Offset> {
    if ["Z", "UTC", "UT", "GMT"].contains(&text) {
        return Some(Offset::UTC);
    }
    let signed = ["GMT", "UTC", "UT"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    let digits = signed.strip_prefix(['+', '-'])?;
    let without_colon = || if digits.len() == 4 { digits.split_at_checked(2) } else { Some((digits, "0")) };
    let (hours, minutes) = digits.split_once(':').or_else(without_colon)?;
    let number = |text: &str, end: i32| text.parse::<u8>().ok().map(i32::from).filter(|&it| it < end);
    let seconds = 3600 * number(hours, 24)? + 60 * number(minutes, 60)?;
    Offset::from_seconds(if signed.starts_with('-') { -seconds } else { seconds }).ok()
}
