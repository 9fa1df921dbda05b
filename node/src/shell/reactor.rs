//! The runtime of the links and of gossip, which the peer's own thread turns between its steps.
//!
//! So a frame reaches the peer, and its answer the socket, without waking another thread. While a step takes long, a
//! stand-in thread turns the runtime instead, and the peer is not taken for dead.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// How often the stand-in looks for a step that has lasted since it last looked.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// How long it turns the runtime before it looks whether the step is over.
const TURN: Duration = Duration::from_millis(2);

pub(super) struct Reactor(Arc<Shared>);

struct Shared {
    /// None only while it is dropped.
    runtime: Option<Runtime>,
    /// Goes up as the peer's thread begins and ends a wait, so it is odd during one.
    phase: AtomicU64,
}

impl Reactor {
    pub fn start() -> io::Result<Self> {
        let runtime = Some(Builder::new_current_thread().enable_all().build()?);
        let shared = Arc::new(Shared { runtime, phase: AtomicU64::new(0) });
        let (watched, mut seen) = (Arc::downgrade(&shared), 0);
        std::thread::Builder::new().name("stand-in".into()).spawn(move || {
            while let Some(shared) = watched.upgrade() {
                let phase = shared.phase.load(Ordering::Relaxed);
                if std::mem::replace(&mut seen, phase) == phase && phase.is_multiple_of(2) {
                    shared.block_on(async { tokio::time::sleep(TURN).await });
                } else {
                    drop(shared);
                    std::thread::sleep(WATCH_INTERVAL);
                }
            }
        })?;
        Ok(Self(shared))
    }

    /// Runs the runtime's tasks until the future is done.
    pub fn wait_for<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.phase.fetch_add(1, Ordering::Relaxed);
        let outcome = self.0.block_on(future);
        self.0.phase.fetch_add(1, Ordering::Relaxed);
        outcome
    }
}

impl Shared {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is only taken when it is dropped").block_on(future)
    }
}

impl Drop for Shared {
    /// A lookup of a name may hang, and must not be waited for.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_go_on_while_the_owner_is_busy() {
        let (reactor, (sender, receiver)) = (Reactor::start().unwrap(), std::sync::mpsc::channel());
        reactor.wait_for(async {
            tokio::spawn(async move {
                tokio::time::sleep(TURN).await;
                sender.send(7)
            });
        });
        assert_eq!(receiver.recv_timeout(Duration::from_secs(60)), Ok(7));
    }
}
