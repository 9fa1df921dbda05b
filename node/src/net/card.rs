//! The one value that a peer gossips: how to open a link to it, and its record.
//!
//! The link and the beginning of the record keep their bytes in every release. The rest is read only if this release
//! speaks the protocol that the beginning names.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use dunlin_cluster::gossip::{PeerRecord, Role};
use dunlin_cluster::release::Release;
use dunlin_protocol::{ClusterId, PeerId};
use serde::{Deserialize, Serialize};

const LAYOUT: u8 = 2;
/// That of the first release, in which the record came first and named no release.
const FIRST_LAYOUT: u8 = 1;

/// A value that does not fit a datagram would silently stop all of this peer's gossip.
const MAX_CARD_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LinkAddress {
    /// On the host of the record's address.
    pub port: u16,
    /// The libp2p identity, which is new at every start. It is empty for a peer that no link can be opened to.
    pub identity: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Card {
    pub link: LinkAddress,
    pub record: PeerRecord,
}

/// The first fields of every release's record.
#[derive(Deserialize)]
struct Introduction {
    id: PeerId,
    generation: u64,
    name: String,
    role: Role,
    address: SocketAddr,
    cluster: Option<ClusterId>,
}

impl Introduction {
    fn record(self, release: Release, cluster_protocol: u8) -> PeerRecord {
        let Self { id, generation, name, role, address, cluster } = self;
        PeerRecord {
            generation,
            role,
            cluster,
            release,
            cluster_protocol,
            ..PeerRecord::new(id, name, address)
        }
    }
}

/// The value that would carry this record, with a made-up link.
pub fn sample_card(record: &PeerRecord) -> anyhow::Result<String> {
    let identity = libp2p::identity::Keypair::generate_ed25519().public().to_peer_id().to_bytes();
    Card { record: record.clone(), link: LinkAddress { port: u16::MAX, identity } }.encode()
}

impl Card {
    /// chitchat's values are text.
    pub fn encode(&self) -> anyhow::Result<String> {
        let text = BASE64_STANDARD_NO_PAD.encode(postcard::to_extend(self, vec![LAYOUT])?);
        anyhow::ensure!(
            text.len() <= MAX_CARD_BYTES,
            "a record of {} bytes is too large to gossip",
            text.len()
        );
        Ok(text)
    }

    pub fn decode(text: &str) -> anyhow::Result<Self> {
        match BASE64_STANDARD_NO_PAD.decode(text)?.split_first() {
            Some((&LAYOUT, bytes)) => {
                let (_, introduction, release, protocol): (LinkAddress, Introduction, _, _) =
                    postcard::from_bytes(bytes)?;
                let record = introduction.record(release, protocol);
                match Release::THIS.speaks(record.protocol()) {
                    true => Ok(postcard::from_bytes(bytes)?),
                    false => Ok(Self { link: LinkAddress::default(), record }),
                }
            }
            Some((&FIRST_LAYOUT, bytes)) => {
                let record = postcard::from_bytes::<Introduction>(bytes)?.record(Release::FIRST, 0);
                Ok(Self { link: LinkAddress::default(), record })
            }
            Some((layout, _)) => {
                anyhow::bail!("its layout is {layout}, and this release reads up to {LAYOUT}")
            }
            None => anyhow::bail!("it is empty"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(release: Release) -> Card {
        let record = PeerRecord::new(PeerId(7), "n".into(), ([127, 0, 0, 1], 80).into());
        Card {
            record: PeerRecord { release, lag: 5, ..record },
            link: LinkAddress { port: 81, identity: vec![1] },
        }
    }

    #[test]
    fn a_card_is_read_whole_only_if_its_protocol_is_spoken() {
        let next = card(Release { oldest: 2, newest: 3, semantics: 3 });
        assert_eq!(Card::decode(&next.encode().unwrap()).unwrap(), next);
        let later = card(Release { oldest: Release::THIS.newest + 1, newest: 9, semantics: 3 });
        let Card { record, link } = Card::decode(&later.encode().unwrap()).unwrap();
        assert_eq!((record, link), (PeerRecord { lag: 0, ..later.record }, LinkAddress::default()));
    }

    #[test]
    fn a_peer_of_the_first_release_is_known_by_its_card() {
        let text =
            BASE64_STANDARD_NO_PAD.encode([1, 7, 1, 1, b'n', 0, 0, 127, 0, 0, 1, 80, 1, 9, 0, 0, 0, 0]);
        let record = Card::decode(&text).unwrap().record;
        assert_eq!(
            (&*record.name, record.cluster, record.release),
            ("n", Some(ClusterId(9)), Release::FIRST)
        );
    }
}
