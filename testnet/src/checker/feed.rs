//! Checks one feed: each batch is in it once, and each result is the one that a replay gives.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{anyhow, bail, ensure};
use dunlin::replay::Replay;
use dunlin_cluster::log::{Body, Control, Load, LoadCause, Producer, Record, Results, row_hashes};
use dunlin_protocol::{Events, FeedId, Offset, Timestamp, UnitId, hash};

use super::{Fate, Summary};

/// The only causes for which the promises allow a query's state to be given up.
const EXCUSES: [&str; 3] = ["filled the disk", "trimmed while it was being started", "the log filled up"];
/// How the limit on state fails a unit, and a part that waits for another.
const OVER_LIMIT: [&str; 2] = ["its state has grown", "bytes of events waited"];

#[derive(Default)]
pub(super) struct FeedChecker {
    id: FeedId,
    replay: Replay,
    pub end: Offset,
    stamp: Option<Timestamp>,
    last_barrier: Option<Offset>,
    /// Each batch's hash, as its client sent it and as the log has it.
    sent: BTreeMap<Producer, (u64, Fate)>,
    logged: BTreeMap<Producer, (u64, Offset)>,
    /// For each unit, the results that the log has yet to show: their hashes, and the offsets of their causes.
    missing: BTreeMap<UnitId, VecDeque<(u64, Offset)>>,
    /// Nothing is due from these before they are resumed.
    paused: BTreeSet<UnitId>,
    stopped: BTreeSet<UnitId>,
    /// The parts that fail with each part.
    parts: BTreeMap<UnitId, Vec<UnitId>>,
    /// The units that each heir waits for.
    donors: BTreeMap<UnitId, Vec<UnitId>>,
    /// They have ended before their last result: paused ones that were stopped, and those that were given up.
    excused: BTreeSet<UnitId>,
    /// They end early if their heirs do.
    warmers: BTreeSet<UnitId>,
    /// Those of the paused ones that an edit does not set going.
    failed: BTreeSet<UnitId>,
    history: Option<Vec<Record>>,
    summary: Summary,
    /// The hashes of the results for each other feed, with their offsets here, and of those from each.
    pub exports: BTreeMap<FeedId, Vec<(u64, Offset)>>,
    pub imports: BTreeMap<FeedId, Vec<u64>>,
    /// Whether the nodes have so low a limit on state that a sound query may fail.
    allows_failures: bool,
    pub violation: Option<anyhow::Error>,
}

fn hash_of(events: &Events) -> u64 {
    row_hashes(events).into_iter().fold(0, hash::mix)
}

impl FeedChecker {
    pub fn new(id: FeedId, keeps_history: bool, allows_failures: bool) -> Self {
        Self { id, allows_failures, history: keeps_history.then(Vec::new), ..Self::default() }
    }

    pub fn offset_of(&self, producer: &Producer) -> Option<Offset> {
        self.logged.get(producer).map(|&(_, offset)| offset)
    }

    pub fn acknowledged(&mut self, producer: Producer, events: &Events, fate: Fate) {
        let (_, known) = self.sent.entry(producer).or_insert_with(|| (hash_of(events), fate));
        if *known != Fate::Committed {
            *known = fate;
        }
    }

    pub fn record(&mut self, record: &Record) {
        if self.violation.is_none() {
            self.violation =
                self.check(record).err().map(|error| anyhow!("at offset {}: {error}", record.offset));
        }
        self.end = record.end();
    }

