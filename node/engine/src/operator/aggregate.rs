//! Aggregates that take rows in and out one at a time. Each is a function of the rows that are in it, whatever has come
//! and gone before.

use std::collections::{BTreeMap, VecDeque};

use dunlin_plan::{Aggregate, Aggregator, Datum, Retraction};
use dunlin_protocol::Type;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use smallvec::SmallVec;

use super::gathered::Gathered;
use super::ranked::Ranked;
use crate::eval::{Scope, plain_nan};
use crate::exact::{ExactMoments, ExactSum};
use crate::rows::set;
use crate::state::{StateMismatch, Total};

#[derive(Clone, Debug)]
pub(crate) enum Accumulator {
    Count(i64),
    Whole {
        count: i64,
        sum: i64,
    },
    Real(ExactSum),
    Moments(Box<ExactMoments>),
    Best(Datum),
    /// The values that may yet become the best, oldest and best first.
    Contenders(VecDeque<Datum>),
    Bag(BTreeMap<Datum, u64>),
    Truth {
        trues: i64,
        falses: i64,
    },
    /// A bag whose order does not matter.
    Distinct(Box<HashMap<Datum, u64>>),
    Gathered(Box<Gathered>),
    Ranked(Box<Ranked>),
}

impl Accumulator {
    pub fn new(aggregate: &Aggregate, retraction: Retraction) -> Self {
        use Aggregator::*;
        match (aggregate.aggregator, retraction) {
            (Count, _) => Self::Count(0),
            (Sum, _) if aggregate.argument_type <= Type::Long => Self::Whole { count: 0, sum: 0 },
            (Sum | Avg, _) => Self::Real(Default::default()),
            (StdDev, _) => Self::Moments(Box::default()),
            (MinForever | MaxForever, _) | (Min | Max, Retraction::Never) => Self::Best(Datum::Null),
            (Min | Max, Retraction::InOrder) => Self::Contenders(VecDeque::new()),
            (DistinctCount, _) => Self::Distinct(Box::default()),
            (Min | Max | UnionSet, _) => Self::Bag(BTreeMap::new()),
            (And | Or, _) => Self::Truth { trues: 0, falses: 0 },
            (Percentile(share), _) => Self::Ranked(Box::new(Ranked::new(share))),
            (Collect | CollectDistinct | MergeMaps | Previous(_), _) => {
                Self::Gathered(Box::new(Gathered::new(aggregate.aggregator, retraction)))
            }
        }
    }

    /// Takes a value in if `by` is 1, and out if it is -1.
    #[inline(always)]
    pub fn change(&mut self, aggregator: Aggregator, value: &Datum, by: i64) {
        match self {
            Self::Count(count) => *count += by,
            Self::Real(sum) => value.as_f64().into_iter().for_each(|value| sum.change(value, by)),
            Self::Moments(moments) => value.as_f64().into_iter().for_each(|value| moments.change(value, by)),
            Self::Whole { count, sum } => {
                if let Some(value) = value.as_i64() {
                    (*count, *sum) = (*count + by, sum.wrapping_add(value.wrapping_mul(by)));
                }
            }
            Self::Contenders(contenders) if by < 0 => {
                if contenders.front() == Some(value) {
                    contenders.pop_front();
                }
            }
            Self::Contenders(contenders) if is_comparable(value) => {
                while contenders.back().is_some_and(|last| beats(aggregator, value, last)) {
                    contenders.pop_back();
                }
                contenders.push_back(value.clone());
            }
            Self::Best(best) if is_comparable(value) => {
                if best.is_null() || beats(aggregator, value, best) {
                    set(best, value.clone());
                }
            }
            Self::Contenders(_) | Self::Best(_) => {}
            _ => self.change_rare(value, by),
        }
    }

    fn change_rare(&mut self, value: &Datum, by: i64) {
        match (self, value) {
            (Self::Truth { trues, .. }, _) if value.is_true() => *trues += by,
            (Self::Truth { falses, .. }, Datum::Bool(_)) => *falses += by,
            (Self::Bag(bag), Datum::Collection(members)) if value.as_list().is_some() => {
                members.items().iter().for_each(|member| change_bag(bag, member, by));
            }
            (Self::Gathered(gathered), _) => gathered.change(value, by),
            (Self::Ranked(ranked), _) if is_comparable(value) => ranked.change(value, by),
            (Self::Bag(bag), _) if is_comparable(value) => change_bag(bag, value, by),
            (Self::Distinct(bag), _) => match bag.entry_ref(value) {
                EntryRef::Occupied(member) if by < 0 && *member.get() == 1 => drop(member.remove()),
                EntryRef::Occupied(mut member) => *member.get_mut() = member.get().saturating_add_signed(by),
                EntryRef::Vacant(_) if by > 0 => drop(bag.insert(value.clone(), 1)),
                EntryRef::Vacant(_) => {}
            },
            _ => {}
        }
    }

