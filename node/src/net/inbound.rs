//! Accepts links, and passes on the frames that arrive over them.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, bail};
use dunlin_protocol::PeerId;
use futures::io::BufReader;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt};
use libp2p::Transport;
use libp2p::core::muxing::StreamMuxerExt;
use libp2p::core::transport::{Boxed, ListenerId, TransportEvent};
use libp2p::multiaddr::Protocol;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::ports::cannot_listen;
use super::reachability::LinkHealth;
use super::wire::{self, Connection, Endpoint, GREETING, HEARTBEAT, MAX_FRAME_BYTES, read_array};
use super::{NetEvent, QUEUED_EVENTS};

const MAX_LINKS: usize = 1_024;
const READ_STEP_BYTES: usize = 256 << 10;
/// Bounds the bytes that wait for the peer: a frame waits behind at most as many others as would fit in this at its size.
const QUEUED_BYTES: usize = 32 << 20;

pub(super) struct Listener {
    transport: Boxed<Connection>,
    port: u16,
}

impl Listener {
    pub async fn bind(endpoint: &Endpoint, address: SocketAddr) -> anyhow::Result<Self> {
        // libp2p would silently share a port that is in use, so a plain socket tries it first.
        drop(TcpListener::bind(address).map_err(|error| cannot_listen(address, &error, "--transport-port"))?);
        let mut transport = endpoint.transport();
        transport
            .listen_on(ListenerId::next(), wire::multiaddr(address))
            .with_context(|| format!("cannot listen for links on {address}"))?;
        match transport.next().await {
            Some(TransportEvent::NewAddress { mut listen_addr, .. }) => match listen_addr.pop() {
                Some(Protocol::Tcp(port)) => Ok(Self { transport, port }),
                other => bail!("links listen on {other:?}, which is no TCP port"),
            },
            other => bail!("cannot listen for links on {address}: {other:?}"),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub async fn run(mut self, events: mpsc::Sender<NetEvent>, health: LinkHealth) {
        let mut links = JoinSet::new();
        while let Some(event) = self.transport.next().await {
            while links.try_join_next().is_some() {}
            match event {
                TransportEvent::Incoming { upgrade, send_back_addr, .. } if links.len() < MAX_LINKS => {
                    let (events, health) = (events.clone(), health.clone());
                    links.spawn(async move {
                        if let Err(error) = serve(upgrade, &events, &health).await {
                            tracing::debug!(%error, "the link from {send_back_addr} has ended");
                        }
                    });
                }
                TransportEvent::ListenerClosed { reason, .. } => {
                    return tracing::error!("no longer listening for links: {reason:?}");
                }
                _ => {}
            }
        }
    }
}

async fn serve(
    handshake: impl Future<Output = io::Result<Connection>>,
    events: &mpsc::Sender<NetEvent>,
    health: &LinkHealth,
) -> io::Result<()> {
    let (identity, mut muxer) = handshake.await?;
    let stream = wire::unless_silent(std::future::poll_fn(|cx| muxer.poll_inbound_unpin(cx))).await?;
    let _counted = health.count_inbound_link();
    let (reader, writer) = stream.split();
    tokio::select! {
        error = wire::drive(&mut muxer) => Err(error),
        outcome = receive(BufReader::new(reader), events) => outcome,
        outcome = send_heartbeats(writer, identity.to_bytes(), health) => outcome,
    }
}

/// Runs apart from [`receive`], so that a slow consumer does not look like a dead link.
async fn send_heartbeats(
    mut writer: impl AsyncWrite + Unpin,
    to: Vec<u8>,
    health: &LinkHealth,
) -> io::Result<()> {
    loop {
        tokio::time::sleep(health.keepers().heartbeat_interval(&to)).await;
        writer.write_all(&HEARTBEAT).await?;
        writer.flush().await?;
    }
}

async fn receive(mut reader: impl AsyncRead + Unpin, events: &mpsc::Sender<NetEvent>) -> io::Result<()> {
    if read_array(&mut reader).await? != GREETING {
        tracing::warn!("refusing a link from a peer that speaks another version");
        return Ok(());
    }
    let from = PeerId(u64::from_le_bytes(read_array(&mut reader).await?));
    loop {
        let header = read_array(&mut reader).await?;
        if header == HEARTBEAT {
            continue;
        }
        let frame = read_frame(&mut reader, u32::from_le_bytes(header) as usize).await?;
        let may_wait_behind = (QUEUED_BYTES / frame.len().max(1)).min(QUEUED_EVENTS - 1);
        let Ok(mut slots) = events.reserve_many(QUEUED_EVENTS - may_wait_behind).await else { return Ok(()) };
        if let Some(slot) = slots.next() {
            slot.send(NetEvent::Frame { from, frame });
        }
    }
}

/// Memory is taken as the bytes arrive, so that a false length cannot claim it.
async fn read_frame(reader: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    if length > MAX_FRAME_BYTES {
        return Err(io::Error::other(format!("a frame of {length} bytes is too large")));
    }
    let mut frame = Vec::with_capacity(length.min(16 * READ_STEP_BYTES));
    while frame.len() < length {
        let filled = frame.len();
        frame.resize(length.min(filled + READ_STEP_BYTES), 0);
        wire::unless_silent(reader.read_exact(&mut frame[filled..])).await?;
    }
    Ok(frame)
}