    fn check(&mut self, record: &Record) -> anyhow::Result<()> {
        ensure!(record.offset == self.end, "the record before it ended at {}", self.end);
        ensure!(self.stamp.replace(record.stamp) <= Some(record.stamp), "time runs backwards");
        let hash = record.events().map_or(0, hash_of);
        self.summary.digest =
            [record.offset, record.stamp as u64, hash].into_iter().fold(self.summary.digest, hash::mix);
        let mut expect = |cause: &Record, caused: Vec<Results>| {
            for (unit, hash) in
                caused.iter().flat_map(|results| results.units().zip(row_hashes(&results.events)))
            {
                self.missing.entry(unit).or_default().push_back((hash, cause.offset));
            }
            Ok::<(), String>(())
        };
        self.replay.push(record).and_then(|caused| expect(record, caused)).map_err(anyhow::Error::msg)?;
        self.replay
            .backfill(record, self.history.iter().flatten().map(Ok), expect)
            .map_err(anyhow::Error::msg)?;
        self.history.iter_mut().for_each(|history| history.push(record.clone()));
        match &record.body {
            Body::Input(input) => {
                self.summary.events += input.events.len() as u64;
                if let Some((_, first)) = self.logged.insert(input.producer.clone(), (hash, record.offset)) {
                    bail!("{:?} is in the log twice; the first time at {first}", input.producer);
                }
            }
            Body::Results(results) => {
                self.check_results(results)?;
                let events = &results.events;
                for ((batch, _), hash) in events.rows().zip(row_hashes(events)) {
                    let home = events.batches()[batch].schema().feed();
                    if home != self.id {
                        self.exports.entry(home).or_default().push((hash, record.offset));
                    }
                }
            }
            Body::Relayed(relayed) => {
                self.imports.entry(relayed.from).or_default().extend(row_hashes(&relayed.results.events))
            }
            Body::Barrier => self.last_barrier = Some(record.offset),
            Body::Control(_)
                if let Some(Load { rows, cause: LoadCause::Request(producer), .. }) = record.load() =>
            {
                let earlier = self
                    .logged
                    .insert(producer.clone(), (hash_of(&rows.batch().clone().into()), record.offset));
                ensure!(earlier.is_none(), "the load of {producer:?} is in the log twice");
            }
            Body::Control(control) => self.check_control(control)?,
            Body::Tick
            | Body::Checkpoint(_)
            | Body::StatePart(_)
            | Body::Progress { .. }
            | Body::Semantics { .. }
            | Body::Delivered { .. } => {}
        }
        Ok(())
    }

    fn check_results(&mut self, results: &Results) -> anyhow::Result<()> {
        for (&source, hash) in results.event_sources.iter().zip(row_hashes(&results.events)) {
            let source = &results.sources[source as usize];
            let name = || format!("{}/{} (unit {})", source.app, source.query, source.unit.0);
            match self.missing.get_mut(&source.unit).and_then(VecDeque::pop_front) {
                Some((expected, _)) if expected == hash => self.summary.results += 1,
                Some((_, cause)) => {
                    bail!("a result of {} is not the one that the replay gives for offset {cause}", name())
                }
                None => bail!("{} has a result that the replay does not give", name()),
            }
        }
        Ok(())
    }

