//! `output … every …`: holds results back, or leaves some out.

use std::collections::VecDeque;

use dunlin_plan::{Expr, Keep, Query, Rate, Retraction, Select, next_boundary};
use dunlin_protocol::Timestamp;

use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::OrderedMap;
use crate::rows::{Chunks, Key, Kind, Row, Sink, size_of_cells, time_of};
use crate::state;

#[derive(Debug)]
pub(crate) struct RateState {
    count: u32,
    /// For `first`, by group: how many rows have come, or when one was last let through.
    marks: OrderedMap<Key, i64>,
    /// For `all`, and for a snapshot of a window.
    rows: VecDeque<(Key, Box<Row>)>,
    latest: OrderedMap<Key, Box<Row>>,
    /// The end of some period. The others line up with it.
    boundary: Timestamp,
    is_waiting: bool,
    /// Its query is about to be replaced by one that cannot take the results that it holds.
    pub is_hastened: bool,
}

fn is_aggregated(column: &Expr) -> bool {
    column.any(&mut |expr| matches!(expr, Expr::Aggregate(_)))
}

/// Whether a snapshot is each group's latest result, and not the rows of a window.
fn shows_only_latest(select: &Select) -> bool {
    select.retraction == Retraction::Never
        || select.columns.iter().all(is_aggregated) && select.group_by.is_empty()
}

impl RateState {
    pub fn new(now: Timestamp) -> Self {
        let (count, marks, rows, latest) = Default::default();
        Self { count, marks, rows, latest, boundary: now, is_waiting: false, is_hastened: false }
    }

    pub fn save(&self) -> state::Rate {
        let mut marks: Vec<_> = self.marks.iter().map(|(key, mark)| (key.clone(), *mark)).collect();
        marks.sort_unstable();
        let (rows, latest) = (self.rows.iter().cloned().collect(), self.latest.clone().into_iter().collect());
        state::Rate {
            count: self.count,
            marks,
            rows,
            latest,
            boundary: self.boundary,
            is_waiting: self.is_waiting,
        }
    }

    pub fn load(saved: &state::Rate) -> Self {
        let state::Rate { count, marks, rows, latest, boundary, is_waiting } = saved.clone();
        let (marks, latest) = (marks.into_iter().collect(), latest.into_iter().collect());
        Self { count, marks, rows: rows.into(), latest, boundary, is_waiting, is_hastened: false }
    }

    /// Takes in `results`, and puts what may pass now into `out`.
    pub fn receive(
        &mut self,
        (query, rate): (&Query, Rate),
        results: &Chunks,
        env: &Env<'_>,
        out: &mut Chunks,
    ) {
        for chunk in 0..results.ends.len() {
            for at in results.chunk(chunk) {
                let (key, row) = (results.keys.get(at).cloned().unwrap_or(Key::NONE), results.get(at));
                env.meter.store(80 + size_of_cells(row));
                match rate {
                    Rate::Events(keep, every) => self.by_count(keep, every, key, row, out),
                    Rate::Time(Keep::First, period) => self.first_by_time(period, key, row, env.now, out),
                    Rate::Time(keep, _) => self.hold(keep, key, row),
                    Rate::Snapshot(_) => self.mirror(query, results.kinds[at], key, row, env),
                }
            }
            out.end();
        }
        if let Rate::Time(_, period) | Rate::Snapshot(period) = rate
            && !self.is_waiting
            && results.len() > 0
            && !(self.rows.is_empty() && self.latest.is_empty())
        {
            // What a timer gives at the very end of a period belongs to that period.
            let is_on_time =
                env.is_before_timers && self.boundary < env.now && matches!(rate, Rate::Time(..));
            self.boundary = next_boundary(self.boundary, period, env.now - i64::from(is_on_time));
            self.is_waiting = true;
        }
    }

    fn hold(&mut self, keep: Keep, key: Key, row: &Row) {
        match keep {
            Keep::All => self.rows.push_back((Key::NONE, row.into())),
            _ => drop(self.latest.insert(key, row.into())),
        }
    }

