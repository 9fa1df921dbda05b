//! `session`.

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::Timestamp;

use super::Contents;
use crate::reference::expr::World;
use crate::reference::{Row, Signal, time_of};

pub struct Sessions {
    gap: i64,
    key: Option<Expr>,
    latency: i64,
    /// In the order in which they were opened.
    open: Vec<Session>,
}

struct Session {
    key: Datum,
    /// It expires `latency` after this.
    end: Timestamp,
    rows: Vec<Row>,
}

impl Sessions {
    pub fn new(gap: i64, key: Option<Expr>, latency: i64) -> Self {
        Self { gap, key, latency, open: Vec::new() }
    }
}

impl Contents for Sessions {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        let key = self.key.as_ref().map(|key| world.value(key, &row)).unwrap_or_default();
        let (time, end) = (world.now.min(time_of(&row)), world.now + self.gap);
        match self.open.iter_mut().rfind(|session| session.key == key).filter(|newest| time < newest.end) {
            Some(session) => {
                session.end = end;
                session.rows.push(row.clone());
            }
            None => self.open.push(Session { key, end, rows: vec![row.clone()] }),
        }
        out.push(Signal::Current(row));
    }

    fn rows(&self) -> Vec<Row> {
        let mut sessions: Vec<_> = self.open.iter().collect();
        sessions.sort_by_key(|session| session.end);
        sessions.into_iter().flat_map(|session| session.rows.clone()).collect()
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.open.iter().map(|session| session.end + self.latency).min()
    }

    fn fire(&mut self, now: Timestamp, out: &mut Vec<Signal>) {
        let over = self.open.extract_if(.., |session| session.end + self.latency <= now);
        out.extend(
            over.flat_map(|session| session.rows).map(|row| Signal::Expired(row.clone(), time_of(&row))),
        );
    }
}
