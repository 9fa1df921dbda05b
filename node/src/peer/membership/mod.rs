//! Which cluster this peer belongs to, who else does, and which version of the protocol they speak.
//!
//! Every peer sends the cluster's version, and reads any in the range of its release. Two peers that cannot read each
//! other take each other for dead, which is a partition like any other, and both say why.

mod identity;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use dunlin_cluster::gossip::{Member, Members, PeerRecord, Role};
use dunlin_cluster::log::{QueryLimits, Terms};
use dunlin_cluster::release::Release;
use dunlin_dispatcher::Disk;
use dunlin_protocol::{ClusterId, PeerId};
use identity::{Acquaintance, Identity};

use super::config::PeerConfig;
use crate::net::Pace;

/// Beyond this many members, dead ones are dropped even though no operator has forgotten them.
const MAX_MEMBERS: usize = 1_024;
const MAX_REFUSED: usize = 16;

pub(super) struct Membership {
    /// What this peer will say of itself when it next publishes.
    pub own: PeerRecord,
    /// With this peer, as it last published. The dead stay until they are forgotten.
    pub members: Members,
    identity: Identity,
    /// The last word of gossip, with peers of any cluster or none.
    gossip: Vec<Member>,
    /// Peers that are not listened to, each with a sentence that says why.
    refused: BTreeMap<PeerId, String>,
    has_published: bool,
    disk: Arc<dyn Disk>,
    rng: fastrand::Rng,
}

/// What operators have decided about a peer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PeerStanding {
    Member,
    /// It is not expected back, but may come.
    Forgotten,
    /// It was given up in a recovery, so nothing that it says may be believed.
    Lost,
}

#[derive(Debug, PartialEq)]
pub(super) enum Beginning {
    Join(ClusterId),
    Found(ClusterId),
}

impl Membership {
    pub fn open(disk: Arc<dyn Disk>, config: &PeerConfig, mut rng: fastrand::Rng) -> io::Result<Self> {
        let identity = Identity::next_start(&*disk, config, &mut rng)?;
        let own = identity.record(config);
        let remembered = |known: &Acquaintance| {
            let blank = PeerRecord::new(known.id, known.name.clone(), known.address);
            let record = PeerRecord { role: known.role, generation: 0, release: Release::default(), ..blank };
            (known.id, Member::new(record, false))
        };
        let mut members: Members = identity.acquaintances.iter().map(remembered).collect();
        members.insert(own.id, Member::new(own.clone(), true));
        let (gossip, refused) = Default::default();
        Ok(Self { own, members, identity, gossip, refused, has_published: false, disk, rng })
    }

    pub fn living(&self) -> impl Iterator<Item = &PeerRecord> + Clone {
        self.members.values().filter(|member| member.alive).map(|member| &member.record)
    }

    pub fn alive(&self, peer: PeerId) -> Option<&PeerRecord> {
        self.members.get(&peer).filter(|member| member.alive).map(|member| &member.record)
    }

    /// The nodes that can be trusted to run what they own.
    pub fn working(&self) -> impl Iterator<Item = &PeerRecord> + Clone {
        self.living().filter(|peer| peer.role == Role::Node && !peer.stuck)
    }

    /// The nodes that may be given more.
    pub fn willing(&self) -> impl Iterator<Item = &PeerRecord> + Clone {
        self.working().filter(|peer| !peer.is_leaving())
    }

    /// The timing of gossip in this cluster.
    pub fn pace(&self) -> Pace {
        Pace::among(self.members.len().max(1 + self.gossip.len()))
    }

    /// Any one other living peer that passes the test.
    pub fn any_other(&self, rng: &mut fastrand::Rng, test: impl Fn(&PeerRecord) -> bool) -> Option<PeerId> {
        let passing = self.living().filter(|peer| peer.id != self.own.id && test(peer));
        rng.choice(passing.map(|peer| peer.id).collect::<Vec<_>>())
    }

