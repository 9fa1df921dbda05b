//! Carries a query's aggregates over, or counts them again from the rows that its window has kept.

use dunlin_plan::{Datum, Emit, Expr, Query, RelationKind, Select, Source, Window, Windowed};
use dunlin_protocol::Timestamp;
use std::collections::BTreeMap;

use super::outline::Outline;
use super::term::{Term, Terms, hash, places};
use super::windows::{Form, windowed_of};
use crate::eval::Env;
use crate::operator::aggregate::{Totals, outlasts_rows};
use crate::operator::select::{Groups, Results, Selector};
use crate::operator::window::WindowState;
use crate::physical::strategy::reads_stamp;
use crate::rows::{Key, Kind, Row, time_of};
use crate::state::{OperatorState, State, StateMismatch, Total};

type Saved = Vec<(Key, Vec<Total>)>;

#[derive(Default)]
pub(super) struct TotalsFit {
    /// The aggregates that are taken as they are, each with its place among the old ones.
    copied: Vec<(usize, usize)>,
    /// Whether the others follow from the rows of the window, and have to be counted here.
    pub is_counted: bool,
}

/// Whether aggregates over it hold just the rows that it does.
fn mirrors_rows(window: &Window) -> bool {
    let slides = window.extent().is_some() && !matches!(window, Window::Delay(_) | Window::Length(0));
    let is_unique = matches!(window, Window::Unique(unique) if unique.expires && !window.is_batch());
    slides || is_unique || matches!(window, Window::Sort { .. } | Window::Session { .. })
}

/// Whether aggregates over it start afresh before they are next read.
fn is_reset_first(Windowed { window, expires, .. }: &Windowed) -> bool {
    use Window::{Batch, Cron, Hopping, LengthBatch, TimeBatch};
    let holds_back = matches!(
        window.as_ref().map(Window::timing),
        Some(
            LengthBatch { streaming: false, .. }
                | TimeBatch { streaming: false, .. }
                | Batch(_)
                | Cron(_)
                | Hopping { .. }
        )
    );
    holds_back && !expires
}

/// The channel of the named window whose rows enter and leave the query's aggregates.
pub(super) fn named_window(outline: &Outline, index: u32) -> Option<u32> {
    let (query, own) = outline.query(index);
    let is_single = matches!(query.source, Source::Plain | Source::Windowed(_)) && query.window().is_none();
    let expires = matches!(query.inputs[0].relation.kind, RelationKind::Window(_, Emit::All));
    own.entries[0]
        .filter(|_| is_single && expires && !query.select.aggregates.is_empty())
        .map(|it| it.channel)
}

fn is_countable(query: &Query) -> bool {
    let later = if let Source::Windowed(it) = &query.source { [&it.before, &it.after] } else { [&None; 2] };
    let arguments = query.select.aggregates.iter().map(|it| &it.argument);
    let mut all = arguments.chain(&query.select.group_by).chain(later.into_iter().flatten());
    all.all(|expr| expr.is_pure() && !reads_stamp(expr))
}

impl TotalsFit {
    /// The source of the old query must have been carried over whole.
    pub fn of((old, from): (&Outline, u32), (new, to): (&Outline, u32)) -> Option<Self> {
        let ((query, own), old_own) = (new.query(to), old.query(from).1);
        let (old_form, form) = (old.forms[from as usize][0], new.forms[to as usize][0]);
        let windowed = windowed_of(query, 0).filter(|_| matches!(query.source, Source::Windowed(_)));
        if own.aggregates.is_empty() || (old_form == Form::Rows && windowed.is_some_and(is_reset_first)) {
            return Some(Self::default());
        }
        let is_whole = old_form != Form::Arguments && old_own.totals == own.totals;
        if let Some(places) = places(&own.aggregates, &old_own.aggregates).filter(|_| is_whole) {
            return Some(Self { copied: places.into_iter().enumerate().collect(), is_counted: false });
        }
        let named = named_window(new, to).and_then(|_| query.inputs[0].relation.window());
        let reaches_all = query.partition.is_some() && named.is_some() && own.entries[0]?.key.is_none();
        let is_counted = form != Form::Arguments;
        (query.window().or(named).is_some_and(mirrors_rows) && !reaches_all).then_some(())?;
        (!is_counted || is_countable(query)).then_some(())?;
        let lasting = query.select.aggregates.iter().enumerate().filter(|(_, it)| outlasts_rows(it));
        let find = |(at, _): (usize, _)| {
            let place = old_own.aggregates.iter().position(|&other| other == own.aggregates[at]);
            Some((at, place.filter(|_| old_own.lasting == own.lasting)?))
        };
        Some(Self { copied: lasting.map(find).collect::<Option<_>>()?, is_counted })
    }

