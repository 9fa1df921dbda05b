//! What a peer knows of its cluster. Every part may read it, and only the peer changes it.

use std::io;
use std::sync::Arc;

use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_dispatcher::{Disk, Now};
use dunlin_protocol::PeerId;

use super::calls::Calls;
use super::config::PeerConfig;
use super::feeds::Feeds;
use super::membership::Membership;

pub(super) struct ClusterView {
    pub me: PeerId,
    pub now: Now,
    pub config: PeerConfig,
    pub membership: Membership,
    pub feeds: Feeds,
    pub calls: Calls,
}

impl ClusterView {
    pub fn open(
        config: PeerConfig,
        disk: &Arc<dyn Disk>,
        now: Now,
        rng: &mut fastrand::Rng,
    ) -> io::Result<Self> {
        let membership = Membership::open(disk.clone(), &config, rng.fork())?;
        let PeerRecord { id: me, generation, .. } = membership.own;
        let feeds = Feeds::open(me, disk.clone(), &config, now, rng.fork())?;
        Ok(Self { me, now, config, membership, feeds, calls: Calls::new(generation) })
    }

    /// What this peer says of itself.
    pub fn record(&self) -> &PeerRecord {
        &self.membership.own
    }

    pub fn is_node(&self) -> bool {
        self.record().role == Role::Node
    }

    /// Whether this peer may be given more units.
    pub fn is_willing(&self) -> bool {
        self.is_node() && !self.record().stuck && !self.record().is_leaving()
    }
}
