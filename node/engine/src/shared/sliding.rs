//! Aggregates over a sliding window whose rows lie in a [`Buffer`]. They follow from those rows alone.

use std::ops::Range;

use dunlin_plan::{Aggregator, Datum, Extent, Retraction};
use dunlin_protocol::{Timestamp, Type};
use smallvec::SmallVec;

use super::AggregateContext;
use super::buffer::Buffer;
use super::lanes::Lanes;
use super::mailbox::Firing;
use super::readers::Readers;
use crate::eval::Meter;
use crate::index::View;
use crate::operator::aggregate::{Accumulator, outlasts_rows};
use crate::physical::strategy::{Grouping, Timing};
use crate::rows::{Key, NEVER};
use crate::state::{StateMismatch, Total};

/// What a group takes besides its key and its totals.
const GROUP_BYTES: usize = 48;

pub(crate) struct SlidingAggregate {
    pub claim: u32,
    aggregators: SmallVec<[Aggregator; 8]>,
    /// The totals of a group without rows.
    blank: Box<[Accumulator]>,
    /// By group, and then by aggregate.
    totals: Vec<Accumulator>,
    /// The aggregates whose values outlast their rows. A group that has one is kept for ever.
    lasting: Box<[usize]>,
    /// The groups that have become so in this step, which the buffer has yet to be told.
    newly_kept: Vec<u32>,
    /// Whether an argument may lie on the heap.
    has_large_values: bool,
    pub readers: Readers,
    /// What the meter holds for it while it runs.
    pub credit_bytes: i64,
    /// The rows that it has taken in.
    pub rows: u64,
}

/// The arguments of the aggregates, from some row on. One that only counts has none.
type Arguments<'a> = SmallVec<[&'a [Datum]; 4]>;

/// A window's rows from its oldest on, with those that have yet to enter it.
struct Rows<'a> {
    extent: Extent,
    times: &'a [Timestamp],
    groups: &'a [u32],
    arguments: Arguments<'a>,
}

#[inline(always)]
fn change(
    totals: &mut [Accumulator],
    (aggregators, arguments): (&[Aggregator], &[&[Datum]]),
    row: usize,
    by: i64,
) {
    for ((total, &aggregator), values) in totals.iter_mut().zip(aggregators).zip(arguments) {
        total.change(aggregator, values.get(row).unwrap_or(&Datum::Null), by);
    }
}

impl SlidingAggregate {
    /// Counts the rows of its claim. Of `totals` it takes those that outlast rows.
    pub fn new(
        grouping: &Grouping,
        (buffer, claim): (&mut Buffer, u32),
        totals: &[(Key, Vec<Total>)],
    ) -> Result<Self, StateMismatch> {
        let aggregates = &grouping.aggregates;
        let mut own = Self {
            claim,
            aggregators: aggregates.iter().map(|aggregate| aggregate.aggregator).collect(),
            blank: aggregates
                .iter()
                .map(|aggregate| Accumulator::new(aggregate, Retraction::InOrder))
                .collect(),
            totals: Vec::new(),
            lasting: (0..aggregates.len()).filter(|&at| outlasts_rows(&aggregates[at])).collect(),
            newly_kept: Vec::new(),
            has_large_values: aggregates.iter().any(|it| {
                matches!(it.argument_type, Type::String | Type::Object) && it.aggregator != Aggregator::Count
            }),
            readers: Readers::default(),
            credit_bytes: 0,
            rows: 0,
        };
        let mut kept = Vec::new();
        for (key, saved) in totals.iter().filter(|_| !own.lasting.is_empty()) {
            let mut totals = own.blank.to_vec();
            own.lasting.iter().try_for_each(|&at| totals[at].load(saved.get(at).ok_or(StateMismatch)?))?;
            kept.push((key.clone(), totals));
        }
        own.count_afresh(buffer, kept);
        Ok(own)
    }

    /// `kept` has, for some groups, the totals that outlast rows.
    fn count_afresh(&mut self, buffer: &mut Buffer, kept: Vec<(Key, Vec<Accumulator>)>) {
        let (width, groups) = (self.blank.len(), buffer.claims[self.claim as usize].groups);
        self.totals = Vec::new();
        for (key, totals) in
            kept.into_iter().filter(|(_, totals)| totals.iter().any(|total| !total.is_blank()))
        {
            let group = buffer.groups[groups].acquire(key) as usize;
            self.make_room(buffer);
            self.totals[group * width..][..width].clone_from_slice(&totals);
        }
        self.make_room(buffer);
        let (arguments, first) = (self.arguments(buffer), buffer.claims[self.claim as usize].first);
        for (row, &group) in buffer.groups[groups].numbers.from(first).iter().enumerate() {
            change(
                &mut self.totals[group as usize * width..][..width],
                (&self.aggregators, &arguments),
                row,
                1,
            );
        }
    }

