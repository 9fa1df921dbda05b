//! Output rates.

use std::mem::take;

use dunlin_plan::{Expr, Keep, Rate, Retraction, Select};
use dunlin_protocol::Timestamp;

use super::expr::World;
use super::select::{Key, Kind, Selected};
use super::{Row, next_boundary};

#[derive(Default)]
pub struct Throttle {
    /// Periods count from here.
    started: Timestamp,
    /// The end of the latest period that has ended, or else the start.
    ended: Timestamp,
    pub deadline: Option<Timestamp>,
    /// The group of every result so far, and of those that `first` has let through, with the time.
    seen: Vec<Key>,
    passed: Vec<(Key, Timestamp)>,
    /// The results that are held back, or those in the window of a snapshot.
    rows: Vec<(Key, Row)>,
    /// Each group's latest result, in the order of their first.
    latest: Vec<(Key, Row)>,
}

fn is_aggregated(column: &Expr) -> bool {
    column.any(&mut |expr| matches!(expr, Expr::Aggregate(_)))
}

/// Whether a snapshot repeats each group's latest result, and not the rows of a window.
fn repeats_latest(select: &Select) -> bool {
    select.retraction == Retraction::Never
        || select.group_by.is_empty() && select.columns.iter().all(is_aggregated)
}

impl Throttle {
    pub fn new(now: Timestamp) -> Self {
        Self { started: now, ended: now, ..Self::default() }
    }

    /// Takes what the query has just selected, and gives the chunks that may pass now.
    pub fn pass(
        &mut self,
        (select, rate): (&Select, Rate),
        chunks: Vec<Vec<Selected>>,
        world: World<'_>,
        is_timer: bool,
    ) -> Vec<Vec<Row>> {
        let mut out = Vec::new();
        let has_results = chunks.iter().any(|chunk| !chunk.is_empty());
        if matches!(rate, Rate::Snapshot(_)) && (is_timer || has_results) {
            // A snapshot shows the window as it was just before its time.
            out.push(self.end_period(select, rate, world.now));
        }
        for chunk in chunks {
            out.push(
                chunk.into_iter().flat_map(|result| self.take(select, rate, result, world.now)).collect(),
            );
        }
        if let Rate::Time(Keep::All | Keep::Last, period) | Rate::Snapshot(period) = rate
            && has_results
            && !(self.rows.is_empty() && self.latest.is_empty())
        {
            // What a timer gives at the very end of a period belongs to that period.
            let is_in_time =
                world.is_before_timers && self.ended < world.now && matches!(rate, Rate::Time(..));
            self.deadline.get_or_insert(next_boundary(
                self.started,
                period,
                world.now - i64::from(is_in_time),
            ));
        }
        out.extend(is_timer.then(|| self.end_period(select, rate, world.now)));
        out
    }

    fn take(&mut self, select: &Select, rate: Rate, result: Selected, now: Timestamp) -> Vec<Row> {
        let Selected { kind, key, row } = result;
        let earlier = self.seen.iter().filter(|seen| **seen == key).count();
        self.seen.push(key.clone());
        match rate {
            Rate::Events(Keep::First, every) if earlier % every as usize == 0 => return vec![row],
            Rate::Time(Keep::First, period)
                if !self.passed.iter().any(|it| it.0 == key && now < it.1 + period) =>
            {
                self.passed.push((key, now));
                return vec![row];
            }
            Rate::Events(Keep::First, _) | Rate::Time(Keep::First, _) => return Vec::new(),
            Rate::Events(Keep::All, _) | Rate::Time(Keep::All, _) => self.rows.push((key, row)),
            Rate::Events(Keep::Last, _) | Rate::Time(Keep::Last, _) => self.keep_latest(key, row),
            Rate::Snapshot(_) => self.follow_window(select, kind, key, row),
        }
        match rate {
            Rate::Events(_, every) if self.seen.len().is_multiple_of(every as usize) => self.release(),
            _ => Vec::new(),
        }
    }

    fn keep_latest(&mut self, key: Key, row: Row) {
        match self.latest.iter_mut().find(|(own, _)| *own == key) {
            Some(earlier) => earlier.1 = row,
            None => self.latest.push((key, row)),
        }
    }

    fn release(&mut self) -> Vec<Row> {
        take(&mut self.rows).into_iter().chain(take(&mut self.latest)).map(|(_, row)| row).collect()
    }

    fn follow_window(&mut self, select: &Select, kind: Kind, key: Key, row: Row) {
        let is_same = |(group, held): &(Key, Row)| {
            let mut columns = select.columns.iter().enumerate();
            *group == key && columns.all(|(at, column)| is_aggregated(column) || held[at] == row[at])
        };
        match kind {
            Kind::Reset => return drop(self.release()),
            _ if repeats_latest(select) => return self.keep_latest(key, row),
            Kind::Current => self.rows.push((key.clone(), row.clone())),
            Kind::Expired => drop(self.rows.iter().position(is_same).map(|at| self.rows.remove(at))),
        }
        if !select.aggregates.is_empty() {
            self.keep_latest(key, row);
        }
    }

    fn end_period(&mut self, select: &Select, rate: Rate, now: Timestamp) -> Vec<Row> {
        let Some(end) = self.deadline.take_if(|deadline| *deadline <= now) else { return Vec::new() };
        self.ended = end;
        let Rate::Snapshot(period) = rate else { return self.release() };
        let rows = self.snapshot(select);
        self.deadline = (!rows.is_empty()).then_some(now + period);
        rows
    }

    /// The rows in the window, or the first of each group, with their aggregates brought up to date.
    fn snapshot(&self, select: &Select) -> Vec<Row> {
        if repeats_latest(select) {
            return self.latest.iter().map(|(_, row)| row.clone()).collect();
        }
        let mut shown = Vec::new();
        for (at, (key, row)) in self.rows.iter().enumerate() {
            let mut row = row.clone();
            if let Some((_, latest)) = self.latest.iter().find(|(own, _)| own == key) {
                if !select.group_by.is_empty() && self.rows[..at].iter().any(|(earlier, _)| earlier == key) {
                    continue;
                }
                for (column, _) in select.columns.iter().enumerate().filter(|(_, it)| is_aggregated(it)) {
                    row[column] = latest[column].clone();
                }
            }
            shown.push(row);
        }
        shown
    }
}
