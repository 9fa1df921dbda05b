//! The filters that share a key, sorted by their ranges, so that a value costs only what it nearly matches.

use std::cell::Cell;

use super::kernel::prefetch;
use super::test::Range;
use super::view::View;

/// Scanning a filter for one row costs about this much less than looking at an entry.
const SCANS_PER_ENTRY: usize = 8;
/// So many rows of a slice tell whether a run is better scanned.
const SAMPLED_ROWS: usize = 8;

/// One filter, or one of its alternatives.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub listener: u32,
    /// Whether the filter has more conditions than its key and these ranges.
    pub has_more: bool,
    /// Whether one row may find other entries of the listener too.
    pub may_repeat: bool,
    pub first: Option<Range>,
    pub second: Option<Range>,
}

/// An entry as its run keeps it, in less than a cache line.
struct Filed {
    low: f64,
    high: f64,
    second_low: f64,
    second_high: f64,
    listener: u32,
    /// The second range's term plus one, or 0, above the two flags of its entry.
    bits: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Everything,
    /// Sorted by lower bound, so the matches are a prefix.
    Above,
    /// Sorted by upper bound, downwards.
    Below,
    /// Sorted by lower bound, and of widths within a factor of 16, so the matches lie close together.
    Between(u16),
}

/// Filters with ranges of one shape on one term.
struct Run {
    shape: Shape,
    /// Covers all of their ranges, and may cover more.
    hull: Range,
    /// At least the greatest of their widths.
    reach: f64,
    /// A bit for each 64th of the hull that some range may touch, which spares most values in a gap the search.
    occupied: u64,
    is_sorted: bool,
    entries: Vec<Filed>,
}

#[derive(Default)]
pub(super) struct Bucket {
    runs: Vec<Run>,
}

impl Entry {
    /// With one more condition.
    pub fn with(self, range: Range) -> Self {
        match (self.first, self.second) {
            (None, _) => Self { first: Some(range), ..self },
            (_, None) => Self { second: Some(range), ..self },
            _ => Self { has_more: true, ..self },
        }
    }

    fn range(&self) -> Range {
        self.first.unwrap_or(Range { term: 0, low: f64::NEG_INFINITY, high: f64::INFINITY })
    }

    fn shape(&self) -> Shape {
        match self.first {
            None => Shape::Everything,
            Some(range) if range.high == f64::INFINITY => Shape::Above,
            Some(range) if range.low == f64::NEG_INFINITY => Shape::Below,
            Some(range) => Shape::Between(exponent_class(range.high - range.low)),
        }
    }

    fn filed(&self) -> Filed {
        let (Range { low, high, .. }, Self { listener, has_more, may_repeat, second, .. }) =
            (self.range(), *self);
        let (second_low, second_high) = second.map_or((0.0, 0.0), |second| (second.low, second.high));
        let bits = second.map_or(0, |second| second.term + 1) << 2
            | u32::from(may_repeat) << 1
            | u32::from(has_more);
        Filed { low, high, second_low, second_high, listener, bits }
    }
}

impl Filed {
    #[inline(always)]
    fn offer(&self, value: f64, number: impl Fn(u32) -> f64 + Copy, row: usize, found: &mut Vec<Found>) {
        let second = (self.bits >> 2).checked_sub(1).map_or(0.0, number);
        // Without a branch, which no predictor could guess.
        found.push(Found {
            listener: self.listener,
            row: row as u16,
            has_more: self.bits & 1 != 0,
            may_repeat: self.may_repeat(),
        });
        found.truncate(
            found.len()
                - usize::from(
                    !((self.second_low <= second) & (second <= self.second_high) & (value <= self.high)),
                ),
        );
    }

    fn may_repeat(&self) -> bool {
        self.bits & 2 != 0
    }

    fn sort_key(&self, shape: Shape) -> f64 {
        if shape == Shape::Below { -self.high } else { self.low }
    }
}

/// The leading bits of the exponent.
fn exponent_class(width: f64) -> u16 {
    (width.max(0.0).to_bits() >> 54) as u16
}

impl Bucket {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn prefetch(&self) {
        prefetch(&self.runs[..]);
    }

    fn run_of(&self, entry: &Entry) -> Option<usize> {
        self.runs.iter().position(|run| run.shape == entry.shape() && run.hull.term == entry.range().term)
    }

    /// [`Bucket::sort`] must follow before the next probe. Until then, many insertions cost only one sort.
    /// Returns whether it is the first of those in its run.
    pub fn insert(&mut self, entry: Entry) -> bool {
        let range = entry.range();
        let at = self.run_of(&entry).unwrap_or_else(|| {
            self.runs.reserve_exact(1 + self.runs.len() / 8);
            let entries = Vec::with_capacity(1);
            self.runs.push(Run {
                shape: entry.shape(),
                hull: range,
                reach: 0.0,
                occupied: u64::MAX,
                is_sorted: true,
                entries,
            });
            self.runs.len() - 1
        });
        let run = &mut self.runs[at];
        (run.hull.low, run.hull.high) = (run.hull.low.min(range.low), run.hull.high.max(range.high));
        run.reach = run.reach.max(range.high - range.low);
        if run.entries.len() == run.entries.capacity() {
            run.entries.reserve_exact(1 + run.entries.len() / 4);
        }
        run.entries.push(entry.filed());
        std::mem::take(&mut run.is_sorted)
    }

