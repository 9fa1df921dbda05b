//! The one value that a peer gossips: its record, and how to open a link to it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use dunlin_cluster::gossip::PeerRecord;
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
/// The newest format of snapshots that this release reads. It follows the card, where the first release does not look.
const SNAPSHOT_FORMAT: u8 = 2;

/// A value that does not fit a datagram would silently stop all of this peer's gossip.
const MAX_CARD_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LinkAddress {
    /// On the host of the record's address.
    pub port: u16,
    /// The libp2p identity, which is new at every start.
    pub identity: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Card {
    pub record: PeerRecord,
    pub link: LinkAddress,
}

/// The length of the value that carries this record.
pub fn gossiped_bytes(record: &PeerRecord) -> anyhow::Result<usize> {
    let identity = libp2p::identity::Keypair::generate_ed25519().public().to_peer_id().to_bytes();
    Ok(Card { record: record.clone(), link: LinkAddress { port: u16::MAX, identity } }.encode()?.len())
}

impl Card {
    /// chitchat's values are text.
    pub fn encode(&self) -> anyhow::Result<String> {
        let text =
            BASE64_STANDARD_NO_PAD.encode(postcard::to_extend(&(self, SNAPSHOT_FORMAT), vec![VERSION])?);
        anyhow::ensure!(
            text.len() <= MAX_CARD_BYTES,
            "a record of {} bytes is too large to gossip",
            text.len()
        );
        Ok(text)
    }

    pub fn decode(text: &str) -> anyhow::Result<Self> {
        match BASE64_STANDARD_NO_PAD.decode(text)?.split_first() {
            Some((&VERSION, bytes)) => {
                let (mut card, rest) = postcard::take_from_bytes::<Self>(bytes)?;
                card.record.is_outdated = rest.first().is_none_or(|&format| format < SNAPSHOT_FORMAT);
                Ok(card)
            }
            Some((version, _)) => anyhow::bail!("its format is {version}, and this build reads {VERSION}"),
            None => anyhow::bail!("it is empty"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_release_reads_a_card_and_is_known_by_its_own() {
        let record = PeerRecord::new(dunlin_protocol::PeerId(7), "n".into(), ([127, 0, 0, 1], 80).into());
        let card = Card { record, link: LinkAddress { port: 81, identity: vec![1] } };
        let text = card.encode().unwrap();
        assert_eq!(Card::decode(&text).unwrap(), card);
        assert_eq!(
            postcard::from_bytes::<Card>(&BASE64_STANDARD_NO_PAD.decode(text).unwrap()[1..]).unwrap(),
            card
        );

        let first = BASE64_STANDARD_NO_PAD.encode(postcard::to_extend(&card, vec![VERSION]).unwrap());
        assert!(Card::decode(&first).unwrap().record.is_outdated);
    }
}
