//! Sums, means and deviations of doubles, in big integers.
//!
//! A sum is rounded once. A mean is that sum over the count, and a deviation is the root of the once-rounded
//! `count * squares - sum^2`, over the count. No step overflows unless its result does.

use num_bigint::{BigInt, Sign};

/// A value, and how many times it counts.
type Weighted = (f64, i64);

/// The sum of the finite values in units of `2^exponent`, and that of their squares in the square of that unit.
struct Sums {
    values: BigInt,
    squares: BigInt,
    exponent: i32,
}

impl Sums {
    fn of(values: &[Weighted]) -> Self {
        let finite = values.iter().filter(|(value, _)| value.is_finite());
        let parts = finite.map(|&(value, weight)| (libm::frexp(value), weight));
        let least = parts.clone().map(|((_, exponent), _)| exponent).min().unwrap_or(0);
        let mut sums = Self { values: BigInt::ZERO, squares: BigInt::ZERO, exponent: least - 53 };
        for ((fraction, exponent), weight) in parts {
            let whole = libm::scalbn(fraction, 53) as i128;
            sums.values += BigInt::from(whole * i128::from(weight)) << (exponent - least);
            sums.squares += BigInt::from(whole * whole * i128::from(weight)) << (2 * (exponent - least));
        }
        sums
    }
}

/// The sum, if there is an infinity in it. A NaN is as good as one of each sign.
fn not_finite(values: &[Weighted]) -> Option<f64> {
    let is_there = |infinity: &f64| {
        values.iter().filter(|(value, _)| value.is_nan() || value == infinity).map(|it| it.1).sum::<i64>()
            != 0
    };
    [f64::NEG_INFINITY, f64::INFINITY].into_iter().filter(is_there).reduce(|one, other| one + other)
}

/// `whole` to 53 bits, as a double and an even power of two to multiply it by.
fn rounded(whole: &BigInt) -> (f64, i32) {
    let dropped = whole.bits().saturating_sub(63).next_multiple_of(2);
    let is_inexact = whole.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    // The lowest bit stands for all that were dropped, so that a tie is told from what is just above one.
    let kept = u64::try_from(whole.magnitude() >> dropped).unwrap() | u64::from(is_inexact);
    (if whole.sign() == Sign::Minus { -(kept as f64) } else { kept as f64 }, dropped as i32)
}

/// The sum of `values`, divided by `count`.
pub fn sum_over(values: &[Weighted], count: i64) -> f64 {
    let sums = Sums::of(values);
    let (sum, shift) = rounded(&sums.values);
    not_finite(values).unwrap_or(match libm::scalbn(sum, shift + sums.exponent) {
        0.0 => 0.0,
        total if total.is_finite() => total / count as f64,
        _ => libm::scalbn(sum / count as f64, shift + sums.exponent),
    })
}

/// That of the population.
pub fn deviation(values: &[Weighted], count: i64) -> f64 {
    if not_finite(values).is_some() {
        return f64::NAN;
    }
    let sums = Sums::of(values);
    let (spread, shift) = rounded(&(sums.squares * count - sums.values.pow(2)).max(BigInt::ZERO));
    libm::scalbn(spread.sqrt() / count as f64, shift / 2 + sums.exponent)
}
