//! A percentile. Its values are kept in two parts, which meet at the rank that is asked for.

use std::collections::BTreeMap;

use dunlin_plan::Datum;

/// A hundred percent, in millionths.
const WHOLE: u128 = 100_000_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Ranked {
    share: u32,
    /// Each value with how often it is there. One may be last in the lower part and first in the upper.
    lower: BTreeMap<Datum, u64>,
    upper: BTreeMap<Datum, u64>,
    in_lower: u64,
    count: u64,
}

/// Takes out one occurrence, if there is any.
fn take(part: &mut BTreeMap<Datum, u64>, value: &Datum) -> bool {
    match part.get_mut(value) {
        Some(1) => drop(part.remove(value)),
        Some(count) => *count -= 1,
        None => return false,
    }
    true
}

impl Ranked {
    pub fn new(share: u32) -> Self {
        Self { share, ..Self::default() }
    }

    /// Takes a value in if `by` is 1, and out if it is -1.
    pub fn change(&mut self, value: &Datum, by: i64) {
        if by > 0 {
            let is_low = self.upper.keys().next().is_none_or(|least| value < least);
            *if is_low { &mut self.lower } else { &mut self.upper }.entry(value.clone()).or_default() += 1;
            (self.count, self.in_lower) = (self.count + 1, self.in_lower + u64::from(is_low));
        } else if take(&mut self.upper, value) {
            self.count -= 1;
        } else if take(&mut self.lower, value) {
            (self.count, self.in_lower) = (self.count - 1, self.in_lower - 1);
        }
        self.balance();
    }

    /// The rank that is asked for, times [`WHOLE`].
    fn rank(&self) -> u128 {
        u128::from(self.share) * u128::from(self.count)
    }

    fn balance(&mut self) {
        let wanted = self.rank().div_ceil(WHOLE) as u64;
        while self.in_lower != wanted {
            let (entry, to) = match self.in_lower < wanted {
                true => (self.upper.first_entry(), &mut self.lower),
                false => (self.lower.last_entry(), &mut self.upper),
            };
            let Some(mut entry) = entry else { return };
            let moved = self.in_lower.abs_diff(wanted).min(*entry.get());
            *to.entry(entry.key().clone()).or_default() += moved;
            *entry.get_mut() -= moved;
            if *entry.get() == 0 {
                entry.remove();
            }
            self.in_lower =
                if self.in_lower < wanted { self.in_lower + moved } else { self.in_lower - moved };
        }
    }

    /// The least value that has the share at or below it. Where that is exactly the share, it is halfway to the next.
    pub fn value(&self) -> Option<f64> {
        let last = self.lower.keys().next_back()?.as_f64()?;
        let next =
            self.upper.keys().next().and_then(Datum::as_f64).filter(|_| self.rank().is_multiple_of(WHOLE));
        Some(next.map_or(last, |next| last.midpoint(next)))
    }

    /// In ascending order, each with how often it is there.
    pub fn values(&self) -> impl Iterator<Item = (Datum, u64)> {
        let lower = self
            .lower
            .iter()
            .map(|(value, count)| (value.clone(), count + self.upper.get(value).unwrap_or(&0)));
        let upper = self.upper.iter().filter(|(value, _)| !self.lower.contains_key(value));
        lower.chain(upper.map(|(value, count)| (value.clone(), *count)))
    }

    pub fn load(&mut self, values: Vec<(Datum, u64)>) {
        let count = values.iter().map(|(_, count)| count).sum();
        *self = Self { upper: values.into_iter().collect(), count, ..Self::new(self.share) };
        self.balance();
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.share);
    }
}