    #[inline(always)]
    pub fn value(&self, aggregator: Aggregator) -> Datum {
        match self {
            Self::Count(count) => Datum::Long(*count),
            Self::Whole { count: 0, .. } => Datum::Null,
            Self::Whole { sum, .. } => Datum::Long(*sum),
            Self::Real(sum) if sum.count() == 0 => Datum::Null,
            Self::Real(sum) if aggregator == Aggregator::Avg => Datum::double(plain_nan(sum.mean())),
            Self::Real(sum) => Datum::double(plain_nan(sum.total())),
            Self::Best(best) => best.clone(),
            Self::Contenders(contenders) => contenders.front().cloned().unwrap_or_default(),
            _ => self.rare_value(aggregator),
        }
    }

    fn rare_value(&self, aggregator: Aggregator) -> Datum {
        match self {
            Self::Moments(moments) if moments.count() > 0 => Datum::double(plain_nan(moments.deviation())),
            Self::Bag(bag) => match aggregator {
                Aggregator::Min => bag.keys().next().cloned().unwrap_or_default(),
                Aggregator::Max => bag.keys().next_back().cloned().unwrap_or_default(),
                _ => Datum::set_of(bag.keys().cloned()),
            },
            Self::Distinct(bag) => Datum::Long(bag.len() as i64),
            Self::Gathered(gathered) => gathered.value(),
            Self::Ranked(ranked) => ranked.value().map_or(Datum::Null, |it| Datum::double(plain_nan(it))),
            Self::Truth { trues, falses } => {
                Datum::bool(*trues > 0 && (aggregator == Aggregator::Or || *falses == 0))
            }
            _ => Datum::Null,
        }
    }

    /// At least what it can grow by with this value.
    #[inline]
    pub fn growth_bytes(&self, value: &Datum) -> usize {
        match self {
            Self::Bag(_) | Self::Distinct(_) | Self::Ranked(_) => 24 + value.size_bytes(),
            Self::Gathered(_) => 64 + 2 * value.size_bytes(),
            _ => 0,
        }
    }

    /// Makes it as it was made.
    #[inline]
    pub fn clear(&mut self) {
        match self {
            Self::Count(count) => *count = 0,
            Self::Whole { count, sum } | Self::Truth { trues: count, falses: sum } => (*count, *sum) = (0, 0),
            Self::Real(sum) => *sum = ExactSum::default(),
            Self::Moments(moments) => **moments = ExactMoments::default(),
            Self::Best(best) => set(best, Datum::Null),
            Self::Contenders(contenders) => *contenders = VecDeque::new(),
            Self::Bag(bag) => bag.clear(),
            Self::Gathered(gathered) => gathered.clear(),
            Self::Ranked(ranked) => ranked.clear(),
            Self::Distinct(bag) => {
                // The next batch is likely to need as much room.
                let room = bag.len();
                bag.clear();
                bag.shrink_to(room);
            }
        }
    }

    /// Whether it is as it was made.
    #[inline]
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Count(count) => *count == 0,
            // In an outer join, other values can leave than have come.
            Self::Real(sum) => sum.count() == 0 && sum.total() == 0.0,
            Self::Moments(moments) => moments.count() == 0,
            Self::Whole { count, sum } => (*count, *sum) == (0, 0),
            Self::Best(best) => best.is_null(),
            Self::Contenders(contenders) => contenders.is_empty(),
            Self::Bag(bag) => bag.is_empty(),
            Self::Gathered(gathered) => gathered.is_empty(),
            Self::Ranked(ranked) => ranked.values().next().is_none(),
            Self::Distinct(bag) => bag.is_empty(),
            Self::Truth { trues, falses } => (*trues, *falses) == (0, 0),
        }
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Moments(_) => size_of::<ExactMoments>(),
                Self::Contenders(contenders) => 16 * contenders.len(),
                Self::Bag(bag) => bag.keys().map(|key| 24 + key.size_bytes()).sum(),
                Self::Distinct(bag) => bag.keys().map(|key| 24 + key.size_bytes()).sum(),
                Self::Gathered(gathered) => gathered.size_bytes(),
                Self::Ranked(ranked) => size_of::<Ranked>() + 40 * ranked.values().count(),
                _ => 0,
            }
    }
}

impl Accumulator {
    pub fn save(&self) -> Total {
        match self {
            Self::Count(count) => Total::Count(*count),
            &Self::Whole { count, sum } => Total::Whole { count, sum },
            Self::Real(sum) => Total::Real(sum.to_stored()),
            Self::Moments(moments) => Total::Moments(moments.to_stored()),
            Self::Best(best) => Total::Best(best.clone()),
            Self::Contenders(contenders) => Total::Contenders(contenders.iter().cloned().collect()),
            Self::Bag(bag) => Total::Bag(bag.iter().map(|(value, count)| (value.clone(), *count)).collect()),
            &Self::Truth { trues, falses } => Total::Truth { trues, falses },
            Self::Gathered(gathered) => Total::Values(gathered.save()),
            Self::Ranked(ranked) => Total::Bag(ranked.values().collect()),
            Self::Distinct(bag) => {
                let mut members: Vec<_> = bag.iter().map(|(value, count)| (value.clone(), *count)).collect();
                members.sort_unstable();
                Total::Bag(members)
            }
        }
    }

