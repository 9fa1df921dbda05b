//! A queue of frames for each peer, and the task that dials it and empties the queue.
//!
//! Frames wait while a dial is under way, and are dropped if it fails: by the time a peer is back, the
//! protocols have newer things to say.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dunlin_protocol::PeerId;
use futures::io::BufWriter;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::Transport;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt};
use libp2p::core::transport::{DialOpts, PortUse};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::LinkFaults;
use super::reachability::LinkHealth;
use super::roster::{Route, Routes};
use super::wire::{self, Endpoint, GREETING, HEARTBEAT, HEARTBEAT_INTERVAL, MAX_FRAME_BYTES};

/// For each peer. A frame is admitted while less than this is waiting, however large it is itself.
const QUEUED_BYTES: usize = 64 << 20;
/// Frames up to this size, such as votes and acknowledgements, are admitted even to a queue that is full.
const SMALL_FRAME_BYTES: usize = 256;
/// Counted for each frame, so that tiny ones are bounded too.
const FRAME_OVERHEAD_BYTES: usize = 64;
/// A peer's first frame can outrun its gossip, and the answer waits this long for its address.
const ROUTE_PATIENCE: Duration = Duration::from_secs(2);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// The task of a peer that has no link and is sent nothing ends after this.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct SendQueues {
    by_peer: Mutex<HashMap<PeerId, QueueHandle>>,
    endpoint: Arc<Endpoint>,
    routes: watch::Receiver<Routes>,
    link_faults: LinkFaults,
    health: LinkHealth,
    runtime: Handle,
}

/// The sending end of one peer's [`Queue`].
struct QueueHandle {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
}

impl SendQueues {
    pub fn new(
        endpoint: Arc<Endpoint>,
        routes: watch::Receiver<Routes>,
        link_faults: LinkFaults,
        health: LinkHealth,
    ) -> Self {
        Self { by_peer: Mutex::default(), endpoint, routes, link_faults, health, runtime: Handle::current() }
    }

    pub fn send(&self, to: PeerId, frame: Vec<u8>) {
        if frame.len() > MAX_FRAME_BYTES {
            return tracing::error!("dropping a frame of {} bytes, which is too large", frame.len());
        }
        // The routes follow a cut only with gossip's next round.
        let delay = self
            .routes
            .borrow()
            .get(&to)
            .map_or(Some(Duration::ZERO), |it| self.link_faults.delay_to(it.peer));
        let Some(delay) = delay else { return };
        let mut by_peer = self.by_peer.lock().unwrap_or_else(PoisonError::into_inner);
        if by_peer.get(&to).is_none_or(|queue| queue.frames.is_closed()) {
            by_peer.retain(|_, queue| !queue.frames.is_closed());
        }
        let queue = by_peer.entry(to).or_insert_with(|| self.open(to));
        let room =
            if frame.len() <= SMALL_FRAME_BYTES { QUEUED_BYTES + MAX_FRAME_BYTES } else { QUEUED_BYTES };
        if queue.queued_bytes.load(Ordering::Relaxed) < room {
            queue.queued_bytes.fetch_add(frame.len() + FRAME_OVERHEAD_BYTES, Ordering::Relaxed);
            if delay.is_zero() {
                queue.frames.send(frame).ok();
            } else {
                let frames = queue.frames.clone();
                self.runtime.spawn(async move {
                    tokio::time::sleep(delay).await;
                    frames.send(frame).ok();
                });
            }
        } else {
            tracing::debug!("dropping a frame for {to:?}, whose queue is full");
        }
    }

    fn open(&self, to: PeerId) -> QueueHandle {
        let (sender, frames) = mpsc::unbounded_channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let queue = Queue { frames, queued_bytes: queued_bytes.clone(), first: None };
        self.runtime.spawn(deliver(
            to,
            queue,
            self.endpoint.clone(),
            self.routes.clone(),
            self.health.clone(),
        ));
        QueueHandle { frames: sender, queued_bytes }
    }
}

