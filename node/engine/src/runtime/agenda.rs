//! Takes one graph through a step.
//!
//! Four things are due, and are merged in the order of the events: rows that its filters have let through, rows with a
//! key that its state waits for, results of its shared queries, and timers. A *cursor* walks the rows of one key for
//! one watch, and every entry of the graph's in a table of waits has one for as long as such rows are left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dunlin_plan::Datum;
use dunlin_protocol::UnitId;

use super::task::{Inlet, Target, inlet_of};
use super::watches::Watches;
use crate::eval::Env;
use crate::eval::Meter;
use crate::graph::{Exit, Run};
use crate::index::{Index, View, kernel};
use crate::packed::Packed;
use crate::rows::{OrderedMap, set};
use crate::shared::mailbox::Message;
use crate::slice::Slice;

/// After so many rows of one step, a watch's filter is scanned for all.
const TESTS_PER_SCAN: usize = 48;

/// A row for a target. Hits sort in the order in which the graph must see them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hit(u64);

impl Hit {
    #[inline]
    pub fn new(position: usize, target: u32, row: usize) -> Self {
        Self((position as u64) << 48 | u64::from(target) << 16 | row as u64)
    }

    fn position(self) -> usize {
        (self.0 >> 48) as usize
    }

    fn target(self) -> u32 {
        (self.0 >> 16) as u32
    }

    pub fn row(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// A stream that has rows in the slice.
pub(super) struct IndexedRows<'a> {
    pub index: &'a Index<Target>,
    pub view: View<'a>,
}

/// What all tasks share during a step.
pub(super) struct StepInputs<'a, 'v> {
    pub slice: &'a Slice<'a>,
    pub by_stream: Vec<Option<IndexedRows<'v>>>,
    /// The meter that all the views charge.
    pub meter: &'v Meter,
}

impl<'v> StepInputs<'_, 'v> {
    #[inline]
    pub fn get(&self, stream: u32) -> Option<&IndexedRows<'v>> {
        self.by_stream.get(stream as usize)?.as_ref()
    }
}

struct Cursor {
    inlet: Inlet,
    group: u32,
    key: Datum,
    word: u64,
    /// The places in its group that it has yet to look at.
    places: std::ops::Range<usize>,
}

/// How often a watch's filter has been tested in this step, and its mask once that is often.
#[derive(Default)]
struct Tested(usize, Vec<u64>);

/// Memory that each graph reuses during its step.
#[derive(Default)]
pub(super) struct AgendaScratch {
    cursors: Vec<Cursor>,
    /// Each cursor's next row.
    next: BinaryHeap<Reverse<(Hit, u32)>>,
    /// By stream and listener.
    tested: OrderedMap<(u32, u32), Tested>,
    targets: Vec<u32>,
    cells: Vec<Datum>,
    derived: Vec<Datum>,
}

pub(super) struct Agenda<'a, 'v> {
    pub run: Run<'a>,
    pub inputs: &'a StepInputs<'a, 'v>,
    pub inlets: &'a [Inlet],
    /// By channel.
    pub streams: &'a [u32],
    pub watches: &'a mut Watches,
    pub agenda_scratch: &'a mut AgendaScratch,
    /// In order.
    pub hits: &'a [Hit],
    /// How many rows and messages it has handed over.
    pub handed: u64,
}

impl Agenda<'_, '_> {
    /// `found` are the waits whose keys may be among the events. The timers' messages come first, and all are in order.
    pub fn work_through(&mut self, found: &mut Vec<(u32, Datum)>, messages: &[Message]) {
        self.agenda_scratch.cursors.clear();
        self.agenda_scratch.next.clear();
        self.agenda_scratch.tested.clear();
        for (subscription, key) in found.drain(..) {
            let Some(&inlet) = inlet_of(self.inlets, subscription) else { continue };
            // A wait that is over would otherwise wake the graph in every step, as long as its filter lets nothing through.
            if !self.open(inlet, key.clone(), 0) {
                self.is_wanted(inlet, &key, 0);
            }
        }
        let (mut of_timers, mut of_events) =
            messages.split_at(messages.partition_point(Message::is_of_timer));
        let plan = self.run.plan;
        let hit_of = |Message { query, firing, .. }: &Message| {
            Hit::new(firing.position, plan.queries[*query as usize].targets[usize::from(firing.slot)], 0)
        };
        self.handed += messages.len() as u64;
        loop {
            if !self.run.stack.waits.is_empty() {
                self.take_waits();
            }
            let (of_row, of_message) = (self.peek(), of_events.first().map(hit_of));
            let next = earlier(of_row, of_message);
            let is_new_event = next.is_none_or(|hit| hit.position() >= self.run.moment.seen);
            if is_new_event && self.run.fire_next(next.map(Hit::position), &mut of_timers) {
                continue;
            }
            let Some(hit) = next else { return };
            if next == of_row {
                self.hand_over(hit);
            } else {
                let together;
                (together, of_events) = of_events.split_at(of_events[0].run_in(of_events));
                self.run.begin_event(hit.position(), hit.target());
                self.run.take_messages(together);
            }
        }
    }

    #[inline]
    fn peek(&self) -> Option<Hit> {
        earlier(self.hits.first().copied(), self.agenda_scratch.next.peek().map(|next| next.0.0))
    }

    /// Takes `hit` off the agenda, for all who have put it there. Returns whether any still wants it.
    #[inline]
    fn pop(&mut self, hit: Hit) -> bool {
        let mut is_wanted = false;
        while let [first, rest @ ..] = self.hits
            && *first == hit
        {
            (self.hits, is_wanted) = (rest, true);
        }
        while let Some(&Reverse((next, cursor))) = self.agenda_scratch.next.peek()
            && next == hit
        {
            self.agenda_scratch.next.pop();
            let Cursor { inlet, ref key, .. } = self.agenda_scratch.cursors[cursor as usize];
            if is_wanted || self.is_wanted(inlet, &key.clone(), hit.position()) {
                is_wanted = true;
                self.advance(cursor);
            }
        }
        is_wanted
    }

