//! A unit: takes each chunk to its readers, depth first, and fires the timers in between.

use std::rc::Rc;
use std::sync::Arc;

use dunlin_plan::{Clock, Datum, Emit, Reader, RelationKind, Trigger, Unit};
use dunlin_protocol::{Schema, Timestamp};
use dunlin_query::UnitPlan;

use super::expr::World;
use super::query::Running;
use super::window::{self, Contents};
use super::{Row, Signal, clock, stamped, table, time_of};

/// One result of a unit.
#[derive(Clone, Debug)]
pub struct Emitted {
    pub stream: Arc<Schema>,
    pub ts: Timestamp,
    pub values: Vec<Datum>,
    /// The deadline and the query, if a timer of one of a partition's keys has led to it. The language does not
    /// say in which order the keys take their turns.
    pub keyed_timer: Option<(Timestamp, usize)>,
}

pub struct Reference {
    unit: Rc<Unit>,
    /// `None` until the unit has started.
    now: Option<Timestamp>,
    instances: Vec<Instance>,
    /// By partition: its keys in the order of their coming, each with the time of its latest row.
    keys: Vec<Vec<(Datum, Timestamp)>>,
    /// By channel.
    named_windows: Vec<Option<Box<dyn Contents>>>,
    stored: Vec<Vec<Row>>,
    /// In the order in which they were set.
    timers: Vec<(Timestamp, Timer)>,
    firing: Option<Timer>,
    emitted: Vec<Emitted>,
}

/// A query, under a key of its partition or else under null.
struct Instance {
    query: usize,
    key: Datum,
    running: Running,
}

#[derive(Clone, PartialEq)]
enum Timer {
    Window(usize),
    Query(usize, Datum),
    Purge(usize),
    Trigger(usize),
    /// An event on a channel, which `lateness` has held back.
    Event(usize, Row),
}

impl Timer {
    /// Timers of one millisecond fire in this order.
    fn rank(&self) -> (u8, usize) {
        match *self {
            Timer::Window(channel) => (0, channel),
            Timer::Query(query, _) => (1, query),
            Timer::Purge(partition) => (2, partition),
            Timer::Trigger(channel) => (3, channel),
            Timer::Event(..) => (4, 0),
        }
    }
}

impl Reference {
    /// It starts when its clock first shows a time.
    pub fn new(plan: &UnitPlan) -> Self {
        assert!(super::covers(plan));
        let unit = Rc::new(plan.shape.bound(&plan.constants));
        let named_windows = unit.channels.iter().map(|channel| match &channel.relation.kind {
            RelationKind::Window(plan, _) => window::open(plan),
            _ => None,
        });
        let (keys, stored) = (vec![Vec::new(); unit.partitions.len()], vec![Vec::new(); unit.channels.len()]);
        let (now, instances, timers, firing, emitted) = Default::default();
        Self {
            named_windows: named_windows.collect(),
            unit,
            now,
            instances,
            keys,
            stored,
            timers,
            firing,
            emitted,
        }
    }

    /// Takes an event of any stream, whether the unit reads that or not.
    pub fn event(&mut self, stream: &Schema, ts: Timestamp, values: &[Datum], arrival: Timestamp) {
        let (unit, row) = (self.unit.clone(), [values, &[Datum::Long(ts)]].concat());
        self.move_clock(clock::at_event(&unit.clock, self.now, (stream, ts), arrival));
        match unit.channels.iter().position(|it| it.is_external() && *it.relation.schema == *stream) {
            Some(channel) if clock::holds_back(&unit.clock, self.now(), ts) => {
                self.timers.push((ts, Timer::Event(channel, row)));
            }
            Some(channel) => self.deliver(channel, &Datum::Null, &[Signal::Current(row)]),
            None => {}
        }
        self.move_clock(self.now);
    }

    /// Moves the time of arrival.
    pub fn advance(&mut self, arrival: Timestamp) {
        self.move_clock((!matches!(self.unit.clock, Clock::Playback(_))).then_some(arrival));
    }

    /// Moves the clock, in playback too.
    pub fn advance_all(&mut self, ts: Timestamp) {
        self.move_clock(Some(ts - self.unit.clock.lateness().unwrap_or(0)));
    }

    pub fn take_results(&mut self) -> Vec<Emitted> {
        std::mem::take(&mut self.emitted)
    }

    fn now(&self) -> Timestamp {
        self.now.expect("the unit has started")
    }

