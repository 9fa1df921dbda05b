//! Takes doubles apart, and rounds exact numbers to doubles.

/// The exponent of the least positive double.
pub(super) const MIN_EXPONENT: i32 = -1074;
/// What [`split`] gives as the exponent of an infinity or a NaN.
pub(super) const NOT_FINITE: i32 = 972;

/// The mantissa and the exponent with `|value| = mantissa * 2^exponent`.
#[inline]
pub(super) fn split(value: f64) -> (u64, i32) {
    let bits = value.to_bits();
    let biased = (bits >> 52) as i32 & 0x7ff;
    ((bits & ((1 << 52) - 1)) | (u64::from(biased != 0) << 52), biased.max(1) - 1075)
}

/// `value * 2^exponent`, rounded once.
#[inline]
fn scale(value: f64, exponent: i32) -> f64 {
    if (-1022..=1023).contains(&exponent) {
        value * f64::from_bits(((exponent + 1023) as u64) << 52)
    } else {
        libm::scalbn(value, exponent)
    }
}

/// A number other than zero, rounded to 53 bits but not limited in range: `mantissa * 2^exponent`, where
/// the mantissa's magnitude is from 2^62 to 2^63. Equal numbers give equal fields.
#[derive(Clone, Copy)]
pub(super) struct Leading {
    mantissa: f64,
    exponent: i32,
}

impl Leading {
    /// Rounds `(high * 2^64 + low) * 2^exponent`. `high` is not zero, and `more` says that there are further
    /// set bits below `low`.
    #[inline]
    pub(super) fn new(negative: bool, high: u64, low: u64, more: bool, exponent: i32) -> Self {
        let zeros = high.leading_zeros() & 63;
        let top = (high << zeros) | (low >> 1 >> (63 - zeros));
        // The last bit stands for all that were cut off, which breaks ties correctly. 63 bits are kept
        // because only a signed integer converts in one instruction.
        let cut = more | (low << zeros != 0);
        let kept = ((top >> 1) | (top & 1) | u64::from(cut)) as i64;
        Self { mantissa: if negative { -kept } else { kept } as f64, exponent: exponent + 65 - zeros as i32 }
    }

    /// Rounds `fixed * 2^exponent`, unless that is zero.
    #[inline]
    pub(super) fn of_fixed(fixed: i128, exponent: i32) -> Option<Self> {
        let magnitude = fixed.unsigned_abs();
        match ((magnitude >> 64) as u64, magnitude as u64) {
            (0, 0) => None,
            (0, low) => Some(Self::new(fixed < 0, low, 0, false, exponent - 64)),
            (high, low) => Some(Self::new(fixed < 0, high, low, false, exponent)),
        }
    }

    /// Rounds the magnitude in `limbs`, least significant first, times `2^exponent`, unless that is zero.
    #[inline]
    pub(super) fn of_limbs(negative: bool, limbs: &[u64], exponent: i32) -> Option<Self> {
        let top = limbs.iter().rposition(|&limb| limb != 0)?;
        let (low, rest) = limbs[..top].split_last().unwrap_or((&0, &[]));
        let more = rest.iter().any(|&limb| limb != 0);
        Some(Self::new(negative, limbs[top], *low, more, exponent + 64 * (top as i32 - 1)))
    }

    /// The nearest double. A sum of doubles is not rounded twice by this, as a subnormal one is exact.
    #[inline]
    pub(super) fn value(self) -> f64 {
        scale(self.mantissa, self.exponent)
    }

    /// The number divided by `count`, also where the number itself is too large for a double.
    #[inline]
    pub(super) fn over(self, count: i64) -> f64 {
        match self.value() {
            total if total.is_finite() => total / count as f64,
            _ => scale(self.mantissa / count as f64, self.exponent),
        }
    }

    /// The square root of a positive number, divided by `count`.
    #[inline]
    pub(super) fn root_over(self, count: i64) -> f64 {
        let mantissa = scale(self.mantissa, self.exponent & 1);
        scale(mantissa.sqrt() / count as f64, self.exponent >> 1)
    }
}
