//! `frequent` (Misra and Gries) and `lossyFrequent` (Manku and Motwani). Each keeps a key's latest row.

use dunlin_plan::Window;

use crate::eval::Env;
use crate::rows::OrderedMap;
use crate::rows::{Key, Kind, Row, Sink, time_of};
use crate::state::Counter;

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub counters: OrderedMap<Key, Counter>,
    pub total: u64,
}

impl Counters {
    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        match *window {
            Window::Frequent { count, ref key } => {
                let key = env.scope(&[row], time_of(row)).key(key);
                if self.counters.len() >= count && !self.counters.contains_key(&key) {
                    self.counters.values_mut().for_each(|counter| counter.count -= 1);
                    self.expire(0, env, out);
                    if self.counters.len() >= count {
                        return;
                    }
                }
                self.count(key, row, 0);
                out.current(row);
            }
            Window::LossyFrequent { support, error, ref key } => {
                self.total += 1;
                let width = (1.0 / error).ceil() as u64;
                let bucket = self.total.div_ceil(width);
                let count = self.count(env.scope(&[row], time_of(row)).key(key), row, bucket - 1);
                if count as f64 >= (support - error) * self.total as f64 {
                    out.current(row);
                }
                if self.total.is_multiple_of(width) {
                    self.expire(bucket, env, out);
                }
            }
            _ => {}
        }
    }

    fn count(&mut self, key: Key, row: &Row, missed: u64) -> u64 {
        let counter = self.counters.entry(key).or_insert(Counter { row: Box::default(), count: 0, missed });
        counter.row = row.into();
        counter.count += 1;
        counter.count
    }

    /// Lets go of the keys that have come at most `most` times.
    fn expire(&mut self, most: u64, env: &Env<'_>, out: &mut impl Sink) {
        env.meter.work(self.counters.len());
        self.counters.retain(|_, counter| {
            let stays = counter.count + counter.missed > most;
            if !stays {
                out.row(Kind::Expired, &counter.row, env.now);
            }
            stays
        });
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.counters.values().map(|counter| &*counter.row)
    }
}
