//! The cluster's users: one producer beside each host, a reader for the checker, and whoever else asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use dunlin::peer::request::{Refusal, RefusalKind, Reply, Request, Sent};
use dunlin::peer::{Input, Peer, Ticket};
use dunlin_cluster::log::Producer;
use dunlin_dispatcher::Feed;
use dunlin_protocol::{Events, FeedId};

use super::apps::Traffic;
use super::proposals::{Proposals, Wish};
use super::sources::Link;
use super::world::World;
use crate::checker::Fate;
use crate::rehearsal::redefined;

const SEND_INTERVAL_MS: u64 = 100;
/// A producer whose peer hangs goes to another after this long.
const PATIENCE_MS: u64 = 5_000;

pub(super) struct Clients {
    pub traffic: Traffic,
    /// Events a second, over all hosts.
    pub rate: f64,
    pub burst: (f64, u64),
    pub is_sending: bool,
    /// False where a promise is broken on purpose.
    pub is_audited: bool,
    senders: Vec<Sender>,
    /// With the host that was asked.
    errands: BTreeMap<Ticket, (usize, Errand)>,
    last_ticket: Ticket,
    pub proposals: Proposals,
    /// None is a connection that broke.
    pub replies: BTreeMap<Ticket, Option<Result<Reply, Refusal>>>,
    spooled: Vec<Spooled>,
    /// Each pair was taken by one peer: the first into its spool, and the second later.
    pub successions: Vec<(Producer, Producer)>,
    /// When each host last had a batch committed.
    pub committed_at_ms: BTreeMap<usize, u64>,
    pub editions: u64,
    /// The apps that were accepted, and by which host.
    pub accepted_apps: Vec<(String, usize)>,
}

#[derive(Default)]
struct Sender {
    sequence: u64,
    /// It is sent again, anywhere, until a peer takes it.
    batch: Option<Events>,
    attempts: u32,
    send_at_ms: u64,
    /// The batch before this one, if the sender's own host spooled it at the first attempt.
    follows_spooled: bool,
}

struct Spooled {
    host: usize,
    producer: Producer,
    events: Events,
}

pub(super) enum Errand {
    Send {
        sender: usize,
        sequence: u64,
        events: Events,
    },
    /// The definitions under which a rehearsal sends its batch again, as a peer's API does for its clients.
    Redefine,
    Audit(FeedId),
    Edit(String),
    Basis(Wish),
    /// With the number of the version that it was worked out from.
    Proposal(Wish, u64),
    Load(Producer, Events),
    Duties,
    Source(Arc<Link>),
    Kept,
    Ignored,
}

fn producer(sender: usize, sequence: u64) -> Producer {
    Producer { name: format!("p{}", sender + 1).into(), sequence }
}

impl Clients {
    pub fn new(traffic: Traffic) -> Self {
        Self {
            traffic,
            rate: 0.0,
            burst: (1.0, 0),
            is_sending: false,
            is_audited: true,
            senders: Vec::new(),
            errands: BTreeMap::new(),
            last_ticket: 0,
            proposals: Proposals::default(),
            replies: BTreeMap::new(),
            spooled: Vec::new(),
            successions: Vec::new(),
            committed_at_ms: BTreeMap::new(),
            editions: 0,
            accepted_apps: Vec::new(),
        }
    }

    pub fn are_done_sending(&self) -> bool {
        let is_send = |(_, errand): &(usize, Errand)| {
            matches!(
                errand,
                Errand::Send { .. }
                    | Errand::Edit(_)
                    | Errand::Load(..)
                    | Errand::Basis(_)
                    | Errand::Proposal(..)
            )
        };
        self.senders.iter().all(|sender| sender.batch.is_none()) && !self.errands.values().any(is_send)
    }
}

impl World {
    pub fn ask(&mut self, host: usize, request: Request, errand: Errand) -> Ticket {
        self.clients.last_ticket += 1;
        let ticket = self.clients.last_ticket;
        self.clients.errands.insert(ticket, (host, errand));
        self.give(host, Input::Request(ticket, request));
        if self.peer(host).is_none() {
            self.hang_up_on(host);
        }
        ticket
    }

    /// Asks, and lets time pass until the reply.
    pub fn await_reply(&mut self, host: usize, request: Request) -> anyhow::Result<Result<Reply, Refusal>> {
        let ticket = self.ask(host, request, Errand::Kept);
        self.wait_until(320_000, |world| {
            (!world.clients.replies.contains_key(&ticket)).then(|| "a request has no reply".into())
        })?;
        let broken = || Err(RefusalKind::Unavailable.because("the peer is down", "ask another"));
        Ok(self.clients.replies.remove(&ticket).flatten().unwrap_or_else(broken))
    }

