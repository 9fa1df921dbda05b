//! `session`: the rows of a key expire together, once none has come for a gap.

use std::collections::BTreeMap;

use dunlin_plan::{Datum, Window};
use dunlin_protocol::Timestamp;

use super::queue_of;
use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::OrderedMap;
use crate::rows::{Kind, Queue, Row, Sink, time_of};
use crate::state::Session;

/// When a session expires, and its number.
type Place = (Timestamp, u64);

#[derive(Debug, Default)]
pub(crate) struct Sessions {
    sessions: BTreeMap<Place, (Datum, Queue)>,
    /// Each key's newest session.
    newest: OrderedMap<Datum, Place>,
    opened: u64,
}

impl Sessions {
    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        let &Window::Session { gap, ref key, latency } = window else { return };
        let key = key.as_ref().map(|key| env.value(key, row)).unwrap_or_default();
        // During its latency, a session takes only rows that are stamped before its end.
        let takes = |&&(expiry, _): &&Place| env.now.min(time_of(row)) < expiry.saturating_sub(latency);
        let open = self.newest.get(&key).filter(takes).and_then(|place| self.sessions.remove_entry(place));
        let ((_, number), mut session) = open.unwrap_or_else(|| {
            self.opened += 1;
            env.meter.store(256);
            ((0, self.opened), (key.clone(), Queue::default()))
        });
        let place = (env.now.saturating_add(gap).saturating_add(latency), number);
        session.1.push(row, time_of(row));
        self.sessions.insert(place, session);
        self.newest.insert(key, place);
        out.current(row);
    }

    pub fn deadline(&self) -> Timestamp {
        self.sessions.first_key_value().map_or(NEVER, |((expiry, _), _)| *expiry)
    }

    pub fn fire(&mut self, now: Timestamp, out: &mut impl Sink) {
        while let Some(due) = self.sessions.first_entry().filter(|session| session.key().0 <= now) {
            let (place, (key, rows)) = due.remove_entry();
            if self.newest.get(&key) == Some(&place) {
                self.newest.swap_remove(&key);
            }
            rows.rows().for_each(|row| out.row(Kind::Expired, row, time_of(row)));
        }
    }

    pub fn save(&self) -> Vec<Session> {
        let mut sessions: Vec<_> = self.sessions.iter().collect();
        sessions.sort_unstable_by_key(|((_, number), _)| *number);
        let save = |(place, (key, rows)): (&Place, &(Datum, Queue))| {
            let is_newest = self.newest.get(key) == Some(place);
            Session { key: key.clone(), expiry: place.0, is_newest, rows: rows.rows().collect() }
        };
        sessions.into_iter().map(save).collect()
    }

    pub fn load(&mut self, saved: &[Session]) {
        for Session { key, expiry, is_newest, rows } in saved {
            self.opened += 1;
            let place = (*expiry, self.opened);
            queue_of(rows, &mut self.sessions.entry(place).or_insert((key.clone(), Queue::default())).1);
            self.newest.extend(is_newest.then(|| (key.clone(), place)));
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sessions.values().flat_map(|(_, rows)| rows.rows())
    }

    pub fn size_bytes(&self) -> usize {
        self.sessions.values().map(|(key, rows)| 128 + 2 * key.size_bytes() + rows.size_bytes()).sum()
    }
}
