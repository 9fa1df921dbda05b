//! Carries the rows of a window over to one that is the same or shorter, and that may keep other values of them.

use std::sync::Arc;

use dunlin_plan::{Datum, Emit, Expr, Extent, Query, Rate, RelationKind, Source, Window, Windowed};
use dunlin_protocol::Timestamp;
use serde::Serialize;

use super::outline::Outline;
use super::term::{TIME, Term, Terms, hash};
use crate::eval::Env;
use crate::physical::Physical;
use crate::physical::needs::side_filter;
use crate::physical::strategy::{Grouping, Strategy, Work, reads_stamp};
use crate::rows::{Row, time_of};
use crate::state::{self, Batch, Columns, OperatorState, Rows, State, Suffix};

/// What a physical plan saves of a window.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) enum Form {
    Rows,
    /// The keys and the arguments of its aggregates.
    Arguments,
    /// The rows of a join, by column.
    Columns,
    /// No rows, only how far its batch has got.
    Progress,
}

/// By query and side.
pub(super) type Forms = Arc<[[Form; 2]]>;

impl Form {
    pub fn all(plan: &Physical) -> Forms {
        let of = |strategy: &Strategy, side| match strategy {
            Strategy::Shared(work, _) => match &**work {
                Work::Sliding(_) => Form::Arguments,
                Work::Tumbling(_) => Form::Progress,
                Work::Graph(graph) if graph.queries[0].buffered_side == Some(side) => Form::Columns,
                Work::Graph(_) | Work::Keyed(_) => Form::Rows,
            },
            Strategy::InGraph | Strategy::Folded | Strategy::Projection(_) => Form::Rows,
        };
        plan.queries.iter().map(|query| [0, 1].map(|side| of(&query.strategy, side))).collect()
    }
}

/// One window of a query, or a named one.
pub(super) struct WindowOutline<'a> {
    window: &'a Window,
    form: Form,
    entering: Term,
    whole: Term,
    /// All but the extent, if it slides.
    timing: Option<Term>,
    /// The later conditions that its rows may have passed before they entered.
    pushed: Vec<Term>,
    /// The values of a saved row. The last stands for its time.
    saved: Vec<Term>,
    /// By cell of a row before its time: whether it is read again after the row has entered.
    is_read: Vec<bool>,
    reads_time: bool,
}

pub(super) fn windowed_of(query: &Query, slot: usize) -> Option<&Windowed> {
    let windowed = match &query.source {
        Source::Windowed(windowed) if slot == 0 => &**windowed,
        Source::Join(sides) => &sides[slot].windowed,
        _ => return None,
    };
    windowed.window.as_ref().map(|_| windowed)
}

fn timing(window: &Window, terms: &impl Terms) -> Option<Term> {
    match window {
        Window::Length(1..) => Some(hash("count")),
        Window::Time(_) | Window::TimeLength { length: 1.., .. } => Some(hash("clock")),
        Window::ExternalTime { time, .. } => Some(terms.of(time)),
        _ => None,
    }
}

fn arguments(query: &Query) -> impl Iterator<Item = &Expr> {
    query.select.group_by.iter().chain(Grouping::arguments(&query.select.aggregates))
}

