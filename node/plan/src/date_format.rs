//! Formats of times in the letters of Java's `SimpleDateFormat`, such as `yyyy-MM-dd HH:mm:ss.SSS`.
//!
//! Names and weeks are those of US English: a week begins on Sunday, and the first has 1 January in it.

use std::fmt::Write;

use dunlin_protocol::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, ZonedDateTime};

use crate::calendar::{MONTHS, WEEKDAYS, local};
use crate::zone::zone_of_time;

/// A year of two digits is the first from this one on that ends in them.
const PIVOT_YEAR: i32 = 1970;

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl Piece {
    fn is_number(self) -> bool {
        match self {
            Piece::Field('M' | 'L', count) => count < 3,
            Piece::Field(letter, _) => !"GEazZX".contains(letter),
            Piece::Literal(_) => false,
        }
    }
}

pub(crate) struct DateFormat(Vec<Piece>);

impl DateFormat {
    /// The error says what is wrong with it.
    pub fn new(format: &str) -> Result<Self, String> {
        let (mut pieces, mut is_quoted) = (Vec::with_capacity(16), false);
        let mut characters = format.chars().peekable();
        while let Some(character) = characters.next() {
            if character == '\'' && characters.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !character.is_ascii_alphabetic() {
                pieces.push(Piece::Literal(character));
            } else {
                let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&character)).count();
                if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(character) || "zX".contains(character) && count > 3 {
                    return Err(format!(
                        "`{}` stands for no part of a time",
                        character.to_string().repeat(count)
                    ));
                }
                pieces.push(Piece::Field(character, count));
            }
        }
        if is_quoted { Err("a quote is not closed".into()) } else { Ok(Self(pieces)) }
    }

    /// `YYYY` is the next year in the last days of December, which is meant only beside a week.
    pub fn has_week_year_without_week(&self) -> bool {
        let has =
            |wanted| self.0.iter().any(|piece| matches!(piece, Piece::Field(letter, _) if *letter == wanted));
        has('Y') && !has('w')
    }

    pub fn write(&self, time: Timestamp, zone: &TimeZone) -> Option<String> {
        let (time, mut text) = (local(time, zone)?, String::with_capacity(32));
        for piece in &self.0 {
            match *piece {
                Piece::Literal(character) => text.push(character),
                Piece::Field(letter, count) => write_field(&time, letter, count, &mut text)?,
            }
        }
        Some(text)
    }

    /// `zone` is for a text that names none. All of the text must fit.
    pub fn read(&self, mut text: &str, zone: &TimeZone) -> Option<Timestamp> {
        let mut parts = Parts::default();
        for (at, &piece) in self.0.iter().enumerate() {
            text = match piece {
                Piece::Literal(' ') => text.trim_start(),
                Piece::Literal(character) => text.strip_prefix(character)?,
                Piece::Field(letter, count) if piece.is_number() => {
                    // Only the format can tell where a number ends that runs into the next.
                    let most =
                        if self.0.get(at + 1).is_some_and(|next| next.is_number()) { count } else { 9 };
                    let text = text.trim_start();
                    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
                    parts.set_number(letter, count, &text[..length])?;
                    &text[length..]
                }
                Piece::Field(letter, _) => parts.read_word(letter, text.trim_start())?,
            };
        }
        parts.instant(zone).filter(|_| text.is_empty())
    }
}

/// The last day of its week.
fn saturday(date: Date) -> Option<Date> {
    date.checked_add(Span::new().days(6 - date.weekday().to_sunday_zero_offset())).ok()
}

