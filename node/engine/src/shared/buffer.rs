//! The latest rows of a stream that pass one filter, kept once for all the sliding windows over them.
//!
//! Rows are numbered as they come. A window is a *claim* on those from some number on, so windows that differ in
//! length, or have started at different times, lie in the same rows. Only the values that some window needs are kept,
//! by column, and each column only as far back as its own users reach.

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::Timestamp;
use slab::Slab;

use super::groups::Groups;
use super::ring::Ring;
use super::term::Term;
use crate::index::View;
use crate::interner::Interner;
use crate::physical::strategy::{Buffered, Timing, Wanted};
use crate::rows::{Key, NEVER, Row, size_of_cells};
use crate::state::{Columns, StateMismatch, Suffix};
use crate::timeline::Timeline;

/// The number of a new buffer's first row. It leaves room for older ones, which a restored window brings.
const FIRST_ROW: u64 = 1 << 40;

pub(crate) struct Claim {
    pub wanted: Wanted,
    /// Its oldest row.
    pub first: u64,
    pub(super) groups: u32,
    pub(super) columns: Box<[u32]>,
}

/// Some rows, by column.
pub(crate) struct Held<'a> {
    times: &'a [Timestamp],
    keys: Vec<&'a [Datum]>,
    values: Vec<&'a [Datum]>,
}

impl<'a> Held<'a> {
    pub fn of(columns: &'a Columns, suffix: &Suffix, wanted: &Wanted) -> Result<Self, StateMismatch> {
        fn last<T>(all: &[T], count: usize) -> Option<&[T]> {
            all.get(all.len().checked_sub(count)?..)
        }
        let pick = |places: &[usize], count: usize| {
            let picked = places.iter().map(|&place| last(columns.values.get(place)?, suffix.rows));
            picked.collect::<Option<Vec<_>>>().filter(|picked| picked.len() == count).ok_or(StateMismatch)
        };
        let (keys, values) =
            (pick(&suffix.keys, wanted.keys.len())?, pick(&suffix.values, wanted.values.len())?);
        Ok(Self { times: last(&columns.times, suffix.rows).ok_or(StateMismatch)?, keys, values })
    }

    pub fn nothing(wanted: &Wanted) -> Self {
        Self { times: &[], keys: vec![&[]; wanted.keys.len()], values: vec![&[]; wanted.values.len()] }
    }
}

/// A moment within a step: before the event at a position, with a time on the clock.
#[derive(Clone, Copy)]
pub(crate) struct AsOf {
    pub position: usize,
    pub now: Timestamp,
}

/// Windows number their groups together if their extents are within a factor of 16, since each has totals for all.
type Numbering = (Box<[Expr]>, u32, bool);

pub(crate) struct Buffer {
    pub spec: Buffered,
    /// When each row entered.
    pub(super) times: Ring<Timestamp>,
    pub(super) columns: Interner<Term, Ring<Datum>>,
    pub(super) groups: Interner<Numbering, Groups>,
    pub claims: Slab<Claim>,
    /// During a step: the rows of the part that have entered, and their positions.
    pub(super) rows: Vec<u16>,
    pub(super) positions: Vec<u16>,
}

impl Wanted {
    fn numbering(&self) -> Numbering {
        let size = self.extent.length.map(|length| length as u64).or(self.extent.span.map(i64::unsigned_abs));
        let class = size.unwrap_or(0).max(1).ilog2() / 4 + 16 * u32::from(self.extent.length.is_some());
        (
            self.keys.clone(),
            if self.keys.is_empty() { 0 } else { class },
            self.is_joined && !self.keys.is_empty(),
        )
    }
}

impl Buffer {
    pub fn new(spec: Buffered) -> Self {
        let (columns, groups, claims, rows, positions) = Default::default();
        Self { spec, times: Ring::starting_at(FIRST_ROW), columns, groups, claims, rows, positions }
    }

    /// The number that the next row will have.
    #[inline]
    pub fn end(&self) -> u64 {
        self.times.end()
    }

    /// Whether a window with these rows could lie in it.
    pub fn ends_like(&self, wanted: &Wanted, held: &Held<'_>) -> bool {
        let has_values = |(expr, values): (&Expr, &&[Datum])| {
            self.columns
                .find(&Term::new(expr.clone()))
                .is_none_or(|column| self.columns[column].ends_like(values))
        };
        self.times.ends_like(held.times)
            && wanted.values.iter().zip(&held.values).all(has_values)
            && self
                .groups
                .find(&wanted.numbering())
                .is_none_or(|it| self.groups[it].ends_like(&held.keys, held.times.len()))
    }

