//! Runs work that would hold up other connections on tokio's blocking threads, for as long as its client waits.
//!
//! hyper drops a handler's future when the client hangs up, but that does not stop a blocking thread. So the work is
//! given a [`Caller`], which knows whether the future is still there.

use std::io::{self, Read};
use std::sync::{Arc, Weak};

use super::problem::Problem;

pub(super) struct Caller(Weak<()>);

impl Caller {
    pub fn has_gone(&self) -> bool {
        self.0.strong_count() == 0
    }

    /// Wraps an input so that reading it fails once the client has gone, which stops a parser.
    pub fn while_waiting<R: Read + Send>(&self, input: R) -> impl Read + Send {
        WhileWaiting { caller: self, input }
    }
}

struct WhileWaiting<'a, R> {
    caller: &'a Caller,
    input: R,
}

impl<R: Read> Read for WhileWaiting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.caller.has_gone() {
            Err(io::ErrorKind::ConnectionAborted.into())
        } else {
            self.input.read(buffer)
        }
    }
}

/// Work whose client goes before a thread is free never starts.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce(&Caller) -> T + Send + 'static,
) -> Result<T, Problem> {
    let waiting = Arc::new(());
    let caller = Caller(Arc::downgrade(&waiting));
    let outcome = tokio::task::spawn_blocking(move || (!caller.has_gone()).then(|| work(&caller))).await;
    outcome
        .map_err(Problem::internal)?
        .ok_or_else(|| Problem::internal("work was skipped while its client waited"))
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn reading_an_endless_input_stops_when_the_request_is_dropped() {
        let ((started, has_started), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
        let request = off_thread(move |caller| {
            started.send(()).unwrap();
            ended.send(io::copy(&mut caller.while_waiting(io::repeat(b' ')), &mut io::sink())).unwrap();
        });
        tokio::select! {
            _ = request => panic!("the input has ended"),
            _ = has_started => {}
        }
        assert_eq!(has_ended.await.unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionAborted);
    }
}