fn write_field(time: &ZonedDateTime, letter: char, count: usize, out: &mut String) -> Option<()> {
    let name = |name: &'static str| if count < 4 { &name[..3] } else { name };
    let year = |year: i16| {
        let of_era = i32::from(if year > 0 { year } else { 1 - year });
        if count == 2 { of_era % 100 } else { of_era }
    };
    let (hour, day) = (i32::from(time.hour()), i32::from(time.day()));
    let number: i32 = match letter {
        'G' => return out.write_str(if time.year() > 0 { "AD" } else { "BC" }).ok(),
        'M' | 'L' if count > 2 => return out.write_str(name(MONTHS[time.month() as usize - 1])).ok(),
        'E' => return out.write_str(name(WEEKDAYS[time.weekday().to_sunday_zero_offset() as usize])).ok(),
        'a' => return out.write_str(if hour < 12 { "AM" } else { "PM" }).ok(),
        'S' if count > 3 => return write!(out, "{:03}{}", time.millisecond(), "0".repeat(count - 3)).ok(),
        'z' | 'Z' | 'X' => return write_zone(time, letter, count, out).ok(),
        'y' => year(time.year()),
        'Y' => year(saturday(time.date())?.year()),
        'M' | 'L' => time.month().into(),
        'w' => i32::from(saturday(time.date())?.day_of_year() + 6) / 7,
        'W' => (day + 6 + i32::from(time.date().first_of_month().weekday().to_sunday_zero_offset())) / 7,
        'D' => time.day_of_year().into(),
        'd' => day,
        'F' => (day + 6) / 7,
        'u' => time.weekday().to_monday_one_offset().into(),
        'H' => hour,
        'k' => (hour + 23) % 24 + 1,
        'K' => hour % 12,
        'h' => (hour + 11) % 12 + 1,
        'm' => time.minute().into(),
        's' => time.second().into(),
        _ => time.millisecond().into(),
    };
    // The formatter panics on a width beyond 16 bits.
    write!(out, "{number:0width$}", width = count.min(u16::MAX.into())).ok()
}

