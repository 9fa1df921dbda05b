//! Keeps sending gossip to the seeds, and to every address where a peer once was.
//!
//! chitchat forgets the dead, so without this the sides of a long partition would stay apart once their
//! seed is gone.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dunlin_cluster::gossip::{Member, PeerRecord};
use tokio::sync::{mpsc, watch};

use super::advertise::look_up;
use super::socket::Heard;

const CONTACT_INTERVAL: Duration = Duration::from_millis(250);
const CONTACTS_PER_ROUND: usize = 4;
const MAX_KNOWN_ADDRESSES: usize = 1_024;
const LOOKUP_INTERVAL: Duration = Duration::from_secs(5);
/// A seed that has not been heard for this long is reported, and then again at the longer interval.
const SILENCE: Duration = Duration::from_secs(2);
const BETWEEN_REPORTS: Duration = Duration::from_secs(60);

pub(super) struct Rejoin {
    /// Gossip takes from it as its pace allows.
    pub contacts: mpsc::Sender<SocketAddr>,
    pub heard: Heard,
    pub own: watch::Receiver<PeerRecord>,
    pub members: watch::Receiver<Vec<Member>>,
}

impl Rejoin {
    pub async fn run(&self, seeds: &[String], known: &[SocketAddr]) {
        let seeds = futures::future::join_all(seeds.iter().map(|seed| self.watch_seed(seed)));
        futures::future::join(seeds, self.revisit(known.iter().copied().collect())).await;
    }

    fn own_address(&self) -> SocketAddr {
        self.own.borrow().address
    }

    fn is_live(&self, address: SocketAddr) -> bool {
        address == self.own_address()
            || self.members.borrow().iter().any(|member| member.alive && member.record.address == address)
    }

    async fn contact(&self, address: SocketAddr) {
        // This fails only once gossip has ended, which its own task reports.
        self.contacts.send(address).await.ok();
    }

    async fn revisit(&self, mut known: VecDeque<SocketAddr>) {
        loop {
            for member in self.members.borrow().iter() {
                if !known.contains(&member.record.address) {
                    known.push_front(member.record.address);
                }
            }
            known.truncate(MAX_KNOWN_ADDRESSES);
            let (mut looked_at, mut contacts) = (0, 0);
            while looked_at < known.len() && contacts < CONTACTS_PER_ROUND {
                if !self.is_live(known[looked_at]) {
                    self.contact(known[looked_at]).await;
                    contacts += 1;
                }
                looked_at += 1;
            }
            known.rotate_left(looked_at);
            tokio::time::sleep(CONTACT_INTERVAL).await;
        }
    }

    async fn watch_seed(&self, seed: &str) {
        let mut addresses = Vec::new();
        let mut next_lookup = Instant::now();
        let mut next_report = Instant::now() + SILENCE;
        let (mut reported, mut round_began) = (false, Instant::now());
        loop {
            if Instant::now() >= next_lookup {
                addresses = look_up(seed, self.own_address()).await.unwrap_or(addresses);
                next_lookup = Instant::now() + LOOKUP_INTERVAL;
            }
            // In a large cluster a contact waits for its turn, and so does the answer.
            let patience = SILENCE + 2 * std::mem::replace(&mut round_began, Instant::now()).elapsed();
            let mut answers = false;
            for &address in &addresses {
                let live = self.is_live(address);
                answers |= live || self.heard.within(address, patience);
                if !live {
                    self.contact(address).await;
                }
            }
            if answers {
                next_report = Instant::now() + patience;
                if std::mem::take(&mut reported) {
                    tracing::info!("seed {seed} answers");
                }
            } else if Instant::now() >= next_report {
                let fault = if addresses.is_empty() { "has no usable address" } else { "does not answer" };
                tracing::warn!(
                    "seed {seed} {fault}; still trying (is it running, with the same cluster key, and is UDP open?)"
                );
                (next_report, reported) = (Instant::now() + BETWEEN_REPORTS, true);
            }
            tokio::time::sleep(CONTACT_INTERVAL).await;
        }
    }
}