    pub fn hang_up_on(&mut self, host: usize) {
        let broken = self.clients.errands.iter().filter(|(_, (asked, _))| *asked == host);
        for ticket in broken.map(|(&ticket, _)| ticket).collect::<Vec<_>>() {
            _ = self.on_reply(ticket, None);
        }
    }

    fn note_fate(&mut self, producer: Producer, events: &Events, fate: Fate) {
        match &mut self.rehearsal {
            Some(rehearsal) => rehearsal.note_fate(&producer, fate),
            None => self.checker.acknowledged(producer, events, fate),
        }
    }

    /// What only this host's disk held can no longer be expected in the log.
    pub fn write_off(&mut self, host: usize) {
        let lost: Vec<_> = self.clients.spooled.extract_if(.., |spooled| spooled.host == host).collect();
        for Spooled { producer, events, .. } in lost {
            self.clients.successions.retain(|(first, _)| *first != producer);
            self.note_fate(producer, &events, Fate::MayBeLost);
        }
        self.clients.senders.get_mut(host).into_iter().for_each(|sender| sender.follows_spooled = false);
        self.clients.accepted_apps.retain(|&(_, receiver)| receiver != host);
    }

    pub fn drive_clients(&mut self) {
        self.clients.senders.resize_with(self.hosts.len(), Sender::default);
        let senders = if self.rehearsal.is_some() { 1 } else { self.hosts.len() };
        (0..senders).for_each(|sender| self.drive_sender(sender));
        for host in self.active_hosts() {
            let is_asked = |world: &Self, feed| {
                let is_audit = |errand: &Errand| matches!(errand, Errand::Audit(audited) if *audited == feed);
                world.clients.errands.values().any(|(asked, errand)| *asked == host && is_audit(errand))
            };
            self.audit(host, |world, feed, _| !is_asked(world, feed));
        }
    }

    /// A tick may trim a whole burst that has committed since the last poll, so the checker reads before it.
    pub fn audit_before_tick(&mut self, host: usize) {
        let Some(process) = &self.hosts[host].process else { return };
        let waiting = process.inputs.len();
        if process.inputs.iter().any(|input| matches!(input, Input::Tick)) {
            self.audit(host, |_, _, log| log.is_writer());
            self.hosts[host].process.iter_mut().for_each(|process| process.inputs.rotate_left(waiting));
        }
    }

    /// Asks for the records that the checker lacks, of the wanted feeds of which this peer holds them.
    fn audit(&mut self, host: usize, is_wanted: impl Fn(&Self, FeedId, &Feed) -> bool) {
        let peer = self.peer(host).filter(|_| self.clients.is_audited);
        for (feed, name) in peer.map(Peer::feed_names).unwrap_or_default() {
            let (log, from) = (self.peer(host).and_then(|peer| peer.feed(feed)), self.checker.end(feed));
            if log.is_some_and(|log| log.readable().contains(&from) && is_wanted(self, feed, log)) {
                self.ask(host, Request::On(name, Box::new(Request::Records(from))), Errand::Audit(feed));
            }
        }
    }

    fn drive_sender(&mut self, number: usize) {
        let (now_ms, wall_time, clients) = (self.now_ms, self.wall_time(), &mut self.clients);
        let sender = &mut clients.senders[number];
        if now_ms < sender.send_at_ms || (sender.batch.is_none() && !clients.is_sending) {
            return;
        }
        let factor = if now_ms < clients.burst.1 { clients.burst.0 } else { 1.0 };
        if let (Some(rehearsal), None) = (&mut self.rehearsal, &sender.batch) {
            let events = rehearsal.next_batch(producer(number, sender.sequence + 1), wall_time, factor);
            if events.is_empty() {
                return;
            }
            (sender.sequence, sender.attempts, sender.batch) = (sender.sequence + 1, 0, Some(events));
        }
        let rate = clients.rate * factor;
        let count = (rate * SEND_INTERVAL_MS as f64 / 1000.0 / self.hosts.len() as f64).ceil() as usize;
        let events = sender.batch.get_or_insert_with(|| {
            (sender.sequence, sender.attempts) = (sender.sequence + 1, 0);
            clients.traffic.events(count.clamp(1, 100_000), &mut self.rng)
        });
        let (events, sequence) = (events.clone(), sender.sequence);
        (sender.attempts, sender.send_at_ms) = (sender.attempts + 1, now_ms + PATIENCE_MS);
        let (attempts, hosts) = (sender.attempts as usize, self.hosts.len());
        let (host, may_spool) = if self.rehearsal.is_some() {
            let turn = sequence as usize + attempts;
            let mut next = (turn..turn + hosts).map(|turn| turn % hosts);
            (next.find(|&host| self.hosts[host].active().is_some()).unwrap_or(0), true)
        } else {
            (if attempts == 1 { number } else { self.rng.usize(..hosts) }, self.rng.u8(..50) > 0)
        };
        let producer = Some((producer(number, sequence).name, sequence));
        let request = Request::Send { events: events.clone(), producer, may_spool };
        self.ask(host, request, Errand::Send { sender: number, sequence, events });
    }