struct Queue {
    frames: mpsc::UnboundedReceiver<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
    first: Option<Vec<u8>>,
}

impl Queue {
    /// Waits for a frame without taking it. False means that the network has stopped.
    async fn wait(&mut self) -> bool {
        if self.first.is_none() {
            self.first = self.frames.recv().await;
        }
        self.first.is_some()
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let frame = self.first.take().or_else(|| self.frames.try_recv().ok())?;
        self.queued_bytes.fetch_sub(frame.len() + FRAME_OVERHEAD_BYTES, Ordering::Relaxed);
        Some(frame)
    }

    fn discard(&mut self) {
        while self.pop().is_some() {}
    }
}

async fn deliver(
    to: PeerId,
    mut queue: Queue,
    endpoint: Arc<Endpoint>,
    mut routes: watch::Receiver<Routes>,
    health: LinkHealth,
) {
    while timeout(IDLE_LIMIT, queue.wait()).await == Ok(true) {
        let found = timeout(ROUTE_PATIENCE, routes.wait_for(|routes| routes.contains_key(&to))).await;
        let Some(route) = found.ok().and_then(|routes| routes.ok()?.get(&to).cloned()) else {
            queue.discard();
            continue;
        };
        let rerouted = async { drop(routes.wait_for(|routes| routes.get(&to) != Some(&route)).await) };
        let link = async {
            let muxer = dial(&endpoint, &route).await.inspect_err(|_| health.note_failed_dial(to))?;
            health.forget_failed_dial(to);
            carry(muxer, endpoint.own, &mut queue, || health.keepers().note_heartbeat(to)).await
        };
        let outcome = tokio::select! {
            outcome = link => outcome,
            () = rerouted => {
                health.forget_failed_dial(to);
                continue;
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "the link to {} has ended", route.address);
            queue.discard();
            tokio::time::sleep(REDIAL_PAUSE).await;
        }
    }
}

async fn dial(endpoint: &Endpoint, route: &Route) -> io::Result<StreamMuxerBox> {
    let options = DialOpts { role: libp2p::core::Endpoint::Dialer, port_use: PortUse::New };
    let dial =
        endpoint.transport().dial(wire::multiaddr(route.address), options).map_err(io::Error::other)?;
    let (identity, muxer) = dial.await?;
    if identity.to_bytes() != route.identity {
        return Err(io::Error::other("another peer listens there"));
    }
    Ok(muxer)
}

async fn carry(
    mut muxer: StreamMuxerBox,
    own: PeerId,
    queue: &mut Queue,
    heard: impl Fn(),
) -> io::Result<()> {
    let stream = wire::unless_silent(std::future::poll_fn(|cx| muxer.poll_outbound_unpin(cx))).await?;
    let (reader, writer) = stream.split();
    tokio::select! {
        error = wire::drive(&mut muxer) => Err(error),
        outcome = write_frames(own, queue, BufWriter::with_capacity(16 << 10, writer)) => outcome,
        outcome = expect_heartbeats(reader, heard) => outcome,
    }
}

async fn write_frames(own: PeerId, queue: &mut Queue, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    writer.write_all(&GREETING).await?;
    writer.write_all(&own.0.to_le_bytes()).await?;
    loop {
        while let Some(frame) = queue.pop() {
            writer.write_all(&(frame.len() as u32).to_le_bytes()).await?;
            writer.write_all(&frame).await?;
        }
        writer.flush().await?;
        match timeout(HEARTBEAT_INTERVAL, queue.wait()).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(_) => writer.write_all(&HEARTBEAT).await?,
        }
    }
}

async fn expect_heartbeats(mut reader: impl AsyncRead + Unpin, heard: impl Fn()) -> io::Result<()> {
    loop {
        wire::read_array::<{ HEARTBEAT.len() }>(&mut reader).await?;
        heard();
    }
}