    /// `counted` are the totals of the window's rows, by the key of the partition.
    pub fn apply(
        &self,
        select: &Select,
        saved: &[(Datum, State)],
        counted: BTreeMap<Datum, Saved>,
    ) -> OperatorState {
        let mut all: BTreeMap<_, BTreeMap<_, _>> =
            counted.into_iter().map(|(key, groups)| (key, groups.into_iter().collect())).collect();
        let blank = Totals::new(&select.aggregates, select.retraction).save();
        for (key, state) in saved.iter().filter(|_| !self.copied.is_empty()) {
            let State::Totals(groups) = state else { continue };
            let own = all.entry(key.clone()).or_default();
            for (group, totals) in groups {
                let own = own.entry(group.clone()).or_insert_with(|| blank.clone());
                self.copied.iter().for_each(|&(to, from)| own[to] = totals[from].clone());
            }
        }
        let instances = all.into_iter().filter(|(_, groups)| !groups.is_empty());
        let instances = instances.map(|(key, groups)| (key, State::Totals(groups.into_iter().collect())));
        OperatorState { instances: instances.collect(), ..OperatorState::default() }
    }
}

/// Adds up a query's aggregates over the rows that it keeps.
fn count<'r>(query: &Query, rows: impl Iterator<Item = &'r Row>, env: &Env<'_>) -> Saved {
    let after = if let Source::Windowed(windowed) = &query.source { windowed.after.as_ref() } else { None };
    let (mut groups, mut results) = (Groups::None, Results::default());
    let mut selector = Selector::of(&query.select, Emit::Expired, &mut groups, env, &mut results);
    rows.filter(|row| env.passes(after, row))
        .for_each(|row| selector.select(Kind::Current, &[row], time_of(row)));
    groups.save()
}

fn loaded(windowed: &Windowed, state: &State) -> Result<WindowState, StateMismatch> {
    let (State::Window(saved), mut window) = (state, WindowState::indexed_by(windowed, None)) else {
        return Err(StateMismatch);
    };
    window.load(windowed, saved).map(|()| window)
}

/// Counts the rows of a query's own window.
pub(super) fn of_own_rows(
    query: &Query,
    windows: &[(Datum, State)],
    env: &Env<'_>,
) -> Result<BTreeMap<Datum, Saved>, StateMismatch> {
    let windowed = windowed_of(query, 0).ok_or(StateMismatch)?;
    windows
        .iter()
        .map(|(key, state)| Ok((key.clone(), count(query, loaded(windowed, state)?.rows(), env))))
        .collect()
}

/// Counts the rows of a named window, as if they had just come to a query that reads it.
pub(super) fn of_named_rows(
    (outline, index): (&Outline, u32),
    window: Option<&State>,
    env: &Env<'_>,
) -> Result<BTreeMap<Datum, Saved>, StateMismatch> {
    let (query, own) = outline.query(index);
    let (RelationKind::Window(named, _), Some(window), Some(entry)) =
        (&query.inputs[0].relation.kind, window, own.entries[0])
    else {
        return Ok(BTreeMap::new());
    };
    let before = if let Source::Windowed(windowed) = &query.source { windowed.before.as_ref() } else { None };
    let (input, mut by_key) = (&query.inputs[0], BTreeMap::<Datum, Vec<Box<Row>>>::new());
    for row in loaded(named, window)?.rows().filter(|row| env.passes(input.filter.as_ref(), row)) {
        let kept: Box<Row> =
            input.columns.iter().map(|&it| &row[usize::from(it)]).chain(row.last()).cloned().collect();
        let key = |(value, label): &(Expr, Option<Datum>)| match label {
            Some(label) => env.passes(Some(value), row).then(|| label.clone()),
            None => Some(env.value(value, row)).filter(|key| !key.is_null()),
        };
        let keys: Vec<_> = match query.partition {
            None => vec![Datum::Null],
            Some(partition) => {
                let keys = &outline.plan.partitions[partition as usize].keys;
                entry.key.into_iter().flat_map(|at| &keys[usize::from(at)]).filter_map(key).collect()
            }
        };
        for key in keys.into_iter().filter(|_| env.passes(before, &kept)) {
            by_key.entry(key).or_default().push(kept.clone());
        }
    }
    Ok(by_key
        .into_iter()
        .map(|(key, rows)| (key, count(query, rows.iter().map(|row| &**row), env)))
        .collect())
}

