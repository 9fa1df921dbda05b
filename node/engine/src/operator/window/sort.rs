//! `sort`: keeps the rows that come first in an order. Of equal rows, the oldest stay.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use dunlin_plan::{Datum, Expr, Window};

use crate::eval::{Env, sort_order};
use crate::rows::{Kind, Row, Sink};

/// A value, and whether it sorts downwards.
#[derive(Debug, PartialEq, Eq)]
struct Rank(Datum, bool);

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        sort_order(&self.0, &other.0, self.1)
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sorted {
    rows: BTreeMap<(Box<[Rank]>, u64), Box<Row>>,
    arrivals: u64,
}

impl Sorted {
    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        let Window::Sort { length, keys } = window else { return };
        let ranks = keys.iter().map(|(key, descends)| Rank(env.value(key, row), *descends)).collect();
        self.rows.insert((ranks, self.arrivals), row.into());
        self.arrivals += 1;
        out.current(row);
        if self.rows.len() > *length
            && let Some((_, last)) = self.rows.pop_last()
        {
            out.row(Kind::Expired, &last, env.now);
        }
    }

    pub fn save(&self) -> Vec<(Box<[Datum]>, Box<Row>)> {
        let values = |ranks: &[Rank]| ranks.iter().map(|rank| rank.0.clone()).collect();
        self.rows.iter().map(|((ranks, _), row)| (values(ranks), row.clone())).collect()
    }

    pub fn load(&mut self, keys: &[(Expr, bool)], saved: &[(Box<[Datum]>, Box<Row>)]) {
        for (values, row) in saved {
            let ranks = values
                .iter()
                .zip(keys)
                .map(|(value, (_, descends))| Rank(value.clone(), *descends))
                .collect();
            self.rows.insert((ranks, self.arrivals), row.clone());
            self.arrivals += 1;
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().map(|row| &**row)
    }
}
