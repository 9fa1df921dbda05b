//! The built-in windows, and their parameters.

use dunlin_protocol::Type;

use super::annotation;
use super::expression::{Scope, Slot};
use super::function::arity;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call};
use crate::syntax::{Parser, Span};
use dunlin_plan::{Condition, Datum, Expr, Schedule, Unique, Window, Zone};

const MANY: usize = usize::MAX;

/// Each window's name, the least and the most arguments that it takes, and what they are.
const WINDOWS: [(&str, usize, usize, &str); 27] = [
    ("length", 1, 1, "length"),
    ("lengthBatch", 1, 2, "length[, stream.current.events]"),
    ("time", 1, 1, "time"),
    ("timeBatch", 1, 4, "time[, start.time][, stream.current.events][, 'zone']"),
    ("timeLength", 2, 2, "time, length"),
    ("externalTime", 2, 2, "timestamp, time"),
    (
        "externalTimeBatch",
        2,
        6,
        "timestamp, time[, start.time[, timeout[, replace.with.batch.end]]][, 'zone']",
    ),
    ("batch", 0, 1, "[length]"),
    ("sort", 2, MANY, "length, attribute[, 'asc' or 'desc'], …"),
    ("session", 1, 3, "gap[, key][, allowed.latency]"),
    ("delay", 1, 1, "time"),
    ("frequent", 1, MANY, "count[, attribute, …]"),
    ("lossyFrequent", 1, MANY, "support[, error][, attribute, …]"),
    ("cron", 1, 1, "'cron expression'"),
    ("expression", 1, 1, "'condition'"),
    ("expressionBatch", 1, 3, "'condition'[, include.triggering.event[, stream.current.events]]"),
    ("hopping", 2, 3, "time, hop[, 'zone']"),
    ("unique:ever", 1, MANY, "key, …"),
    ("unique:first", 1, MANY, "key, …"),
    ("unique:length", 2, 2, "key, length"),
    ("unique:time", 2, 2, "key, time"),
    ("unique:lengthBatch", 2, 2, "key, length"),
    ("unique:firstLengthBatch", 2, 2, "key, length"),
    ("unique:timeBatch", 2, 4, "key, time[, start.time][, 'zone']"),
    ("unique:firstTimeBatch", 2, 4, "key, time[, start.time][, 'zone']"),
    (
        "unique:externalTimeBatch",
        3,
        7,
        "key, timestamp, time[, start.time[, timeout[, replace.with.batch.end]]][, 'zone']",
    ),
    (DEDUPLICATE, 2, 2, "key, time"),
];
/// Siddhi has it as a stream function.
pub(super) const DEDUPLICATE: &str = "unique:deduplicate";
/// A row is gone over once for each batch that it is in.
const MAX_HOPS: i64 = 10_000;

/// A window over the rows of `slot`.
pub(super) fn window(call: &Call<'_>, slot: &Slot<'_>) -> Result<Window> {
    let name = call.full_name();
    let Some(&(_, least, most, usage)) = WINDOWS.iter().find(|(known, ..)| *known == name) else {
        if call.namespace.is_some_and(|it| it.text != "unique") {
            return Err(Problem::at(call.span(), format!("the extension window `{name}` is not supported")));
        }
        let problem = Problem::at(call.span(), format!("unknown window `{name}`"));
        return Err(problem.suggest(&name, WINDOWS.iter().map(|(known, ..)| *known)));
    };
    let rest =
        arity(call, least..=most).map_err(|problem| problem.help(format!("write `{name}({usage})`")))?;
    let mut arguments = Arguments { rest, call: call.span(), scope: Scope::of(vec![slot.clone()]) };
    let window = arguments.window(&name)?;
    match arguments.rest.first() {
        Some(extra) => {
            Err(Problem::at(extra.span, "this argument is out of place")
                .help(format!("write `{name}({usage})`")))
        }
        None => Ok(window),
    }
}

pub(super) fn schedule((text, span): (&str, Span), zone: Option<&Zone>) -> Result<Schedule> {
    Schedule::parse(text, zone).map_err(|cause| {
        Problem::at(span, format!("this is no valid cron expression: {cause}")).help(
            "write second, minute, hour, day, month, weekday, and perhaps year and zone, as in '0 15 10 ? * MON-FRI'",
        )
    })
}

/// The arguments that are still to be read.
struct Arguments<'c, 'a, 's> {
    rest: &'c [ast::Expr<'a>],
    call: Span,
    scope: Scope<'s>,
}

