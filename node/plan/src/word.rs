//! Small values, each stretched to one 64-bit word.

use std::marker::PhantomData;

#[derive(Clone, Copy, Debug)]
pub struct Word<T>(u64, PhantomData<T>);

impl<T> Word<T> {
    #[inline]
    pub(super) const fn of_bits(bits: u64) -> Self {
        Self(bits, PhantomData)
    }

    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0
    }
}

impl Word<bool> {
    #[inline]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl Word<i32> {
    #[inline]
    pub fn get(self) -> i32 {
        self.0 as i32
    }
}

impl Word<f32> {
    #[inline]
    pub fn get(self) -> f32 {
        f32::from_bits(self.0 as u32)
    }
}

impl Word<f64> {
    #[inline]
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// Up to eight bytes, filled up with zeros. So they must not end in one.
#[inline]
pub(super) fn pack(bytes: &[u8]) -> Option<u64> {
    if bytes.len() > 8 || bytes.last() == Some(&0) {
        return None;
    }
    let packed = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&head), Some(&tail)) => {
            u64::from(u32::from_le_bytes(head))
                | u64::from(u32::from_le_bytes(tail)) << (8 * (bytes.len() - 4))
        }
        _ => bytes.iter().rev().fold(0, |packed, &byte| packed << 8 | u64::from(byte)),
    };
    Some(packed.to_le())
}

#[inline]
pub(super) fn unpack(packed: &u64) -> &[u8] {
    &bytemuck::bytes_of(packed)[..8 - u64::from_le(*packed).leading_zeros() as usize / 8]
}

#[cfg(test)]
mod tests {
    use crate::Datum;

    #[test]
    fn strings_of_every_length_come_back_as_they_were() {
        for text in ["abcdefghij", "a\0cd\0\0gh\0j", "\0\0\0\0\0\0\0\0\0\0"] {
            (0..=10)
                .for_each(|length| assert_eq!(Datum::from(&text[..length]).as_str(), Some(&text[..length])));
        }
    }
}
