//! Who a peer is. It lives in the data directory, so a wiped peer is a new peer.

use std::io;
use std::net::SocketAddr;

use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_dispatcher::Disk;
use dunlin_dispatcher::store::value;
use dunlin_protocol::{ClusterId, PeerId};
use serde::{Deserialize, Serialize};

use crate::peer::config::PeerConfig;
use crate::runner::recorded_limits;

const FILE: &str = "identity";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub id: PeerId,
    pub generation: u64,
    pub name: Option<String>,
    pub cluster: Option<ClusterId>,
    /// They let this peer find its cluster again when the seeds are gone.
    pub acquaintances: Vec<Acquaintance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Acquaintance {
    pub id: PeerId,
    pub name: String,
    pub role: Role,
    pub address: SocketAddr,
}

impl Identity {
    /// The stored identity in its next generation, or a new one.
    pub fn next_start(disk: &dyn Disk, config: &PeerConfig, rng: &mut fastrand::Rng) -> io::Result<Self> {
        let new = || Self {
            id: PeerId(rng.u64(..)),
            generation: 0,
            name: None,
            cluster: None,
            acquaintances: Vec::new(),
        };
        let mut identity = value::load(disk, FILE)?.unwrap_or_else(new);
        identity.generation += 1;
        identity.name = config.name.clone().or(identity.name);
        identity.save(disk)?;
        Ok(identity)
    }

    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        value::save(disk, FILE, self).map(drop)
    }

    pub fn record(&self, config: &PeerConfig) -> PeerRecord {
        let name = self.name.clone().unwrap_or_else(|| config.address.to_string());
        PeerRecord {
            generation: self.generation,
            role: config.role,
            cluster: self.cluster,
            release: config.release,
            limits: recorded_limits(&config.limits),
            ..PeerRecord::new(self.id, name, config.address)
        }
    }
}
