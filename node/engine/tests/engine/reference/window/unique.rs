//! The `unique:` windows that rows leave one by one.

use dunlin_plan::{Datum, Unique, Window};
use dunlin_protocol::Timestamp;

use super::Contents;
use crate::reference::expr::World;
use crate::reference::{Row, Signal, stamped, time_of};

pub struct UniqueRows {
    pub plan: Unique,
    pub rows: Vec<Row>,
}

pub fn key_of(plan: &Unique, row: &[Datum], world: World<'_>) -> Vec<Datum> {
    world.scope(&[row], time_of(row)).values(&plan.key)
}

impl UniqueRows {
    fn expire(&mut self, place: usize, now: Timestamp, out: &mut Vec<Signal>) {
        let row = self.rows.remove(place);
        out.extend(self.plan.expires.then_some(Signal::Expired(row, now)));
    }
}

impl Contents for UniqueRows {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        if world.is_before_timers {
            self.fire(world.now, out);
        }
        let key = key_of(&self.plan, &row, world);
        match self.rows.iter().position(|other| key_of(&self.plan, other, world) == key) {
            Some(_) if self.plan.keeps_first => return,
            Some(place) => self.expire(place, world.now, out),
            None if matches!(self.plan.limit, Some(Window::Length(most)) if most == self.rows.len()) => {
                self.expire(0, world.now, out)
            }
            None => {}
        }
        let is_timed = matches!(self.plan.limit, Some(Window::Time(_)));
        self.rows.push(if is_timed { stamped(&row, world.now) } else { row.clone() });
        out.push(Signal::Current(row));
    }

    fn rows(&self) -> Vec<Row> {
        self.rows.clone()
    }

    fn deadline(&self) -> Option<Timestamp> {
        let Some(Window::Time(span)) = self.plan.limit else { return None };
        self.rows.first().map(|oldest| time_of(oldest) + span)
    }

    fn fire(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            self.expire(0, now, out);
        }
    }
}
