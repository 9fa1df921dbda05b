//! The `unique:` windows that rows leave one by one. With a limit in time, a row is kept with the time at which it entered.

use std::collections::BTreeMap;

use dunlin_plan::{Datum, Expr, Extent, Unique, Window};
use dunlin_protocol::Timestamp;
use hashbrown::HashMap;

use crate::eval::Env;
use crate::rows::{Key, Kind, NEVER, Row, Sink, set_time, size_of_cells, time_of};

#[derive(Debug, Default)]
pub(crate) struct UniqueRows {
    /// In the order of their coming.
    rows: BTreeMap<u64, (Key, Box<Row>)>,
    numbers: HashMap<Key, u64>,
    /// The column that is all of the key, by which a join can look rows up.
    pub key_column: Option<u16>,
}

fn extent(plan: &Unique) -> Extent {
    plan.limit.as_ref().and_then(Window::extent).unwrap_or(Extent { span: None, length: None })
}

impl UniqueRows {
    pub fn new(plan: &Unique) -> Self {
        let key_column = if let [Expr::Field(field)] = &plan.key[..] { Some(field.column) } else { None };
        Self { key_column, ..Self::default() }
    }

    pub fn insert(&mut self, plan: &Unique, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        if env.is_before_timers {
            self.fire(plan, env.now, out);
        }
        let (key, Extent { span, length }) = (env.scope(&[row], time_of(row)).key(&plan.key), extent(plan));
        let leaving = match self.numbers.get(&key) {
            Some(_) if plan.keeps_first => return,
            Some(earlier) => Some(earlier),
            None => self.rows.keys().next().filter(|_| Some(self.rows.len()) == length),
        };
        leaving.copied().into_iter().for_each(|number| self.expire(plan, number, env.now, out));
        let mut kept: Box<Row> = row.into();
        span.into_iter().for_each(|_| set_time(&mut kept, env.now));
        self.push(key, kept);
        out.current(row);
    }

    pub fn push(&mut self, key: Key, row: Box<Row>) {
        let number = self.rows.keys().next_back().map_or(0, |last| last + 1);
        self.numbers.insert(key.clone(), number);
        self.rows.insert(number, (key, row));
    }

    fn expire(&mut self, plan: &Unique, number: u64, now: Timestamp, out: &mut impl Sink) {
        let Some((key, row)) = self.rows.remove(&number) else { return };
        self.numbers.remove(&key);
        if plan.expires {
            out.row(Kind::Expired, &row, now);
        }
    }

    pub fn deadline(&self, plan: &Unique) -> Timestamp {
        self.rows().next().map_or(NEVER, |oldest| extent(plan).expiry(time_of(oldest)))
    }

    pub fn fire(&mut self, plan: &Unique, now: Timestamp, out: &mut impl Sink) {
        while let Some(&oldest) = self.rows.keys().next().filter(|_| self.deadline(plan) <= now) {
            self.expire(plan, oldest, now, out);
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().map(|(_, row)| &**row)
    }

    pub fn get(&self, key: Datum) -> Option<&Row> {
        self.rows.get(self.numbers.get(&Key::One(key))?).map(|(_, row)| &**row)
    }

    pub fn save(&self) -> Vec<(Key, Box<Row>)> {
        self.rows.values().cloned().collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.rows.values().map(|(key, row)| 48 + 2 * key.size_bytes() + size_of_cells(row)).sum()
    }
}
