//! A scenario that runs a user's own apps on their own events, and tells them what the faults meant.
//!
//! Real and simulated runs both fill in one [`Rehearsal`]. One client sends the events in the order of the files, each
//! batch through the next peer, so only a fault can change that order.

mod account;
mod counterfactual;
mod page;
mod recording;
mod row;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use dunlin::cli::apps::AppText;
use dunlin_cluster::log::{Body, Producer, Record};
use dunlin_protocol::{Events, FeedId, Schema, Timestamp};
use dunlin_query::{App, Options};

pub use account::Account;
use recording::Recording;
pub use row::ResultRow;

use crate::checker::{Checker, Fate};
use crate::scenario::{Action, Scenario};

const MAX_BATCH_EVENTS: usize = 5_000;
/// The peers are looked at no more often than this.
pub const LOOK_INTERVAL_MS: i64 = 250;

/// An app's file, compiled.
pub struct UserApp {
    pub app: App,
    pub text: String,
}

impl UserApp {
    /// `streams` are those that it may use without defining them.
    pub fn read(path: &Path, streams: Vec<Arc<Schema>>) -> anyhow::Result<Self> {
        let source = AppText::read(path)?;
        let app = source.compile(Options { streams, ..Options::default() }, false)?;
        if app.connectors().len() > 0 {
            bail!(
                "{} has a @source or a @sink, and a rehearsal must not reach real systems; take them out, and list \
                 the events under `inputs`",
                path.display()
            );
        }
        Ok(Self { app, text: source.text })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    Up,
    /// It reaches no more than half of the peers, itself included.
    CutOff,
    /// Stopped, killed or frozen.
    Down,
}

impl PeerState {
    pub fn of(is_up: bool, cut_links: usize, peers: usize) -> Self {
        match is_up {
            false => Self::Down,
            true if 2 * cut_links >= peers => Self::CutOff,
            true => Self::Up,
        }
    }
}

/// A peer at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerView {
    pub state: PeerState,
    pub is_writer: bool,
    /// How many it owns.
    pub queries: usize,
}

struct SentBatch {
    /// Its place in the order of sending.
    number: usize,
    at: Timestamp,
    events: Events,
    /// The last word on it. None until a peer answers.
    fate: Option<Fate>,
    is_spooled: bool,
    is_logged: bool,
}

/// All times are the cluster's wall clock.
pub struct Rehearsal {
    pub apps: Vec<UserApp>,
    /// Those of every app, and of every edit so far.
    streams: Vec<Arc<Schema>>,
    recording: Recording,
    /// Events a second.
    rate: f64,
    /// The events that are due and not yet sent, and when that was worked out.
    due: Option<(f64, Timestamp)>,
    batches: BTreeMap<Producer, SentBatch>,
    /// The longest that the client has waited for an answer.
    longest_wait_ms: i64,
    log: Vec<(FeedId, Record)>,
    is_closed: bool,
    /// How often each peer has shown each.
    tentative: BTreeMap<(usize, ResultRow), usize>,
    steps: Vec<(Timestamp, String)>,
    looks: Vec<(Timestamp, Vec<PeerView>)>,
}

impl Rehearsal {
    /// Reads all files, so that a wrong one stops the run before it starts. None if the scenario has no apps.
    pub fn prepare(scenario: &Scenario, page_path: Option<&Path>) -> anyhow::Result<Option<Self>> {
        ensure!(page_path.is_none() || !scenario.apps.is_empty(), "--report needs a scenario with `apps`");
        let (mut apps, mut streams) = (Vec::<UserApp>::new(), Vec::new());
        for path in &scenario.apps {
            let read = UserApp::read(path, streams.clone())?;
            let name = read.app.name();
            ensure!(apps.iter().all(|it| it.app.name() != name), "two of the apps are called '{name}'");
            add_streams(&mut streams, &read.app);
            apps.push(read);
        }
        let mut later = streams.clone();
        for step in &scenario.steps {
            if let Action::SubmitFile { path, .. } = &step.action {
                let edit = UserApp::read(path, later.clone())?;
                add_streams(&mut later, &edit.app);
            }
        }
        if apps.is_empty() {
            ensure!(scenario.inputs.is_empty(), "there are `inputs`, and no `apps` to define their streams");
            return Ok(None);
        }
        let recording = Recording::read(&scenario.inputs, &scenario.folder, &streams)?;
        // Unless it is told otherwise, the files last as long as the steps, so that the faults meet their events.
        let spread = recording.left() as f64 / scenario.waiting_time().as_secs_f64().max(1.0);
        let rate = scenario.rate.map_or(spread, f64::from);
        let (due, batches, longest_wait_ms, log, is_closed, tentative, steps, looks) = Default::default();
        Ok(Some(Self {
            apps,
            streams,
            recording,
            rate,
            due,
            batches,
            longest_wait_ms,
            log,
            is_closed,
            tentative,
            steps,
            looks,
        }))
    }

