//! Runs all the [keyed patterns](crate::physical::keyed) of an engine together, one event at a time.
//!
//! The parts of later steps that have the same stream, filter and key form a *keyed input*, which has one listener. A
//! match is filed under each keyed input and key that it waits for, in one table for all rules. So an event costs one
//! lookup for each keyed input that it passes, and then only the matches that wait for its key. Entries are not taken
//! out when their match moves on or ends. They carry its number, which is new at each step, and are dropped when they
//! are next seen.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::Timestamp;
use slab::Slab;
use smallvec::SmallVec;

use super::filing::{Entry, Filing};
use super::keyed::KeyedPattern;
use super::mailbox::Firing;
use crate::config::reason_of;
use crate::eval::{Env, Meter, Scope};
use crate::index::View;
use crate::index::kernel::{prefetch, prefetch_entry};
use crate::interner::Interner;
use crate::operator::pattern::{Outcome, Precedence, expiry};
use crate::packed::Packed;
use crate::rows::{NEVER, Row, time_of};

/// The stream, the filter and the key.
pub(crate) type KeyedInputKey = (u32, Option<Expr>, Expr);

#[derive(Default)]
pub(crate) struct Matcher {
    pub patterns: Slab<KeyedPattern>,
    /// The keyed inputs in use, each with its listener.
    pub keyed_inputs: Interner<KeyedInputKey, u32>,
    /// By stream: the columns that any pattern reads, and by column, how many do.
    columns: Vec<(Vec<u16>, Vec<u32>)>,
    filing: Filing,
    numbered: u64,
    /// What the indexes have found in this step.
    pub visits: Vec<Visit>,
    /// The patterns that have been offered events in this step.
    touched: Vec<u32>,
    advanced: Vec<Advance>,
    cells: Vec<Datum>,
}

/// A row that may start a match of a pattern, or that has passed the filter of a keyed input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visit {
    pub position: u16,
    pub row: u16,
    pub stream: u32,
    pub is_start: bool,
    pub to: u32,
    /// For a keyed input: the hash of its key, once the step has begun.
    pub hash: u32,
}

/// A pattern that has been offered events in a step.
pub(crate) struct Reached {
    pub task: u32,
    pub offers: u64,
    /// When its old matches are next swept.
    pub deadline: Timestamp,
}

/// A match that the present event has taken past a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Advance {
    pattern: u32,
    precedence: Precedence,
    place: u32,
    input: u16,
}

/// What the matcher needs of the runtime during a step.
pub(crate) trait Host<'v> {
    fn view(&self, stream: u32) -> Option<&View<'v>>;
    fn time(&self, domain: Option<u32>, position: usize) -> Timestamp;
    /// Hands a match that is complete, or else the reason for a failure, to the readers of a pattern's task.
    fn give(&mut self, task: u32, firing: Firing, outcome: Result<&Scope<'_>, &str>);
}

/// The event that is being matched.
struct Event<'a> {
    number: u64,
    position: usize,
    cells: &'a Row,
    meter: &'a Meter,
}

impl Filing {
    /// Gives a match a new number, and files it under all that it waits for.
    #[inline]
    fn file(
        &mut self,
        (id, pattern): (u32, &mut KeyedPattern),
        place: u32,
        numbered: &mut u64,
        meter: &Meter,
    ) {
        let Some(own) = &mut pattern.matches[place as usize] else { return };
        let env = Env::bare(0, meter).with_constants(&pattern.constants);
        *numbered += 1;
        own.partial.number = *numbered;
        for (wait, &keyed_input) in pattern.program.waits.iter().zip(&pattern.keyed_inputs) {
            let word_of = |key: &Datum| (!key.is_null()).then(|| Packed::of(key).word);
            let word = match &wait.value {
                _ if !own.partial.can_use(wait.step, wait.part) => None,
                Some(value) => env.scope(&[&own.partial.registers], 0).with(value, word_of),
                None => word_of(&own.key),
            };
            if let Some(word) = word {
                self.add(Entry {
                    hash: self.hash(keyed_input, word),
                    pattern: id,
                    place,
                    number: *numbered as u32,
                });
            }
        }
    }
}

