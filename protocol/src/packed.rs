//! Writes a column of numbers as one string of bytes. Every event is encoded and decoded a dozen times on its way
//! through a cluster, and number by number that is many times slower.
//!
//! ```text
//! floats:   their bits, little-endian
//! integers: nothing if there are none, or else width: u8 | least: i64 | each one's distance from that, in `width` bytes
//! ```

use std::marker::PhantomData;

use serde::de::{Error, Visitor};
use serde::{Deserializer, Serializer};

const HEAD_BYTES: usize = 9;

pub trait Number: Copy {
    fn pack(numbers: &[Self]) -> Vec<u8>;
    fn unpack(bytes: &[u8]) -> Option<Vec<Self>>;
}

fn write<T: Copy, const N: usize>(head: &[u8], numbers: &[T], bytes_of: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    let mut bytes = vec![0; head.len() + N * numbers.len()];
    let (start, rest) = bytes.split_at_mut(head.len());
    start.copy_from_slice(head);
    rest.as_chunks_mut().0.iter_mut().zip(numbers).for_each(|(place, &number)| *place = bytes_of(number));
    bytes
}

fn read<T, const N: usize>(bytes: &[u8], number_of: impl Fn([u8; N]) -> T) -> Option<Vec<T>> {
    let (numbers, rest) = bytes.as_chunks();
    rest.is_empty().then(|| numbers.iter().map(|&bytes| number_of(bytes)).collect())
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            fn pack(numbers: &[Self]) -> Vec<u8> {
                write(&[], numbers, Self::to_le_bytes)
            }

            fn unpack(bytes: &[u8]) -> Option<Vec<Self>> {
                read(bytes, Self::from_le_bytes)
            }
        }
    )*};
}
floats!(f32, f64);

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn pack(numbers: &[Self]) -> Vec<u8> {
                let Some(&first) = numbers.first() else { return Vec::new() };
                let (least, most) = numbers.iter().fold((first, first), |(low, high), &n| (low.min(n), high.max(n)));
                let distance = |number: Self| i64::from(number).wrapping_sub(least.into()) as u64;
                let mut head = [0; HEAD_BYTES];
                head[0] = (distance(most).max(1).ilog2() as u8 / 8 + 1).next_power_of_two();
                head[1..].copy_from_slice(&i64::from(least).to_le_bytes());
                match head[0] {
                    1 => write(&head, numbers, |number| [distance(number) as u8]),
                    2 => write(&head, numbers, |number| (distance(number) as u16).to_le_bytes()),
                    4 => write(&head, numbers, |number| (distance(number) as u32).to_le_bytes()),
                    _ => write(&head, numbers, |number| distance(number).to_le_bytes()),
                }
            }

            fn unpack(bytes: &[u8]) -> Option<Vec<Self>> {
                let Some((width, rest)) = bytes.split_first() else { return Some(Vec::new()) };
                let (least, rest) = rest.split_first_chunk()?;
                let least = i64::from_le_bytes(*least);
                let number = |distance: u64| least.wrapping_add(distance as i64) as Self;
                match width {
                    1 => read(rest, |[byte]| number(byte.into())),
                    2 => read(rest, |bytes| number(u16::from_le_bytes(bytes).into())),
                    4 => read(rest, |bytes| number(u32::from_le_bytes(bytes).into())),
                    8 => read(rest, |bytes| number(u64::from_le_bytes(bytes))),
                    _ => None,
                }
            }
        }
    )*};
}
integers!(i32, u32, i64);

pub fn serialize<T: Number, S: Serializer>(numbers: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&T::pack(numbers))
}

pub fn deserialize<'de, T: Number, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Unpack<T>(PhantomData<T>);
    impl<T: Number> Visitor<'_> for Unpack<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("packed numbers")
        }

        fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Vec<T>, E> {
            T::unpack(bytes).ok_or_else(|| E::custom("the packed numbers are malformed"))
        }
    }
    deserializer.deserialize_bytes(Unpack(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_come_back_from_the_narrowest_width_that_holds_their_spread() {
        for (spread, width) in
            [(0, 1), (255, 1), (256, 2), (65_535, 2), (65_536, 4), (1 << 32, 8), (u64::MAX, 8)]
        {
            let numbers = [i64::MIN.wrapping_add_unsigned(spread), i64::MIN];
            let bytes = i64::pack(&numbers);
            assert_eq!((bytes.len(), i64::unpack(&bytes)), (HEAD_BYTES + 2 * width, Some(numbers.to_vec())));
        }
        assert_eq!(i32::unpack(&i32::pack(&[i32::MAX, -1, i32::MIN])).unwrap(), [i32::MAX, -1, i32::MIN]);
        assert_eq!(u32::unpack(&u32::pack(&[u32::MAX, 7])).unwrap(), [u32::MAX, 7]);
        assert_eq!(u32::unpack(&u32::pack(&[])).unwrap(), []);
        assert_eq!((i64::unpack(&[0; HEAD_BYTES]), f64::unpack(&[0; 9])), (None, None));
    }
}
