//! The way from async code into the peer's own thread.

use tokio::sync::{mpsc, oneshot, watch};

use super::Stages;
use crate::peer::request::{Refusal, RefusalKind, Reply, Request};

pub type Ask = (Request, oneshot::Sender<Result<Reply, Refusal>>);

#[derive(Clone)]
pub struct PeerHandle {
    asks: mpsc::Sender<Ask>,
    summary: watch::Receiver<Summary>,
    pub stages: Stages,
}

/// What can be known of the peer without waking it. It is never older than a reply.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Summary {
    pub is_ready: bool,
    pub is_unreachable: bool,
    pub streams_digest: u64,
}

impl PeerHandle {
    pub fn new(asks: mpsc::Sender<Ask>, summary: watch::Receiver<Summary>, stages: Stages) -> Self {
        Self { asks, summary, stages }
    }

    /// Every request ends by itself, with the reply of its kind or with a refusal.
    pub async fn ask(&self, request: Request) -> Result<Reply, Refusal> {
        let stopping = || RefusalKind::Unavailable.because("this peer is stopping", "ask another peer");
        let (sender, reply) = oneshot::channel();
        self.asks.send((request, sender)).await.map_err(|_| stopping())?;
        reply.await.map_err(|_| stopping())?
    }

    /// Whether the peer has joined a cluster and takes requests.
    pub fn is_ready(&self) -> bool {
        self.summary.borrow().is_ready
    }

    /// Whether other peers have tried to open links to this one, and none has succeeded.
    pub fn is_unreachable(&self) -> bool {
        self.summary.borrow().is_unreachable
    }

    /// The answer to [`Request::Streams`] stays the same for as long as this does.
    pub fn streams_digest(&self) -> u64 {
        self.summary.borrow().streams_digest
    }
}
