//! The rows of a slice in the order of a number. Where many filters and tumbling aggregates read that, one sort serves
//! them all: a range is then the difference of two masks that are ready, and an extreme is among the first few rows.

/// So many masks are kept ready, at even steps of rank.
const MASKS: usize = 128;

pub(crate) struct Ranking {
    /// Ascending, without NaN.
    pub values: Vec<f64>,
    pub rows: Vec<u16>,
    /// For each multiple of the step, the mask of the rows of lower rank.
    below: Vec<u64>,
    step_bits: u32,
    words: usize,
}

impl Ranking {
    pub fn new(numbers: &[f64]) -> Self {
        // The last bits of each number make way for its row, and what that puts out of order is mended afterwards.
        let key = |(row, number): (u64, &f64)| {
            let bits = number.to_bits();
            (!number.is_nan()).then_some((bits ^ (((bits as i64) >> 63) as u64 | 1 << 63)) & !0xffff | row)
        };
        let mut keys = Vec::with_capacity(numbers.len());
        keys.extend((0..).zip(numbers).filter_map(key));
        keys.sort_unstable();
        let mut rows: Vec<u16> = keys.iter().map(|&key| key as u16).collect();
        let number = |&row: &u16| numbers[usize::from(row)];
        if !rows.iter().map(number).is_sorted() {
            rows.sort_by(|one, other| number(one).total_cmp(&number(other)));
        }
        let (words, step_bits) = (numbers.len().div_ceil(64), (rows.len() / MASKS).max(1).ilog2());
        let mut below = Vec::with_capacity(words * (2 + (rows.len() >> step_bits)));
        below.resize(words, 0);
        for rows in rows.chunks(1 << step_bits) {
            let start = below.len();
            below.extend_from_within(start - words..);
            rows.iter().for_each(|&row| below[start + usize::from(row / 64)] |= 1 << (row % 64));
        }
        Self { values: rows.iter().map(number).collect(), rows, below, step_bits, words }
    }

    /// The same as [`keep_within`](super::kernel::keep_within).
    pub fn keep_within(&self, low: f64, high: f64, mask: &mut [u64]) {
        let from =
            if low == f64::NEG_INFINITY { 0 } else { self.values.partition_point(|&value| value < low) };
        let to = if high == f64::INFINITY {
            self.values.len()
        } else {
            self.values.partition_point(|&value| value <= high)
        };
        let (first, last) = (from >> self.step_bits, to.div_ceil(1 << self.step_bits));
        let below = |step: usize| &self.below[step * self.words..][..self.words];
        for ((word, outside), inside) in mask.iter_mut().zip(below(first)).zip(below(last)) {
            *word &= inside & !outside;
        }
        for ranks in [first << self.step_bits..from, to..self.rows.len().min(last << self.step_bits)] {
            self.rows[ranks].iter().for_each(|&row| mask[usize::from(row / 64)] &= !(1 << (row % 64)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::kernel;
    use super::*;

    #[test]
    fn ranges_by_rank_equal_those_by_a_scan() {
        let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, 1f64.next_up(), -1.0];
        let mut random = fastrand::Rng::with_seed(1);
        for rows in (0..1200).step_by(7) {
            let mut draw =
                || if random.bool() { odd[random.usize(..odd.len())] } else { 4.0 * random.f64() - 2.0 };
            let values: Vec<_> = (0..rows).map(|_| draw()).collect();
            let ranking = Ranking::new(&values);
            for [low, high] in
                (0..20).map(|_| [draw(), draw()]).filter(|ends| !ends.iter().any(|end| end.is_nan()))
            {
                let mut mask = Vec::new();
                kernel::fill(&mut mask, rows);
                kernel::retain(&mut mask, |row| row % 5 != 0);
                let mut twin = mask.clone();
                ranking.keep_within(low, high, &mut mask);
                kernel::keep_within(&values, low, high, &mut twin);
                assert_eq!(mask, twin, "{rows} rows within {low}..={high}");
            }
        }
    }
}