impl<'c, 'a> Arguments<'c, 'a, '_> {
    fn window(&mut self, name: &str) -> Result<Window> {
        Ok(match name {
            "length" => Window::Length(self.length(0)?),
            "lengthBatch" => Window::LengthBatch { length: self.length(0)?, streaming: self.flag() },
            "time" => Window::Time(self.time(0)?),
            "timeBatch" => self.time_batch(true)?,
            "timeLength" => Window::TimeLength { span: self.time(0)?, length: self.length(1)? },
            "externalTime" => Window::ExternalTime { time: self.timestamp()?, span: self.time(0)? },
            "externalTimeBatch" => self.external_time_batch()?,
            "batch" => Window::Batch(self.optional(|rest| rest.length(0))?.filter(|&length| length > 0)),
            "sort" => self.sort()?,
            "session" => self.session()?,
            "delay" => Window::Delay(self.time(0)?),
            "frequent" => Window::Frequent { count: self.length(1)?, key: self.key()? },
            "lossyFrequent" => {
                let support = self.fraction()?;
                let has_error = self.rest.first().is_some_and(|next| next.constant().is_some());
                let error = if has_error { self.fraction()? } else { support / 10.0 };
                Window::LossyFrequent { support, error, key: self.key()? }
            }
            "cron" => Window::Cron(schedule(self.text("a cron expression")?, self.scope.zone())?),
            "hopping" => self.hopping()?,
            "expression" => Window::Expression(self.condition()?),
            "expressionBatch" => {
                let condition = self.condition()?;
                Window::ExpressionBatch { condition, includes_trigger: self.flag(), streaming: self.flag() }
            }
            _ => self.unique(name.trim_start_matches("unique:"))?,
        })
    }

    fn unique(&mut self, name: &str) -> Result<Window> {
        let count = if matches!(name, "ever" | "first") { self.rest.len() } else { 1 };
        let key = (0..count).map(|_| self.key_part()).collect::<Result<_>>()?;
        let limit = match name {
            "ever" | "first" => None,
            "length" => Some(Window::Length(self.length(1)?)),
            "time" | "deduplicate" => Some(Window::Time(self.time(1)?)),
            "lengthBatch" | "firstLengthBatch" => {
                Some(Window::LengthBatch { length: self.length(1)?, streaming: false })
            }
            "timeBatch" | "firstTimeBatch" => Some(self.time_batch(false)?),
            _ => Some(self.external_time_batch()?),
        };
        let expires = name != "deduplicate";
        Ok(Window::Unique(Box::new(Unique {
            key,
            keeps_first: name.starts_with("first") || !expires,
            limit,
            expires,
        })))
    }

    fn key_part(&mut self) -> Result<Expr> {
        let argument = self.next()?;
        let (key, _) = self.scope.check(argument)?;
        if key.columns().is_empty() || !key.is_pure() || key.any(&mut |it| matches!(it, Expr::Stamp(..))) {
            return Err(Problem::at(argument.span, "expected a key that follows from the attributes"));
        }
        Ok(key)
    }

    /// Takes the last argument if it is a string. Without one, it is the app's zone.
    fn zone(&mut self) -> Result<Option<Zone>> {
        match self.rest.split_last().and_then(|(last, rest)| Some((last.constant_text()?, last.span, rest))) {
            Some((name, span, rest)) => {
                self.rest = rest;
                annotation::zone(name, span).map(Some)
            }
            None => Ok(self.scope.zone().cloned()),
        }
    }

    fn time_batch(&mut self, may_stream: bool) -> Result<Window> {
        let (period, zone) = (self.time(1)?, self.zone()?);
        Ok(Window::TimeBatch {
            period,
            start: self.constant(Datum::as_i64),
            streaming: may_stream && self.flag(),
            zone,
        })
    }

    fn hopping(&mut self) -> Result<Window> {
        let span = self.time(1)?;
        let fits =
            |hop: &Datum| hop.as_i64().filter(|&hop| (1..=span).contains(&hop) && span / hop <= MAX_HOPS);
        let hop =
            self.required(&format!("a hop that fits into the window from 1 to {MAX_HOPS} times"), fits)?;
        Ok(Window::Hopping { span, hop, zone: self.zone()? })
    }

    fn external_time_batch(&mut self) -> Result<Window> {
        let (time, period, zone) = (self.timestamp()?, self.time(1)?, self.zone()?);
        let start = match self.constant(Datum::as_i64) {
            Some(start) => Some(Expr::Constant(Datum::Long(start))),
            None => self.optional(Self::timestamp)?,
        };
        let timeout = self.optional(|rest| rest.time(0))?.filter(|&timeout| timeout > 0);
        Ok(Window::ExternalTimeBatch { time, period, start, timeout, stamps_end: self.flag(), zone })
    }

    fn sort(&mut self) -> Result<Window> {
        let length = self.length(1)?;
        let mut keys = Vec::new();
        while let Some(key) = self.optional(Self::attribute)? {
            let is_descending = |order: &Datum| match order.as_str()?.to_lowercase().as_str() {
                "asc" => Some(false),
                "desc" => Some(true),
                _ => None,
            };
            keys.push((key, self.constant(is_descending).unwrap_or(false)));
        }
        Ok(Window::Sort { length, keys })
    }

    fn session(&mut self) -> Result<Window> {
        let gap = self.time(1)?;
        let has_key = self.rest.first().is_some_and(|next| next.constant().is_none());
        let key = has_key.then(|| self.attribute()).transpose()?;
        let is_allowed = |latency: &Datum| latency.as_i64().filter(|latency| (0..=gap).contains(latency));
        let latency = self.optional(|rest| rest.required("a latency no longer than the gap", is_allowed))?;
        Ok(Window::Session { gap, key, latency: latency.unwrap_or(0) })
    }

    /// A condition in a string, which can name the window's `first` and `last` rows and aggregate over it.
    fn condition(&mut self) -> Result<Condition> {
        let (text, span) = self.text("a condition in quotes")?;
        let quote_length = (span.end - span.start - text.len() as u32) / 2;
        let parsed = Parser::new(text, span.start + quote_length).lone_expression()?;
        let row = self.scope.slots[0].clone();
        let end = |alias, index| Slot { alias: Some(alias), index, is_implicit: false, ..row.clone() };
        let mut scope = Scope::of(vec![row.clone(), end("first", 1), end("last", 2)]);
        scope.aggregates = Some(Vec::new());
        let test = scope.condition(&parsed)?;
        Ok(Condition { test, aggregates: scope.aggregates.unwrap_or_default().into() })
    }

    /// The attributes that are left, or else all of the stream's.
    fn key(&mut self) -> Result<Vec<Expr>> {
        let slot = &self.scope.slots[0];
        match self.rest.len() {
            0 => Ok((0..slot.relation.schema.attributes.len()).map(|column| slot.field(column).0).collect()),
            count => (0..count).map(|_| self.attribute()).collect(),
        }
    }

    fn next(&mut self) -> Result<&'c ast::Expr<'a>> {
        self.rest.split_off_first().ok_or_else(|| Problem::at(self.call, "this window needs more arguments"))
    }

    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (!self.rest.is_empty()).then(|| read(self)).transpose()
    }

    /// Takes the next argument only if it is a constant that `read` accepts.
    fn constant<T>(&mut self, read: impl FnOnce(&'c Datum) -> Option<T>) -> Option<T> {
        let value = read(self.rest.first()?.constant()?)?;
        self.rest = &self.rest[1..];
        Some(value)
    }

    fn required<T>(&mut self, what: &str, read: impl FnOnce(&'c Datum) -> Option<T>) -> Result<T> {
        let argument = self.next()?;
        argument
            .constant()
            .and_then(read)
            .ok_or_else(|| Problem::at(argument.span, format!("expected {what}")))
    }

    fn flag(&mut self) -> bool {
        self.constant(Datum::as_bool).unwrap_or(false)
    }

    fn length(&mut self, least: usize) -> Result<usize> {
        let read = |length: &Datum| usize::try_from(length.as_i64()?).ok().filter(|&length| length >= least);
        self.required(
            if least == 0 { "a whole number of events" } else { "a number of events, from 1" },
            read,
        )
    }

    fn time(&mut self, least: i64) -> Result<i64> {
        let what = if least == 0 { "a time, such as `5 sec`" } else { "a time above zero, such as `5 sec`" };
        self.required(what, |time| time.as_i64().filter(|&time| time >= least))
    }

    fn fraction(&mut self) -> Result<f64> {
        self.required("a fraction above 0, up to 1", |value| value.as_f64().filter(|&v| v > 0.0 && v <= 1.0))
    }

    fn text(&mut self, what: &str) -> Result<(&'c str, Span)> {
        let span = self.rest.first().map_or(self.call, |next| next.span);
        Ok((self.required(what, Datum::as_str)?, span))
    }

    fn attribute(&mut self) -> Result<Expr> {
        self.attribute_of("an attribute", |_| true)
    }

    fn timestamp(&mut self) -> Result<Expr> {
        self.attribute_of("an attribute of type long", |ty| ty == Type::Long)
    }

    fn attribute_of(&mut self, what: &str, fits: fn(Type) -> bool) -> Result<Expr> {
        let argument = self.next()?;
        match self.scope.of_type(argument, what, fits)? {
            (field @ Expr::Field(_), _) => Ok(field),
            _ => Err(Problem::at(argument.span, format!("expected {what}"))),
        }
    }
}
