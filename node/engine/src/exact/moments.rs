//! The exact sum and sum of squares of values that come and go, for their standard deviation.
//!
//! The deviation is `sqrt(count * squares - sum^2) / count`. The subtraction would be ruinous in floating
//! point, but here it is exact, and only the root and the division round.

use serde::{Deserialize, Serialize};

use super::dyadic::Dyadic;
use super::float::{Leading, MIN_EXPONENT, NOT_FINITE, split};
use super::sum::WideSum;

/// The square of a mantissa that is shifted by no more than this fits [`SQUARES_BITS`].
const MAX_SHIFT: u32 = 58;
/// Where the highest bit of the largest value is put, which leaves room for larger and smaller ones.
const CENTRE_BITS: i32 = 90;
const SUM_BITS: i32 = 126;
/// Squares of this size, times a count of 32 bits, fit 256 bits.
const SQUARES_BITS: i32 = 224;

/// A count, a sum and a sum of squares without rounding error.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExactMoments {
    count: i64,
    /// Not in use while `wide` is set.
    fixed: FixedMoments,
    wide: Option<Box<WideMoments>>,
}

/// The logical contents of an [`ExactMoments`]. Equal contents give equal bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredMoments {
    count: i64,
    moments: WideMoments,
}

#[derive(Clone, Debug, Default)]
struct FixedMoments {
    /// In units of `2^exponent`.
    sum: i128,
    /// The low and the high half, in units of `2^(2 * exponent)`.
    squares: (u128, u128),
    exponent: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct WideMoments {
    sum: WideSum,
    /// The sum of the squares of the finite values.
    squares: Dyadic,
}

impl ExactMoments {
    /// Adds `value` if `by` is 1, and takes it away if `by` is -1.
    #[inline]
    pub(crate) fn change(&mut self, value: f64, by: i64) {
        debug_assert!(by == 1 || by == -1);
        self.count = self.count.wrapping_add(by);
        if self.count == 0 {
            // This also ends any error that came in through `from_welford`.
            *self = Self::default();
        } else if self.wide.is_some() || !self.fixed.try_change(value, by) {
            self.change_wide(value, by);
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> i64 {
        self.count
    }

    /// The same as [`super::ExactSum::mean`].
    #[cfg(test)]
    pub(crate) fn mean(&self) -> f64 {
        match &self.wide {
            None => super::sum::mean(Leading::of_fixed(self.fixed.sum, self.fixed.exponent), self.count),
            Some(wide) => wide.sum.mean(self.count),
        }
    }

    /// The population standard deviation. NaN if there are no values, or one of them is not finite.
    #[inline]
    pub(crate) fn deviation(&self) -> f64 {
        match (&self.wide, u32::try_from(self.count)) {
            (None, Ok(count @ 1..)) => self.fixed.deviation(count),
            (None, _) => self.fixed.widened().deviation(self.count),
            (Some(wide), _) => wide.deviation(self.count),
        }
    }

    #[cfg(test)]
    pub(crate) fn heap_bytes(&self) -> usize {
        let limbs = |wide: &WideMoments| wide.sum.finite.heap_bytes() + wide.squares.heap_bytes();
        self.wide.as_ref().map_or(0, |wide| size_of::<WideMoments>() + limbs(wide))
    }

    pub(crate) fn to_stored(&self) -> StoredMoments {
        let moments = self.wide.as_deref().cloned().unwrap_or_else(|| self.fixed.widened());
        StoredMoments { count: self.count, moments }
    }

    /// `None` if no doubles have such sums.
    pub(crate) fn from_stored(stored: StoredMoments) -> Option<Self> {
        let StoredMoments { count, moments } = stored;
        let valid = moments.sum.is_valid() && moments.squares.is_valid(2 * MIN_EXPONENT..2 * 1024 + 64);
        valid.then(|| Self::from_wide(count, moments))
    }

    /// From the state of Welford's method, where `squares` sums the squared distances from the mean. The
    /// rounding error of that state, or its NaN, stays until the count next reaches zero.
    pub(crate) fn from_welford(count: i64, mean: f64, squares: f64) -> Self {
        if count == 0 {
            return Self::default();
        }
        let mut wide = WideMoments::default();
        if mean.is_finite() && squares.is_finite() {
            let mean = Dyadic::of_finite(mean);
            wide.sum.finite = mean.times(&Dyadic::of_fixed(count.into(), 0));
            wide.squares = wide.sum.finite.times(&mean);
            wide.squares.add(&Dyadic::of_finite(squares.max(0.0)), 1);
        } else {
            wide.sum.change(f64::NAN, 1);
        }
        Self::from_wide(count, wide)
    }

    fn from_wide(count: i64, wide: WideMoments) -> Self {
        match wide.narrowed(NOT_FINITE) {
            Some(fixed) => Self { count, fixed, wide: None },
            None => Self { count, fixed: FixedMoments::default(), wide: Some(Box::new(wide)) },
        }
    }

    #[inline(never)]
    fn change_wide(&mut self, value: f64, by: i64) {
        let mut wide = self.wide.take().unwrap_or_else(|| Box::new(self.fixed.widened()));
        wide.sum.change(value, by);
        if value.is_finite() {
            let value = Dyadic::of_finite(value);
            wide.squares.add(&value.times(&value), by);
        }
        match wide.narrowed(split(value).1) {
            Some(fixed) => self.fixed = fixed,
            None => self.wide = Some(wide),
        }
    }
}

impl FixedMoments {
    /// False, with the contents unchanged, if the result does not fit.
    #[inline]
    fn try_change(&mut self, value: f64, by: i64) -> bool {
        let (mantissa, exponent) = split(value);
        if exponent == NOT_FINITE {
            return false;
        }
        let mut shift = (exponent - self.exponent) as u32;
        if shift > MAX_SHIFT {
            if mantissa == 0 || self.sum != 0 || self.squares != (0, 0) {
                return mantissa == 0;
            }
            shift = CENTRE_BITS as u32 - 53;
            self.exponent = exponent - shift as i32;
        }
        let signed = i128::from(mantissa as i64 * if value.is_sign_negative() { -by } else { by });
        let square = u128::from(mantissa) * u128::from(mantissa);
        let square = (square << (2 * shift), square >> 1 >> (127 - 2 * shift));
        let squares = if by < 0 { subtract(self.squares, square) } else { add(self.squares, square) };
        match self.sum.checked_add(signed << shift) {
            Some(sum) if squares.1 >> (SQUARES_BITS - 128) == 0 => {
                (self.sum, self.squares) = (sum, squares);
                true
            }
            _ => false,
        }
    }

    #[inline]
    fn deviation(&self, count: u32) -> f64 {
        let (low, carry) = self.squares.0.carrying_mul(count.into(), 0);
        let scaled = (low, self.squares.1 * u128::from(count) + carry);
        let sum = self.sum.unsigned_abs();
        let squared = sum.carrying_mul(sum, 0);
        if (scaled.1, scaled.0) <= (squared.1, squared.0) {
            return 0.0;
        }
        Leading::of_limbs(false, &limbs(subtract(scaled, squared)), 2 * self.exponent)
            .map_or(0.0, |spread| spread.root_over(count.into()))
    }

    fn widened(&self) -> WideMoments {
        WideMoments {
            sum: WideSum::of_finite(Dyadic::of_fixed(self.sum, self.exponent)),
            squares: Dyadic::new(false, &limbs(self.squares), 2 * self.exponent),
        }
    }
}

impl WideMoments {
    fn deviation(&self, count: i64) -> f64 {
        if count <= 0 || self.sum.not_finite().is_some() {
            return f64::NAN;
        }
        let mut spread = self.squares.times(&Dyadic::of_fixed(count.into(), 0));
        spread.add(&self.sum.finite.times(&self.sum.finite), -1);
        match spread.leading() {
            // It can be negative only after `from_welford`, or if a value left that had never come.
            Some(leading) if !spread.is_negative() => leading.root_over(count),
            _ => 0.0,
        }
    }

    /// The fast form, if there is one. Where possible, it has room for values with the exponent `recent`.
    fn narrowed(&self, recent: i32) -> Option<FixedMoments> {
        if self.sum.not_finite().is_some() || self.squares.is_negative() {
            return None;
        }
        let Some(squares) = self.squares.bits() else {
            return self.sum.finite.bits().is_none().then(FixedMoments::default);
        };
        let mut least = (squares.end - SQUARES_BITS + 1) >> 1;
        let mut most = squares.start >> 1;
        if let Some(sum) = self.sum.finite.bits() {
            least = least.max(sum.end - SUM_BITS);
            most = most.min(sum.start);
        }
        if most < least {
            return None;
        }
        let centred = ((squares.end >> 1) - CENTRE_BITS).clamp(least, most);
        let exponent = if recent >= least { centred.min(recent) } else { centred };
        Some(FixedMoments {
            sum: self.sum.finite.to_fixed(exponent),
            squares: (self.squares.extract(2 * exponent), self.squares.extract(2 * exponent + 128)),
            exponent,
        })
    }
}

#[inline]
fn add(left: (u128, u128), right: (u128, u128)) -> (u128, u128) {
    let (low, carry) = left.0.overflowing_add(right.0);
    (low, left.1.wrapping_add(right.1).wrapping_add(carry.into()))
}

#[inline]
fn subtract(left: (u128, u128), right: (u128, u128)) -> (u128, u128) {
    let (low, borrow) = left.0.overflowing_sub(right.0);
    (low, left.1.wrapping_sub(right.1).wrapping_sub(borrow.into()))
}

#[inline]
fn limbs((low, high): (u128, u128)) -> [u64; 4] {
    [low as u64, (low >> 64) as u64, high as u64, (high >> 64) as u64]
}
