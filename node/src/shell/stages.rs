//! How long each stage between an event and its result takes at this peer.

use std::collections::BTreeMap;
use std::time::Instant;

use dunlin_cluster::wire::{Answer, Call, EntryKind, Report};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::runner::{Command, Event, Token};

/// From 25 µs to 13 s.
const FIRST_BUCKET_SECONDS: f64 = 25e-6;
const BUCKETS: u16 = 20;

#[derive(Clone, Copy)]
pub enum Stage {
    /// From a request's last byte until its events are in columns.
    Intake,
    /// From then until they are committed.
    Commit,
    /// From when the peer has committed events for its queries until an engine's thread takes them.
    Routing,
    /// From then until that thread reports results, or has nothing left to do.
    Engine,
    /// From then until the results are committed.
    ResultCommit,
    /// From when a page of rows reaches the API until its last row is handed to the connection.
    Delivery,
}

impl Stage {
    const NAMES: [&str; 6] = ["intake", "commit", "routing", "engine", "result_commit", "delivery"];
}

/// Clones share their counts.
#[derive(Clone)]
pub struct Stages([Histogram; Stage::NAMES.len()]);

impl Default for Stages {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Histogram::new(exponential_buckets(FIRST_BUCKET_SECONDS, 2.0, BUCKETS))))
    }
}

impl Stages {
    /// Notes that a stage has just ended.
    pub fn note(&self, stage: Stage, began: Instant) {
        self.note_between(stage, began, Instant::now());
    }

    fn note_between(&self, stage: Stage, began: Instant, ended: Instant) {
        self.0[stage as usize].observe(ended.saturating_duration_since(began).as_secs_f64());
    }

    pub fn histograms(&self) -> impl Iterator<Item = (&'static str, Histogram)> {
        Stage::NAMES.into_iter().zip(self.0.clone())
    }
}

/// Times the stages that begin or end at one lane, by what goes in and out of its runner.
pub(super) struct LaneTimer {
    stages: Stages,
    /// When the oldest events came whose results have not been reported.
    fed_at: Option<Instant>,
    /// The open calls with results.
    reported_at: BTreeMap<Token, Instant>,
}

impl LaneTimer {
    pub fn new(stages: Stages) -> Self {
        Self { stages, fed_at: None, reported_at: BTreeMap::new() }
    }

    /// `began` is when the peer began the step that gave the command.
    pub fn on_command(&mut self, command: &Command, began: Instant) {
        match command {
            Command::Answer(_, Ok(Answer::Frame(frame)))
                if frame.entries.iter().any(|entry| matches!(entry.kind, EntryKind::Events { .. })) =>
            {
                self.stages.note(Stage::Routing, began);
                self.fed_at.get_or_insert_with(Instant::now);
            }
            Command::Answer(token, _) => {
                if let Some(reported_at) = self.reported_at.remove(token) {
                    self.stages.note_between(Stage::ResultCommit, reported_at, began);
                }
            }
            Command::Reset(feed, _) => self.reported_at.retain(|token, _| token.feed != *feed),
            _ => {}
        }
    }

    pub fn on_step(&mut self, events: &[Event], is_busy: bool) {
        let open_calls = self.reported_at.len();
        for event in events {
            if let Event::Call { token, call: Call::Report { reports, .. }, .. } = event
                && reports.iter().any(|report| matches!(report, Report::Results(_)))
            {
                self.reported_at.insert(*token, Instant::now());
            }
        }
        if let Some(fed_at) = self.fed_at.take_if(|_| !is_busy || self.reported_at.len() > open_calls) {
            self.stages.note(Stage::Engine, fed_at);
        }
    }
}