impl KeyedPattern {
    /// Runs `action`, unless the pattern has failed. A panic or a limit fails it.
    #[inline(always)]
    fn guarded<'v, T>(
        &mut self,
        event: &Event<'_>,
        host: &mut impl Host<'v>,
        action: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        if self.has_failed {
            return None;
        }
        event.meter.take_steps();
        catch_unwind(AssertUnwindSafe(|| action(self)))
            .map_err(|payload| {
                self.has_failed = true;
                host.give(self.task, Firing::at(event.position, NEVER), Err(&reason_of(payload)));
            })
            .ok()
    }

    #[inline]
    fn count_offer(&mut self, event: &Event<'_>, if_first_of_step: impl FnOnce()) {
        if self.offers == 0 {
            if_first_of_step();
        }
        if self.counted_from.0 != event.number {
            self.counted_from = (event.number, self.offers);
        }
        self.offers += 1;
        event.meter.check_work(self.offers - self.counted_from.1);
        event.meter.check_budget(self.offers);
    }

    /// The key of the event's partition. It is null outside any, and `None` if the event belongs to none.
    #[inline]
    fn key_of(&self, input: u16, event: &Event<'_>) -> Option<Datum> {
        let Some(key) = self.program.partition_keys.get(usize::from(input)) else { return Some(Datum::Null) };
        Some(Env::bare(0, event.meter).value(key, event.cells)).filter(|key| !key.is_null())
    }
}

impl Matcher {
    /// Files a pattern's matches, and returns its number. It has the keyed inputs that were acquired for it.
    pub fn insert(
        &mut self,
        mut pattern: KeyedPattern,
        keyed_inputs: SmallVec<[u32; 4]>,
        now: Timestamp,
    ) -> u32 {
        let (id, meter) = (self.patterns.vacant_key() as u32, Meter::unlimited());
        (pattern.keyed_inputs, pattern.counted_from) = (keyed_inputs, (0, 0));
        let mut places = Vec::new();
        for (place, own) in
            (0..).zip(&mut pattern.matches).filter_map(|(place, own)| Some((place, own.as_mut()?)))
        {
            own.offered = 0;
            places.push((own.partial.number, place));
        }
        places.sort_unstable();
        places
            .iter()
            .for_each(|&(_, place)| self.filing.file((id, &mut pattern), place, &mut self.numbered, &meter));
        if !places.is_empty() {
            pattern.set_timer(now);
        }
        self.patterns.insert(pattern) as u32
    }

    /// Also returns its keyed inputs, which are the caller's to release.
    pub fn remove(&mut self, id: u32) -> (KeyedPattern, SmallVec<[u32; 4]>) {
        let mut pattern = self.patterns.remove(id as usize);
        if self.patterns.is_empty() {
            self.filing = Filing::default();
        }
        let keyed_inputs = std::mem::take(&mut pattern.keyed_inputs);
        (pattern, keyed_inputs)
    }

    /// `change` is 1 for a pattern that begins to read these columns, and -1 for one that stops.
    pub fn count_columns(&mut self, stream: u32, columns: &[u16], change: i32) {
        self.columns.resize_with(self.columns.len().max(stream as usize + 1), Default::default);
        let (read, readers) = &mut self.columns[stream as usize];
        for column in columns.iter().map(|&column| usize::from(column)) {
            readers.resize(readers.len().max(column + 1), 0);
            readers[column] = readers[column].wrapping_add_signed(change);
        }
        *read = (0..).zip(&*readers).filter(|(_, count)| **count > 0).map(|(column, _)| column).collect();
    }