impl<'a> WindowOutline<'a> {
    pub fn of_query(outline: &'a Outline, index: u32, slot: usize) -> Option<Self> {
        let (query, own) = outline.query(index);
        let (windowed, form) = (windowed_of(query, slot)?, outline.forms[index as usize][slot]);
        let terms = outline.row_terms(index, slot);
        let (window, flow, kept) =
            (windowed.window.as_ref()?, &own.inputs[slot], &query.inputs[slot].columns);
        let [entering, whole, _] = outline.windowed(flow.rows, windowed, &terms);
        let timing = timing(window, &terms);
        let pushed = match &query.source {
            Source::Join(sides) => {
                let filter = side_filter(query, sides, slot as u16);
                outline.wide_terms(flow).of_all(filter.iter().flat_map(Expr::conjuncts))
            }
            _ if matches!(window, Window::Time(_)) => {
                terms.of_all(windowed.after.iter().flat_map(Expr::conjuncts))
            }
            _ => Vec::new(),
        };
        let (keeps_own_time, entered) = (matches!(window, Window::Length(_)), hash("entered"));
        let cells = kept.iter().map(|&column| flow.column(column));
        let saved = match form {
            Form::Arguments => terms.of_all(arguments(query)).into_iter().chain([entered]).collect(),
            Form::Columns => cells.chain(keeps_own_time.then_some(TIME)).chain([entered]).collect(),
            Form::Rows | Form::Progress => {
                cells.chain([if keeps_own_time { TIME } else { entered }]).collect()
            }
        };
        // A row that slides out, and gives no result then, is only taken out of the aggregates.
        let is_passed_on = matches!(query.source, Source::Join(_))
            || (timing.is_none()
                || query.emit != Emit::Current
                || matches!(query.rate, Some(Rate::Snapshot(_))));
        let later = arguments(query).chain(&windowed.after).filter(|_| !query.select.aggregates.is_empty());
        let later: Vec<_> = later.collect();
        let read: Vec<_> = later.iter().flat_map(|expr| expr.columns()).collect();
        let is_read = (0..kept.len() as u16).map(|cell| is_passed_on || read.contains(&cell)).collect();
        let mut all = query.select.expressions().chain(&windowed.after);
        let reads_time = keeps_own_time
            && match &query.source {
                Source::Join(_) => true,
                _ if read.contains(&(kept.len() as u16)) => true,
                _ if is_passed_on => all.any(reads_stamp),
                _ => later.into_iter().any(reads_stamp),
            };
        Some(Self { window, form, entering, whole, timing, pushed, saved, is_read, reads_time })
    }

    pub fn of_channel(outline: &'a Outline, channel: u32) -> Option<Self> {
        let relation = &outline.plan.channels[channel as usize].relation;
        let RelationKind::Window(windowed, _) = &relation.kind else { return None };
        let (window, flow) = (windowed.window.as_ref()?, &outline.channels[channel as usize]);
        let terms = outline.wide_terms(flow);
        let writers =
            outline.plan.queries.iter().zip(&outline.queries).filter(|(it, _)| it.channel == Some(channel));
        let rows = hash((&relation.schema.stream, writers.map(|(_, it)| it.results).collect::<Vec<_>>()));
        let [entering, whole, _] = outline.windowed(rows, windowed, &terms);
        Some(Self {
            window,
            form: Form::Rows,
            entering,
            whole,
            timing: timing(window, &terms),
            pushed: Vec::new(),
            saved: flow.columns.iter().copied().chain([TIME]).collect(),
            is_read: vec![true; flow.columns.len()],
            reads_time: false,
        })
    }
}

#[derive(Serialize)]
pub(super) struct WindowFit {
    from: Form,
    /// Over a saved row: the cells of the new one with its time, or else the keys and arguments.
    cells: Vec<Expr>,
    /// How many of those are keys, if it is saved as [`Form::Arguments`] again.
    keys: Option<usize>,
    /// The new extent if it is shorter, and whether rows leave by the clock.
    shorter: Option<(Extent, bool)>,
}

impl WindowFit {
    pub fn of_query((old, from): (&Outline, u32), (new, to): (&Outline, u32), slot: usize) -> Option<Self> {
        let (old, own) = (WindowOutline::of_query(old, from, slot)?, WindowOutline::of_query(new, to, slot)?);
        let mut fit = Self::of(&old, &own)?;
        let query = new.query(to).0;
        match (old.form, own.form) {
            (Form::Progress, Form::Progress) => {}
            (Form::Progress, _) => return None,
            (Form::Arguments, Form::Arguments) => {
                fit.cells = new.row_terms(to, slot).all_restated(arguments(query), &old.saved)?;
                fit.keys = Some(query.select.group_by.len());
            }
            _ => {
                let flow = &new.query(to).1.inputs[slot];
                let cells = query.inputs[slot].columns.iter().map(|&column| flow.column(column));
                fit.cells = own.cells(cells, &old)?;
            }
        }
        Some(fit)
    }