    fn make_room(&mut self, buffer: &Buffer) {
        let wanted = buffer.groups[buffer.claims[self.claim as usize].groups].groups.len() * self.blank.len();
        let missing = wanted.saturating_sub(self.totals.len());
        self.totals.extend(self.blank.iter().cycle().take(missing).cloned());
    }

    fn arguments<'a>(&self, buffer: &'a Buffer) -> Arguments<'a> {
        let claim = &buffer.claims[self.claim as usize];
        let mut columns = claim.columns.iter().map(|&column| buffer.columns[column].from(claim.first));
        let of =
            |aggregator: &Aggregator| if *aggregator == Aggregator::Count { None } else { columns.next() };
        self.aggregators.iter().map(of).map(Option::unwrap_or_default).collect()
    }

    /// The groups that are kept for ever, each with only the totals that are.
    fn kept<'a>(&'a self, buffer: &'a Buffer) -> impl Iterator<Item = (u32, &'a Key, Vec<Accumulator>)> {
        let groups = &buffer.groups[buffer.claims[self.claim as usize].groups].groups;
        let all = (0..)
            .zip(groups)
            .zip(self.totals.chunks(self.blank.len()))
            .take_while(|_| !self.lasting.is_empty());
        all.filter(|(_, totals)| self.lasting.iter().any(|&at| !totals[at].is_blank())).map(
            |((number, group), totals)| {
                let mut lasting = self.blank.to_vec();
                self.lasting.iter().for_each(|&at| lasting[at] = totals[at].clone());
                (number, &group.key, lasting)
            },
        )
    }

    pub fn save(&self, buffer: &Buffer) -> Vec<(Key, Vec<Total>)> {
        let saved = self
            .kept(buffer)
            .map(|(_, key, totals)| (key.clone(), totals.iter().map(Accumulator::save).collect()));
        let mut saved: Vec<(Key, _)> = saved.collect();
        saved.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        saved
    }

    /// Gives up its claim, and returns the totals that the rows cannot tell.
    pub fn leave(&mut self, buffer: &mut Buffer) -> Vec<(Key, Vec<Accumulator>)> {
        self.keep_groups(buffer);
        let kept: Vec<_> =
            self.kept(buffer).map(|(number, key, totals)| (number, key.clone(), totals)).collect();
        let groups = buffer.claims[self.claim as usize].groups;
        kept.iter().for_each(|&(number, ..)| buffer.groups[groups].release(number));
        buffer.release(self.claim);
        kept.into_iter().map(|(_, key, totals)| (key, totals)).collect()
    }

    /// Goes on in another buffer, where this claim has the same rows.
    pub fn move_to(&mut self, (buffer, claim): (&mut Buffer, u32), kept: Vec<(Key, Vec<Accumulator>)>) {
        self.claim = claim;
        self.count_afresh(buffer, kept);
    }

    /// Follows a compaction of the buffer's groups.
    pub fn renumber(&mut self, buffer: &Buffer, (numbering, is_used): &(u32, Vec<bool>)) {
        if buffer.claims[self.claim as usize].groups == *numbering {
            let mut is_used =
                is_used.iter().flat_map(|&is_used| std::iter::repeat_n(is_used, self.blank.len()));
            self.totals.retain(|_| is_used.next().unwrap_or(false));
            self.totals.shrink_to_fit();
        }
    }

    /// Takes in the rows that have entered the buffer in this step, and then lets the step's time pass.
    pub fn run(
        &mut self,
        buffer: &mut Buffer,
        view: Option<&View<'_>>,
        context: &mut AggregateContext<'_, '_>,
    ) {
        self.make_room(buffer);
        context.meter.credit_bytes.set(self.credit_bytes);
        let (claim, timeline) = (&buffer.claims[self.claim as usize], context.timeline);
        let (times, groups) =
            (buffer.times.from(claim.first), buffer.groups[claim.groups].numbers.from(claim.first));
        let window = Rows { extent: claim.wanted.extent, times, groups, arguments: self.arguments(buffer) };
        let (before, mut held) = (times.len() - buffer.rows.len(), 0..times.len() - buffer.rows.len());
        while let Some(view) = view.filter(|_| held.end < times.len()) {
            // The state must be measured after the same row, however the rows come.
            let count = self.affordable(&window, held.end, context.meter);
            let rows = &buffer.rows[held.end - before..][..count];
            self.slide(&window, &mut held, count, context.values);
            let lanes = Lanes { view, rows, values: context.values };
            self.readers.fanout(context.destinations, context.meter).offer_events(
                &lanes,
                &timeline,
                context.row,
            );
            if context.meter.is_audit_due() {
                let position = buffer.positions[held.end - before - 1].into();
                self.readers.begin(Firing::at(position, NEVER), timeline.cause(position, NEVER, 0));
                let rows = claim.first + held.start as u64..claim.first + held.end as u64;
                context.meter.audit(|| {
                    buffer.size_bytes(claim, rows) + size_of_groups(&self.totals, self.blank.len())
                });
            }
        }
        let is_timed = buffer.spec.timing == Timing::Clock;
        while is_timed && !held.is_empty() && window.extent.pushes_out(times[held.start], 0, timeline.end()) {
            let totals = &mut self.totals[groups[held.start] as usize * self.blank.len()..];
            change(totals, (&self.aggregators, &window.arguments), held.start, -1);
            held.start += 1;
        }
        (self.credit_bytes, self.rows) =
            (context.meter.credit_bytes.get(), self.rows + buffer.rows.len() as u64);
        drop(window);
        self.keep_groups(buffer);
        buffer.claims[self.claim as usize].first += held.start as u64;
    }

    /// Charges for the rows from `first` on, up to the one that uses the credit up. Returns how many those are.
    fn affordable(&self, window: &Rows<'_>, first: usize, meter: &Meter) -> usize {
        let row_bytes = 12 + GROUP_BYTES + 24 + (size_of::<Accumulator>() + 56) * self.blank.len();
        let left = window.times.len() - first;
        if !self.has_large_values {
            let count = left.min(usize::try_from(meter.credit_bytes.get()).unwrap_or(0) / row_bytes + 1);
            meter.store(count * row_bytes);
            return count;
        }
        let is_last = |&row: &usize| {
            let values = window.arguments.iter().filter_map(|values| values.get(row));
            meter.store(row_bytes + values.map(|value| 2 * value.size_bytes()).sum::<usize>());
            meter.is_audit_due()
        };
        (first..first + left).find(is_last).map_or(left, |last| last + 1 - first)
    }

    /// Lets `count` more rows in, each after those that it pushes out. Leaves each aggregate's value after each.
    fn slide(&mut self, window: &Rows<'_>, held: &mut Range<usize>, count: usize, values: &mut Vec<Datum>) {
        let (&Rows { extent, times, groups, .. }, width, entering) =
            (window, self.blank.len(), held.end..held.end + count);
        let is_kept = |totals: &[Accumulator], group: u32| {
            self.lasting.iter().any(|at| !totals[group as usize * width + at].is_blank())
        };
        let mut not_kept = Vec::new();
        if !self.lasting.is_empty() {
            not_kept.extend(
                groups[entering.clone()].iter().copied().filter(|&group| !is_kept(&self.totals, group)),
            );
            not_kept.sort_unstable();
            not_kept.dedup();
        }
        values.clear();
        let first = held.start;
        for (place, (&aggregator, arguments)) in self.aggregators.iter().zip(&window.arguments).enumerate() {
            let (totals, mut oldest) = (&mut self.totals[place..], first);
            let argument = |row: usize| arguments.get(row).unwrap_or(&Datum::Null);
            values.extend(entering.clone().map(|row| {
                while oldest < row && extent.pushes_out(times[oldest], row - oldest, times[row]) {
                    totals[groups[oldest] as usize * width].change(aggregator, argument(oldest), -1);
                    oldest += 1;
                }
                let total = &mut totals[groups[row] as usize * width];
                total.change(aggregator, argument(row), 1);
                total.value(aggregator)
            }));
            *held = oldest..entering.end;
        }
        self.newly_kept.extend(not_kept.into_iter().filter(|&group| is_kept(&self.totals, group)));
    }

    fn keep_groups(&mut self, buffer: &mut Buffer) {
        let groups = &mut buffer.groups[buffer.claims[self.claim as usize].groups].groups;
        self.newly_kept.drain(..).for_each(|group| groups[group as usize].users += 1);
    }

    pub fn totals_bytes(&self) -> usize {
        size_of_groups(&self.totals, self.blank.len())
    }
}

fn size_of_groups(totals: &[Accumulator], width: usize) -> usize {
    let in_use = totals.chunks(width).filter(|totals| totals.iter().any(|total| !total.is_blank()));
    in_use.map(|totals| GROUP_BYTES + 24 + totals.iter().map(Accumulator::size_bytes).sum::<usize>()).sum()
}
