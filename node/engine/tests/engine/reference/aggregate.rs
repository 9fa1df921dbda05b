//! Aggregates, each worked out afresh from the values that are in it.

use std::collections::BTreeSet;

use dunlin_plan::{Aggregate, Aggregator, Datum};
use dunlin_protocol::Type;

use super::exact;
use super::expr::double;

/// The values of one aggregate's argument, in the order of their coming. Each has a weight of 1, or of -1 if it has
/// left without having come, as a row of an outer or a unidirectional join can.
#[derive(Clone, Default)]
pub struct Values(Vec<(Datum, i64)>);

impl FromIterator<Datum> for Values {
    fn from_iter<I: IntoIterator<Item = Datum>>(values: I) -> Self {
        Self(values.into_iter().map(|value| (value, 1)).collect())
    }
}

impl Values {
    /// Takes a value in if `weight` is 1, and out if it is -1.
    pub fn change(&mut self, aggregator: Aggregator, value: Datum, weight: i64) {
        use Aggregator::*;
        match (aggregator, self.0.iter().position(|it| it.0 == value && it.1 == -weight)) {
            (MinForever | MaxForever, _) => self.0.push((value, 1)),
            (_, Some(opposite)) => drop(self.0.remove(opposite)),
            (Count | Sum | Avg | StdDev | And | Or, None) => self.0.push((value, weight)),
            (_, None) if weight < 0 => {}
            (_, None) => self.0.push((value, weight)),
        }
        if aggregator == StdDev && self.count(|value| !value.is_null()) == 0 {
            self.0.clear();
        }
    }

    fn count(&self, test: impl Fn(&Datum) -> bool) -> i64 {
        self.0.iter().filter(|(value, _)| test(value)).map(|(_, weight)| weight).sum()
    }

    pub fn result(&self, aggregate: &Aggregate) -> Datum {
        let (values, count) = (self.0.iter().map(|(value, _)| value), self.count(|value| !value.is_null()));
        let numbers =
            || self.0.iter().filter_map(|(it, weight)| Some((it.as_f64()?, *weight))).collect::<Vec<_>>();
        let ordered = values.clone().filter(|it| !it.is_null() && !it.as_f64().is_some_and(f64::is_nan));
        let flags = |flag| self.count(|value| value.as_bool() == Some(flag));
        match aggregate.aggregator {
            Aggregator::Count => Datum::Long(self.count(|_| true)),
            Aggregator::Sum | Aggregator::Avg if count == 0 => Datum::Null,
            Aggregator::Sum if matches!(aggregate.argument_type, Type::Int | Type::Long) => {
                let terms = self.0.iter().filter_map(|(it, weight)| Some(it.as_i64()?.wrapping_mul(*weight)));
                Datum::Long(terms.fold(0, i64::wrapping_add))
            }
            Aggregator::Sum => double(exact::sum_over(&numbers(), 1)),
            Aggregator::Avg => double(exact::sum_over(&numbers(), count)),
            Aggregator::StdDev if count <= 0 => Datum::Null,
            Aggregator::StdDev => double(exact::deviation(&numbers(), count)),
            Aggregator::Min | Aggregator::MinForever => ordered.min().cloned().unwrap_or_default(),
            Aggregator::Max | Aggregator::MaxForever => ordered.max().cloned().unwrap_or_default(),
            Aggregator::DistinctCount => Datum::Long(values.collect::<BTreeSet<_>>().len() as i64),
            Aggregator::And => Datum::bool(flags(true) > 0 && flags(false) == 0),
            Aggregator::Or => Datum::bool(flags(true) > 0),
            Aggregator::Collect => Datum::list_of(values.cloned()).unwrap(),
            Aggregator::CollectDistinct => {
                let mut seen = BTreeSet::new();
                Datum::list_of(values.filter(|value| seen.insert(*value)).cloned()).unwrap()
            }
            Aggregator::MergeMaps => {
                let entries = values.filter_map(Datum::as_map).flat_map(|map| map.entries());
                Datum::map_of(entries.map(|(key, value)| (key.clone(), value.clone()))).unwrap()
            }
            Aggregator::Previous(back) => values.rev().nth(back as usize).cloned().unwrap_or_default(),
            Aggregator::Percentile(share) => percentile(ordered.collect(), share),
            Aggregator::UnionSet => Datum::set_of(values.filter(|set| !set.is_null()).cloned()),
        }
    }
}

fn percentile(mut values: Vec<&Datum>, share: u32) -> Datum {
    values.sort();
    let (rank, whole) = (share as usize * values.len(), 100_000_000);
    let at = |place: usize| values.get(place).and_then(|it| it.as_f64());
    match (rank.div_ceil(whole).checked_sub(1).and_then(at), at(rank / whole)) {
        (Some(low), Some(high)) if rank % whole == 0 => double(low.midpoint(high)),
        (low, _) => low.map_or(Datum::Null, double),
    }
}
