//! Which cluster this peer belongs to, and who else does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;

use dunlin_cluster::gossip::{Member, Members, PeerRecord, Role};
use dunlin_dispatcher::Feed;
use dunlin_protocol::{ClusterId, FeedId, PeerId};

use super::Peer;
use super::identity::{Acquaintance, Identity};

/// Beyond this many members, dead ones are dropped even though no operator has forgotten them.
const MAX_MEMBERS: usize = 1_024;
const MAX_REFUSED: usize = 16;

pub(super) struct Membership {
    identity: Identity,
    /// The dead stay until they are forgotten.
    pub members: Members,
    /// The last word of gossip, with peers of any cluster or none.
    gossip: Vec<Member>,
    /// Peers that are not listened to, each with a sentence that says why.
    pub refused: BTreeMap<PeerId, String>,
}

impl Membership {
    pub fn new(identity: Identity, me: &PeerRecord) -> Self {
        let remembered = |known: &Acquaintance| {
            let record = PeerRecord::new(known.id, known.name.clone(), known.address);
            (
                known.id,
                Member { record: PeerRecord { role: known.role, generation: 0, ..record }, alive: false },
            )
        };
        let mut members: Members = identity.acquaintances.iter().map(remembered).collect();
        members.insert(me.id, Member { record: me.clone(), alive: true });
        Self { identity, members, gossip: Vec::new(), refused: BTreeMap::new() }
    }

    pub fn living(&self) -> impl Iterator<Item = &PeerRecord> {
        self.members.values().filter(|member| member.alive).map(|member| &member.record)
    }

    pub fn alive(&self, peer: PeerId) -> Option<&PeerRecord> {
        self.members.get(&peer).filter(|member| member.alive).map(|member| &member.record)
    }

    /// The nodes that can be trusted to run what they own.
    pub fn working(&self) -> impl Iterator<Item = &PeerRecord> {
        self.living().filter(|peer| peer.role == Role::Node && !peer.stuck)
    }

    /// The nodes that may be given more.
    pub fn willing(&self) -> impl Iterator<Item = &PeerRecord> {
        self.working().filter(|peer| !peer.is_leaving())
    }

    pub fn name_of(&self, peer: PeerId) -> String {
        self.members.get(&peer).map_or_else(|| format!("{peer:?}"), |member| member.record.name.clone())
    }

    pub fn refuse(&mut self, peer: PeerId, name: &str, cause: &str) {
        if !self.refused.contains_key(&peer) && self.refused.len() < MAX_REFUSED {
            let sentence = format!("peer {name} is refused: {cause}");
            tracing::warn!("{}", sentence.escape_debug());
            self.refused.insert(peer, sentence);
        }
    }
}

impl Peer {
    /// Where the peers were that this one has met.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        self.membership.identity.acquaintances.iter().map(|known| known.address).collect()
    }

    pub(super) fn on_members(&mut self, others: Vec<Member>) -> io::Result<()> {
        self.membership.gossip = others;
        if self.record.cluster.is_none() { self.join_or_found() } else { self.update_members() }
    }

    pub(super) fn join_or_found(&mut self) -> io::Result<()> {
        if self.record.cluster.is_some() {
            return Ok(());
        }
        let living = || self.membership.gossip.iter().filter(|other| other.alive).map(|other| &other.record);
        let seeds = &self.config.seeds;
        let offered = living()
            .filter(|other| other.cluster.is_some())
            .min_by_key(|other| !seeds.contains(&other.address));
        // Silence proves nothing: a seed that does not answer may hold the cluster.
        let is_blank =
            |seed: &SocketAddr| *seed == self.record.address || living().any(|other| other.address == *seed);
        let may_found =
            seeds.first().is_none_or(|first| *first == self.record.address) && seeds.iter().all(is_blank);
        let was_founding = self.segment(FeedId::MAIN).is_some();
        let cluster = match offered.and_then(|other| other.cluster) {
            Some(cluster) if !was_founding => cluster,
            _ if was_founding || may_found => {
                // There are further feeds if the data comes from a backup.
                let mut unfounded = self.feeds.0.values_mut().filter(|feed| feed.segments().is_empty());
                unfounded.try_for_each(Feed::found)?;
                ClusterId(self.rng.u64(..))
            }
            _ => return Ok(()),
        };
        let identity = Identity { cluster: Some(cluster), ..self.membership.identity.clone() };
        identity.save(&*self.disk)?;
        (self.membership.identity, self.record.cluster) = (identity, Some(cluster));
        tracing::info!(
            "{} cluster {cluster:?}",
            if self.feeds[FeedId::MAIN].is_keeper() { "founded" } else { "joined" }
        );
        self.refresh_record();
        self.update_members()
    }

    /// Works the members out anew from gossip, and from whom the operators have given up.
    pub(super) fn update_members(&mut self) -> io::Result<()> {
        let (me, membership) = (self.me, &mut self.membership);
        let is_lost = |id: PeerId| self.feeds.0.values().any(|feed| feed.has_lost(id));
        let were_alive: BTreeSet<_> = membership.living().map(|peer| peer.id).collect();
        membership.members.iter_mut().for_each(|(&id, member)| member.alive = id == me);
        let gossip = std::mem::take(&mut membership.gossip);
        for other in gossip.iter().filter(|other| other.record.id != me && other.record.cluster.is_some()) {
            let PeerRecord { id, name, .. } = &other.record;
            let cause = if other.record.cluster != self.record.cluster {
                "it belongs to another cluster; to join this one, it needs an empty data directory"
            } else if is_lost(*id) {
                "it was given up in a recovery; to join again, it needs an empty data directory"
            } else {
                membership.members.insert(*id, other.clone());
                continue;
            };
            if other.alive { membership.refuse(*id, name, cause) } else { _ = membership.refused.remove(id) }
        }
        membership.gossip = gossip;
        let is_crowded = membership.members.len() > MAX_MEMBERS;
        let is_gone = |id: PeerId| is_crowded || self.registries.main().has_forgotten(id) || is_lost(id);
        membership.members.retain(|&id, member| member.alive || !is_gone(id));
        for (id, Member { record, alive }) in &membership.members {
            if *alive != were_alive.contains(id) {
                tracing::info!(
                    "peer {} is {}",
                    record.name.escape_debug(),
                    if *alive { "alive" } else { "silent" }
                );
            }
        }
        self.on_view_changed();
        self.remember_members()
    }

    fn remember_members(&mut self) -> io::Result<()> {
        let others =
            self.membership.members.values().map(|member| &member.record).filter(|peer| peer.id != self.me);
        let acquaint = |peer: &PeerRecord| Acquaintance {
            id: peer.id,
            name: peer.name.clone(),
            role: peer.role,
            address: peer.address,
        };
        let acquaintances: Vec<_> = others.map(acquaint).collect();
        if acquaintances != self.membership.identity.acquaintances {
            let identity = Identity { acquaintances, ..self.membership.identity.clone() };
            identity.save(&*self.disk)?;
            self.membership.identity = identity;
        }
        Ok(())
    }

    pub(super) fn on_view_changed(&mut self) {
        self.note_workers();
        self.note_joins();
    }
}