    pub fn name_of(&self, peer: PeerId) -> String {
        self.members.get(&peer).map_or_else(|| format!("{peer:?}"), |member| member.record.name.clone())
    }

    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        self.identity.acquaintances.iter().map(|known| known.address).collect()
    }

    pub fn refusals(&self) -> impl Iterator<Item = &String> {
        self.refused.values()
    }

    pub fn refuse(&mut self, peer: PeerId, name: &str, cause: &str) {
        if !self.refused.contains_key(&peer) && self.refused.len() < MAX_REFUSED {
            let sentence = format!("peer {name} is refused: {cause}");
            tracing::warn!("{}", sentence.escape_debug());
            self.refused.insert(peer, sentence);
        }
    }

    /// Returns this peer's record, if it has changed since it was last published.
    pub fn publish(&mut self) -> Option<PeerRecord> {
        let is_known = self.alive(self.own.id) == Some(&self.own);
        (!std::mem::replace(&mut self.has_published, true) || !is_known).then(|| {
            self.members.insert(self.own.id, Member::new(self.own.clone(), true));
            self.own.clone()
        })
    }

    /// Takes all other peers that gossip knows of. They count from the next [`Membership::update`].
    pub fn hear(&mut self, others: Vec<Member>) {
        self.gossip = others;
    }

    /// What a peer that has no cluster can do now. It `was_founding` if its disk has a log already.
    pub fn find_beginning(&mut self, seeds: &[SocketAddr], was_founding: bool) -> Option<Beginning> {
        let living = || self.gossip.iter().filter(|other| other.alive).map(|other| &other.record);
        let offered =
            living().filter(|it| it.cluster.is_some()).min_by_key(|it| !seeds.contains(&it.address));
        // Silence proves nothing: a seed that does not answer may hold the cluster.
        let is_blank =
            |seed: &SocketAddr| *seed == self.own.address || living().any(|it| it.address == *seed);
        let may_found =
            seeds.first().is_none_or(|first| *first == self.own.address) && seeds.iter().all(is_blank);
        match offered.and_then(|other| other.cluster) {
            Some(cluster) if !was_founding => Some(Beginning::Join(cluster)),
            _ => (was_founding || may_found).then(|| Beginning::Found(ClusterId(self.rng.u64(..)))),
        }
    }

    pub fn enter(&mut self, cluster: ClusterId) -> io::Result<()> {
        self.save(Identity { cluster: Some(cluster), ..self.identity.clone() })?;
        self.own.cluster = Some(cluster);
        Ok(())
    }

    /// Takes a version of the protocol that the cluster has recorded.
    pub fn learn_protocol(&mut self, version: u8) {
        if version <= self.own.release.newest {
            self.own.cluster_protocol = self.own.cluster_protocol.max(version);
        }
    }

    /// The newest version of the protocol that every member speaks, dead ones too. None while one is not known.
    pub fn common_protocol(&self) -> Option<u8> {
        let newest = self.members.values().map(|member| member.record.release.newest).min();
        newest.filter(|&version| version > 0)
    }

    /// The terms that suit the nodes, dead ones too, or this peer while there is no node.
    pub fn terms(&self) -> Terms {
        let records = self.members.values().map(|member| &member.record);
        let nodes = records.filter(|peer| peer.role == Role::Node && peer.release.is_known());
        Terms {
            limits: nodes
                .clone()
                .map(|node| node.limits)
                .reduce(QueryLimits::union)
                .unwrap_or(self.own.limits),
            semantics: nodes.map(|node| node.release.semantics).min().unwrap_or(self.own.release.semantics),
        }
    }

    /// Works the members out anew from gossip. They have changed even if storing them fails.
    pub fn update(&mut self, standing: impl Fn(PeerId) -> PeerStanding) -> io::Result<()> {
        let (me, cluster) = (self.own.id, self.own.cluster);
        let were_alive: BTreeSet<_> = self.living().map(|peer| peer.id).collect();
        self.members.iter_mut().for_each(|(&id, member)| member.alive = id == me);
        let gossip = std::mem::take(&mut self.gossip);
        let others = gossip.iter().filter(|other| other.record.id != me && other.record.cluster.is_some());
        let fellows = others
            .clone()
            .filter(|it| it.record.cluster == cluster && standing(it.record.id) != PeerStanding::Lost);
        for Member { record, .. } in fellows.clone() {
            self.learn_protocol(record.cluster_protocol);
            let before = self.members.insert(record.id, Member::new(record.clone(), false));
            // What was held against an earlier process of it is judged anew.
            if before.is_none_or(|before| before.record.generation < record.generation) {
                self.refused.remove(&record.id);
            }
        }
        // If a peer has dropped the present version, the record that raises it may lack a majority. So the living move
        // on without that record, if they all can.
        let releases = fellows.filter(|it| it.alive).map(|it| it.record.release).chain([self.own.release]);
        let needed = releases.clone().map(|release| release.oldest).max().unwrap_or(0);
        if needed > self.own.protocol() && releases.into_iter().all(|release| release.speaks(needed)) {
            self.learn_protocol(needed);
        }
        for member @ Member { record, alive, .. } in others {
            match self.objection(record, standing(record.id)) {
                Some(cause) if *alive => self.refuse(record.id, &record.name, &cause),
                None if *alive => {
                    self.members.entry(record.id).and_modify(|it| it.clone_from(member));
                    self.refused.retain(|&id, _| id != record.id || were_alive.contains(&id));
                }
                _ => _ = self.refused.remove(&record.id),
            }
        }
        self.gossip = gossip;
        let is_crowded = self.members.len() > MAX_MEMBERS;
        self.members
            .retain(|&id, member| member.alive || !is_crowded && standing(id) == PeerStanding::Member);
        for (id, Member { record, alive, .. }) in &self.members {
            if *alive != were_alive.contains(id) {
                tracing::info!(
                    "peer {} is {}",
                    record.name.escape_debug(),
                    if *alive { "alive" } else { "silent" }
                );
            }
        }
        self.remember()
    }

    fn objection(&self, other: &PeerRecord, standing: PeerStanding) -> Option<String> {
        let own = &self.own;
        if other.cluster != own.cluster {
            Some("it belongs to another cluster; to join this one, it needs an empty data directory".into())
        } else if standing == PeerStanding::Lost {
            Some("it was given up in a recovery; to join again, it needs an empty data directory".into())
        } else if !(own.release.speaks(other.protocol()) && other.release.speaks(own.protocol())) {
            let older = match () {
                () if other.release.newest < own.protocol() => "it",
                () if own.release.newest < other.protocol() => "this peer",
                () => "every other peer",
            };
            Some(format!(
                "it uses protocol {}, and this peer protocol {}; they are apart as in a partition until {older} is upgraded",
                other.protocol(),
                own.protocol()
            ))
        } else {
            None
        }
    }

    fn remember(&mut self) -> io::Result<()> {
        let others = self.members.values().map(|member| &member.record).filter(|peer| peer.id != self.own.id);
        let acquaint = |it: &PeerRecord| Acquaintance {
            id: it.id,
            name: it.name.clone(),
            role: it.role,
            address: it.address,
        };
        let acquaintances: Vec<_> = others.map(acquaint).collect();
        if acquaintances == self.identity.acquaintances {
            return Ok(());
        }
        self.save(Identity { acquaintances, ..self.identity.clone() })
    }

    fn save(&mut self, identity: Identity) -> io::Result<()> {
        identity.save(&*self.disk)?;
        self.identity = identity;
        Ok(())
    }
}