    /// It must [end like](Self::ends_like) the rows.
    pub fn claim(&mut self, wanted: Wanted, held: &Held<'_>) -> u32 {
        let (end, numbering) = (self.end(), wanted.numbering());
        self.times.reach_back(held.times);
        let groups = self.groups.acquire(&numbering, || Groups::new(&numbering.0, numbering.2, end));
        self.groups[groups].reach_back(&held.keys, held.times.len());
        let column = |(expr, values): (&Expr, &&[Datum])| {
            let column = self.columns.acquire(&Term::new(expr.clone()), || Ring::starting_at(end));
            self.columns[column].reach_back(values);
            column
        };
        let columns = wanted.values.iter().zip(&held.values).map(column).collect();
        self.claims.insert(Claim { wanted, first: end - held.times.len() as u64, groups, columns }) as u32
    }

    pub fn release(&mut self, claim: u32) {
        let Claim { groups, columns, .. } = self.claims.remove(claim as usize);
        self.groups.release(groups);
        columns.iter().for_each(|&column| self.columns.release(column));
    }

    /// Takes in some rows of a slice.
    pub fn append(&mut self, view: &View<'_>, rows: &[u16], timeline: &Timeline<'_>) {
        let timed: Vec<_>;
        let (part, mut rows) = (view.part, rows);
        match &self.spec.timing {
            Timing::Unused => self.times.tail().extend(rows.iter().map(|_| 0)),
            Timing::Clock => {
                self.times.tail().extend(rows.iter().map(|&row| timeline.at(part.position(row.into()))))
            }
            Timing::External(time) => {
                // A row without a time never enters.
                let mut times = Vec::new();
                Term::new(time.clone()).gather(view, rows, &mut times);
                self.times.tail().extend(times.iter().filter_map(Datum::as_i64));
                timed = rows
                    .iter()
                    .zip(&times)
                    .filter(|(_, time)| !time.is_null())
                    .map(|(&row, _)| row)
                    .collect();
                rows = &timed;
            }
        }
        if rows.is_empty() {
            return;
        }
        self.columns.iter_mut().for_each(|(_, term, values)| term.gather(view, rows, values.tail()));
        self.groups.iter_mut().for_each(|(_, _, groups)| groups.append(view, rows));
        self.rows.extend(rows);
        self.positions.extend(rows.iter().map(|&row| part.position(row.into()) as u16));
    }

    /// The oldest row of a join's window, once the rows before `end` have entered.
    fn first_of(&self, claim: &Claim, end: u64, now: Timestamp) -> u64 {
        let extent = claim.wanted.extent;
        let first = claim.first.max(extent.length.map_or(0, |length| end.saturating_sub(length as u64)));
        let entered = &self.times.from(first)[..(end - first) as usize];
        first + entered.partition_point(|&entered| extent.pushes_out(entered, 0, now)) as u64
    }

    /// Visits the rows that a join's window has at some moment of this step, or only those with a key, oldest first.
    pub fn candidates(&self, claim: u32, as_of: AsOf, key: Option<Datum>, visit: &mut dyn FnMut(&Row)) {
        let claim = &self.claims[claim as usize];
        let later =
            self.positions.len() - self.positions.partition_point(|&it| usize::from(it) < as_of.position);
        let end = self.end() - later as u64;
        let (first, groups, mut cells) =
            (self.first_of(claim, end, as_of.now), &self.groups[claim.groups], Vec::new());
        let mut visit = |row: u64| {
            cells.clear();
            cells.extend(claim.columns.iter().map(|&column| self.columns[column].from(row)[0].clone()));
            cells.extend((self.spec.timing == Timing::Clock).then(|| Datum::Long(self.times.from(row)[0])));
            visit(&cells);
        };
        let (Some(key), Some(links)) = (key, &groups.links) else { return (first..end).for_each(visit) };
        let last = groups.find(&Key::One(key)).map(|group| groups.groups[group as usize].last);
        let earlier =
            |&row: &u64| Some(links.from(row)[0]).filter(|&back| back > 0).map(|back| row - u64::from(back));
        let chain = std::iter::successors(last.filter(|&row| row >= first), |row| {
            earlier(row).filter(|&row| row >= first)
        });
        chain.filter(|&row| row < end).collect::<Vec<_>>().into_iter().rev().for_each(&mut visit);
    }

