//! Reads request bodies within limits: on each one, and on all that are in memory at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

pub const MAX_APP_BYTES: usize = 128 << 20;
const BUDGET_BYTES: usize = 512 << 20;
/// The buffer is reserved up front for at most this much of an announced length. Untouched pages cost no memory.
const TRUSTED_BYTES: usize = 2 << 20;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

/// Counts against the budget until it is dropped, so handlers keep it until the peer has answered.
pub(super) struct Held {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Budget {
    /// Charges the budget as bytes arrive, so that a client cannot use it up by only announcing a length.
    pub async fn read(&self, body: Body, max_bytes: usize) -> Result<Held, Problem> {
        if body.size_hint().lower() > max_bytes as u64 {
            return Err(too_large(max_bytes));
        }
        let stalled =
            |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body has stopped coming", "send it again");
        let bytes = Vec::with_capacity((body.size_hint().lower() as usize).min(TRUSTED_BYTES));
        let (mut pieces, mut held) = (body.into_data_stream(), Held { bytes, share: None });
        while let Some(piece) = tokio::time::timeout(SILENCE_LIMIT, pieces.next()).await.map_err(stalled)? {
            let piece = piece.map_err(|_| Problem::invalid("the body broke off", "send it again"))?;
            if held.bytes.len() + piece.len() > max_bytes {
                return Err(too_large(max_bytes));
            }
            self.charge(&mut held, piece.len())?;
            held.bytes.extend_from_slice(&piece);
        }
        Ok(held)
    }

    /// Takes more room for what `held` will grow into.
    pub fn charge(&self, held: &mut Held, bytes: usize) -> Result<(), Problem> {
        let share = self.0.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            let cause = "this peer holds as many requests as it has room for";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause, "try again in a moment")
        })?;
        match &mut held.share {
            Some(earlier) => earlier.merge(share),
            None => held.share = Some(share),
        }
        Ok(())
    }
}

pub(super) fn too_large(max_bytes: usize) -> Problem {
    let cause = format!("the body is larger than {} MiB", max_bytes >> 20);
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause, "split it over several requests")
}
