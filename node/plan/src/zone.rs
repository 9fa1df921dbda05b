//! Time zones by name. Their rules are part of the program, so that all nodes agree whatever their machines have.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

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

/// A zone such as `Europe/Berlin`, or an offset such as `+05:30` or `GMT-8`.
pub fn zone_named(name: &str) -> Option<TimeZone> {
    offset(name).map(TimeZone::fixed).or_else(|| ZONES.get(name).ok().filter(|zone| !zone.is_unknown()))
}

/// The zone that is written beside a time. There `CET` is winter time, also in summer.
pub(crate) fn zone_of_time(name: &str) -> Option<TimeZone> {
    match ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some(&(_, hours)) => Offset::from_hours(hours).ok().map(TimeZone::fixed),
        None => zone_named(name),
    }
}

fn offset(text: &str) -> Option<Offset> {
    if ["Z", "UTC", "GMT"].contains(&text) {
        return Some(Offset::UTC);
    }
    let signed = text.strip_prefix("GMT").or(text.strip_prefix("UTC")).unwrap_or(text);
    let digits = signed.strip_prefix(['+', '-'])?;
    let without_colon = || if digits.len() == 4 { digits.split_at_checked(2) } else { Some((digits, "0")) };
    let (hours, minutes) = digits.split_once(':').or_else(without_colon)?;
    let number = |text: &str, end: i32| text.parse::<u8>().ok().map(i32::from).filter(|&it| it < end);
    let seconds = 3600 * number(hours, 24)? + 60 * number(minutes, 60)?;
    Offset::from_seconds(if signed.starts_with('-') { -seconds } else { seconds }).ok()
}
