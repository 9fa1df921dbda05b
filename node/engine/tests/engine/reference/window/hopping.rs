//! `hopping`. It keeps every row, and looks through all of them at each hop.

use dunlin_plan::Zone;
use dunlin_protocol::Timestamp;

use super::Contents;
use crate::reference::expr::World;
use crate::reference::{Row, Signal, period_end};

pub struct Hopping {
    span: i64,
    hop: i64,
    zone: Option<Zone>,
    expires: bool,
    /// Each with the time at which it entered.
    all: Vec<(Timestamp, Row)>,
    released: Vec<Row>,
    next: Option<Timestamp>,
}

impl Hopping {
    pub fn new((span, hop, zone): (i64, i64, Option<Zone>), expires: bool) -> Self {
        Self { span, hop, zone, expires, all: Vec::new(), released: Vec::new(), next: None }
    }

    fn hop_after(&self, now: Timestamp) -> Timestamp {
        period_end(0, (self.hop, None), &self.zone, now)
    }
}

impl Contents for Hopping {
    fn insert(&mut self, row: Row, world: World<'_>, _out: &mut Vec<Signal>) {
        self.next = self.next.or(Some(self.hop_after(world.now)));
        self.all.push((world.now, row));
    }

    fn rows(&self) -> Vec<Row> {
        self.released.clone()
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.next
    }

    fn fire(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        let batch = self.all.iter().filter(|(entered, _)| (now - self.span..now).contains(entered));
        let previous = std::mem::replace(&mut self.released, batch.map(|(_, row)| row.clone()).collect());
        out.extend(previous.into_iter().filter(|_| self.expires).map(|row| Signal::Expired(row, now)));
        out.extend((!self.released.is_empty()).then_some(Signal::Reset));
        out.extend(self.released.iter().cloned().map(Signal::Current));
        self.next = Some(self.hop_after(now));
    }
}