    fn check_control(&mut self, control: &Control) -> anyhow::Result<()> {
        match control {
            Control::Finished(units) => {
                for unit in units {
                    self.stopped.remove(unit);
                    self.donors.remove(unit);
                    let missing = self.missing.remove(unit).map_or(0, |it| it.len());
                    ensure!(missing == 0, "unit {} has finished with {missing} results missing", unit.0);
                }
            }
            Control::GaveUp { unit, reason } if EXCUSES.iter().any(|excuse| reason.contains(excuse)) => {
                self.excused.extend(self.parts.remove(unit).into_iter().flatten().chain([*unit]));
            }
            // Its replay goes on, and so shows any state that the unit has lost when it is resumed.
            Control::Failed { unit, cause }
                if self.allows_failures && OVER_LIMIT.iter().any(|it| cause.contains(it)) =>
            {
                let parts: Vec<_> =
                    self.parts.get(unit).into_iter().flatten().chain([unit]).copied().collect();
                self.failed.extend(&parts);
                self.paused.extend(parts);
            }
            Control::GaveUp { unit, reason } | Control::Failed { unit, cause: reason } => {
                bail!("unit {} has failed: {reason}", unit.0)
            }
            Control::Pause { units, paused: true } => {
                self.paused.extend(units.iter().filter(|unit| !self.stopped.contains(unit)));
            }
            Control::Pause { units, paused: false } => {
                let resumed = units.iter().copied().filter(|unit| !self.stopped.contains(unit));
                let resumed: Vec<_> = resumed.flat_map(|unit| self.with_donors(unit)).collect();
                self.paused.retain(|unit| !resumed.contains(unit));
                self.failed.retain(|unit| !resumed.contains(unit));
            }
            Control::Change(change) => {
                let ids = (change.first_unit.0..)
                    .map(UnitId)
                    .zip(&change.starts)
                    .filter(|(_, it)| it.part.is_some());
                self.parts.extend(ids.map(|(id, spec)| (id, spec.kin(id).collect())));
                let succession = change.additions.succession.as_ref();
                for unit in &change.stops {
                    // A unit that is stopped while it is paused has nothing more to give, unless it has heirs.
                    if self.paused.contains(unit) && succession.is_none_or(|it| !it.donors.contains(unit)) {
                        self.excused.insert(*unit);
                    } else if !self.with_donors(*unit).iter().any(|it| self.failed.contains(it)) {
                        self.paused.remove(unit);
                    }
                    self.stopped.insert(*unit);
                }
                self.warmers.extend(change.started().filter(|&(.., is_warmer)| is_warmer).map(|(id, ..)| id));
                let lineages = succession.into_iter().flat_map(|it| &it.lineages);
                self.donors.extend(lineages.map(|(heir, lineage)| (*heir, lineage.donors().collect())));
            }
            Control::Inherited(heirs) => heirs.iter().for_each(|heir| _ = self.donors.remove(heir)),
            Control::Refused { .. }
            | Control::Forgot(_)
            | Control::Opened(_)
            | Control::Terms(_)
            | Control::Load(_)
            | Control::Protocol(_) => {}
        }
        Ok(())
    }

    /// The unit and its other parts, and all that they wait for, directly or not.
    fn with_donors(&self, unit: UnitId) -> BTreeSet<UnitId> {
        let (mut all, mut open) = (BTreeSet::new(), vec![unit]);
        while let Some(unit) = open.pop() {
            if all.insert(unit) {
                open.extend(self.donors.get(&unit).into_iter().chain(self.parts.get(&unit)).flatten());
            }
        }
        all
    }

    /// Timers go on firing, so what was caused after the last barrier may still be on its way.
    pub fn is_due(&self, cause: Offset) -> bool {
        self.last_barrier.is_none_or(|barrier| cause <= barrier)
    }

    pub fn verdict(&self) -> anyhow::Result<Summary> {
        if let Some(violation) = &self.violation {
            bail!("{violation}");
        }
        let mut summary = self.summary.clone();
        for (producer, &(sent, fate)) in &self.sent {
            match self.logged.get(producer) {
                Some(&(logged, offset)) => {
                    ensure!(logged == sent, "{producer:?} at offset {offset} is not what was sent")
                }
                None => ensure!(
                    fate == Fate::MayBeLost,
                    "{producer:?} was acknowledged as {fate:?}, and is not in the log"
                ),
            }
            summary.spooled_batches += u64::from(fate == Fate::Spooled);
        }
        let is_held_up = |unit: &UnitId| self.paused.contains(unit) || self.excused.contains(unit);
        let must_give =
            |unit: &UnitId| !self.warmers.contains(unit) && !self.with_donors(*unit).iter().any(is_held_up);
        for (unit, missing) in self.missing.iter().filter(|(unit, _)| must_give(unit)) {
            if let Some((_, cause)) = missing.front().filter(|(_, cause)| self.is_due(*cause)) {
                bail!("unit {} lacks {} results, from that of offset {cause} on", unit.0, missing.len());
            }
        }
        Ok(summary)
    }
}