    pub fn sort(&mut self) {
        for run in self.runs.iter_mut().filter(|run| !run.is_sorted) {
            run.entries.sort_by(|one, other| one.sort_key(run.shape).total_cmp(&other.sort_key(run.shape)));
            run.is_sorted = true;
            if let Shape::Between(_) = run.shape {
                let cells =
                    |entry: &Filed| u64::MAX << run.cell(entry.low) & u64::MAX >> (63 - run.cell(entry.high));
                run.occupied = run.entries.iter().fold(0, |all, entry| all | cells(entry));
            }
        }
    }

    pub fn remove(&mut self, entry: &Entry) {
        self.sort();
        let Some(at) = self.run_of(entry) else { return };
        let entries = &mut self.runs[at].entries;
        let from = entries
            .partition_point(|other| other.sort_key(entry.shape()) < entry.filed().sort_key(entry.shape()));
        if let Some(found) = entries[from..].iter().position(|other| other.listener == entry.listener) {
            entries.remove(from + found);
        }
        if entries.is_empty() {
            self.runs.swap_remove(at);
        }
    }

    /// Adds the listeners whose ranges hold in `row` to `found`.
    #[inline(always)]
    pub fn probe(&self, number: impl Fn(u32) -> f64 + Copy, row: usize, found: &mut Vec<Found>) {
        for run in &self.runs {
            let value = if run.shape == Shape::Everything { 0.0 } else { number(run.hull.term) };
            if run.hull.contains(value) {
                run.probe(value, number, row, found);
            }
        }
    }

    /// The same for all `rows`, in a bucket whose entries all have a range. Where the first range rules out too
    /// little, the run's listeners go to `scan` instead, each with whether it may repeat.
    pub fn probe_slice(
        &self,
        lanes: &Lanes<'_, '_>,
        rows: usize,
        found: &mut Vec<Found>,
        mut scan: impl FnMut(u32, bool, &mut Vec<Found>),
    ) {
        for run in &self.runs {
            if run.is_better_scanned(lanes, rows) {
                run.entries.iter().for_each(|entry| scan(entry.listener, entry.may_repeat(), found));
                continue;
            }
            for row in 0..rows {
                let value = lanes.number(run.hull.term, row);
                if run.hull.contains(value) {
                    run.probe(value, |term| lanes.number(term, row), row, found);
                }
            }
        }
    }
}

/// The values of the terms that a probe has met, one step away.
pub(super) struct Lanes<'a, 'v> {
    view: &'a View<'v>,
    known: Vec<Cell<&'a [f64]>>,
}

impl<'a, 'v> Lanes<'a, 'v> {
    pub fn new(view: &'a View<'v>, terms: usize) -> Self {
        Self { view, known: vec![Cell::new(&[][..]); terms] }
    }

    #[inline(always)]
    pub fn number(&self, term: u32, row: usize) -> f64 {
        self.known[term as usize].get().get(row).copied().unwrap_or_else(|| self.look_up(term, row))
    }

    #[inline(never)]
    fn look_up(&self, term: u32, row: usize) -> f64 {
        self.known[term as usize].set(self.view.lane(term).unwrap_or_default());
        self.view.number(term, row)
    }
}

pub(super) struct Found {
    pub listener: u32,
    pub row: u16,
    pub has_more: bool,
    pub may_repeat: bool,
}

impl Run {
    fn is_better_scanned(&self, lanes: &Lanes<'_, '_>, rows: usize) -> bool {
        // An entry without further conditions is looked at only when it matches.
        let is_plain = |entry: &Filed| entry.bits & !2 == 0;
        if rows < 64 || matches!(self.shape, Shape::Between(_)) || self.entries.first().is_none_or(is_plain) {
            return false;
        }
        let reached = |sample| {
            let value = lanes.number(self.hull.term, sample * rows / SAMPLED_ROWS);
            self.entries.partition_point(|entry| entry.low <= value && value <= entry.high)
        };
        (0..SAMPLED_ROWS).map(reached).sum::<usize>() * SCANS_PER_ENTRY > SAMPLED_ROWS * self.entries.len()
    }

    /// It never decreases as `value` grows, even if the hull has no width, or one too great for a double.
    #[inline]
    fn cell(&self, value: f64) -> u32 {
        (((value - self.hull.low) * (64.0 / (self.hull.high - self.hull.low))) as u32).min(63)
    }

    fn probe(&self, value: f64, number: impl Fn(u32) -> f64 + Copy, row: usize, found: &mut Vec<Found>) {
        if let Shape::Between(_) = self.shape {
            if self.occupied >> self.cell(value) & 1 == 0 {
                return;
            }
            for entry in self.entries[..self.entries.partition_point(|entry| entry.low <= value)].iter().rev()
            {
                if value - entry.low > self.reach {
                    break;
                }
                entry.offer(value, number, row, found);
            }
        } else {
            for entry in self.entries.iter().take_while(|entry| (entry.low <= value) & (value <= entry.high))
            {
                entry.offer(value, number, row, found);
            }
        }
    }
}
