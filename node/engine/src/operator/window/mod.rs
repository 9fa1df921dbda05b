//! Windows. Each passes on the rows that enter it as current, and those that leave it as expired.

mod batch;
mod expression;
mod external_batch;
mod frequent;
mod hopping;
mod session;
mod sliding;
mod sort;
mod unique;

use dunlin_plan::{Datum, Expr, Lookup, Window, Windowed};
use dunlin_protocol::Timestamp;

pub(crate) use self::batch::Progress;
use crate::eval::{Env, Scope};
use crate::rows::NEVER;
use crate::rows::{Queue, Row, Sink, size_of_cells, time_of};
use crate::state::{self, StateMismatch};

#[derive(Debug)]
pub(crate) enum WindowState {
    None,
    /// The rows of this side of a join lie in a buffer that others share.
    Buffered,
    Sliding(Queue),
    Batch(Box<batch::Batch>),
    ExternalBatch(Box<external_batch::ExternalBatch>),
    Expression(Box<expression::Expression>),
    Sort(sort::Sorted),
    Session(Box<session::Sessions>),
    Frequent(Box<frequent::Counters>),
    Hopping(Box<hopping::Hopping>),
    Unique(Box<unique::UniqueRows>),
}

fn queue_of(rows: &state::Rows, queue: &mut Queue) {
    rows.iter().for_each(|row| queue.push(row, time_of(row)));
}

impl WindowState {
    pub fn new(plan: &Windowed) -> Self {
        Self::indexed_by(plan, plan.index)
    }

    pub fn indexed_by(plan: &Windowed, column: Option<u16>) -> Self {
        use Window::*;
        let batch = || batch::Batch::new(plan, column);
        let slides = plan.window.as_ref().filter(|window| !window.is_batch());
        match slides.or(plan.window.as_ref().map(Window::timing)) {
            None => Self::None,
            Some(Unique(unique)) => Self::Unique(Box::new(unique::UniqueRows::new(unique))),
            Some(Hopping { .. }) => Self::Hopping(Box::new(hopping::Hopping::new(batch()))),
            Some(Length(_) | Time(_) | TimeLength { .. } | ExternalTime { .. } | Delay(_)) => {
                Self::Sliding(Queue::indexed_by(column))
            }
            Some(LengthBatch { .. } | TimeBatch { .. } | Batch(_) | Cron(_)) => {
                Self::Batch(Box::new(batch()))
            }
            Some(ExternalTimeBatch { .. }) => {
                Self::ExternalBatch(Box::new(external_batch::ExternalBatch::new(batch())))
            }
            Some(Expression(condition) | ExpressionBatch { condition, .. }) => {
                Self::Expression(Box::new(expression::Expression::new(condition, batch())))
            }
            Some(Sort { .. }) => Self::Sort(Default::default()),
            Some(Session { .. }) => Self::Session(Box::default()),
            Some(Frequent { .. } | LossyFrequent { .. }) => Self::Frequent(Box::default()),
        }
    }

    #[inline]
    pub fn insert(&mut self, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
        if !matches!(self, Self::Buffered) {
            env.meter.store(64 + size_of_cells(row));
        }
        match self {
            Self::None | Self::Buffered => out.current(row),
            Self::Sliding(rows) => sliding::insert(rows, window, row, env, out),
            Self::Batch(batch) => batch.insert(window, row, env, out),
            Self::ExternalBatch(batch) => batch.insert(window, row, env, out),
            Self::Expression(state) => state.insert(window, row, env, out),
            Self::Sort(sorted) => sorted.insert(window, row, env, out),
            Self::Session(sessions) => sessions.insert(window, row, env, out),
            Self::Frequent(counters) => counters.insert(window, row, env, out),
            Self::Hopping(state) => state.insert(window, row, env.now),
            Self::Unique(rows) => {
                if let Window::Unique(plan) = window {
                    rows.insert(plan, row, env, out);
                }
            }
        }
    }

    /// Follows the last row of a chunk.
    #[inline]
    pub fn end(&mut self, window: &Window, env: &Env<'_>, out: &mut impl Sink) {
        if let (Self::Batch(batch), Window::Batch(_)) = (self, window) {
            batch.close_chunk(env.now, out);
        }
    }