    fn world(&self) -> World<'_> {
        World { now: self.now(), stored: &self.stored, is_before_timers: false }
    }

    fn move_clock(&mut self, to: Option<Timestamp>) {
        let Some(to) = to.map(|to| self.now.map_or(to, |now| now.max(to))) else { return };
        if self.now.is_none() {
            self.start(to);
        }
        loop {
            let due = self.timers.iter().enumerate().filter(|(_, (deadline, _))| *deadline <= to);
            let Some((at, _)) = due.min_by_key(|(_, (deadline, timer))| (*deadline, timer.rank())) else {
                break;
            };
            let (deadline, timer) = self.timers.remove(at);
            (self.now, self.firing) = (Some(deadline), Some(timer.clone()));
            self.fire(timer);
        }
        (self.now, self.firing) = (Some(to), None);
    }

    fn start(&mut self, now: Timestamp) {
        let unit = self.unit.clone();
        self.now = Some(now);
        let outside = (0..unit.queries.len()).filter(|&query| unit.queries[query].partition.is_none());
        outside.for_each(|query| self.open(query, &Datum::Null));
        for (at, partition) in unit.partitions.iter().enumerate() {
            self.set(partition.purge.map(|purge| now + purge.interval), Timer::Purge(at));
        }
        for (at, channel) in unit.channels.iter().enumerate().filter(|(_, channel)| !channel.is_inside) {
            if let RelationKind::Trigger(trigger) = &channel.relation.kind {
                let is_at_start = matches!(trigger, Trigger::Start);
                self.set(if is_at_start { Some(now) } else { next_firing(trigger, now) }, Timer::Trigger(at));
            }
        }
    }

    fn open(&mut self, query: usize, key: &Datum) {
        let running = Running::new(&self.unit.queries[query], self.now());
        self.set(running.deadline(), Timer::Query(query, key.clone()));
        self.instances.push(Instance { query, key: key.clone(), running });
    }

    /// Makes sure that the timer fires no later than `deadline`.
    fn set(&mut self, deadline: Option<Timestamp>, timer: Timer) {
        let Some(deadline) = deadline else { return };
        self.timers.retain(|(earlier, own)| *own != timer || *earlier <= deadline);
        if self.timers.iter().all(|(_, own)| *own != timer) {
            self.timers.push((deadline, timer));
        }
    }

    fn fire(&mut self, timer: Timer) {
        let (unit, now) = (self.unit.clone(), self.now());
        match timer {
            Timer::Window(channel) => {
                let signals = window::fire(&mut self.named_windows[channel], now);
                self.publish(channel, signals);
            }
            Timer::Query(query, key) => self.run(query, &key, None),
            Timer::Purge(at) => {
                let (purge, queries) = (unit.partitions[at].purge.unwrap(), &unit.partitions[at].queries);
                for (idle, _) in self.keys[at].extract_if(.., |(_, latest)| *latest < now - purge.idle) {
                    let is_of_key =
                        |query: usize, key: &Datum| queries.contains(&(query as u32)) && *key == idle;
                    self.instances.retain(|it| !is_of_key(it.query, &it.key));
                    self.timers
                        .retain(|(_, it)| !matches!(it, Timer::Query(query, key) if is_of_key(*query, key)));
                }
                self.set(Some(now + purge.interval), timer);
            }
            Timer::Trigger(channel) => {
                if let RelationKind::Trigger(trigger) = &unit.channels[channel].relation.kind {
                    self.set(next_firing(trigger, now), timer);
                }
                self.deliver(channel, &Datum::Null, &[Signal::Current(vec![Datum::Long(now); 2])]);
            }
            Timer::Event(channel, row) => self.deliver(channel, &Datum::Null, &[Signal::Current(row)]),
        }
    }

    /// Takes a chunk to each reader of a channel in turn. `key` is that of the partition which it comes from.
    fn deliver(&mut self, channel: usize, key: &Datum, chunk: &[Signal]) {
        let unit = self.unit.clone();
        for &reader in &unit.channels[channel].readers {
            match reader {
                Reader::Query { query, slot } => {
                    let partition = unit.queries[query as usize].partition;
                    partition.into_iter().for_each(|partition| self.see_key(partition as usize, key));
                    self.run(query as usize, partition.map_or(&Datum::Null, |_| key), Some((slot, chunk)));
                }
                Reader::Partition { partition, inner, key } => {
                    let runs = self.runs_by_key(partition as usize, key, chunk);
                    runs.iter().for_each(|(key, run)| self.deliver(inner as usize, key, run));
                }
                Reader::Untimely => unreachable!("it is not covered"),
            }
        }
    }

    /// Cuts a chunk wherever the key changes. Without a key, every key gets all of it.
    fn runs_by_key(&self, partition: usize, key: Option<u16>, chunk: &[Signal]) -> Vec<(Datum, Vec<Signal>)> {
        let known = || self.keys[partition].iter().map(|(key, _)| key.clone());
        let Some(key) = key else { return known().map(|key| (key, chunk.to_vec())).collect() };
        let keys_of = |row: &[Datum]| -> Vec<Datum> {
            let cases = self.unit.partitions[partition].keys[usize::from(key)].iter();
            let keys = cases.map(|(expr, label)| match (self.world().value(expr, row), label) {
                (test, Some(label)) if test.is_true() => label.clone(),
                (_, Some(_)) => Datum::Null,
                (value, None) => value,
            });
            keys.filter(|key| !key.is_null()).collect()
        };
        let mut runs: Vec<(Datum, Vec<Signal>)> = Vec::new();
        for signal in chunk {
            let keys = match signal {
                Signal::Current(row) => keys_of(row),
                Signal::Delayed(row, ts) | Signal::Expired(row, ts) => keys_of(&stamped(row, *ts)),
                Signal::Reset | Signal::End => known().collect(),
            };
            for key in keys {
                match runs.last_mut().filter(|(last, _)| *last == key) {
                    Some((_, run)) => run.push(signal.clone()),
                    None => runs.push((key, vec![signal.clone()])),
                }
            }
        }
        runs
    }

    /// A new key starts all the partition's queries.
    fn see_key(&mut self, partition: usize, key: &Datum) {
        let now = self.now();
        if let Some((_, latest)) = self.keys[partition].iter_mut().find(|(own, _)| own == key) {
            *latest = now;
        } else {
            self.keys[partition].push((key.clone(), now));
            self.unit.partitions[partition].queries.clone().for_each(|query| self.open(query as usize, key));
        }
    }

    /// Runs a query on a chunk in one of its slots, or else on its timer, and follows up the results.
    fn run(&mut self, at: usize, key: &Datum, input: Option<(u16, &[Signal])>) {
        let (unit, now) = (self.unit.clone(), self.now());
        let is_before_timers = self.firing.as_ref().is_some_and(|timer| timer.rank() <= (1, at));
        let (query, world) = (&unit.queries[at], World { now, stored: &self.stored, is_before_timers });
        let running =
            &mut self.instances.iter_mut().find(|it| it.query == at && it.key == *key).unwrap().running;
        let chunks = match input {
            Some((slot, chunk)) => running.receive(query, slot, chunk, world),
            None => running.fire(query, world),
        };
        let deadline = running.deadline();
        self.set(deadline, Timer::Query(at, key.clone()));
        let keyed_timer = match &self.firing {
            Some(Timer::Query(query, key)) if !key.is_null() => Some((now, *query)),
            _ => None,
        };
        for chunk in chunks.into_iter().filter(|chunk| !chunk.is_empty()) {
            for (stream, row) in query.output().into_iter().cycle().zip(&chunk) {
                let (stream, values) = (stream.clone(), row[..row.len() - 1].to_vec());
                self.emitted.push(Emitted { stream, ts: time_of(row), values, keyed_timer });
            }
            let Some(channel) = query.channel.map(|channel| channel as usize) else { continue };
            match &query.target.kind {
                RelationKind::Table { primary_key } => chunk.iter().for_each(|row| {
                    let rows =
                        table::changed(&self.stored[channel], primary_key, &query.action, row, self.world());
                    self.stored[channel] = rows;
                }),
                RelationKind::Window(..) => self.insert_into_window(channel, chunk),
                _ => self.deliver(channel, key, &chunk.into_iter().map(Signal::Current).collect::<Vec<_>>()),
            }
        }
    }

    fn insert_into_window(&mut self, channel: usize, chunk: Vec<Row>) {
        let world = World { now: self.now(), stored: &self.stored, is_before_timers: false };
        let (window, mut signals) = (self.named_windows[channel].as_mut().unwrap(), Vec::new());
        chunk.into_iter().for_each(|row| window.insert(row, world, &mut signals));
        window.end_chunk(world.now, &mut signals);
        self.publish(channel, signals);
    }

    /// Follows a change to a named window.
    fn publish(&mut self, channel: usize, mut signals: Vec<Signal>) {
        let (unit, window) = (self.unit.clone(), self.named_windows[channel].as_ref().unwrap());
        let RelationKind::Window(_, emit) = unit.channels[channel].relation.kind else { unreachable!() };
        self.stored[channel] = window.rows();
        self.set(window.deadline(), Timer::Window(channel));
        signals.retain(|signal| match signal {
            Signal::Current(_) | Signal::Delayed(..) => emit != Emit::Expired,
            Signal::Expired(..) => emit != Emit::Current,
            Signal::Reset => emit == Emit::All,
            Signal::End => true,
        });
        for chunk in signals.split(|signal| matches!(signal, Signal::End)).filter(|chunk| !chunk.is_empty()) {
            self.deliver(channel, &Datum::Null, chunk);
        }
    }
}

fn next_firing(trigger: &Trigger, now: Timestamp) -> Option<Timestamp> {
    match trigger {
        Trigger::Start => None,
        Trigger::Every(period) => Some(now + period),
        Trigger::Cron(schedule) => schedule.next_after(now),
    }
}
