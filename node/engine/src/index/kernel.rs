//! The loops that scans spend their time in. A mask has one bit a row, 64 to a word.

/// Clears the bits of the rows whose value is not within `low..=high`. NaN is within nothing.
pub(crate) fn keep_within(values: &[f64], low: f64, high: f64, mask: &mut [u64]) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx") {
        #[expect(unsafe_code, reason = "a function for a feature that is only known at run time")]
        // SAFETY: the processor has AVX, which is all that the function requires.
        return unsafe { avx::keep_within(values, low, high, mask) };
    }
    keep_within_portably(values, low, high, mask);
}

fn keep_within_portably(values: &[f64], low: f64, high: f64, mask: &mut [u64]) {
    for (word, values) in mask.iter_mut().zip(values.chunks(64)).filter(|(word, _)| **word != 0) {
        let bits = values.iter().enumerate().map(|(bit, &v)| u64::from((low <= v) & (v <= high)) << bit);
        *word &= bits.fold(0, |all, bit| all | bit);
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx")]
    pub(super) fn keep_within(values: &[f64], low: f64, high: f64, mask: &mut [u64]) {
        let (blocks, rest) = values.as_chunks::<64>();
        let (lows, highs) = (_mm256_set1_pd(low), _mm256_set1_pd(high));
        let above = |values| _mm256_cmp_pd::<_CMP_GE_OQ>(values, lows);
        let below = |values| _mm256_cmp_pd::<_CMP_LE_OQ>(values, highs);
        if high == f64::INFINITY {
            keep(blocks, mask, above);
        } else if low == f64::NEG_INFINITY {
            keep(blocks, mask, below);
        } else {
            keep(blocks, mask, |values| _mm256_and_pd(above(values), below(values)));
        }
        super::keep_within_portably(rest, low, high, &mut mask[blocks.len()..]);
    }

    #[target_feature(enable = "avx")]
    #[inline]
    fn keep(blocks: &[[f64; 64]], mask: &mut [u64], test: impl Fn(__m256d) -> __m256d) {
        for (word, block) in mask.iter_mut().zip(blocks) {
            if *word == 0 {
                continue;
            }
            let mut bits = 0;
            for (quad, &[a, b, c, d]) in block.as_chunks::<4>().0.iter().enumerate() {
                bits |= (_mm256_movemask_pd(test(_mm256_set_pd(d, c, b, a))) as u64) << (4 * quad);
            }
            *word &= bits;
        }
    }
}

/// Asks the processor to fetch the start of `value` into its cache. It has no effect but on speed.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// Prefetches the entry of a slab that has the key `wanted`, given the `known` one. Asking the slab would wait for it.
#[inline(always)]
pub(crate) fn prefetch_entry<T>((key, known): (u32, &T), wanted: u32) {
    prefetch_bytes(
        std::ptr::from_ref(known).wrapping_offset(wanted as isize - key as isize).cast(),
        size_of::<T>(),
    );
}

#[inline(always)]
fn prefetch_bytes(start: *const i8, length: usize) {
    const LINE_BYTES: usize = 64;
    const MAX_BYTES: usize = 12 * LINE_BYTES;
    // The number of iterations follows from the length alone, since one that depended on the address could not be
    // predicted.
    let last = length.min(MAX_BYTES).saturating_sub(1);
    for offset in (0..=last.div_ceil(LINE_BYTES)).map(|line| last.min(line * LINE_BYTES)) {
        #[cfg(target_arch = "x86_64")]
        #[expect(unsafe_code, reason = "the hint has no safe form")]
        // SAFETY: every x86-64 processor has the instruction, which reads nothing and cannot fault at any address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(start.wrapping_add(offset));
        }
    }
}

/// Makes `mask` name every one of `rows` rows.
pub(crate) fn fill(mask: &mut Vec<u64>, rows: usize) {
    mask.clear();
    mask.resize(rows / 64, u64::MAX);
    if !rows.is_multiple_of(64) {
        mask.push((1 << (rows % 64)) - 1);
    }
}

#[inline]
pub(crate) fn for_each_bit(mut word: u64, base: usize, mut visit: impl FnMut(usize)) {
    while word != 0 {
        visit(base + word.trailing_zeros() as usize);
        word &= word - 1;
    }
}

#[inline]
pub(crate) fn next_row(mask: &[u64], from: usize) -> Option<usize> {
    let first = mask.get(from / 64)? & u64::MAX << (from % 64);
    let mut words = (from / 64..).zip([first].into_iter().chain(mask[from / 64 + 1..].iter().copied()));
    words.find(|&(_, word)| word != 0).map(|(at, word)| 64 * at + word.trailing_zeros() as usize)
}

#[inline(always)]
pub(crate) fn for_each_row(mask: &[u64], mut visit: impl FnMut(usize)) {
    for (index, &word) in mask.iter().enumerate() {
        for_each_bit(word, 64 * index, &mut visit);
    }
}

/// The number of bits that are set among `rows`, which are not empty.
pub(crate) fn count_within(mask: &[u64], rows: std::ops::Range<usize>) -> usize {
    let words = &mask[rows.start / 64..rows.end.div_ceil(64)];
    let before = words[0] & !(u64::MAX << (rows.start % 64));
    let after = words[words.len() - 1] & !(u64::MAX >> (rows.end.wrapping_neg() % 64));
    (words.iter().map(|word| word.count_ones()).sum::<u32>() - before.count_ones() - after.count_ones())
        as usize
}

/// Makes `rows` list the rows of `mask`.
pub(crate) fn list_rows(mask: &[u64], rows: &mut Vec<u16>) {
    rows.clear();
    for (index, mut word) in mask.iter().copied().enumerate() {
        rows.extend((0..word.count_ones()).map(|_| {
            let row = 64 * index as u16 + word.trailing_zeros() as u16;
            word &= word - 1;
            row
        }));
    }
}

/// Clears the bits of the rows that fail `keep`.
#[inline]
pub(crate) fn retain(mask: &mut [u64], mut keep: impl FnMut(usize) -> bool) {
    for (index, word) in mask.iter_mut().enumerate() {
        for_each_bit(*word, 0, |bit| *word &= !(u64::from(!keep(64 * index + bit)) << bit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_kernel_equals_its_portable_twin() {
        let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, 2.0, -1.0];
        let mut random = fastrand::Rng::with_seed(1);
        for rows in 0..300 {
            let mut draw = || odd[random.usize(..odd.len())];
            let (low, high) = (draw(), draw());
            let values: Vec<_> = (0..rows).map(|_| draw()).collect();
            let mut mask = Vec::new();
            fill(&mut mask, rows);
            retain(&mut mask, |row| row % 5 != 0);
            let mut twin = mask.clone();
            keep_within(&values, low, high, &mut mask);
            keep_within_portably(&values, low, high, &mut twin);
            assert_eq!(mask, twin, "{rows} rows within {low}..={high}");
        }
    }
}