    pub fn of_channel((old, from): (&Outline, u32), (new, to): (&Outline, u32)) -> Option<Self> {
        let (old, own) = (WindowOutline::of_channel(old, from)?, WindowOutline::of_channel(new, to)?);
        let cells = own.cells(new.channels[to as usize].columns.iter().copied(), &old)?;
        Some(Self { cells, ..Self::of(&old, &own)? })
    }

    fn of(old: &WindowOutline<'_>, new: &WindowOutline<'_>) -> Option<Self> {
        // A buffer holds just the rows that pass, and any other window may also hold those that will fail later.
        let is_strict =
            new.form == Form::Columns || (old.form, new.form) == (Form::Arguments, Form::Arguments);
        let has_all = |some: &[Term], all: &[Term]| some.iter().all(|test| all.contains(test));
        let has_rows = has_all(&old.pushed, &new.pushed) && (!is_strict || has_all(&new.pushed, &old.pushed));
        (old.entering == new.entering && has_rows).then_some(())?;
        let mut shorter = None;
        if old.whole != new.whole {
            let (longer, extent) = (old.window.extent()?, new.window.extent()?);
            let fits = longer.span.is_none_or(|most| extent.span.is_some_and(|span| span <= most))
                && longer.length.is_none_or(|most| extent.length.is_some_and(|length| length <= most));
            (fits && old.timing? == new.timing?).then_some(())?;
            shorter = Some((extent, new.window.has_timers()));
        }
        Some(Self { from: old.form, cells: Vec::new(), keys: None, shorter })
    }

    pub fn has_constants(&self) -> bool {
        self.cells.iter().any(|cell| cell.any(&mut |expr| matches!(expr, Expr::Parameter(..))))
    }

    pub fn is_shorter(&self) -> bool {
        self.shorter.is_some()
    }

    pub fn apply(&self, saved: &OperatorState, env: &Env<'_>) -> OperatorState {
        let mut state = OperatorState { timers: saved.timers.clone(), ..OperatorState::default() };
        for (key, instance) in &saved.instances {
            let instance = match (instance, &saved.columns) {
                (State::Suffix(suffix), Some(columns)) => {
                    let (instance, columns) = self.of_suffix(suffix, columns, env);
                    state.columns = columns;
                    instance
                }
                (State::Window(window), _) => {
                    let mut window = window.clone();
                    self.change(&mut window, env);
                    State::Window(window)
                }
                _ => continue,
            };
            state.instances.push((key.clone(), instance));
        }
        state
    }

    /// How many of the rows that entered at these times a shorter window has let go.
    fn gone(&self, times: &[Timestamp], now: Timestamp) -> usize {
        let Some((extent, is_timed)) = self.shorter else { return 0 };
        let mut first = 0;
        for (row, &entered) in times.iter().enumerate() {
            while first < row && extent.pushes_out(times[first], row - first, entered) {
                first += 1;
            }
        }
        first
            + times[first..].iter().take_while(|&&entered| is_timed && extent.expiry(entered) <= now).count()
    }

