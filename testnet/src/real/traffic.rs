//! Sends the events of a workload or a rehearsal through every peer, and shows the checker both what was acknowledged and the log.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use dunlin::client::{Client, Operate, Producer, SendState};
use dunlin::shell::wall_time;
use dunlin_cluster::log;
use dunlin_protocol::Events;
use dunlin_protocol::FeedId;

use crate::checker::{Checker, Fate};
use crate::rehearsal::Rehearsal;
use crate::workload::EventSource;

const SEND_INTERVAL: Duration = Duration::from_millis(50);
const MAX_BATCH_EVENTS: usize = 20_000;
const READ_INTERVAL: Duration = Duration::from_millis(200);

/// What the threads share.
pub struct Books {
    pub checker: Checker,
    source: EventSource,
    /// Its events are sent in place of those of the source.
    pub rehearsal: Option<Rehearsal>,
    rate: f64,
    /// A factor on the rate, and its end.
    burst: (f64, Instant),
    /// For each node, a client if it is up.
    peers: Vec<Option<Client>>,
    /// With the node and the time of asking. They must reach the log unless that disk was wiped afterwards.
    spooled: Vec<(usize, Instant, log::Producer, Events)>,
    last_wipes: HashMap<usize, Instant>,
    /// When each node was sent the last batch that it acknowledged.
    pub last_taken: HashMap<usize, Instant>,
    pub committed_events: usize,
    pub spooled_events: usize,
}

#[derive(Clone)]
struct Shared {
    books: Arc<Mutex<Books>>,
    /// Lanes see their last batch through, and begin no other.
    is_ending: Arc<AtomicBool>,
    is_abandoned: Arc<AtomicBool>,
}

pub struct Traffic {
    shared: Shared,
    threads: Vec<JoinHandle<anyhow::Result<()>>>,
}

impl Traffic {
    /// One lane for each of `peers`, which it leaves only while that one is down. A rehearsal has one lane in all.
    pub fn start(
        source: EventSource,
        rate: u32,
        rehearsal: Option<Rehearsal>,
        peers: Vec<Option<Client>>,
    ) -> Self {
        let lanes = if rehearsal.is_some() { 1 } else { peers.len() };
        let books = Books {
            checker: Checker::new(),
            source,
            rehearsal,
            rate: f64::from(rate) / lanes as f64,
            burst: (1.0, Instant::now()),
            peers,
            spooled: Vec::new(),
            committed_events: 0,
            spooled_events: 0,
            last_wipes: HashMap::new(),
            last_taken: HashMap::new(),
        };
        let shared =
            Shared { books: Arc::new(books.into()), is_ending: Arc::default(), is_abandoned: Arc::default() };
        let threads = (0..=lanes).map(|home| {
            let shared = shared.clone();
            std::thread::spawn(move || if home < lanes { shared.send(home) } else { shared.follow() })
        });
        Self { threads: threads.collect(), shared }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.shared.books()
    }

    pub fn route(&self, peers: Vec<Option<Client>>) {
        self.books().peers = peers;
    }

    pub fn burst(&self, factor: f64, duration: Duration) {
        self.books().burst = (factor, Instant::now() + duration);
    }

    pub fn note_wipe(&self, node: usize) {
        self.books().last_wipes.insert(node, Instant::now());
    }

    /// Fails if a thread has. Returns whether all have ended.
    pub fn check(&mut self) -> anyhow::Result<bool> {
        for thread in self.threads.extract_if(.., |thread| thread.is_finished()) {
            thread.join().map_err(|_| anyhow!("a thread of the traffic has panicked"))??;
        }
        Ok(self.threads.is_empty())
    }

    pub fn wind_down(&self) {
        self.shared.is_ending.store(true, Ordering::Relaxed);
    }

