//! How often a peer gossips and renews its card, so that its gossip stays under 100 kB/s in a cluster of any size.
//!
//! Every exchange carries two digests with a line for each peer, and every new card travels to each peer once. So both
//! must be rarer in proportion to the cluster's size, and a peer must be silent for longer before it counts as dead.
//! Time is counted in ticks, so a stall of this process is not taken for the silence of others. The simulator and the
//! experiments run these same rules.

use dunlin_cluster::gossip::{Load, PeerRecord};

pub const TICK_MS: u64 = 100;
/// Earlier releases expect the pace of a small cluster, and send their keepers no quick heartbeats.
pub(super) const PACED_PROTOCOL: u8 = 3;

/// With an IPv4 address.
const DIGEST_LINE_BYTES: u64 = 47;
const DIGEST_BYTES_PER_MS: u64 = 60;
const CARD_BYTES_PER_MS: u64 = 35;
/// What a card takes on the wire beside its record.
const CARD_OVERHEAD_BYTES: u64 = 110;
const MOST_EXCHANGES_PER_TICK: u64 = 3;
/// News reaches all of a thousand peers within so many intervals between exchanges.
const SPREAD_INTERVALS: u64 = 8;
const LEAST_SILENCE_MS: u64 = 600;

/// A change in a load from this size on is news. A smaller one is mostly noise.
const NOTABLE_LOAD: f32 = 0.05;
/// The same for a rate or a lag, as a share of it.
const NOTABLE_SHARE: f32 = 0.25;
const NEGLIGIBLE_COUNT: f32 = 1_000.0;
/// The balancer averages one reading a second, and has no use for more.
const LEAST_REFRESH_MS: u64 = 1_000;
/// Small changes take no more than one of so many cards.
const CARDS_PER_REFRESH: u64 = 4;

/// The timing of gossip among so many peers, dead ones included.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    peers: u64,
}

impl Pace {
    pub fn among(peers: usize) -> Self {
        Self { peers: peers as u64 }
    }

    /// Between two exchanges that one peer begins.
    pub fn interval_ms(self) -> u64 {
        2 * DIGEST_LINE_BYTES * self.peers / DIGEST_BYTES_PER_MS
    }

    /// About how long a new card takes to reach everyone.
    pub fn spread_ms(self) -> u64 {
        SPREAD_INTERVALS * self.interval_ms()
    }

    /// A peer whose heartbeat has stood still for longer is dead.
    pub fn silence_ms(self) -> u64 {
        LEAST_SILENCE_MS + 2 * self.spread_ms()
    }

    /// What one card uses up of the time in which a peer may send cards. Even a huge one is renewed now and then.
    fn card_ms(self, bytes: u64) -> u64 {
        (self.peers * bytes / CARD_BYTES_PER_MS).min(self.silence_ms())
    }
}

/// Decides what one peer's gossip does at each tick.
pub struct Pacer {
    published: PeerRecord,
    card_bytes: u64,
    card_age_ms: u64,
    /// Time that has passed, and has not been used up by cards or by exchanges.
    card_credit_ms: u64,
    exchange_credit_ms: u64,
}

impl Pacer {
    pub fn new(published: PeerRecord) -> Self {
        let card_bytes = card_bytes(&published);
        Self { published, card_bytes, card_age_ms: 0, card_credit_ms: 0, exchange_credit_ms: 0 }
    }

    /// The record that others are told.
    pub fn published(&self) -> &PeerRecord {
        &self.published
    }

    /// Call this once a tick. Returns whether `latest` is now the published record.
    pub fn renew(&mut self, latest: &PeerRecord, pace: Pace) -> bool {
        let cost_ms = pace.card_ms(self.card_bytes);
        // Credit for two, so that news need not wait just after a small change.
        self.card_credit_ms = (self.card_credit_ms + TICK_MS).min(2 * cost_ms + TICK_MS);
        self.card_age_ms += TICK_MS;
        if self.card_credit_ms < cost_ms || *latest == self.published {
            return false;
        }
        let is_due = self.card_age_ms >= LEAST_REFRESH_MS.max(CARDS_PER_REFRESH * cost_ms)
            || is_news(&self.published, latest);
        if is_due {
            (self.published, self.card_bytes, self.card_age_ms) = (latest.clone(), card_bytes(latest), 0);
            self.card_credit_ms -= cost_ms;
        }
        is_due
    }