    fn release(&mut self, out: &mut Chunks) {
        self.rows.drain(..).chain(self.latest.drain(..)).for_each(|(_, row)| out.current(&row));
    }

    fn by_count(&mut self, keep: Keep, every: u32, key: Key, row: &Row, out: &mut Chunks) {
        if keep == Keep::First {
            let count = self.marks.entry(key.clone()).or_default();
            if *count == 0 {
                out.current(row);
            }
            *count += 1;
            if *count == i64::from(every) {
                self.marks.swap_remove(&key);
            }
            return;
        }
        self.hold(keep, key, row);
        self.count = (self.count + 1) % every;
        if self.count == 0 {
            self.release(out);
        }
    }

    fn first_by_time(&mut self, period: i64, key: Key, row: &Row, now: Timestamp, out: &mut Chunks) {
        let is_over = |since: Timestamp| since.saturating_add(period) <= now;
        if is_over(self.boundary) {
            self.marks.retain(|_, since| !is_over(*since));
            self.boundary = now;
        }
        if self.marks.get(&key).is_none_or(|&since| is_over(since)) {
            self.marks.insert(key, now);
            out.current(row);
        }
    }

    /// Follows what the query's window holds.
    fn mirror(&mut self, query: &Query, kind: Kind, key: Key, row: &Row, env: &Env<'_>) {
        let select = &query.select;
        if kind == Kind::Reset {
            self.rows.clear();
            return self.latest.clear();
        }
        if shows_only_latest(select) {
            return self.hold(Keep::Last, key, row);
        }
        if kind == Kind::Current {
            self.rows.push_back((key.clone(), row.into()));
        } else {
            let is_same = |(group, held): &(Key, Box<Row>)| {
                env.meter.work(1);
                let mut cells = select.columns.iter().zip(held.iter().zip(row));
                *group == key && cells.all(|(column, (one, other))| one == other || is_aggregated(column))
            };
            if let Some(at) = self.rows.iter().position(is_same) {
                self.rows.remove(at);
            }
        }
        if !select.aggregates.is_empty() {
            self.latest.insert(key, row.into());
        }
    }

    pub fn deadline(&self) -> Timestamp {
        if self.is_waiting { self.boundary } else { NEVER }
    }

    pub fn fire(&mut self, (query, rate): (&Query, Rate), env: &Env<'_>, out: &mut Chunks) {
        if !std::mem::take(&mut self.is_hastened) && self.deadline() > env.now {
            return;
        }
        self.is_waiting = false;
        match rate {
            Rate::Snapshot(period) => {
                self.snapshot(query, out);
                if out.len() > 0 && !env.is_flush {
                    (self.boundary, self.is_waiting) = (env.now.saturating_add(period), true);
                }
            }
            _ => self.release(out),
        }
        out.end();
    }

    fn snapshot(&mut self, query: &Query, out: &mut Chunks) {
        let select = &query.select;
        if shows_only_latest(select) {
            return self.latest.values().for_each(|row| out.current(row));
        }
        let mut present = OrderedMap::default();
        for (key, row) in &self.rows {
            let Some(latest) = self.latest.get(key) else {
                out.current(row);
                continue;
            };
            if present.insert(key.clone(), latest.clone()).is_none() || select.group_by.is_empty() {
                let pick = |(at, column)| if is_aggregated(column) { &latest[at] } else { &row[at] };
                let cells: Vec<_> = select.columns.iter().enumerate().map(pick).cloned().collect();
                out.row(Kind::Current, &cells, time_of(row));
            }
        }
        self.latest = present;
    }

    pub fn is_idle(&self) -> bool {
        self.count == 0 && self.marks.is_empty() && self.rows.is_empty() && self.latest.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        let held = self.rows.iter().map(|(_, row)| row).chain(self.latest.values());
        size_of::<Self>() + 56 * self.marks.len() + held.map(|row| 64 + size_of_cells(row)).sum::<usize>()
    }
}
