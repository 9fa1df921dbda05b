//! What becomes of a message on its way.

use std::collections::BTreeSet;

use fastrand::Rng;

#[derive(Default)]
pub(super) struct Network {
    /// From which host to which nothing gets through.
    pub cuts: BTreeSet<(usize, usize)>,
    /// The same for frames alone: gossip still flows, and has the other end alive.
    pub broken_links: BTreeSet<(usize, usize)>,
    pub loss_percent: u8,
    /// Links are checksummed, so only a faulty peer could send such frames. No promise holds but not to panic.
    pub garbled_percent: u8,
    pub sent_bytes: usize,
    /// Each message takes its own time, so they overtake each other.
    pub longest_delay_ms: u64,
    /// In place of that, every frame takes this long, and they keep their order.
    pub fixed_delay_ms: Option<u64>,
}

impl Network {
    pub fn cut(&mut self, from: &[usize], to: &[usize]) {
        self.cuts
            .extend(from.iter().flat_map(|&a| to.iter().filter(move |&&b| a != b).map(move |&b| (a, b))));
    }

    pub fn passes(&self, from: usize, to: usize, rng: &mut Rng) -> bool {
        !self.cuts.contains(&(from, to)) && rng.u8(..100) >= self.loss_percent
    }

    pub fn garble(&self, frame: &mut [u8], rng: &mut Rng) {
        if self.garbled_percent > 0 && rng.u8(..100) < self.garbled_percent {
            let at = rng.usize(..frame.len());
            frame[at] = [0, 1, frame[at].wrapping_add(1), rng.u8(..)][rng.usize(..4)];
        }
    }

    /// The delay of each copy of a frame that arrives. On a lossy network some arrive twice.
    pub fn delays_ms(&self, from: usize, to: usize, rng: &mut Rng) -> Vec<u64> {
        let arrives = !self.broken_links.contains(&(from, to)) && self.passes(from, to, rng);
        let copies = usize::from(arrives) * (1 + usize::from(rng.u8(..100) < self.loss_percent));
        (0..copies)
            .map(|_| self.fixed_delay_ms.unwrap_or_else(|| rng.u64(..=1 + self.longest_delay_ms)))
            .collect()
    }
}