    /// Call this once a tick. Returns how many exchanges to begin.
    pub fn exchanges(&mut self, pace: Pace) -> usize {
        let is_paced = self.published.protocol() >= PACED_PROTOCOL;
        let interval_ms = if is_paced { pace.interval_ms().max(1) } else { 1 };
        self.exchange_credit_ms += TICK_MS;
        let due = self.exchange_credit_ms / interval_ms;
        self.exchange_credit_ms %= interval_ms;
        due.min(MOST_EXCHANGES_PER_TICK) as usize
    }
}

/// Before chitchat compresses it. It travels in base64.
fn card_bytes(record: &PeerRecord) -> u64 {
    CARD_OVERHEAD_BYTES + postcard::to_stdvec(record).map_or(0, |bytes| bytes.len() as u64) * 4 / 3
}

/// Whether more has changed than a little in the measured figures.
fn is_news(old: &PeerRecord, new: &PeerRecord) -> bool {
    let shares = |it: &PeerRecord| [it.load.cpu, it.load.memory, it.demand / it.load.cores.max(f32::EPSILON)];
    let counts = |it: &PeerRecord| [it.events_per_second, it.lag as f32, it.slow_lag as f32];
    let is_far = |(a, b): (f32, f32)| (a - b).abs() > NEGLIGIBLE_COUNT.max(NOTABLE_SHARE * a.max(b));
    let with_old_figures = || PeerRecord {
        load: Load { cores: new.load.cores, ..old.load },
        demand: old.demand,
        events_per_second: old.events_per_second,
        lag: old.lag,
        slow_lag: old.slow_lag,
        ..new.clone()
    };
    shares(old).into_iter().zip(shares(new)).any(|(a, b)| (a - b).abs() >= NOTABLE_LOAD)
        || counts(old).into_iter().zip(counts(new)).any(is_far)
        || with_old_figures() != *old
}

#[cfg(test)]
mod tests {
    use dunlin_protocol::PeerId;

    use super::*;

    const MINUTE_TICKS: u64 = 60_000 / TICK_MS;

    fn record(cpu: f32) -> PeerRecord {
        let blank = PeerRecord::new(PeerId(1), "n".into(), ([127, 0, 0, 1], 1).into());
        PeerRecord { cluster_protocol: PACED_PROTOCOL, load: Load { cpu, memory: 0.0, cores: 1.0 }, ..blank }
    }

    fn cards_in_a_minute(peers: usize, cpu: impl Fn(u64) -> f32) -> u64 {
        let mut pacer = Pacer::new(record(0.5));
        (0..MINUTE_TICKS).filter(|&tick| pacer.renew(&record(cpu(tick)), Pace::among(peers))).count() as u64
    }

    #[test]
    fn the_busiest_peer_stays_within_its_budget_at_every_size() {
        for peers in [2, 7, 20, 21, 33, 64, 200, 999, 1_024] {
            let mut pacer = Pacer::new(record(0.0));
            let exchanges: usize = (0..MINUTE_TICKS).map(|_| pacer.exchanges(Pace::among(peers))).sum();
            let cards = cards_in_a_minute(peers, |tick| tick as f32);
            let for_each_peer = 2 * DIGEST_LINE_BYTES * exchanges as u64 + cards * card_bytes(&record(0.0));
            assert!(exchanges > 30 && cards > 5 && for_each_peer * peers as u64 / 60 < 100_000, "{peers}");
        }
    }

    #[test]
    fn a_load_is_sent_at_once_if_it_jumps_now_and_then_if_it_drifts_and_else_never() {
        assert_eq!(cards_in_a_minute(3, |tick| (tick % 2) as f32), MINUTE_TICKS);
        assert_eq!(cards_in_a_minute(3, |tick| 0.5 + tick as f32 * 1e-5), 60);
        assert_eq!(cards_in_a_minute(3, |_| 0.5), 0);
    }

    #[test]
    fn news_does_not_wait_behind_a_small_change() {
        let (mut pacer, pace) = (Pacer::new(record(0.5)), Pace::among(1_000));
        assert!((0..MINUTE_TICKS).any(|_| pacer.renew(&record(0.51), pace)));
        assert!(pacer.renew(&PeerRecord { stopping: true, ..record(0.51) }, pace));
    }

    #[test]
    fn a_cluster_of_the_earlier_protocol_is_not_slowed() {
        let mut pacer = Pacer::new(PeerRecord { cluster_protocol: 2, ..record(0.0) });
        assert_eq!(pacer.exchanges(Pace::among(1_000)), 3);
    }
}
