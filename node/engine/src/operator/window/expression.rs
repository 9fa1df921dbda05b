//! Windows that hold as many rows as satisfy a condition, which can name the first and the last of them.

use dunlin_plan::{Condition, Retraction, Window};

use super::batch::Batch;
use crate::eval::{Env, Scope};
use crate::operator::aggregate::Totals;
use crate::rows::{Kind, Row, Sink, time_of};

#[derive(Debug)]
pub(crate) struct Expression {
    /// The sliding form keeps its rows as `released`.
    pub batch: Batch,
    /// The first row of the batch.
    pub first: Option<Box<Row>>,
    pub totals: Totals,
}

impl Expression {
    pub fn new(condition: &Condition, batch: Batch) -> Self {
        Self { batch, first: None, totals: Totals::new(&condition.aggregates, Retraction::InOrder) }
    }

    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        match *window {
            Window::Expression(ref condition) => self.slide(condition, row, env, out),
            Window::ExpressionBatch { ref condition, includes_trigger, streaming } => {
                count(&mut self.totals, condition, row, env, 1);
                let first = self.first.get_or_insert_with(|| row.into());
                if holds(&self.totals, condition, [row, first, row], env) {
                    return self.batch.add(row, streaming, out);
                }
                (self.first, self.totals) = (None, Totals::new(&condition.aggregates, Retraction::InOrder));
                if includes_trigger {
                    self.batch.add(row, streaming, out);
                }
                self.batch.held.restamp(env.now);
                self.batch.close(env.now, out);
                out.end();
                if !includes_trigger {
                    self.first = Some(row.into());
                    count(&mut self.totals, condition, row, env, 1);
                    self.batch.add(row, streaming, out);
                }
            }
            _ => {}
        }
    }

    fn slide(&mut self, condition: &Condition, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        let rows = &mut self.batch.released;
        count(&mut self.totals, condition, row, env, 1);
        while !holds(&self.totals, condition, [row, rows.front().unwrap_or(row), row], env) {
            count(&mut self.totals, condition, rows.front().unwrap_or(row), env, -1);
            let Some(oldest) = rows.front() else {
                out.current(row);
                return out.row(Kind::Expired, row, env.now);
            };
            out.row(Kind::Expired, oldest, env.now);
            rows.pop();
        }
        rows.push(row, time_of(row));
        out.current(row);
    }

    pub fn size_bytes(&self) -> usize {
        self.batch.size_bytes() + self.totals.size_bytes()
    }
}

fn count(totals: &mut Totals, condition: &Condition, row: &Row, env: &Env<'_>, by: i64) {
    totals.change(&condition.aggregates, &env.scope(&[row; 3], time_of(row)), by);
}

/// `rows` are the arriving row, the first and the last.
fn holds(totals: &Totals, condition: &Condition, rows: [&Row; 3], env: &Env<'_>) -> bool {
    let mut aggregates = Vec::new();
    totals.read(&condition.aggregates, &mut aggregates);
    Scope { aggregates: &aggregates, ..env.scope(&rows, time_of(rows[0])) }.holds(&condition.test)
}
