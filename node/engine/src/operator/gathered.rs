//! Aggregates that keep values in the order of their coming: `list:collect`, `map:collect` and `previous`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dunlin_plan::{Aggregator, Collection, Datum, MAX_COLLECTION_BYTES, Retraction};
use dunlin_protocol::collection::{CollectionKind, MAX_DEPTH};
use hashbrown::HashMap;

use crate::config::abandon;

#[derive(Clone, Debug)]
pub(crate) struct Gathered {
    aggregator: Aggregator,
    /// Otherwise it can forget what has no bearing on its value.
    rows_leave: bool,
    /// A result shares it, so it is copied only if that is still in use when the next row comes.
    values: Arc<Collection>,
    /// In place of those, for distinct values: the numbers of each one's rows, and each by the first of its numbers.
    numbers: HashMap<Datum, VecDeque<u64>>,
    firsts: BTreeMap<u64, Datum>,
    next: u64,
}

pub(crate) fn empty_list() -> Arc<Collection> {
    Arc::new(Collection::new(CollectionKind::List, Vec::new()))
}

pub(crate) fn too_large() -> ! {
    abandon(format!(
        "it has collected more than {} MiB, or more than {MAX_DEPTH} deep",
        MAX_COLLECTION_BYTES >> 20
    ))
}

impl Gathered {
    pub fn new(aggregator: Aggregator, retraction: Retraction) -> Self {
        let (numbers, firsts) = Default::default();
        Self {
            aggregator,
            rows_leave: retraction != Retraction::Never,
            values: empty_list(),
            numbers,
            firsts,
            next: 0,
        }
    }

    /// Takes a value in if `by` is 1. If it is -1, the oldest that is equal goes.
    pub fn change(&mut self, value: &Datum, by: i64) {
        if self.aggregator == Aggregator::CollectDistinct {
            return self.change_distinct(value, by);
        }
        let values = Arc::make_mut(&mut self.values);
        if by < 0 {
            return values
                .items()
                .iter()
                .position(|it| it == value)
                .into_iter()
                .for_each(|at| values.remove(at));
        }
        values.push(value.clone());
        match self.aggregator {
            _ if self.rows_leave => {}
            Aggregator::Previous(back) if values.items().len() > back as usize + 1 => values.remove(0),
            Aggregator::MergeMaps => *values = Collection::new(CollectionKind::List, vec![union(values)]),
            _ => {}
        }
    }

    fn change_distinct(&mut self, value: &Datum, by: i64) {
        if by > 0 {
            let numbers = self.numbers.entry(value.clone()).or_default();
            if numbers.is_empty() {
                self.firsts.insert(self.next, value.clone());
            }
            numbers.extend((numbers.is_empty() || self.rows_leave).then_some(self.next));
            self.next += 1;
        } else if let Some(numbers) = self.numbers.get_mut(value) {
            numbers.pop_front().and_then(|oldest| self.firsts.remove(&oldest));
            match numbers.front() {
                Some(&next) => drop(self.firsts.insert(next, value.clone())),
                None => drop(self.numbers.remove(value)),
            }
        }
    }

    pub fn value(&self) -> Datum {
        match self.aggregator {
            Aggregator::Previous(back) => {
                self.values.items().iter().nth_back(back as usize).cloned().unwrap_or_default()
            }
            Aggregator::CollectDistinct => {
                Datum::list_of(self.firsts.values().cloned()).unwrap_or_else(|| too_large())
            }
            Aggregator::MergeMaps => union(&self.values),
            _ if self.values.is_within_limits() => Datum::Collection(self.values.clone()),
            _ => too_large(),
        }
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            (self.values, self.numbers, self.firsts) = (empty_list(), HashMap::new(), BTreeMap::new());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.items().is_empty() && self.firsts.is_empty()
    }

    /// Values that give the same state when they are taken in.
    pub fn save(&self) -> Vec<Datum> {
        let numbered =
            self.numbers.iter().flat_map(|(value, numbers)| numbers.iter().map(move |at| (at, value)));
        numbered.collect::<BTreeMap<_, _>>().into_values().chain(self.values.items()).cloned().collect()
    }

    pub fn size_bytes(&self) -> usize {
        let distinct =
            self.numbers.iter().map(|(value, numbers)| 56 + 2 * value.size_bytes() + 8 * numbers.len());
        size_of::<Self>() + self.values.size_bytes() + distinct.sum::<usize>()
    }
}

fn union(maps: &Collection) -> Datum {
    let entries = maps.items().iter().filter_map(Datum::as_map).flat_map(Collection::entries);
    Datum::map_of(entries.map(|(key, value)| (key.clone(), value.clone()))).unwrap_or_else(|| too_large())
}
