//! What the two ends of a link have in common.
//!
//! A link is a libp2p connection (TCP, noise, yamux) with one stream, and carries frames one way: from the
//! peer that dialled. Two peers that talk have two links, so simultaneous dials need no tie-break. The stream
//! opens with a greeting; then each frame follows its length. Both ends send heartbeats, because TCP alone takes
//! many minutes to notice a peer that has vanished.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use dunlin_protocol::PeerId;
use futures::{AsyncRead, AsyncReadExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt};
use libp2p::core::transport::Boxed;
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, Transport, noise, tcp, yamux};

use super::ClusterKey;

pub const MAX_FRAME_BYTES: usize = 512 << 20;

/// In place of a length: no frame follows.
pub(super) const HEARTBEAT: [u8; 4] = [0xff; 4];
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// The last byte is the version of the framing.
pub(super) const GREETING: [u8; 8] = *b"dunlin\x00\x01";

pub(super) type Connection = (libp2p::PeerId, StreamMuxerBox);

pub(super) struct Endpoint {
    pub own: PeerId,
    keypair: Keypair,
    noise: noise::Config,
}

impl Endpoint {
    pub fn new(own: PeerId, key: Option<&ClusterKey>) -> anyhow::Result<Self> {
        let keypair = Keypair::generate_ed25519();
        // The handshake fails unless both ends have the same prologue.
        let prologue = key.map(|key| key.derive("links").to_vec()).unwrap_or_default();
        Ok(Self { own, noise: noise::Config::new(&keypair)?.with_prologue(prologue), keypair })
    }

    pub fn identity(&self) -> Vec<u8> {
        self.keypair.public().to_peer_id().to_bytes()
    }

    pub fn transport(&self) -> Boxed<Connection> {
        tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
            .upgrade(Version::V1)
            .authenticate(self.noise.clone())
            .multiplex(yamux::Config::default())
            .timeout(HANDSHAKE_TIMEOUT)
            .boxed()
    }
}

pub(super) fn multiaddr(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port()))
}

/// Moves bytes between the socket and the connection's streams, until the connection ends.
pub(super) async fn drive(muxer: &mut StreamMuxerBox) -> io::Error {
    loop {
        if let Err(error) = std::future::poll_fn(|context| muxer.poll_unpin(context)).await {
            return error;
        }
    }
}

/// Fails if the other end lets `step` wait for longer than a living peer would.
pub(super) async fn unless_silent<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(SILENCE_LIMIT, step).await?
}

pub(super) async fn read_array<const N: usize>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    unless_silent(reader.read_exact(&mut bytes)).await?;
    Ok(bytes)
}