    /// Shows the checker all that it has not seen. The threads must have ended.
    pub fn close_books(&self, client: &Client) -> anyhow::Result<()> {
        self.shared.read_log(client)?;
        let books = &mut *self.books();
        for (node, asked, producer, events) in std::mem::take(&mut books.spooled) {
            let is_wiped = books.last_wipes.get(&node).is_some_and(|&wiped| wiped > asked);
            books.note_fate(producer, &events, if is_wiped { Fate::MayBeLost } else { Fate::Spooled });
        }
        books.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.close(&mut books.checker));
        Ok(())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.wind_down();
        self.shared.is_abandoned.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, mut home: usize) -> anyhow::Result<()> {
        let Some((_, client)) = self.peer_for(home) else { bail!("no node is up") };
        let (mut producer, mut last_time, mut due_events) =
            (Producer::new(client, true)?, Instant::now(), 0.0);
        while !self.is_ending.load(Ordering::Relaxed) {
            std::thread::sleep(SEND_INTERVAL.saturating_sub(last_time.elapsed()));
            let elapsed = std::mem::replace(&mut last_time, Instant::now()).elapsed();
            let events = {
                let mut books = self.books();
                let factor = if last_time < books.burst.1 { books.burst.0 } else { 1.0 };
                let peers = books.peers.len();
                if let Some(rehearsal) = &mut books.rehearsal {
                    let events = rehearsal.next_batch(super::next_batch(&producer), wall_time(), factor);
                    home = (home + usize::from(!events.is_empty())) % peers;
                    events
                } else {
                    due_events += books.rate * factor * elapsed.as_secs_f64();
                    let events = books.source.take((due_events as usize).min(MAX_BATCH_EVENTS));
                    due_events = due_events.fract();
                    events
                }
            };
            if !events.is_empty() {
                self.deliver(home, &mut producer, events)?;
            }
        }
        Ok(())
    }

    /// Offers the same batch, under the same number, until some peer answers.
    fn deliver(&self, home: usize, producer: &mut Producer, events: Events) -> anyhow::Result<()> {
        let name = super::next_batch(producer);
        while !self.is_abandoned.load(Ordering::Relaxed) {
            if let Some((node, client)) = self.peer_for(home) {
                producer.redirect(client);
                let asked = Instant::now();
                match producer.send(&events) {
                    Ok(receipt) => {
                        self.books().acknowledge(node, asked, name, events, receipt.state);
                        break;
                    }
                    Err(error) if error.is_transient() => {}
                    Err(error) => return Err(error).with_context(|| format!("n{} refused events", node + 1)),
                }
            }
            std::thread::sleep(SEND_INTERVAL);
        }
        Ok(())
    }

    fn peer_for(&self, home: usize) -> Option<(usize, Client)> {
        let peers = &self.books().peers;
        (home..peers.len()).chain(0..home).find_map(|node| Some((node, peers[node].clone()?)))
    }

    /// Keeps the checker close behind the log, whose start may be trimmed before the run ends.
    fn follow(&self) -> anyhow::Result<()> {
        let mut node = 0;
        while !self.is_ending.load(Ordering::Relaxed) {
            std::thread::sleep(READ_INTERVAL);
            if let Some((asked, client)) = self.peer_for(node) {
                // A fault that lasts is met again by the last reading, which reports it.
                node = asked + usize::from(self.read_log(&client).is_err());
            }
        }
        Ok(())
    }

    fn read_log(&self, client: &Client) -> anyhow::Result<()> {
        for name in client.cluster()?.feeds.into_iter().map(|feed| feed.name) {
            let feed = FeedId::of(&name);
            let from = self.books().checker.end(feed);
            for record in client.export(&name, Some(from))?.records() {
                let (record, mut books) = (record?, self.books());
                books.checker.record(feed, &record);
                books.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.note_record(feed, &record));
            }
        }
        Ok(())
    }
}

impl Books {
    fn note_fate(&mut self, producer: log::Producer, events: &Events, fate: Fate) {
        match &mut self.rehearsal {
            Some(rehearsal) => rehearsal.note_fate(&producer, fate),
            None => self.checker.acknowledged(producer, events, fate),
        }
    }

    fn acknowledge(
        &mut self,
        node: usize,
        asked: Instant,
        producer: log::Producer,
        events: Events,
        state: SendState,
    ) {
        self.last_taken.insert(node, asked);
        if state == SendState::Committed {
            self.committed_events += events.len();
            self.note_fate(producer, &events, Fate::Committed);
        } else {
            self.spooled_events += events.len();
            self.spooled.push((node, asked, producer, events));
        }
    }
}
