//! `frequent` and `lossyFrequent`.

use dunlin_plan::{Datum, Window};
use dunlin_protocol::Timestamp;

use super::Contents;
use crate::reference::expr::World;
use crate::reference::{Row, Signal, time_of};

pub struct Frequent {
    window: Window,
    counters: Vec<Counter>,
    total: u64,
}

struct Counter {
    key: Vec<Datum>,
    latest: Row,
    count: u64,
    /// How often its key may have come before it was counted.
    missed: u64,
}

impl Frequent {
    pub fn new(window: Window) -> Self {
        Self { window, counters: Vec::new(), total: 0 }
    }

    /// Returns the key's new count.
    fn count(&mut self, key: Vec<Datum>, row: &Row, missed: u64) -> u64 {
        let Some(counter) = self.counters.iter_mut().find(|counter| counter.key == key) else {
            self.counters.push(Counter { key, latest: row.clone(), count: 1, missed });
            return 1;
        };
        (counter.latest, counter.count) = (row.clone(), counter.count + 1);
        counter.count
    }

    fn drop_rare(&mut self, most: u64, now: Timestamp, out: &mut Vec<Signal>) {
        let rare = self.counters.extract_if(.., |counter| counter.count + counter.missed <= most);
        out.extend(rare.map(|counter| Signal::Expired(counter.latest, now)));
    }
}

impl Contents for Frequent {
    fn insert(&mut self, row: Row, world: World<'_>, out: &mut Vec<Signal>) {
        let (Window::Frequent { key, .. } | Window::LossyFrequent { key, .. }) = &self.window else {
            unreachable!("it counts keys")
        };
        let key = world.scope(&[&row], time_of(&row)).values(key);
        self.total += 1;
        if let Window::Frequent { count, .. } = self.window {
            let has_room =
                |all: &[Counter]| all.len() < count || all.iter().any(|counter| counter.key == key);
            if !has_room(&self.counters) {
                self.counters.iter_mut().for_each(|counter| counter.count -= 1);
                self.drop_rare(0, world.now, out);
            }
            if has_room(&self.counters) {
                self.count(key, &row, 0);
                out.push(Signal::Current(row));
            }
        } else if let Window::LossyFrequent { support, error, .. } = self.window {
            let width = (1.0 / error).ceil() as u64;
            let bucket = self.total.div_ceil(width);
            if self.count(key, &row, bucket - 1) as f64 >= (support - error) * self.total as f64 {
                out.push(Signal::Current(row));
            }
            if self.total.is_multiple_of(width) {
                self.drop_rare(bucket, world.now, out);
            }
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.counters.iter().map(|counter| counter.latest.clone()).collect()
    }
}
