//! The exact sum of values that come and go.

use serde::{Deserialize, Serialize};

use super::dyadic::Dyadic;
use super::float::{Leading, MIN_EXPONENT, NOT_FINITE, split};

/// A mantissa that is shifted by no more than this fits an `i128`.
const MAX_SHIFT: u32 = 73;
/// Where a sum's highest bit is put, which leaves room for both larger and smaller values.
const CENTRE_BITS: i32 = 100;
const MAX_BITS: i32 = 126;

/// A count and a sum without rounding error.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExactSum {
    count: i64,
    /// The sum in units of `2^exponent`, unless `wide` is set. An `i128` would be padded for alignment.
    halves: [u64; 2],
    exponent: i32,
    wide: Option<Box<WideSum>>,
}

/// The logical contents of an [`ExactSum`]. Equal contents give equal bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredSum {
    count: i64,
    sum: WideSum,
}

/// A sum of any doubles. A NaN counts as an infinity of each sign, which has the same effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WideSum {
    pub(super) finite: Dyadic,
    negative_infinities: i64,
    positive_infinities: i64,
}

impl WideSum {
    pub(super) fn of_finite(finite: Dyadic) -> Self {
        Self { finite, ..Self::default() }
    }

    pub(super) fn change(&mut self, value: f64, by: i64) {
        if value.is_finite() {
            return self.finite.add(&Dyadic::of_finite(value), by);
        }
        if value != f64::INFINITY {
            self.negative_infinities = self.negative_infinities.wrapping_add(by);
        }
        if value != f64::NEG_INFINITY {
            self.positive_infinities = self.positive_infinities.wrapping_add(by);
        }
    }

    /// The sum, if there is an infinity or a NaN in it.
    pub(super) fn not_finite(&self) -> Option<f64> {
        match (self.negative_infinities, self.positive_infinities) {
            (0, 0) => None,
            (0, _) => Some(f64::INFINITY),
            (_, 0) => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }

    pub(super) fn mean(&self, count: i64) -> f64 {
        self.not_finite().unwrap_or_else(|| mean(self.finite.leading(), count))
    }

    /// Whether up to 2^64 doubles can have this sum.
    pub(super) fn is_valid(&self) -> bool {
        self.finite.is_valid(MIN_EXPONENT..1024 + 64)
    }
}

/// A finite sum, which is `None` for zero, divided by `count`.
#[inline]
pub(super) fn mean(sum: Option<Leading>, count: i64) -> f64 {
    match sum {
        Some(sum) => sum.over(count),
        None if count == 0 => f64::NAN,
        None => 0.0,
    }
}

impl ExactSum {
    /// Adds `value` if `by` is 1, and takes it away if `by` is -1.
    #[inline]
    pub(crate) fn change(&mut self, value: f64, by: i64) {
        debug_assert!(by == 1 || by == -1);
        self.count = self.count.wrapping_add(by);
        let (mantissa, exponent) = split(value);
        if self.wide.is_none() && exponent != NOT_FINITE {
            let signed = i128::from(mantissa as i64 * if value.is_sign_negative() { -by } else { by });
            let shift = (exponent - self.exponent) as u32;
            if shift <= MAX_SHIFT {
                if let Some(sum) = self.fixed().checked_add(signed << shift) {
                    return self.set_fixed(sum);
                }
            } else if mantissa == 0 {
                return;
            } else if self.fixed() == 0 {
                self.exponent = exponent - (CENTRE_BITS - 53);
                return self.set_fixed(signed << (CENTRE_BITS - 53));
            }
        }
        self.change_wide(value, by);
    }

    #[inline]
    pub(crate) fn count(&self) -> i64 {
        self.count
    }

    /// The correctly rounded sum.
    #[inline]
    pub(crate) fn total(&self) -> f64 {
        match &self.wide {
            None => Leading::of_fixed(self.fixed(), self.exponent).map_or(0.0, Leading::value),
            Some(wide) => {
                wide.not_finite().or_else(|| wide.finite.leading().map(Leading::value)).unwrap_or(0.0)
            }
        }
    }

    /// The total over the count, also where the total overflows. NaN if there are no values.
    #[inline]
    pub(crate) fn mean(&self) -> f64 {
        match &self.wide {
            None => mean(Leading::of_fixed(self.fixed(), self.exponent), self.count),
            Some(wide) => wide.mean(self.count),
        }
    }

    #[cfg(test)]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.wide.as_ref().map_or(0, |wide| size_of::<WideSum>() + wide.finite.heap_bytes())
    }

    pub(crate) fn to_stored(&self) -> StoredSum {
        StoredSum { count: self.count, sum: self.wide.as_deref().cloned().unwrap_or_else(|| self.widened()) }
    }

    /// `None` if no doubles have such a sum.
    pub(crate) fn from_stored(stored: StoredSum) -> Option<Self> {
        stored.sum.is_valid().then(|| Self::from_wide(stored.count, stored.sum))
    }

    /// From a sum that was kept as several doubles, with a NaN counted as an infinity of each sign.
    pub(crate) fn from_parts(
        count: i64,
        finite_parts: &[f64],
        negative_infinities: i64,
        positive_infinities: i64,
    ) -> Self {
        let mut wide = WideSum { finite: Dyadic::default(), negative_infinities, positive_infinities };
        for &part in finite_parts {
            wide.change(part, 1);
        }
        Self::from_wide(count, wide)
    }

    fn from_wide(count: i64, wide: WideSum) -> Self {
        Self::narrowed(count, &wide, NOT_FINITE).unwrap_or_else(|| Self {
            count,
            wide: Some(Box::new(wide)),
            ..Self::default()
        })
    }

    #[inline(never)]
    fn change_wide(&mut self, value: f64, by: i64) {
        let mut wide = self.wide.take().unwrap_or_else(|| Box::new(self.widened()));
        wide.change(value, by);
        match Self::narrowed(self.count, &wide, split(value).1) {
            Some(fast) => *self = fast,
            None => self.wide = Some(wide),
        }
    }

    /// The fast form of `wide`, if it has one. Where possible, it has room for values with the exponent
    /// `recent`, since more of them are likely to come.
    fn narrowed(count: i64, wide: &WideSum, recent: i32) -> Option<Self> {
        if wide.not_finite().is_some() {
            return None;
        }
        let mut fast = Self { count, ..Self::default() };
        if let Some(bits) = wide.finite.bits() {
            let least = bits.end - MAX_BITS;
            if bits.start < least {
                return None;
            }
            let centred = bits.start.min(bits.end - CENTRE_BITS);
            fast.exponent = if recent >= least { centred.min(recent) } else { centred };
            fast.set_fixed(wide.finite.to_fixed(fast.exponent));
        }
        Some(fast)
    }

    fn widened(&self) -> WideSum {
        WideSum::of_finite(Dyadic::of_fixed(self.fixed(), self.exponent))
    }

    #[inline]
    fn fixed(&self) -> i128 {
        i128::from(self.halves[0]) | (i128::from(self.halves[1]) << 64)
    }

    #[inline]
    fn set_fixed(&mut self, fixed: i128) {
        self.halves = [fixed as u64, (fixed >> 64) as u64];
    }
}