    fn of_suffix(
        &self,
        suffix: &Suffix,
        columns: &Arc<Columns>,
        env: &Env<'_>,
    ) -> (State, Option<Arc<Columns>>) {
        let times = &columns.times[columns.times.len() - suffix.rows..];
        let times = &times[self.gone(times, env.now)..];
        let keys = suffix.keys.iter().filter(|_| self.from == Form::Arguments);
        let places: Vec<_> = keys.chain(&suffix.values).copied().collect();
        let row = |(at, &time): (usize, &Timestamp)| -> Vec<Datum> {
            let cell = |column: &Vec<Datum>| column[column.len() - times.len() + at].clone();
            places.iter().map(|&place| cell(&columns.values[place])).chain([Datum::Long(time)]).collect()
        };
        let rows = times.iter().enumerate().map(row);
        let Some(keys) = self.keys else {
            let cells = rows.flat_map(|row| self.row(&row, env).into_vec()).collect();
            return (State::Window(state::Window::Sliding(Rows { width: self.cells.len(), cells })), None);
        };
        let kept = |cell: &Expr| {
            if let Expr::Field(field) = cell { places.get(usize::from(field.column)).copied() } else { None }
        };
        // Rules that share their rows go on sharing them.
        let (mut keys_and_values, columns) = match self.cells.iter().map(kept).collect::<Option<Vec<_>>>() {
            Some(places) => (places, columns.clone()),
            None => {
                let column = |cell| rows.clone().map(|row| env.value(cell, &row)).collect();
                let columns =
                    Columns { times: times.to_vec(), values: self.cells.iter().map(column).collect() };
                ((0..self.cells.len()).collect(), Arc::new(columns))
            }
        };
        let values = keys_and_values.split_off(keys);
        (State::Suffix(Suffix { rows: times.len(), keys: keys_and_values, values }), Some(columns))
    }

    fn row(&self, saved: &Row, env: &Env<'_>) -> Box<Row> {
        self.cells.iter().map(|cell| env.value(cell, saved)).collect()
    }

    fn change(&self, window: &mut state::Window, env: &Env<'_>) {
        if let state::Window::Sliding(rows) = window {
            let gone = self.gone(&rows.iter().map(time_of).collect::<Vec<_>>(), env.now);
            rows.cells.drain(..gone * rows.width);
        }
        for rows in rows_mut(window) {
            let cells = rows.iter().flat_map(|row| self.row(row, env).into_vec()).collect();
            *rows = Rows { width: self.cells.len(), cells };
        }
        let single: Vec<&mut Box<Row>> = match window {
            state::Window::Expression { first, .. } => first.iter_mut().collect(),
            state::Window::Sort(rows) => rows.iter_mut().map(|(_, row)| row).collect(),
            state::Window::Unique(rows) => rows.iter_mut().map(|(_, row)| row).collect(),
            state::Window::Frequent { counters, .. } => {
                counters.iter_mut().map(|(_, it)| &mut it.row).collect()
            }
            _ => Vec::new(),
        };
        single.into_iter().for_each(|row| *row = self.row(row, env));
    }
}

impl WindowOutline<'_> {
    /// Its row with the time, as expressions over one that `old` has saved.
    fn cells(&self, wanted: impl Iterator<Item = Term>, old: &Self) -> Option<Vec<Expr>> {
        let find =
            |term| old.saved.iter().position(|&other| other == term).map(|at| Expr::field(0, at as u16));
        let cell =
            |(term, is_read): (Term, &bool)| find(term).or((!is_read).then_some(Expr::Constant(Datum::Null)));
        let entered = Expr::field(0, old.saved.len() as u16 - 1);
        let time = if self.reads_time { find(TIME) } else { Some(entered) };
        wanted.zip(&self.is_read).map(cell).chain([time]).collect()
    }
}

fn rows_mut(window: &mut state::Window) -> impl Iterator<Item = &mut Rows> {
    fn of_batch(Batch { held, released, .. }: &mut Batch) -> Vec<&mut Rows> {
        vec![held, released]
    }
    let all = match window {
        state::Window::Sliding(rows) => vec![rows],
        state::Window::Batch(batch) | state::Window::Expression { batch, .. } => of_batch(batch),
        state::Window::ExternalBatch { batch, early: rows, .. }
        | state::Window::Hopping { batch, rows, .. } => of_batch(batch).into_iter().chain([rows]).collect(),
        state::Window::Sessions(sessions) => sessions.iter_mut().map(|it| &mut it.rows).collect(),
        state::Window::Sort(_) | state::Window::Frequent { .. } | state::Window::Unique(_) => Vec::new(),
    };
    all.into_iter()
}
