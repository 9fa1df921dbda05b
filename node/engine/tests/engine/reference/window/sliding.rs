//! Windows that rows leave one by one. In one that goes by time, a row takes the time at which it entered.

use dunlin_plan::Window;
use dunlin_protocol::Timestamp;

use super::{Contents, satisfies};
use crate::reference::expr::{World, sort_order};
use crate::reference::{Row, Signal, stamped, time_of};

pub struct Sliding {
    window: Window,
    rows: Vec<Row>,
}

impl Sliding {
    pub fn new(window: Window) -> Self {
        Self { window, rows: Vec::new() }
    }
}

impl Contents for Sliding {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        let now = world.now;
        self.fire(now, out);
        let rows = &mut self.rows;
        match self.window {
            Window::Delay(_) => return rows.push(stamped(&row, now)),
            Window::Length(0) => {
                return out.extend([Signal::Current(row.clone()), Signal::Expired(row, now), Signal::Reset]);
            }
            Window::Length(length) | Window::TimeLength { length, .. } => {
                if rows.len() == length {
                    out.push(Signal::Expired(rows.remove(0), now));
                }
                rows.push(if self.window.has_timers() { stamped(&row, now) } else { row.clone() });
            }
            Window::Time(_) => rows.push(stamped(&row, now)),
            Window::ExternalTime { ref time, span } => {
                let Some(time) = world.value(time, &row).as_i64() else { return };
                while rows.first().is_some_and(|oldest| time_of(oldest).saturating_add(span) <= time) {
                    out.push(Signal::Expired(rows.remove(0), time));
                }
                rows.push(stamped(&row, time));
            }
            Window::Expression(ref condition) => {
                rows.push(row.clone());
                while !satisfies(condition, rows, world) {
                    let oldest = Signal::Expired(rows.remove(0), now);
                    if rows.is_empty() {
                        return out.extend([Signal::Current(row), oldest]);
                    }
                    out.push(oldest);
                }
            }
            Window::Sort { length, ref keys } => {
                rows.push(row.clone());
                rows.sort_by(|one, other| {
                    let of_both = |(key, descends): &(_, _)| {
                        (world.value(key, one), world.value(key, other), *descends)
                    };
                    sort_order(keys.iter().map(of_both))
                });
                out.push(Signal::Current(row));
                return out
                    .extend(rows.drain(length.min(rows.len())..).map(|last| Signal::Expired(last, now)));
            }
            _ => unreachable!("it is no sliding window"),
        }
        out.push(Signal::Current(row));
    }

    fn rows(&self) -> Vec<Row> {
        self.rows.clone()
    }

    fn deadline(&self) -> Option<Timestamp> {
        let (Window::Time(span) | Window::Delay(span) | Window::TimeLength { span, .. }) = self.window else {
            return None;
        };
        self.rows.first().map(|oldest| time_of(oldest) + span)
    }

    fn fire(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            let oldest = self.rows.remove(0);
            out.push(match self.window {
                Window::Delay(_) => Signal::Delayed(oldest, now),
                _ => Signal::Expired(oldest, now),
            });
        }
    }
}