    pub fn describe(&self) -> String {
        let names: Vec<_> = self.apps.iter().map(|it| it.app.name()).collect();
        let events = dunlin::cli::terminal::counted(self.recording.left(), "event");
        format!("{} will get {events}, {:.1} a second", names.join(", "), self.rate)
    }

    pub fn streams(&self) -> &[Arc<Schema>] {
        &self.streams
    }

    pub fn note_edit(&mut self, app: &App) {
        add_streams(&mut self.streams, app);
    }

    /// The events that are due, which the caller must send under that name. `factor` multiplies the rate.
    pub fn next_batch(&mut self, producer: Producer, now: Timestamp, factor: f64) -> Events {
        let (due, since) = self.due.unwrap_or((0.0, now));
        self.longest_wait_ms = self.longest_wait_ms.max(now - since);
        let due = due + self.rate * factor * (now - since) as f64 / 1000.0;
        let mut events = self.recording.take((due as usize).min(MAX_BATCH_EVENTS));
        self.due = Some((due - events.len() as f64, now));
        events.fill_times(now);
        if !events.is_empty() {
            let number = self.batches.len() + 1;
            let (events, fate) = (events.clone(), None);
            self.batches.insert(
                producer,
                SentBatch { number, at: now, events, fate, is_spooled: false, is_logged: false },
            );
        }
        events
    }

    /// Makes all remaining events due.
    pub fn hurry(&mut self, now: Timestamp) {
        self.due = Some((self.recording.left() as f64, self.due.map_or(now, |(_, since)| since)));
    }

    pub fn unsent_events(&self) -> usize {
        self.recording.left()
    }

    /// A later word on a batch replaces an earlier, unless that was a commit.
    pub fn note_fate(&mut self, producer: &Producer, fate: Fate) {
        if let Some(batch) = self.batches.get_mut(producer).filter(|it| it.fate != Some(Fate::Committed)) {
            batch.fate = Some(fate);
            batch.is_spooled |= fate != Fate::Committed;
        }
    }

    /// Takes every record of each feed, in order.
    pub fn note_record(&mut self, feed: FeedId, record: &Record) {
        self.log.extend((!self.is_closed).then(|| (feed, record.clone())));
    }

    /// Tells the checker what was sent, and ends the log here. That has to wait for the log, since an edit of a stream
    /// makes the peers store its events under the new definition.
    pub fn close(&mut self, checker: &mut Checker) {
        self.is_closed = true;
        for (_, record) in &self.log {
            if let Body::Input(input) = &record.body
                && let Some(batch) = self.batches.get_mut(&input.producer)
            {
                let schemas: Vec<_> = input.events.batches().iter().map(|it| it.schema().clone()).collect();
                (batch.events, batch.is_logged) = (redefined(&batch.events, &schemas), true);
            }
        }
        for (producer, batch) in &self.batches {
            checker.acknowledged(producer.clone(), &batch.events, batch.fate.unwrap_or(Fate::MayBeLost));
        }
    }

    /// Takes all that a peer shows at one moment, so the same result may come again.
    pub fn note_tentative(&mut self, peer: usize, rows: Vec<ResultRow>) {
        let mut counts = BTreeMap::<_, usize>::new();
        rows.into_iter().for_each(|row| *counts.entry((peer, row)).or_default() += 1);
        for (key, count) in counts {
            let known = self.tentative.entry(key).or_default();
            *known = count.max(*known);
        }
    }

    pub fn note_step(&mut self, now: Timestamp, text: &str) {
        self.steps.push((now, text.into()));
    }

    pub fn is_look_due(&self, now: Timestamp) -> bool {
        self.looks.last().is_none_or(|(last, _)| now - last >= LOOK_INTERVAL_MS)
    }

    pub fn note_peers(&mut self, now: Timestamp, peers: Vec<PeerView>) {
        self.looks.push((now, peers));
    }

    /// The account as text, once the whole log has been noted. With a path, it is also written there as a page.
    pub fn report(&self, verdict: &str, page_path: Option<&Path>) -> anyhow::Result<String> {
        let account = Account::of(self)?;
        if let Some(path) = page_path {
            std::fs::write(path, page::render(self, &account, verdict))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(account.to_string())
    }
}

/// A later definition replaces an earlier one.
fn add_streams(streams: &mut Vec<Arc<Schema>>, app: &App) {
    streams.retain(|known| app.streams().iter().all(|new| new.stream != known.stream));
    streams.extend(app.streams().iter().cloned());
}

/// The events under these definitions, for the streams that have one among them.
pub fn redefined(events: &Events, schemas: &[Arc<Schema>]) -> Events {
    events.pick_batches(|batch| {
        let schema = schemas.iter().find(|schema| schema.stream == batch.schema().stream);
        Some(schema.map_or_else(|| batch.clone(), |schema| batch.by_name(schema)))
    })
}
