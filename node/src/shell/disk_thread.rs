//! Runs jobs that wait for the disk, so that the peer goes on meanwhile.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Context;
use dunlin_dispatcher::DiskJob;
use dunlin_protocol::MAX_FEEDS;
use tokio::sync::mpsc::Sender;

use super::inbox::Arrival;
use crate::peer::Input;

/// More than the feeds have under way at once, so the peer does not wait for room.
const QUEUED_JOBS: usize = 16 * MAX_FEEDS;

/// The thread ends when this is dropped.
pub(super) struct DiskThread(SyncSender<(DiskJob, Option<Input>)>);

impl DiskThread {
    pub fn spawn(name: &str, inbox: Sender<Arrival>) -> io::Result<Self> {
        let (sender, jobs) = sync_channel::<(DiskJob, Option<Input>)>(QUEUED_JOBS);
        std::thread::Builder::new().name(name.into()).spawn(move || {
            for (job, done) in jobs {
                let arrival = job
                    .run()
                    .map_or_else(|error| Some(Arrival::DiskFault(error)), |()| done.map(Arrival::Input));
                arrival.into_iter().for_each(|arrival| _ = inbox.blocking_send(arrival));
            }
        })?;
        Ok(Self(sender))
    }

    /// The peer is given `done` once the job has succeeded.
    pub fn run(&self, job: DiskJob, done: Option<Input>) -> anyhow::Result<()> {
        self.0.send((job, done)).ok().context("a disk's thread has ended")
    }
}
