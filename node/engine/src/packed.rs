//! Values as plain words, for the loops in which copying and dropping a [`Datum`] would be most of the work.

use dunlin_plan::Datum;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Tag {
    #[default]
    Null,
    Bool,
    Int,
    Long,
    Float,
    Double,
    Short,
    /// It lies on the heap, and the word is a hash of it.
    Large,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Packed {
    pub tag: Tag,
    pub word: u64,
}

impl Packed {
    #[inline(always)]
    pub fn of(datum: &Datum) -> Self {
        let tag = match datum {
            Datum::Null => Tag::Null,
            Datum::Bool(_) => Tag::Bool,
            Datum::Int(_) => Tag::Int,
            Datum::Long(_) => Tag::Long,
            Datum::Float(_) => Tag::Float,
            Datum::Double(_) => Tag::Double,
            Datum::Short(_) => Tag::Short,
            Datum::Text(_) | Datum::Collection(_) => Tag::Large,
        };
        Self { tag, word: datum.word().unwrap_or_else(|| hash_of_large(datum)) }
    }

    #[inline]
    pub fn of_text(text: &str) -> Self {
        Datum::short(text).map_or_else(
            || Self { tag: Tag::Large, word: xxh3_64(text.as_bytes()) },
            |short| Self::of(&short),
        )
    }
}

fn hash_of_large(datum: &Datum) -> u64 {
    match datum {
        Datum::Collection(collection) => collection
            .items()
            .iter()
            .fold(0, |all, member| xxh3_64(&(all ^ Packed::of(member).word).to_le_bytes())),
        _ => xxh3_64(datum.as_bytes().unwrap_or_default()),
    }
}

/// Spreads words evenly, in a way that differs from process to process, so that no input can be made to collide.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scatter(u64);

impl Default for Scatter {
    fn default() -> Self {
        Self(std::hash::BuildHasher::hash_one(&hashbrown::DefaultHashBuilder::default(), 0))
    }
}

impl Scatter {
    #[inline(always)]
    pub fn hash(self, word: u64) -> u64 {
        let product = u128::from(word ^ self.0) * 0x9e37_79b9_7f4a_7c15;
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(26)
    }
}