    /// Ends a step at `now`. Returns the numberings that it has compacted, each with the groups that are left.
    pub fn trim(&mut self, now: Timestamp) -> Vec<(u32, Vec<bool>)> {
        let end = self.end();
        let mut firsts =
            smallvec::SmallVec::<[u64; 16]>::from_elem(end, self.columns.id_bound() + self.groups.id_bound());
        let (of_columns, of_groups) = firsts.split_at_mut(self.columns.id_bound());
        let mut oldest = end;
        for id in 0..self.claims.capacity() {
            let Some(claim) = self.claims.get(id) else { continue };
            let first = if claim.wanted.is_joined { self.first_of(claim, end, now) } else { claim.first };
            claim.columns.iter().for_each(|&it| of_columns[it as usize] = of_columns[it as usize].min(first));
            of_groups[claim.groups as usize] = of_groups[claim.groups as usize].min(first);
            (self.claims[id].first, oldest) = (first, oldest.min(first));
        }
        self.times.forget_before(oldest);
        self.columns.iter_mut().for_each(|(id, _, values)| values.forget_before(of_columns[id as usize]));
        self.rows.clear();
        self.positions.clear();
        let compacted = self.groups.iter_mut().filter_map(|(id, _, groups)| {
            groups.forget_before(of_groups[id as usize]);
            Some((id, groups.compact()?))
        });
        compacted.collect()
    }

    /// When time alone next makes a row leave some window.
    pub fn deadline(&self) -> Timestamp {
        let expiry = |(_, claim): (_, &Claim)| {
            self.times.from(claim.first).first().map(|&it| claim.wanted.extent.expiry(it))
        };
        self.claims
            .iter()
            .filter(|_| self.spec.timing == Timing::Clock)
            .filter_map(expiry)
            .min()
            .unwrap_or(NEVER)
    }

    /// What the rows of a window up to `end` would take if they were its own.
    pub fn size_bytes(&self, claim: &Claim, rows: std::ops::Range<u64>) -> usize {
        let count = (rows.end - rows.start) as usize;
        12 * count
            + claim
                .columns
                .iter()
                .map(|&it| size_of_cells(&self.columns[it].from(rows.start)[..count]))
                .sum::<usize>()
    }

    /// What all the rows of a window would take if they were its own.
    pub fn claim_bytes(&self, claim: u32) -> usize {
        let claim = &self.claims[claim as usize];
        self.size_bytes(claim, claim.first..self.end())
    }

    /// The rows of all windows, each value once.
    pub fn all_bytes(&self) -> usize {
        let cells = self.columns.iter().map(|(.., values)| size_of_cells(values.all()));
        12 * self.times.all().len() + cells.sum::<usize>()
    }

    pub fn holds_rows(&self, claim: u32) -> bool {
        self.claims[claim as usize].first < self.end()
    }

    /// During a step: how many rows have entered, and what they take.
    pub fn rows_entered(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes_entered(&self) -> usize {
        let first = self.end() - self.rows.len() as u64;
        12 * self.rows.len()
            + self.columns.iter().map(|(.., values)| size_of_cells(values.from(first))).sum::<usize>()
    }

    /// The rows of some windows, each value once, and each window's part of them.
    pub fn save(&self, claims: &[u32]) -> (Columns, Vec<Suffix>) {
        let claims = || claims.iter().map(|&claim| &self.claims[claim as usize]);
        // Each is a numbering or else a column, with the oldest row that is wanted of it.
        let mut wanted = crate::rows::OrderedMap::<(bool, u32), u64>::default();
        for claim in claims() {
            for source in
                [(true, claim.groups)].into_iter().chain(claim.columns.iter().map(|&it| (false, it)))
            {
                wanted
                    .entry(source)
                    .and_modify(|first| *first = claim.first.min(*first))
                    .or_insert(claim.first);
            }
        }
        let (mut values, mut places) = (Vec::new(), Vec::new());
        for (&(is_key, id), &first) in &wanted {
            places.push(values.len());
            if is_key {
                let keys = self.groups[id]
                    .numbers
                    .from(first)
                    .iter()
                    .map(|&it| self.groups[id].groups[it as usize].key.parts());
                values.extend(
                    (0..self.groups.key(id).0.len())
                        .map(|part| keys.clone().map(|key| key[part].clone()).collect()),
                );
            } else {
                values.push(self.columns[id].from(first).to_vec());
            }
        }
        let place = |source| places[wanted.get_index_of(&source).unwrap_or(0)];
        let suffix = |claim: &Claim| Suffix {
            rows: (self.end() - claim.first) as usize,
            keys: (place((true, claim.groups))..).take(claim.wanted.keys.len()).collect(),
            values: claim.columns.iter().map(|&column| place((false, column))).collect(),
        };
        let times = self.times.from(claims().map(|claim| claim.first).min().unwrap_or(self.end())).to_vec();
        (Columns { times, values }, claims().map(suffix).collect())
    }
}
