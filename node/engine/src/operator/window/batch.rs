//! Windows that hold rows back and release them together. A batch expires when the next is released.

use dunlin_plan::{Window, Windowed, Zone, next_boundary};
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;

use super::queue_of;
use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::{Key, Kind, Queue, Row, Sink, time_of};
use crate::state;

#[derive(Debug)]
pub(crate) struct Batch {
    pub held: Queue,
    /// The rows that have been passed on and have yet to expire, if anyone will look at them.
    pub released: Queue,
    keeps_released: bool,
    expires: bool,
    progress: Progress,
    /// In a unique window: where each key is among the held rows. It is out of date unless it has as many.
    places: HashMap<Key, usize>,
}

/// How far a batch has got. This says when batches end, whatever is kept of their rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The rows in this batch.
    pub count: usize,
    /// When this batch ends. It stays while the window is empty, since later batches line up with it.
    pub end: Option<Timestamp>,
}

impl Progress {
    /// Comes before a row that enters at `now`. Returns how many rows the batch has room for, that one included.
    #[inline]
    pub fn admit(&mut self, window: &Window, now: Timestamp, is_before_timers: bool) -> usize {
        match *window {
            Window::LengthBatch { length, .. } | Window::Batch(Some(length)) => {
                return length.saturating_sub(self.count);
            }
            Window::TimeBatch { period, start, ref zone, .. } => {
                let past = now - i64::from(is_before_timers && self.end.is_some());
                if self.end.is_none_or(|end| end <= past) {
                    self.end = Some(period_end(
                        (period, start, zone.as_ref()),
                        self.end.or(start).or(Some(now)),
                        past,
                    ));
                }
            }
            Window::Cron(ref schedule) if self.count == 0 => self.end = schedule.next_after(now),
            _ => {}
        }
        usize::MAX
    }

    /// Follows the timer of a batch that has ended at `now`.
    pub fn renew(&mut self, window: &Window, now: Timestamp) {
        self.end = match window {
            Window::TimeBatch { period, start, zone, .. } => {
                Some(period_end((*period, *start, zone.as_ref()), Some(now), now))
            }
            Window::Cron(schedule) => schedule.next_after(now),
            _ => None,
        };
    }
}

/// The end of the period that `now` is in. Without a zone, periods line up with `anchor`, or else begin now.
pub(super) fn period_end(
    (period, start, zone): (i64, Option<i64>, Option<&Zone>),
    anchor: Option<Timestamp>,
    now: Timestamp,
) -> Timestamp {
    match zone {
        Some(zone) => zone.next_boundary(start, period, now),
        None => next_boundary(anchor.or(start).unwrap_or(now), period, now),
    }
}

impl Batch {
    pub fn new(plan: &Windowed, index: Option<u16>) -> Self {
        let (keeps_released, expires) = (plan.expires || plan.is_joined, plan.expires);
        let (held, released) = (Queue::default(), Queue::indexed_by(index));
        Self {
            held,
            released,
            keeps_released,
            expires,
            progress: Progress::default(),
            places: HashMap::new(),
        }
    }

    pub fn add(&mut self, row: &Row, is_streaming: bool, out: &mut impl Sink) {
        self.progress.count += 1;
        if !is_streaming {
            return self.held.push(row, time_of(row));
        }
        if self.keeps_released {
            self.released.push(row, time_of(row));
        }
        out.current(row);
    }

    /// Holds a row back. Returns false if the window is unique, and already has the row's key.
    #[inline]
    pub fn hold(&mut self, window: &Window, row: &Row, env: &Env<'_>) -> bool {
        if let Window::Unique(unique) = window {
            let key_of = |row: &Row| env.scope(&[row], time_of(row)).key(&unique.key);
            if self.places.len() != self.held.len() {
                self.places = self.held.rows().map(key_of).zip(0..).collect();
            }
            let place = *self.places.entry(key_of(row)).or_insert(self.held.len());
            if place < self.held.len() {
                if !unique.keeps_first {
                    self.held.replace(place, row);
                }
                return false;
            }
        }
        self.progress.count += 1;
        self.held.push(row, time_of(row));
        true
    }

    /// Lets the last batch expire, and releases this one.
    pub fn close(&mut self, now: Timestamp, out: &mut impl Sink) {
        if self.expires {
            self.released.rows().for_each(|row| out.row(Kind::Expired, row, now));
        }
        self.released.clear();
        if std::mem::take(&mut self.progress.count) > 0 {
            out.reset();
        }
        for row in self.held.rows() {
            out.current(row);
            if self.keeps_released {
                self.released.push(row, time_of(row));
            }
        }
        self.held.clear();
    }

    pub fn close_chunk(&mut self, now: Timestamp, out: &mut impl Sink) {
        if self.progress.count > 0 {
            self.close(now, out);
        }
    }

    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        let now = env.now;
        let room = self.progress.admit(window.timing(), now, env.is_before_timers);
        match *window {
            Window::LengthBatch { length: 0, .. } => {
                out.current(row);
                out.row(Kind::Expired, row, now);
                out.reset();
                out.end();
            }
            Window::LengthBatch { streaming: true, .. } => {
                if room == 0 {
                    self.close(now, out);
                }
                self.add(row, true, out);
                out.end();
            }
            Window::TimeBatch { streaming, .. } => self.add(row, streaming, out),
            _ => {
                if self.hold(window, row, env) && room == 1 {
                    self.close(now, out);
                    out.end();
                }
            }
        }
    }

    #[inline]
    pub fn deadline(&self) -> Timestamp {
        self.progress.end.filter(|_| self.progress.count > 0 || !self.released.is_empty()).unwrap_or(NEVER)
    }

    pub fn fire(&mut self, window: &Window, now: Timestamp, out: &mut impl Sink) {
        self.close(now, out);
        self.progress.renew(window.timing(), now);
    }

    pub fn save(&self) -> Box<state::Batch> {
        let (held, released) = (self.held.rows().collect(), self.released.rows().collect());
        Box::new(state::Batch { held, released, count: self.progress.count, end: self.progress.end })
    }

    pub fn load(&mut self, saved: &state::Batch) {
        queue_of(&saved.held, &mut self.held);
        queue_of(&saved.released, &mut self.released);
        self.progress = Progress { count: saved.count, end: saved.end };
    }

    pub fn is_idle(&self) -> bool {
        self.progress.count == 0 && self.released.is_empty() && self.progress.end.is_none()
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.held.size_bytes() + self.released.size_bytes()
    }
}
