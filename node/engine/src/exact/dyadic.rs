//! Integers of any size times a power of two: the wide form of the accumulators.

use std::iter::repeat_n;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::float::{Leading, split};

/// `±limbs * 2^(64 * offset)`. Neither end of `limbs` is zero, and zero is the default, so equal numbers
/// have equal fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Dyadic {
    negative: bool,
    offset: i32,
    /// Least significant first.
    limbs: SmallVec<[u64; 6]>,
}

impl Dyadic {
    /// `±magnitude * 2^exponent`, with the magnitude's least significant limb first.
    pub(super) fn new(negative: bool, magnitude: &[u64], exponent: i32) -> Self {
        let shift = exponent & 63;
        let mut limbs = SmallVec::new();
        let mut carry = 0;
        for &limb in magnitude {
            let shifted = u128::from(limb) << shift;
            limbs.push(shifted as u64 | carry);
            carry = (shifted >> 64) as u64;
        }
        limbs.push(carry);
        let mut number = Self { negative, offset: exponent >> 6, limbs };
        number.trim();
        number
    }

    pub(super) fn of_fixed(fixed: i128, exponent: i32) -> Self {
        let magnitude = fixed.unsigned_abs();
        Self::new(fixed < 0, &[magnitude as u64, (magnitude >> 64) as u64], exponent)
    }

    pub(super) fn of_finite(value: f64) -> Self {
        let (mantissa, exponent) = split(value);
        Self::new(value < 0.0, &[mantissa], exponent)
    }

    pub(super) fn is_negative(&self) -> bool {
        self.negative
    }

    /// The positions from the lowest set bit to the highest, unless the number is zero.
    pub(super) fn bits(&self) -> Option<Range<i32>> {
        let (first, last) = (self.limbs.first()?, self.limbs.last()?);
        Some(64 * self.offset + first.trailing_zeros() as i32..64 * self.end() - last.leading_zeros() as i32)
    }

    /// Whether a number that was read from outside is in canonical form, with no bit outside of `allowed`.
    pub(super) fn is_valid(&self, allowed: Range<i32>) -> bool {
        // Checked first, so that positions cannot overflow.
        if self.offset.unsigned_abs() > 1000 || self.limbs.len() > 1000 {
            return false;
        }
        let trimmed = self.limbs.first() != Some(&0) && self.limbs.last() != Some(&0);
        match self.bits() {
            Some(bits) => trimmed && allowed.start <= bits.start && bits.end <= allowed.end,
            None => *self == Self::default(),
        }
    }

    /// The 128 bits of the magnitude that start at position `from`.
    pub(super) fn extract(&self, from: i32) -> u128 {
        let (index, shift) = (from >> 6, from & 63);
        let low = u128::from(self.limb(index)) | (u128::from(self.limb(index + 1)) << 64);
        (low >> shift) | (u128::from(self.limb(index + 2)) << 1 << (127 - shift))
    }

    /// The number in units of `2^exponent`. The caller has seen to it that it fits.
    pub(super) fn to_fixed(&self, exponent: i32) -> i128 {
        let magnitude = self.extract(exponent) as i128;
        if self.negative { -magnitude } else { magnitude }
    }

    pub(super) fn leading(&self) -> Option<Leading> {
        Leading::of_limbs(self.negative, &self.limbs, 64 * self.offset)
    }

    /// Adds `other`, or subtracts it if `sign` is negative.
    pub(super) fn add(&mut self, other: &Self, sign: i64) {
        if other.limbs.is_empty() {
            return;
        }
        if self.limbs.is_empty() {
            self.offset = other.offset;
        }
        if other.offset < self.offset {
            self.limbs.insert_many(0, repeat_n(0, (self.offset - other.offset) as usize));
            self.offset = other.offset;
        }
        self.limbs.resize((self.end().max(other.end()) + 1 - self.offset) as usize, 0);

        let direction = if self.negative == (other.negative != (sign < 0)) { 1 } else { -1 };
        let mut carry = 0i128;
        for (index, limb) in (other.offset..).zip(&mut self.limbs[(other.offset - self.offset) as usize..]) {
            carry += i128::from(*limb) + direction * i128::from(other.limb(index));
            *limb = carry as u64;
            carry >>= 64;
        }
        if carry < 0 {
            // The other magnitude was the greater, so the limbs now hold a two's complement.
            self.negative = !self.negative;
            let mut carry = true;
            for limb in &mut self.limbs {
                (*limb, carry) = (!*limb).overflowing_add(u64::from(carry));
            }
        }
        self.trim();
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let mut limbs: SmallVec<[u64; 6]> = smallvec![0; self.limbs.len() + other.limbs.len()];
        for (i, &left) in self.limbs.iter().enumerate() {
            let mut carry = 0;
            for (limb, &right) in limbs[i..].iter_mut().zip(&other.limbs) {
                (*limb, carry) = left.carrying_mul_add(right, *limb, carry);
            }
            limbs[i + other.limbs.len()] = carry;
        }
        let negative = self.negative != other.negative;
        let mut product = Self { negative, offset: self.offset + other.offset, limbs };
        product.trim();
        product
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        if self.limbs.spilled() { self.limbs.capacity() * size_of::<u64>() } else { 0 }
    }

    fn end(&self) -> i32 {
        self.offset + self.limbs.len() as i32
    }

    /// The limb with the weight `2^(64 * index)`.
    fn limb(&self, index: i32) -> u64 {
        usize::try_from(index - self.offset).ok().and_then(|at| self.limbs.get(at)).map_or(0, |&limb| limb)
    }

    fn trim(&mut self) {
        while self.limbs.last() == Some(&0) {
            self.limbs.pop();
        }
        match self.limbs.iter().position(|&limb| limb != 0) {
            None => *self = Self::default(),
            Some(0) => {}
            Some(zeros) => {
                self.limbs.drain(..zeros);
                self.offset += zeros as i32;
            }
        }
    }
}