fn write_zone(time: &ZonedDateTime, letter: char, count: usize, out: &mut String) -> std::fmt::Result {
    let (offset, info) = (time.offset().seconds() / 60, time.time_zone().to_offset_info(time.timestamp()));
    let (sign, hours, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
    match (letter, count) {
        ('z', _) if !info.abbreviation().starts_with(['+', '-']) => out.write_str(info.abbreviation()),
        ('z', _) => write!(out, "GMT{sign}{hours:02}:{minutes:02}"),
        ('X', _) if offset == 0 => out.write_char('Z'),
        ('X', 1) => write!(out, "{sign}{hours:02}"),
        ('X', 3) => write!(out, "{sign}{hours:02}:{minutes:02}"),
        _ => write!(out, "{sign}{hours:02}{minutes:02}"),
    }
}

/// What a text has said so far.
#[derive(Default)]
struct Parts {
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    week: Option<i32>,
    week_of_month: Option<i32>,
    /// 2 for the second of its weekday in the month.
    nth_weekday: Option<i32>,
    /// 0 for Sunday.
    weekday: Option<i32>,
    hour: i32,
    is_afternoon: bool,
    minute: i32,
    second: i32,
    millisecond: i32,
    zone: Option<TimeZone>,
}

impl Parts {
    fn set_number(&mut self, letter: char, count: usize, digits: &str) -> Option<()> {
        let number: i32 = digits.parse().ok()?;
        let at_most = |most| Some(number).filter(|&number| number <= most);
        match letter {
            'y' | 'Y' if count <= 2 && digits.len() == 2 => {
                self.year = Some(PIVOT_YEAR + (number - PIVOT_YEAR).rem_euclid(100))
            }
            'y' | 'Y' => self.year = Some(number),
            'M' | 'L' => self.month = Some(number),
            'd' => self.day = Some(number),
            'D' => self.day_of_year = Some(number),
            'w' => self.week = Some(at_most(53)?),
            'W' => self.week_of_month = Some(at_most(6)?),
            'F' => self.nth_weekday = Some(at_most(5)?),
            'u' => self.weekday = Some(at_most(7)? % 7),
            'H' | 'K' => self.hour = number,
            'k' => self.hour = at_most(24)? % 24,
            'h' => self.hour = if number == 12 { 0 } else { number },
            'm' => self.minute = at_most(59)?,
            's' => self.second = at_most(60)?,
            _ if count > 3 => self.millisecond = format!("{digits}00")[..3].parse().ok()?,
            _ => self.millisecond = at_most(999)?,
        }
        Some(())
    }

    /// Returns the rest of the text.
    fn read_word<'a>(&mut self, letter: char, text: &'a str) -> Option<&'a str> {
        let one_of = |names: &[&str]| {
            let forms =
                (0..).zip(names).flat_map(|(at, name)| [(at, *name), (at, &name[..name.len().min(3)])]);
            let mut starts =
                forms.filter_map(|(at, name)| Some((at, name, text.split_at_checked(name.len())?)));
            starts
                .find(|(_, name, (start, _))| start.eq_ignore_ascii_case(name))
                .map(|(at, _, (_, rest))| (at, rest))
        };
        let (number, rest) = match letter {
            'G' => one_of(&["AD"])?,
            'a' => one_of(&["AM", "PM"])?,
            'E' => one_of(&WEEKDAYS)?,
            'M' | 'L' => one_of(&MONTHS)?,
            _ => {
                // The longest start that names a zone, since the format may go on with a `:` or a digit.
                let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-:/_".contains(byte);
                let mut ends = (1..=text.bytes().take(40).take_while(is_part).count()).rev();
                let is_inside_word =
                    |end: usize| text.as_bytes().get(end).is_some_and(u8::is_ascii_alphanumeric);
                let (zone, end) = ends.find_map(|end| {
                    Some((zone_of_time(&text[..end]).filter(|_| !is_inside_word(end))?, end))
                })?;
                self.zone = Some(zone);
                return Some(&text[end..]);
            }
        };
        match letter {
            'a' => self.is_afternoon = number == 1,
            'E' => self.weekday = Some(number),
            'M' | 'L' => self.month = Some(number + 1),
            _ => {}
        }
        Some(rest)
    }

    fn date(&self) -> Option<Date> {
        let year = self.year.unwrap_or(1970).try_into().ok()?;
        let in_month =
            |day: i32| Date::new(year, self.month.unwrap_or(1).try_into().ok()?, day.try_into().ok()?).ok();
        let (new_year, weekday) = (Date::new(year, 1, 1).ok()?, self.weekday.unwrap_or(0));
        let to_weekday = |from: Date| weekday - i32::from(from.weekday().to_sunday_zero_offset());
        let (from, days) = match *self {
            Parts { day: Some(day), .. } => return in_month(day),
            Parts { day_of_year: Some(day), .. } => {
                return new_year.with().day_of_year(day.try_into().ok()?).build().ok();
            }
            Parts { week: Some(week), .. } => (new_year, 7 * (week - 1) + to_weekday(new_year)),
            Parts { week_of_month: Some(week), .. } => {
                (in_month(1)?, 7 * (week - 1) + to_weekday(in_month(1)?))
            }
            Parts { nth_weekday: Some(nth), .. } => {
                (in_month(1)?, 7 * (nth - 1) + to_weekday(in_month(1)?).rem_euclid(7))
            }
            _ => return in_month(1),
        };
        from.checked_add(Span::new().days(days)).ok()
    }

    /// Where clocks change, a time that comes twice is the later, and one that is skipped moves on with the clocks.
    fn instant(&self, zone: &TimeZone) -> Option<Timestamp> {
        let hour = self.hour + if self.is_afternoon && self.hour < 12 { 12 } else { 0 };
        let minute = Time::new(hour.try_into().ok()?, self.minute as i8, 0, 0).ok()?;
        let zone = self.zone.as_ref().unwrap_or(zone);
        let start = zone.to_ambiguous_timestamp(self.date()?.to_datetime(minute)).later().ok()?;
        let rest = SignedDuration::from_millis((1000 * self.second + self.millisecond).into());
        Some(start.checked_add(rest).ok()?.as_millisecond())
    }
}
