//! Windows that release their rows together. A batch expires when the next is released.

use std::mem::take;

use dunlin_plan::{Datum, Expr, Unique, Window, Windowed};
use dunlin_protocol::Timestamp;

use super::unique::key_of;
use super::{Contents, satisfies};
use crate::reference::expr::World;
use crate::reference::{Row, Signal, next_boundary, period_end, stamped};

pub struct Batch {
    window: Window,
    unique: Option<Unique>,
    expires: bool,
    /// The batch that is filling. A streaming window has passed these on already.
    filling: Vec<Row>,
    /// The rows that have been passed on, and have yet to expire.
    released: Vec<Row>,
    /// When the batch ends on the clock, or times out.
    end: Option<Timestamp>,
    /// For `externalTimeBatch`, in the rows' own time: when the batch ends, and the latest time so far.
    external_end: Option<Timestamp>,
    external_now: Timestamp,
    /// The rows of this batch that a timeout has released. They are released again with any that follow.
    early: Vec<Row>,
    /// In a unique window: each row that has ever come, with its key.
    keys: Vec<(Row, Vec<Datum>)>,
}

impl Batch {
    pub fn new(window: Window, plan: &Windowed) -> Self {
        let (filling, released, end, external_end, early) = Default::default();
        let (expires, external_now) = (plan.expires, Timestamp::MIN);
        let unique = if let Window::Unique(unique) = &window { Some((**unique).clone()) } else { None };
        Self {
            window: window.timing().clone(),
            unique,
            keys: Vec::new(),
            expires,
            filling,
            released,
            end,
            external_end,
            external_now,
            early,
        }
    }

    fn is_streaming(&self) -> bool {
        matches!(
            self.window,
            Window::LengthBatch { streaming: true, .. }
                | Window::TimeBatch { streaming: true, .. }
                | Window::ExpressionBatch { streaming: true, .. }
        )
    }

    fn add(&mut self, row: Row, out: &mut Vec<Signal>) {
        if self.is_streaming() {
            self.released.push(row.clone());
            out.push(Signal::Current(row.clone()));
        }
        let key = |row: &Row| self.keys.iter().rfind(|(known, _)| known == row).map(|(_, key)| key);
        match (&self.unique, self.filling.iter().position(|held| key(held) == key(&row))) {
            (Some(unique), Some(_)) if unique.keeps_first => {}
            (Some(_), Some(place)) => self.filling[place] = row,
            _ => self.filling.push(row),
        }
    }

    fn note_key(&mut self, row: &Row, world: World<'_>) {
        self.keys.extend(self.unique.iter().map(|unique| (row.clone(), key_of(unique, row, world))));
    }

    fn close(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        let (previous, batch) = (take(&mut self.released), take(&mut self.filling));
        out.extend(previous.into_iter().filter(|_| self.expires).map(|row| Signal::Expired(row, now)));
        out.extend((!batch.is_empty()).then_some(Signal::Reset));
        if !self.is_streaming() {
            out.extend(batch.iter().cloned().map(Signal::Current));
            self.released = batch;
        }
    }

    fn close_external(&mut self, out: &mut Vec<Signal>) {
        if !self.filling.is_empty() {
            let late = take(&mut self.filling);
            self.early.clone().into_iter().chain(late).for_each(|row| self.add(row, out));
            self.close(self.external_now, out);
            out.push(Signal::End);
        }
    }

    fn insert_external(&mut self, mut row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        let Window::ExternalTimeBatch { time: clock, period, start, timeout, stamps_end, zone } =
            self.window.clone()
        else {
            unreachable!("it goes by the rows' time")
        };
        let Some(time) = world.value(&clock, &row).as_i64() else { return };
        self.external_now = self.external_now.max(time);
        if self.external_end.is_none_or(|end| end <= time) {
            let start = start.and_then(|start| world.value(&start, &row).as_i64());
            let anchor = self.external_end.or(start).unwrap_or(time);
            self.external_end = Some(period_end(anchor, (period, start), &zone, self.external_now));
            self.close_external(out);
            self.early.clear();
            self.end = timeout.map(|timeout| world.now + timeout);
        } else if let Some((end, timeout)) = self.end.zip(timeout).filter(|(end, _)| *end <= world.now) {
            self.end = Some(next_boundary(end, timeout, world.now));
        }
        if let (Expr::Field(field), Some(end), true) = (clock, self.external_end, stamps_end) {
            row[usize::from(field.column)] = Datum::Long(end);
        }
        self.note_key(&row, world);
        self.add(row, out);
    }
}

impl Contents for Batch {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        let now = world.now;
        self.note_key(&row, world);
        match self.window {
            Window::LengthBatch { length: 0, .. } => {
                out.extend([
                    Signal::Current(row.clone()),
                    Signal::Expired(row, now),
                    Signal::Reset,
                    Signal::End,
                ]);
            }
            Window::LengthBatch { length, streaming: true } => {
                if self.filling.len() == length {
                    self.close(now, out);
                }
                self.add(row, out);
                out.push(Signal::End);
            }
            Window::LengthBatch { length, streaming: false } | Window::Batch(Some(length)) => {
                self.add(row, out);
                if self.filling.len() == length {
                    self.close(now, out);
                    out.push(Signal::End);
                }
            }
            Window::Batch(None) => self.add(row, out),
            Window::TimeBatch { period, start, ref zone, .. } => {
                self.end.get_or_insert(period_end(start.unwrap_or(now), (period, start), zone, now));
                self.add(row, out);
            }
            Window::Cron(ref schedule) => {
                self.end = if self.filling.is_empty() { schedule.next_after(now) } else { self.end };
                self.add(row, out);
            }
            Window::ExternalTimeBatch { .. } => self.insert_external(row, world, out),
            Window::ExpressionBatch { ref condition, includes_trigger, .. } => {
                if satisfies(condition, &[&self.filling[..], std::slice::from_ref(&row)].concat(), world) {
                    return self.add(row, out);
                }
                if includes_trigger {
                    self.add(row.clone(), out);
                }
                self.filling.iter_mut().for_each(|held| *held = stamped(held, now));
                self.close(now, out);
                out.push(Signal::End);
                if !includes_trigger {
                    self.add(row, out);
                }
            }
            _ => unreachable!("it is no batch window"),
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.released.clone()
    }

    fn end_chunk(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        if matches!(self.window, Window::Batch(_)) && !self.filling.is_empty() {
            self.close(now, out);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.end.filter(|_| self.external_end.is_none() || !self.filling.is_empty())
    }

    fn fire(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        self.end = match self.window {
            Window::TimeBatch { period, start, ref zone, .. } => {
                Some(period_end(now, (period, start), zone, now))
            }
            Window::Cron(ref schedule) => schedule.next_after(now),
            Window::ExternalTimeBatch { timeout, .. } => {
                let fresh = self.filling.clone();
                self.close_external(out);
                self.early.extend(fresh);
                self.end = timeout.map(|timeout| now + timeout);
                return;
            }
            _ => unreachable!("it has no timers"),
        };
        self.close(now, out);
    }
}