    /// Takes the wait out of its table if it is over.
    #[inline]
    fn is_wanted(&mut self, inlet: Inlet, key: &Datum, position: usize) -> bool {
        let run = &self.run;
        let env = Env::bare(run.timeline.at(position), run.meter).with_constants(run.constants);
        let is_wanted = run.graph.waits_for(run.plan, inlet.subscription, key, &env);
        if let Some(group) = inlet.watch.filter(|_| !is_wanted) {
            self.watches[group].table.retain_under(key, |watcher| watcher != inlet.listener);
        }
        is_wanted
    }

    #[inline]
    fn hand_over(&mut self, hit: Hit) {
        let (plan, position) = (self.run.plan, hit.position());
        let own = &plan.targets[hit.target() as usize];
        self.agenda_scratch.targets.clear();
        let mut next = Some(hit);
        while let Some(hit) = next {
            if self.pop(hit) {
                self.agenda_scratch.targets.push(hit.target());
            }
            let is_together = |other: &Hit| {
                let target = &plan.targets[other.target() as usize];
                (other.position(), target.channel, target.reader) == (position, own.channel, own.reader)
            };
            next = if own.is_separate { None } else { self.peek().filter(is_together) };
        }
        let is_own = |id, &origin: &UnitId| origin == id || self.run.labels.descends_from(origin);
        let is_own_result = matches!((&self.run.exit, self.inputs.slice.origins.get(position)), (&Exit::Unit(id, _), Some(origin)) if is_own(id, origin));
        let AgendaScratch { targets, cells, derived, .. } = &mut *self.agenda_scratch;
        let (Some(&first), Some(input), false) =
            (targets.first(), self.inputs.get(self.streams[own.channel as usize]), is_own_result)
        else {
            return;
        };
        self.handed += 1;
        self.run.begin_event(position, first);
        input.view.part.load(hit.row(), &own.loads, cells);
        let Some(columns) = plan.routes.get(own.channel).and_then(|route| route.row.as_ref()) else {
            return self.run.event(targets, cells);
        };
        let env = Env::bare(0, self.run.meter).with_constants(self.run.constants);
        derived.resize(columns.len() + 1, Datum::Null);
        own.derives
            .iter()
            .map(|&it| usize::from(it))
            .for_each(|it| set(&mut derived[it], env.value(&columns[it], cells)));
        set(&mut derived[columns.len()], Datum::Long(input.view.part.ts[hit.row()]));
        self.run.event(targets, derived);
    }

    /// Files what the last event or timer has made the graph wait for.
    fn take_waits(&mut self) {
        let (position, last_target) = (self.run.moment.position, self.run.moment.target);
        while let Some((subscription, key)) = self.run.stack.waits.pop() {
            if let Some(&inlet @ Inlet { watch: Some(group), .. }) = inlet_of(self.inlets, subscription)
                && self.watches.activate(group).table.add(&key, inlet.listener)
            {
                self.open(inlet, key, position + usize::from(last_target >= Some(inlet.target)));
            }
        }
    }

    /// Starts a cursor at a position. Returns false if it finds no row.
    #[inline]
    fn open(&mut self, inlet: Inlet, key: Datum, position: usize) -> bool {
        let (Some(group), Some(IndexedRows { view, .. })) = (inlet.watch, self.inputs.get(inlet.stream))
        else {
            return false;
        };
        if self.watches[group].rows.is_empty() {
            return false;
        }
        let word = Packed::of(&key).word;
        let places = self.watches[group].places(view, word, view.part.rows_before(position));
        self.agenda_scratch.cursors.push(Cursor { inlet, group, key, word, places });
        let has_row = self.advance(self.agenda_scratch.cursors.len() as u32 - 1);
        if !has_row {
            self.agenda_scratch.cursors.pop();
        }
        has_row
    }

    /// Puts a cursor's next row on the agenda. Returns false if it has none.
    #[inline]
    fn advance(&mut self, number: u32) -> bool {
        let AgendaScratch { cursors, next, tested, .. } = &mut *self.agenda_scratch;
        let Cursor { inlet, group, word, places, .. } = &mut cursors[number as usize];
        let (group, Some(IndexedRows { index, view })) =
            (&self.watches[*group], self.inputs.get(inlet.stream))
        else {
            return false;
        };
        while let Some(place) = places.find(|&place| group.words[place] == *word) {
            let row = usize::from(group.rows[place]);
            if !inlet.takes_all {
                let (test, Tested(count, mask)) = (
                    &index.listeners[inlet.listener as usize].test,
                    tested.entry((inlet.stream, inlet.listener)).or_default(),
                );
                *count += 1;
                if *count == TESTS_PER_SCAN {
                    view.scan(test, mask);
                }
                if *count >= TESTS_PER_SCAN {
                    let Some(passing) = kernel::next_row(mask, row) else { return false };
                    if passing != row {
                        places.start +=
                            group.rows[places.clone()].partition_point(|&row| usize::from(row) < passing);
                        continue;
                    }
                } else if !view.passes(test, row) {
                    continue;
                }
            }
            next.push(Reverse((Hit::new(view.part.position(row), inlet.target, row), number)));
            return true;
        }
        false
    }
}

#[inline]
fn earlier(one: Option<Hit>, other: Option<Hit>) -> Option<Hit> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