/// What a query has selected from a batch of which only totals are kept.
///
/// Each group's result is that of its last row that passes `having`. Those rows are gone, so a new `having` can only be tried
/// on the group's present totals, and then on what the old query had selected.
pub(super) struct SelectionFit {
    /// The columns and `having`, over a group's key, its old result and its totals.
    latest: Option<Candidate>,
    /// The same over its key and its old result.
    earlier: Option<Candidate>,
    old_columns: usize,
    pub is_exact: bool,
}

struct Candidate(Vec<Expr>, Option<Expr>);

impl SelectionFit {
    pub fn of((old, from): (&Outline, u32), (new, to): (&Outline, u32)) -> Option<Self> {
        let ((query, own), old_own, terms) = (new.query(to), old.query(from).1, new.select_terms(to));
        let candidate = |known: Vec<Term>| {
            let having =
                query.select.having_in_full().map(|having| terms.restated(&having, &known).ok_or(()));
            Some(Candidate(terms.all_restated(&query.select.columns, &known)?, having.transpose().ok()?))
        };
        let (old_columns, is_same) = (old_own.columns.len(), old_own.having == own.having);
        let selected = [&own.groups[..], &old_own.columns].concat();
        if let Some(columns) = terms.all_restated(&query.select.columns, &selected).filter(|_| is_same) {
            return Some(Self {
                latest: None,
                earlier: Some(Candidate(columns, None)),
                old_columns,
                is_exact: true,
            });
        }
        let earlier = candidate(selected);
        // Only without `having` is the old result sure to be that of the group's last row.
        let result =
            old_own.columns.iter().map(|&term| if old_own.having.is_none() { term } else { hash(term) });
        let totals = own.aggregates.iter().map(|aggregate| hash((own.totals, aggregate)));
        let latest = Some(candidate(own.groups.iter().copied().chain(result).chain(totals).collect())?);
        Some(Self { latest, earlier, old_columns, is_exact: is_same && own.having.is_none() })
    }

    pub fn apply(
        &self,
        select: &Select,
        (selected, totals): (Option<&State>, Option<&State>),
        (env, now): (&Env<'_>, Timestamp),
    ) -> Result<OperatorState, StateMismatch> {
        let selected = if let Some(State::Selection(it)) = selected { &it[..] } else { &[] };
        let totals = if let Some(State::Totals(it)) = totals { &it[..] } else { &[] };
        let mut unselected: BTreeMap<_, _> = totals.iter().map(|(key, totals)| (key, totals)).collect();
        let mut groups: Vec<_> =
            selected.iter().map(|(key, row)| (key, Some(row), unselected.remove(key))).collect();
        groups.extend(unselected.into_iter().map(|(key, totals)| (key, None, Some(totals))));
        let mut selection = Vec::new();
        for (key, old, totals) in groups {
            let mut known = key.parts()[..select.group_by.len()].to_vec();
            known.extend((0..self.old_columns).map(|at| old.map_or(Datum::Null, |row| row[at].clone())));
            let (mut loaded, mut values) = (Totals::new(&select.aggregates, select.retraction), Vec::new());
            totals.into_iter().try_for_each(|totals| loaded.load(totals))?;
            loaded.read(&select.aggregates, &mut values);
            known.append(&mut values);
            let time = Datum::Long(old.map_or(now, |row| time_of(row)));
            let mut candidates = self.latest.iter().chain(self.earlier.iter().filter(|_| old.is_some()));
            if let Some(Candidate(columns, _)) = candidates.find(|it| env.passes(it.1.as_ref(), &known)) {
                let cells = columns.iter().map(|column| env.value(column, &known));
                selection.push((key.clone(), cells.chain([time]).collect()));
            }
        }
        Ok(if selection.is_empty() {
            OperatorState::default()
        } else {
            OperatorState::of(State::Selection(selection))
        })
    }
}
