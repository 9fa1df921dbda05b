//! The UDP socket under chitchat, which has no authentication of its own.
//!
//! With a cluster key, every datagram is encrypted with XChaCha20-Poly1305 under a random nonce. That adds
//! bytes and chitchat fills datagrams completely, so a long message travels as two halves.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use async_trait::async_trait;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use chitchat::transport::{Socket, Transport};
use chitchat::{ChitchatMessage, Deserializable, Serializable};
use tokio::net::UdpSocket;

use super::{ClusterKey, LinkFaults};

const MAX_DATAGRAM_BYTES: usize = 65_507;
const NONCE_BYTES: usize = 24;
const MAX_PART_BYTES: usize = 60_000;
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(30);

const WHOLE: u8 = 0;
const FIRST_HALF: u8 = 1;
const SECOND_HALF: u8 = 2;

/// When some addresses were last heard from. Only those that were asked about are tracked.
#[derive(Clone, Default)]
pub(super) struct Heard(Arc<Mutex<HashMap<SocketAddr, Option<Instant>>>>);

impl Heard {
    pub fn within(&self, address: SocketAddr, period: Duration) -> bool {
        let mut times = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        times.entry(address).or_default().is_some_and(|time| time.elapsed() < period)
    }

    fn note(&self, address: SocketAddr) {
        if let Some(time) = self.0.lock().unwrap_or_else(PoisonError::into_inner).get_mut(&address) {
            *time = Some(Instant::now());
        }
    }
}

/// Hands chitchat a socket that is already bound.
pub(super) struct BoundTransport {
    pub socket: std::net::UdpSocket,
    pub key: Option<ClusterKey>,
    pub heard: Heard,
    pub link_faults: LinkFaults,
}

#[async_trait]
impl Transport for BoundTransport {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        Ok(Box::new(GossipSocket {
            socket: UdpSocket::from_std(self.socket.try_clone()?)?,
            cipher: self.key.as_ref().map(Cipher::new),
            heard: self.heard.clone(),
            link_faults: self.link_faults.clone(),
            buffer: vec![0; MAX_DATAGRAM_BYTES],
            last_complaint: None,
        }))
    }
}

struct GossipSocket {
    socket: UdpSocket,
    cipher: Option<Cipher>,
    heard: Heard,
    link_faults: LinkFaults,
    buffer: Vec<u8>,
    last_complaint: Option<Instant>,
}

#[async_trait]
impl Socket for GossipSocket {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if self.link_faults.delay_to(to).is_none() {
            return Ok(());
        }
        let bytes = message.serialize_to_vec();
        let datagrams = match &mut self.cipher {
            Some(cipher) => cipher.encrypt(&bytes)?,
            None => vec![bytes],
        };
        for datagram in datagrams {
            self.socket.send_to(&datagram, to).await?;
        }
        Ok(())
    }

    /// Never fails, since an error would end gossip. It is safe to cancel: nothing waits after a receipt.
    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        loop {
            match self.socket.recv_from(&mut self.buffer).await {
                Ok((length, from)) => match self.decode(length) {
                    Ok(Some(message)) => {
                        self.heard.note(from);
                        return Ok((from, message));
                    }
                    Ok(None) => {}
                    Err(_) => self.complain(from),
                },
                Err(error) => {
                    tracing::debug!(%error, "cannot receive gossip");
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }
}

impl GossipSocket {
    fn decode(&mut self, length: usize) -> anyhow::Result<Option<ChitchatMessage>> {
        let datagram = &self.buffer[..length];
        let parse = |mut bytes: &[u8]| ChitchatMessage::deserialize(&mut bytes);
        match &mut self.cipher {
            Some(cipher) => cipher.decrypt(datagram)?.as_deref().map(parse).transpose(),
            None => parse(datagram).map(Some),
        }
    }

    fn complain(&mut self, from: SocketAddr) {
        if self.last_complaint.is_none_or(|time| time.elapsed() > BETWEEN_COMPLAINTS) {
            self.last_complaint = Some(Instant::now());
            tracing::warn!(
                "ignoring gossip from {from}: it has another cluster key, or is not a Dunlin peer"
            );
        }
    }
}

/// A datagram is a nonce and then, encrypted: the message's number, which part this is, and the part.
struct Cipher {
    aead: XChaCha20Poly1305,
    next_number: u64,
    /// Halves are sent back to back, and gossip repeats itself, so waiting for one message is enough.
    first_half: Option<([u8; 8], Vec<u8>)>,
}

impl Cipher {
    fn new(key: &ClusterKey) -> Self {
        let aead = XChaCha20Poly1305::new(&key.derive("gossip").into());
        Self { aead, next_number: getrandom::u64().unwrap_or_default(), first_half: None }
    }

    fn encrypt(&mut self, message: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
        self.next_number = self.next_number.wrapping_add(1);
        let parts = if message.len() <= MAX_PART_BYTES {
            vec![(WHOLE, message)]
        } else {
            vec![(FIRST_HALF, &message[..MAX_PART_BYTES]), (SECOND_HALF, &message[MAX_PART_BYTES..])]
        };
        let encrypt_part = |(kind, part): (u8, &[u8])| {
            let mut nonce = [0; NONCE_BYTES];
            getrandom::fill(&mut nonce)?;
            let plain = [&self.next_number.to_le_bytes()[..], &[kind], part].concat();
            let encrypted =
                self.aead.encrypt(&nonce.into(), &*plain).ok().context("cannot encrypt gossip")?;
            Ok([&nonce[..], &encrypted].concat())
        };
        parts.into_iter().map(encrypt_part).collect()
    }

    /// The message that this datagram completes, if any.
    fn decrypt(&mut self, datagram: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        let (nonce, encrypted) = datagram.split_first_chunk::<NONCE_BYTES>().context("no nonce")?;
        let plain = self.aead.decrypt(nonce.into(), encrypted).ok().context("wrong key")?;
        let (&number, rest) = plain.split_first_chunk::<8>().context("no number")?;
        Ok(match rest.split_first().context("no kind")? {
            (&WHOLE, message) => Some(message.to_vec()),
            (&FIRST_HALF, half) => {
                self.first_half = Some((number, half.to_vec()));
                None
            }
            (_, half) => {
                let first = self.first_half.take_if(|(awaited, _)| *awaited == number);
                first.map(|(_, first)| [&first, half].concat())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_message_fits_datagrams_and_is_read_only_with_the_key() {
        let key = ClusterKey::generate().unwrap();
        let message: Vec<u8> = (0..MAX_DATAGRAM_BYTES).map(|i| i as u8).collect();
        let datagrams = Cipher::new(&key).encrypt(&message).unwrap();
        assert!(datagrams.iter().all(|datagram| datagram.len() <= MAX_DATAGRAM_BYTES));

        let mut holder = Cipher::new(&key.reveal().parse().unwrap());
        assert_eq!(holder.decrypt(&datagrams[1]).unwrap(), None);
        assert_eq!(holder.decrypt(&datagrams[0]).unwrap(), None);
        assert_eq!(holder.decrypt(&datagrams[1]).unwrap(), Some(message));
        assert!(Cipher::new(&ClusterKey::generate().unwrap()).decrypt(&datagrams[0]).is_err());
    }
}