    pub fn load(&mut self, total: &Total) -> Result<(), StateMismatch> {
        match (self, total.clone()) {
            (Self::Count(own), Total::Count(count)) => *own = count,
            (own @ Self::Whole { .. }, Total::Whole { count, sum }) => *own = Self::Whole { count, sum },
            (Self::Real(own), Total::Real(sum)) => *own = ExactSum::from_stored(sum).ok_or(StateMismatch)?,
            (Self::Moments(own), Total::Moments(sums)) => {
                **own = ExactMoments::from_stored(sums).ok_or(StateMismatch)?
            }
            (Self::Best(own), Total::Best(best)) => *own = best,
            (Self::Contenders(own), Total::Contenders(contenders)) => *own = contenders.into(),
            (Self::Bag(own), Total::Bag(bag)) => *own = bag.into_iter().collect(),
            (Self::Distinct(own), Total::Bag(bag)) => **own = bag.into_iter().collect(),
            (own @ Self::Truth { .. }, Total::Truth { trues, falses }) => {
                *own = Self::Truth { trues, falses }
            }
            (Self::Gathered(own), Total::Values(values)) => {
                own.clear();
                values.iter().for_each(|value| own.change(value, 1));
            }
            (Self::Ranked(own), Total::Bag(bag)) => own.load(bag),
            _ => return Err(StateMismatch),
        }
        Ok(())
    }
}

/// Whether its value stays when the rows that gave it have left.
pub(crate) fn outlasts_rows(aggregate: &Aggregate) -> bool {
    matches!(aggregate.aggregator, Aggregator::MinForever | Aggregator::MaxForever)
}

/// `min` and `max` pass over null and NaN.
#[inline]
fn is_comparable(value: &Datum) -> bool {
    !value.is_null() && !value.as_f64().is_some_and(f64::is_nan)
}

#[inline]
fn beats(aggregator: Aggregator, value: &Datum, other: &Datum) -> bool {
    let order = match (value, other) {
        (Datum::Double(value), Datum::Double(other)) => value.get().total_cmp(&other.get()),
        _ => value.cmp(other),
    };
    if matches!(aggregator, Aggregator::Min | Aggregator::MinForever) { order.is_lt() } else { order.is_gt() }
}

fn change_bag(bag: &mut BTreeMap<Datum, u64>, value: &Datum, by: i64) {
    match bag.get_mut(value) {
        Some(1) if by < 0 => drop(bag.remove(value)),
        Some(count) => *count = count.saturating_add_signed(by),
        None if by > 0 => drop(bag.insert(value.clone(), 1)),
        None => {}
    }
}

/// The accumulators of one group. A few lie inline, which spares a miss of the cache for each row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals(pub SmallVec<[Accumulator; 2]>);

impl Totals {
    pub fn new(aggregates: &[Aggregate], retraction: Retraction) -> Self {
        Self(aggregates.iter().map(|aggregate| Accumulator::new(aggregate, retraction)).collect())
    }

    #[inline]
    pub fn change(&mut self, aggregates: &[Aggregate], scope: &Scope<'_>, by: i64) {
        for (accumulator, aggregate) in self.0.iter_mut().zip(aggregates) {
            scope.with(&aggregate.argument, |value| {
                scope.env.meter.store(accumulator.growth_bytes(value));
                accumulator.change(aggregate.aggregator, value, by);
            });
        }
    }

    #[inline]
    pub fn read(&self, aggregates: &[Aggregate], values: &mut Vec<Datum>) {
        values.clear();
        for (total, of) in self.0.iter().zip(aggregates) {
            values.push(total.value(of.aggregator));
        }
    }

    pub fn save(&self) -> Vec<Total> {
        self.0.iter().map(Accumulator::save).collect()
    }

    pub fn load(&mut self, totals: &[Total]) -> Result<(), StateMismatch> {
        (totals.len() == self.0.len()).then_some(()).ok_or(StateMismatch)?;
        self.0.iter_mut().zip(totals).try_for_each(|(own, total)| own.load(total))
    }

    pub fn reset(&mut self) {
        self.0.iter_mut().for_each(Accumulator::clear);
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.0.iter().all(Accumulator::is_blank)
    }

    pub fn size_bytes(&self) -> usize {
        let inline = size_of::<Accumulator>() * self.0.len().min(self.0.inline_size());
        size_of::<Self>() + self.0.iter().map(Accumulator::size_bytes).sum::<usize>() - inline
    }
}