    pub fn on_reply(&mut self, ticket: Ticket, reply: Option<Result<Reply, Refusal>>) -> anyhow::Result<()> {
        let Some((host, errand)) = self.clients.errands.remove(&ticket) else {
            bail!("a request was answered twice")
        };
        match (errand, reply) {
            (Errand::Send { .. }, Some(Err(refusal)))
                if self.rehearsal.is_some() && refusal.kind == RefusalKind::Conflict =>
            {
                self.ask(host, Request::Streams { fresh: true }, Errand::Redefine);
            }
            (Errand::Redefine, Some(Ok(Reply::Streams(streams)))) => {
                let sender = &mut self.clients.senders[0];
                sender.batch = sender.batch.as_ref().map(|events| redefined(events, &streams.all()));
                // The next attempt goes to the same peer.
                (sender.attempts, sender.send_at_ms) = (sender.attempts.saturating_sub(1), self.now_ms);
            }
            (Errand::Send { sender, sequence, events }, reply) => {
                let sent = if let Some(Ok(Reply::Sent(sent))) = reply { Some(sent) } else { None };
                self.on_sent(host, sender, sequence, events, sent);
            }
            (Errand::Audit(feed), Some(Ok(Reply::Records(records)))) => {
                let from = self.checker.end(feed);
                for record in records.iter().filter(|record| record.end() > from) {
                    self.checker.record(feed, record);
                    self.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.note_record(feed, record));
                    self.sources.check(record)?;
                }
            }
            (Errand::Edit(app), Some(Ok(_))) => self.clients.accepted_apps.push((app, host)),
            (Errand::Basis(wish), Some(Ok(Reply::Basis(basis)))) => self.on_basis(host, wish, &basis),
            (Errand::Proposal(wish, based_on), Some(Ok(reply))) => {
                self.on_decision(host, wish, based_on, reply)?
            }
            (Errand::Basis(_) | Errand::Proposal(..) | Errand::Redefine, _) => {}
            (Errand::Load(producer, rows), Some(Ok(_))) => {
                self.checker.acknowledged(producer, &rows, Fate::Committed)
            }
            (Errand::Duties, Some(Ok(Reply::Duties(duties)))) => self.on_duties(host, &duties),
            (Errand::Source(link), reply) => link.deliver(reply),
            (Errand::Kept, reply) => _ = self.clients.replies.insert(ticket, reply),
            (Errand::Audit(_) | Errand::Edit(_) | Errand::Load(..) | Errand::Duties | Errand::Ignored, _) => {
            }
        }
        Ok(())
    }

    fn on_sent(&mut self, host: usize, number: usize, sequence: u64, events: Events, sent: Option<Sent>) {
        let (clients, this) = (&mut self.clients, producer(number, sequence));
        let sender = &mut clients.senders[number];
        if sender.sequence == sequence && sender.batch.is_some() {
            sender.send_at_ms = self.now_ms + SEND_INTERVAL_MS;
            if sender.batch.take_if(|_| sent.is_some()).is_some() {
                let is_at_home = sender.attempts == 1 && self.rehearsal.is_none();
                if std::mem::replace(&mut sender.follows_spooled, is_at_home && sent == Some(Sent::Spooled))
                    && is_at_home
                {
                    clients.successions.push((producer(number, sequence - 1), this.clone()));
                }
            }
        }
        match sent {
            Some(Sent::Committed { .. }) => {
                clients.committed_at_ms.insert(host, self.now_ms);
                self.note_fate(this, &events, Fate::Committed);
            }
            Some(Sent::Spooled) => {
                self.note_fate(this.clone(), &events, Fate::Spooled);
                self.clients.spooled.push(Spooled { host, producer: this, events });
            }
            None => {}
        }
    }
}
