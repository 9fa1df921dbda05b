//! Three whole feeds that talk to each other, for what takes more than one part.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_cluster::wire::{Answer, Call, Denial};

use super::testing::{Gossip, input, segment};
use super::*;
use crate::MemoryDisk;

const CONFIG: FeedConfig = FeedConfig { retain_bytes: 1 << 20, max_bytes: 1 << 24, reserve_bytes: 100_000 };
const STEP_MS: u64 = 10;

struct Keepers {
    feeds: BTreeMap<u64, (Feed, Arc<MemoryDisk>)>,
    gossip: Gossip,
    /// Nothing reaches or leaves these.
    cut_off: BTreeSet<u64>,
    now: Now,
    /// By the sequence number of the batch.
    answers: BTreeMap<u64, Result<Answer, Denial>>,
}

impl Keepers {
    fn start() -> Self {
        let (feeds, cut_off, answers) = Default::default();
        let mut keepers = Self { feeds, gossip: Gossip::of(3), cut_off, now: Now::default(), answers };
        for id in 1..=3 {
            keepers.open(id, Arc::default());
            keepers.feeds.get_mut(&id).unwrap().0.begin_with(&segment(0, 1)).unwrap();
        }
        keepers.until(|keepers| keepers.writer() == Some(1));
        keepers
    }

    fn open(&mut self, id: u64, disk: Arc<MemoryDisk>) {
        let feed = Feed::open(FeedId::MAIN, PeerId(id), disk.clone(), CONFIG, self.now, id).unwrap();
        self.feeds.insert(id, (feed, disk));
    }

    fn step(&mut self) {
        self.now.ms += STEP_MS;
        let mut messages = Vec::new();
        for (&id, (feed, _)) in &mut self.feeds {
            feed.set_time(self.now);
            feed.take_chores().into_iter().for_each(|job| job.run().unwrap());
            let view = self.gossip.view();
            feed.tick(view).and_then(|()| feed.advance(view)).unwrap();
            if let Some(job) = feed.flush(view).unwrap() {
                job.run().and_then(|()| feed.on_synced()).unwrap();
            }
            self.gossip.member(id).record.replicas.entry(FeedId::MAIN).or_default().full = !feed.has_room();
            messages.extend(feed.take_messages().into_iter().map(|(to, message)| (id, to.0, message)));
        }
        for (from, to, message) in messages {
            let is_cut = from != to && (self.cut_off.contains(&from) || self.cut_off.contains(&to));
            match message {
                Message::Answer { id, answer } => _ = self.answers.insert(id, answer),
                Message::Keeper { segments, message, .. } if !is_cut => {
                    self.feeds.get_mut(&to).unwrap().0.hear(PeerId(from), segments, message).unwrap();
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        let is_met = (0..3_000).any(|_| {
            self.step();
            holds(self)
        });
        assert!(is_met);
    }

    fn writer(&self) -> Option<u64> {
        self.feeds.iter().find(|(_, (feed, _))| feed.is_fresh()).map(|(&id, _)| id)
    }

    fn offer(&mut self, to: u64, sequence: u64) {
        self.answers.remove(&sequence);
        let call = Call::Append { input: input(sequence), spooled: false };
        self.feeds.get_mut(&to).unwrap().0.call(PeerId(9), sequence, call, self.gossip.view()).unwrap();
    }

    fn answer(&mut self, sequence: u64) -> Result<Answer, Denial> {
        self.until(|keepers| keepers.answers.contains_key(&sequence));
        self.answers[&sequence].clone()
    }

    fn send(&mut self, sequence: u64) -> Result<Answer, Denial> {
        self.until(|keepers| keepers.writer().is_some());
        self.offer(self.writer().unwrap(), sequence);
        self.answer(sequence)
    }
}

#[test]
fn a_writer_that_is_cut_off_commits_nothing_and_its_successor_knows_what_it_did_before() {
    let mut keepers = Keepers::start();
    assert_eq!(keepers.send(1), Ok(Answer::Appended(Some(0))));
    keepers.cut_off.insert(1);
    keepers.offer(1, 2);
    keepers.until(|keepers| keepers.writer().is_some_and(|writer| writer != 1));
    assert_eq!(keepers.send(1), Ok(Answer::Appended(None)));
    assert_eq!(keepers.send(3), Ok(Answer::Appended(Some(1))));

    keepers.cut_off.clear();
    assert_eq!(keepers.answer(2), Err(Denial::Retry));
    assert_eq!(keepers.send(2), Ok(Answer::Appended(Some(2))));
    keepers.until(|keepers| keepers.feeds.values().all(|(feed, _)| feed.readable() == (0..3)));
}

#[test]
fn a_writer_that_restarts_goes_on_only_in_a_new_segment() {
    let mut keepers = Keepers::start();
    keepers.open(1, keepers.feeds[&1].1.clone());
    keepers.offer(1, 1);
    assert_eq!(keepers.answer(1), Err(Denial::Retry));
    assert_eq!(keepers.send(1), Ok(Answer::Appended(Some(0))));
    assert_eq!(keepers.feeds[&1].0.segments().len(), 2);
}

#[test]
fn a_writer_that_is_short_of_disk_hands_over_and_learns_to_whom() {
    for free_bytes in [50_000, 0] {
        let mut keepers = Keepers::start();
        keepers.feeds[&1].1.leave_free(Some(free_bytes));
        keepers.until(|keepers| keepers.writer() == Some(2) && keepers.feeds[&1].0.segments().len() == 2);
        assert_eq!(keepers.send(1), Ok(Answer::Appended(Some(0))));
    }
}

#[test]
fn a_writer_that_cannot_store_its_vote_leaves_the_vote_to_the_others() {
    let mut keepers = Keepers::start();
    let disk = keepers.feeds[&1].1.clone();
    disk.replace("ballast", &[]).unwrap();
    disk.leave_free(Some(0));
    keepers.until(|keepers| keepers.writer().is_some_and(|writer| writer != 1));
    assert_eq!(keepers.send(1), Ok(Answer::Appended(Some(0))));
}

#[test]
fn a_report_is_taken_only_after_the_one_that_it_follows() {
    let mut keepers = Keepers::start();
    let mut report = |id, call| {
        keepers.answers.clear();
        keepers.feeds.get_mut(&1).unwrap().0.call(PeerId(9), id, call, keepers.gossip.view()).unwrap();
        keepers.answer(id).err()
    };
    let second = Call::NextReport { after: 1, semantics: 2, reports: Vec::new() };
    assert_eq!(report(2, second.clone()), Some(Denial::Retry));
    assert_eq!(report(1, Call::Report { semantics: 2, reports: Vec::new() }), None);
    assert_eq!(report(2, second), None);
}

#[test]
fn a_keeper_serves_the_end_of_the_log_only_while_it_hears_the_writer() {
    let mut keepers = Keepers::start();
    keepers.until(|keepers| keepers.feeds[&2].0.is_in_step());
    keepers.cut_off.insert(2);
    keepers.until(|keepers| !keepers.feeds[&2].0.is_in_step());
    assert!(keepers.feeds[&3].0.is_in_step());
}