    #[inline]
    pub fn deadline(&self, plan: &Windowed) -> Timestamp {
        match (self, &plan.window) {
            (Self::Sliding(rows), Some(window)) => sliding::deadline(rows, window),
            (Self::Batch(batch), _) => batch.deadline(),
            (Self::ExternalBatch(batch), _) => batch.deadline(),
            (Self::Session(sessions), _) => sessions.deadline(),
            (Self::Hopping(state), _) => state.deadline(),
            (Self::Unique(rows), Some(Window::Unique(plan))) => rows.deadline(plan),
            _ => NEVER,
        }
    }

    /// Does what is due now.
    pub fn fire(&mut self, plan: &Windowed, env: &Env<'_>, out: &mut impl Sink) {
        let Some(window) = plan.window.as_ref().filter(|_| self.deadline(plan) <= env.now) else { return };
        match (self, window) {
            (Self::Sliding(rows), _) => sliding::fire(rows, window, env.now, out),
            (Self::Batch(batch), _) => batch.fire(window, env.now, out),
            (Self::ExternalBatch(batch), _) => batch.fire(window, env, out),
            (Self::Session(sessions), _) => sessions.fire(env.now, out),
            (Self::Hopping(state), _) => state.fire(window, env.now, out),
            (Self::Unique(rows), Window::Unique(plan)) => rows.fire(plan, env.now, out),
            _ => {}
        }
        out.end();
    }

    /// The rows in it, if they are in the order of their coming. A batch window holds the batch that it released last.
    fn queue(&self) -> Option<&Queue> {
        match self {
            Self::Sliding(rows) => Some(rows),
            Self::Batch(batch) => Some(&batch.released),
            Self::ExternalBatch(state) => Some(&state.batch.released),
            Self::Expression(state) => Some(&state.batch.released),
            Self::Hopping(state) => Some(&state.batch.released),
            Self::None
            | Self::Buffered
            | Self::Sort(_)
            | Self::Session(_)
            | Self::Frequent(_)
            | Self::Unique(_) => None,
        }
    }

