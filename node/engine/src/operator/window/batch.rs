//! Windows that hold rows back and release them together. A batch expires when the next is released.

use dunlin_plan::{Window, Windowed};
use dunlin_protocol::Timestamp;

use super::queue_of;
use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::{Kind, Queue, Row, Sink, time_of};
use crate::state;

#[derive(Debug)]
pub(crate) struct Batch {
    pub held: Queue,
    /// The rows that have been passed on and have yet to expire, if anyone will look at them.
    pub released: Queue,
    keeps_released: bool,
    expires: bool,
    progress: Progress,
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
            Window::TimeBatch { period, start, .. } => {
                let past = now - i64::from(is_before_timers && self.end.is_some());
                if self.end.is_none_or(|end| end <= past) {
                    self.end = Some(next_boundary(self.end.or(start).unwrap_or(now), period, past));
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
            Window::TimeBatch { period, .. } => Some(now.saturating_add(*period)),
            Window::Cron(schedule) => schedule.next_after(now),
            _ => None,
        };
    }
}

/// The first time after `now` that is a whole number of periods from `anchor`.
pub(crate) fn next_boundary(anchor: Timestamp, period: i64, now: Timestamp) -> Timestamp {
    let into_period = (i128::from(now) - i128::from(anchor)).rem_euclid(period.into()) as i64;
    now.saturating_add(period - into_period)
}

impl Batch {
    pub fn new(plan: &Windowed, index: Option<u16>) -> Self {
        let (keeps_released, expires) = (plan.expires || plan.is_joined, plan.expires);
        let (held, released) = (Queue::default(), Queue::indexed_by(index));
        Self { held, released, keeps_released, expires, progress: Progress::default() }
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
        let room = self.progress.admit(window, now, env.is_before_timers);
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
                self.add(row, false, out);
                if room == 1 {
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
        self.progress.renew(window, now);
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