    /// Puts the visits of a step in order, and hashes their keys.
    pub fn prepare<'a, 'v: 'a>(&mut self, view_of: impl Fn(u32) -> Option<&'a View<'v>>) {
        let (mut visits, mut cells) = (in_order(&self.visits), std::mem::take(&mut self.cells));
        // One event is visited under each definition of its stream in turn.
        if visits
            .windows(2)
            .any(|pair| pair[0].position == pair[1].position && pair[0].stream != pair[1].stream)
        {
            visits.sort_by_key(|visit| (visit.position, visit.stream));
        }
        self.hash_keys(&mut visits, view_of, &mut cells);
        (self.visits, self.cells) = (visits, cells);
    }

    /// Works through the prepared visits. Returns the patterns that they have reached.
    pub fn run<'v>(&mut self, first_event: u64, meter: &Meter, host: &mut impl Host<'v>) -> Vec<Reached> {
        let (mut visits, mut cells) = (std::mem::take(&mut self.visits), std::mem::take(&mut self.cells));
        let mut is_loaded = false;
        for (at, visit) in visits.iter().enumerate() {
            self.fetch_ahead(&visits[at..]);
            if visit.is_start || self.filing.may_have(visit.hash) {
                let Some(view) = host.view(visit.stream) else { continue };
                if !std::mem::replace(&mut is_loaded, true) {
                    view.part.load(visit.row.into(), &self.columns[visit.stream as usize].0, &mut cells);
                }
            }
            let position = usize::from(visit.position);
            let event = Event { number: first_event + position as u64 + 1, position, cells: &cells, meter };
            match visit.is_start {
                true => self.start(visit.to, &event, host),
                false if is_loaded => self.offer_to_list(visit, &event, host),
                false => {}
            }
            if visits
                .get(at + 1)
                .is_none_or(|next| (next.position, next.stream) != (visit.position, visit.stream))
                && std::mem::take(&mut is_loaded)
            {
                self.go_on(&event, host);
            }
        }
        visits.clear();
        (self.visits, self.cells) = (visits, cells);
        meter.take_steps();
        let offers = |id: u32| {
            let pattern = &mut self.patterns[id as usize];
            Reached {
                task: pattern.task,
                offers: std::mem::take(&mut pattern.offers),
                deadline: pattern.sweep_at,
            }
        };
        self.touched.drain(..).map(offers).collect()
    }

    fn hash_keys<'a, 'v: 'a>(
        &self,
        visits: &mut [Visit],
        view_of: impl Fn(u32) -> Option<&'a View<'v>>,
        cells: &mut Vec<Datum>,
    ) {
        // Packing a whole column pays only if many rows of it are needed.
        let is_dense = visits.last().is_some_and(|last| 8 * visits.len() > last.position.into());
        for visit in visits.iter_mut().filter(|visit| !visit.is_start) {
            let (Some(view), row) = (view_of(visit.stream), usize::from(visit.row)) else { continue };
            let key = match &self.keyed_inputs.key(visit.to).2 {
                Expr::Field(field) if is_dense => view.packed(field.column)[row],
                Expr::Field(field) => view.part.packed_at(field.column, row),
                key => {
                    view.part.load(row, &self.columns[visit.stream as usize].0, cells);
                    Packed::of(&Env::bare(0, view.meter).value(key, cells))
                }
            };
            visit.hash = self.filing.hash(visit.to, key.word);
        }
    }

    /// Has the processor fetch what later visits will need, each level of pointers some visits before the next.
    #[inline]
    fn fetch_ahead(&self, visits: &[Visit]) {
        match (visits.get(12), visits.iter().take(3).find(|visit| visit.is_start)) {
            (Some(later), _) if !later.is_start => self.filing.prefetch(later.hash),
            (Some(later), Some(known)) => {
                prefetch_entry((known.to, &self.patterns[known.to as usize]), later.to)
            }
            _ => {}
        }
        if let Some(later) = visits.get(7).filter(|later| !later.is_start) {
            prefetch(self.filing.peek(later.hash));
        }
        match visits.get(3) {
            Some(later) if later.is_start => self.patterns[later.to as usize].prefetch_vacant(),
            Some(later) => {
                let entries =
                    self.filing.peek(later.hash).iter().filter(|entry| entry.hash == later.hash).take(64);
                entries
                    .filter_map(|it| self.patterns.get(it.pattern as usize)?.matches.get(it.place as usize))
                    .for_each(prefetch);
            }
            None => {}
        }
    }

    fn offer_to_list<'v>(&mut self, visit: &Visit, event: &Event<'_>, host: &mut impl Host<'v>) {
        let Self { patterns, filing, touched, advanced, .. } = self;
        let mut clock = None;
        filing.retain(visit.hash, |Entry { pattern: id, place, number, .. }| {
            let Some(pattern) = patterns.get_mut(id as usize) else { return false };
            // Nearly all patterns have the same one.
            clock.take_if(|(domain, _)| *domain != pattern.domain);
            let now =
                clock.get_or_insert_with(|| (pattern.domain, host.time(pattern.domain, event.position))).1;
            let stays = pattern.guarded(event, host, |pattern| {
                let Some(Some(own)) = pattern.matches.get_mut(place as usize) else { return false };
                if own.partial.number as u32 != number {
                    return false;
                } else if expiry(own.partial.started, pattern.within) <= now {
                    pattern.remove(place);
                    return false;
                }
                let Some(wait) = pattern.keyed_inputs.iter().position(|&keyed_input| keyed_input == visit.to)
                else {
                    return true;
                };
                let (program, env) =
                    (&*pattern.program, Env::bare(now, event.meter).with_constants(&pattern.constants));
                let (input, rest) = (program.waits[wait].input, program.waits[wait].rest.as_ref());
                let is_own = |key: &Expr| env.scope(&[event.cells], 0).with(key, |key| *key == own.key);
                let is_for_it = program.partition_keys.get(usize::from(input)).is_none_or(is_own)
                    && env.passes(rest, event.cells);
                if !is_for_it || std::mem::replace(&mut own.offered, event.number) == event.number {
                    return true;
                }
                let outcome = own.partial.offer(&program.pattern, input, event.cells, &env);
                match outcome {
                    Outcome::Untouched | Outcome::Changed => {}
                    Outcome::Broken | Outcome::TimedOut => pattern.remove(place),
                    Outcome::Advanced(part) => advanced.push(Advance {
                        pattern: id,
                        precedence: own.partial.precedence(part),
                        place,
                        input,
                    }),
                }
                pattern.count_offer(event, || touched.push(id));
                matches!(outcome, Outcome::Untouched | Outcome::Changed)
            });
            stays == Some(true)
        });
    }

    #[inline]
    fn start<'v>(&mut self, id: u32, event: &Event<'_>, host: &mut impl Host<'v>) {
        let pattern = &mut self.patterns[id as usize];
        let now = host.time(pattern.domain, event.position);
        pattern.guarded(event, host, |pattern| {
            pattern.count_offer(event, || self.touched.push(id));
            let input = pattern.program.pattern.steps[0].parts[0].input;
            let Some(key) = pattern.key_of(input, event) else { return };
            let place = pattern.insert(key, event.number, now);
            let Some(own) = &mut pattern.matches[place as usize] else { return };
            let env = Env::bare(now, event.meter).with_constants(&pattern.constants);
            match own.partial.offer(&pattern.program.pattern, input, event.cells, &env) {
                Outcome::Advanced(part) => self.advanced.push(Advance {
                    pattern: id,
                    precedence: own.partial.precedence(part),
                    place,
                    input,
                }),
                _ => pattern.remove(place),
            }
        });
    }

    /// Takes the matches that the event has advanced to their next steps, or to the readers.
    fn go_on<'v>(&mut self, event: &Event<'_>, host: &mut impl Host<'v>) {
        // Starts come last, and their order among patterns means nothing.
        let waited = self.advanced.partition_point(|advance| advance.precedence.0.0 > 0);
        self.advanced[..waited].sort_unstable();
        for Advance { pattern: id, place, input, .. } in self.advanced.drain(..) {
            let pattern = &mut self.patterns[id as usize];
            let Some(own) = pattern.matches[place as usize].as_mut().filter(|_| !pattern.has_failed) else {
                continue;
            };
            let (now, step) = (host.time(pattern.domain, event.position), usize::from(own.partial.step));
            pattern.advanced[step] += 1;
            if own.partial.enter(&pattern.program.pattern, step + 1, now) {
                pattern.credit_bytes -= own.size_bytes() as i64;
                pattern.guarded(event, host, |pattern| {
                    self.filing.file((id, pattern), place, &mut self.numbered, event.meter);
                    if pattern.credit_bytes < 0 {
                        event.meter.credit_bytes.set(pattern.credit_bytes);
                        event.meter.audit(|| pattern.size_bytes(now));
                        pattern.credit_bytes = event.meter.credit_bytes.get();
                    }
                });
            } else {
                let firing =
                    Firing { position: event.position, deadline: NEVER, slot: input, key: own.key.clone() };
                let (env, rows) = (Env::bare(now, event.meter), [&own.partial.registers[..]]);
                host.give(pattern.task, firing, Ok(&env.scope(&rows, time_of(event.cells))));
                pattern.completed += 1;
                pattern.remove(place);
            }
        }
        if self.filing.is_sweep_due() {
            self.filing.sweep(|entry| {
                let own = self
                    .patterns
                    .get(entry.pattern as usize)
                    .and_then(|it| it.matches.get(entry.place as usize)?.as_ref());
                own.is_some_and(|own| own.partial.number as u32 == entry.number)
            });
        }
    }
}

/// By position, and for each with the starts last.
fn in_order(visits: &[Visit]) -> Vec<Visit> {
    let rank = |visit: &Visit| 2 * usize::from(visit.position) + usize::from(visit.is_start);
    let mut firsts = vec![0u32; visits.iter().map(rank).max().map_or(0, |last| last + 2)];
    visits.iter().for_each(|visit| firsts[rank(visit) + 1] += 1);
    (1..firsts.len()).for_each(|at| firsts[at] += firsts[at - 1]);
    let mut sorted = vec![Visit::default(); visits.len()];
    for visit in visits {
        sorted[firsts[rank(visit)] as usize] = *visit;
        firsts[rank(visit)] += 1;
    }
    sorted
}