    pub fn rows(&self) -> Box<dyn Iterator<Item = &Row> + '_> {
        match self {
            Self::Sort(sorted) => Box::new(sorted.rows()),
            Self::Session(sessions) => Box::new(sessions.rows()),
            Self::Frequent(counters) => Box::new(counters.rows()),
            Self::Unique(rows) => Box::new(rows.rows()),
            _ => Box::new(self.queue().into_iter().flat_map(Queue::rows)),
        }
    }

    /// Whether it may have a row for which an expression has this value, or any row at all.
    pub fn may_hold(&self, key: Option<(&Expr, &Datum)>, env: &Env<'_>) -> bool {
        if let (Self::Unique(rows), Some((Expr::Field(field), value))) = (self, key)
            && rows.key_column == Some(field.column)
        {
            return rows.get(value.clone()).is_some();
        }
        match (self.queue(), key) {
            (Some(rows), Some((Expr::Field(field), value))) => rows.may_hold(field.column, value),
            (Some(rows), None) => !rows.is_empty(),
            _ => self.rows().any(|row| key.is_none_or(|(expr, value)| env.value(expr, row) == *value)),
        }
    }

    /// `None` if it has nothing to remember.
    pub fn save(&self) -> Option<state::Window> {
        Some(match self {
            Self::None | Self::Buffered => return None,
            Self::Sliding(rows) => state::Window::Sliding(rows.rows().collect()),
            Self::Batch(batch) => state::Window::Batch(batch.save()),
            Self::ExternalBatch(state) => state.save(),
            Self::Expression(state) => {
                let (batch, first, totals) = (state.batch.save(), state.first.clone(), state.totals.save());
                state::Window::Expression { batch, first, totals }
            }
            Self::Hopping(state) => state.save(),
            Self::Unique(rows) => state::Window::Unique(rows.save()),
            Self::Sort(sorted) => state::Window::Sort(sorted.save()),
            Self::Session(sessions) => state::Window::Sessions(sessions.save()),
            Self::Frequent(state) => state::Window::Frequent {
                counters: state.counters.clone().into_iter().collect(),
                total: state.total,
            },
        })
    }

    /// It must be as good as new.
    pub fn load(&mut self, plan: &Windowed, saved: &state::Window) -> Result<(), StateMismatch> {
        use state::Window as Saved;
        match (self, saved, plan.window.as_ref().map(Window::timing)) {
            (Self::Sliding(own), Saved::Sliding(rows), _) => queue_of(rows, own),
            (Self::Batch(own), Saved::Batch(batch), _) => own.load(batch),
            // Nothing would put such a timeout off, so its timer would fire for ever.
            (
                _,
                Saved::ExternalBatch { timeout_at, .. },
                Some(Window::ExternalTimeBatch { timeout: None, .. }),
            ) if *timeout_at != NEVER => {
                return Err(StateMismatch);
            }
            (Self::ExternalBatch(own), Saved::ExternalBatch { batch, end, latest, timeout_at, early }, _) => {
                own.batch.load(batch);
                own.load((*end, *latest, *timeout_at), early);
            }
            (Self::Expression(own), Saved::Expression { batch, first, totals }, _) => {
                own.batch.load(batch);
                own.first.clone_from(first);
                own.totals.load(totals)?;
            }
            (Self::Sort(own), Saved::Sort(rows), Some(Window::Sort { keys, .. })) => own.load(keys, rows),
            (Self::Session(own), Saved::Sessions(sessions), _) => own.load(sessions),
            (Self::Frequent(own), Saved::Frequent { counters, total }, _) => {
                (own.counters, own.total) = (counters.iter().cloned().collect(), *total);
            }
            (Self::Hopping(own), Saved::Hopping { batch, rows, entered, next_hop }, _) => {
                own.batch.load(batch);
                own.load(rows, entered, *next_hop)?;
            }
            (Self::Unique(own), Saved::Unique(rows), _) => {
                rows.iter().cloned().for_each(|(key, row)| own.push(key, row))
            }
            _ => return Err(StateMismatch),
        }
        Ok(())
    }

    /// Visits at least the rows in it that satisfy `lookup`.
    pub fn candidates(&self, lookup: &Lookup, scope: &Scope<'_>, visit: &mut dyn FnMut(&Row)) {
        let key = |column| {
            lookup.columns.iter().position(|&keyed| keyed == column).map(|at| scope.value(&lookup.keys()[at]))
        };
        match (self.queue(), self) {
            (Some(rows), _) => rows.candidates(key, visit),
            (None, Self::None) => {}
            (None, Self::Unique(rows)) => match rows.key_column.and_then(key) {
                Some(key) => rows.get(key).into_iter().for_each(visit),
                None => rows.rows().for_each(visit),
            },
            (None, _) => self.rows().for_each(visit),
        }
    }

    /// Whether it is as good as new.
    #[inline]
    pub fn is_idle(&self) -> bool {
        match self {
            Self::None | Self::Buffered => true,
            Self::Sliding(rows) => rows.is_empty(),
            Self::Batch(batch) => batch.is_idle(),
            Self::Session(sessions) => sessions.deadline() == NEVER,
            Self::Hopping(state) => state.deadline() == NEVER,
            Self::Unique(rows) => rows.rows().next().is_none(),
            Self::ExternalBatch(_) | Self::Expression(_) | Self::Sort(_) | Self::Frequent(_) => false,
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::None | Self::Buffered => 0,
            Self::Sliding(rows) => rows.size_bytes(),
            Self::Batch(batch) => batch.size_bytes(),
            Self::ExternalBatch(state) => state.batch.size_bytes(),
            Self::Expression(state) => state.size_bytes(),
            Self::Sort(sorted) => sorted.rows().map(|row| 80 + size_of_cells(row)).sum(),
            Self::Session(sessions) => sessions.size_bytes(),
            Self::Hopping(state) => state.size_bytes(),
            Self::Unique(rows) => rows.size_bytes(),
            Self::Frequent(counters) => counters.rows().map(|row| 96 + size_of_cells(row)).sum(),
        }
    }
}
