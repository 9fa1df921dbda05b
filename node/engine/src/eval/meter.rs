//! Counts what the running unit uses.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock, Weak};

use dunlin_plan::Datum;
use xxhash_rust::xxh3::xxh3_128;

use crate::config::{Limits, OVERRAN, abandon};

/// Shorter texts count only as part of their rows.
pub(crate) const LONG_TEXT_BYTES: usize = 256;
/// Reading or writing so much text takes about as long as one step.
const TEXT_BYTES_PER_STEP: usize = 16;
/// What a result counts against the step budget.
const STEPS_PER_RESULT: u64 = 2;

const NANOSECONDS_PER_STEP: u64 = 25;
/// Only a regular expression can take long over less text than this.
const TIMED_TEXT_BYTES: usize = 256;
/// A call that seems to take longer than this for each byte has waited for a core.
const MOST_NANOSECONDS_PER_BYTE: u64 = 10_000;

static STOPWATCH: OnceLock<fn() -> u64> = OnceLock::new();

/// Gives all engines of this process a steady clock in nanoseconds, by which they charge calls on texts to their units'
/// work and step budgets. Nothing else could tell a costly regular expression from a cheap one. No result and no limit
/// depends on it.
pub fn time_calls_by(stopwatch: fn() -> u64) {
    _ = STOPWATCH.set(stopwatch);
}

/// What counts against the limits.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    steps: u64,
    stored_bytes: i64,
}

impl Usage {
    pub fn since(self, before: Self) -> Self {
        Self {
            steps: self.steps - before.steps,
            stored_bytes: self.stored_bytes.wrapping_sub(before.stored_bytes),
        }
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    pub limits: Limits,
    /// The unit's identity, and how many random values it has drawn.
    pub seed: u64,
    pub draws: Cell<u64>,
    /// The bytes that the unit may still store before its state is measured again.
    pub credit_bytes: Cell<i64>,
    work: Cell<u64>,
    /// The steps and results of the events before this one.
    earlier: Cell<u64>,
    /// The steps among them that another unit has taken for this one.
    spared: Cell<u64>,
    results: Cell<u64>,
    fault: RefCell<Option<String>>,
    /// The steps that one task may take in one slice, and those that the running one has taken.
    pub budget: Option<u64>,
    spent: Cell<u64>,
    /// What this event has made and keeps to its end.
    kept_bytes: Cell<usize>,
    /// The long texts that it has computed, some of which may be gone again, and their bytes.
    texts: RefCell<Vec<Weak<Box<str>>>>,
    text_bytes: Cell<usize>,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub fn with_budget(self, budget: Option<u64>) -> Self {
        Self { budget, ..self }
    }

    #[inline]
    pub fn start_event(&self) {
        self.earlier.set(self.earlier.get() + self.work.take() + self.results.take());
        if self.kept_bytes.take() | self.text_bytes.take() != 0 {
            self.texts.borrow_mut().clear();
        }
    }

    /// The steps and results since the last call. The next task has the whole budget again.
    #[inline]
    pub fn take_steps(&self) -> u64 {
        self.start_event();
        self.spent.set(0);
        self.earlier.take() - self.spared.take()
    }

    pub fn unlimited() -> Self {
        Self::new(Limits { state_bytes: usize::MAX, work_per_event: u64::MAX, results_per_event: u64::MAX })
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage { steps: self.work.get(), stored_bytes: self.credit_bytes.get().wrapping_neg() }
    }

    /// Counts against the limits what another unit has done in this one's stead.
    pub fn charge_spared(&self, usage: Usage) {
        self.spared.set(self.spared.get() + usage.steps);
        self.store(usage.stored_bytes as usize);
        self.work(usage.steps as usize);
    }

    #[inline]
    pub fn work(&self, steps: usize) {
        self.work.set(self.work.get() + steps as u64);
        self.check_work(self.work.get());
        self.spend(steps as u64);
    }

    #[inline]
    fn spend(&self, steps: u64) {
        self.spent.set(self.spent.get() + steps);
        self.check_budget(self.spent.get());
    }

    /// For those who count the steps of a slice themselves.
    #[inline]
    pub fn check_budget(&self, steps: u64) {
        if self.budget.is_some_and(|budget| steps > budget) {
            self.spent.set(0);
            abandon(OVERRAN.into());
        }
    }

    /// For results that another counts against the limit.
    #[inline]
    pub fn spend_on_results(&self, count: usize) {
        self.spend(STEPS_PER_RESULT * count as u64);
    }

    /// Counts the time that so much text takes. The limit on an event's steps leaves that out.
    #[inline]
    pub fn handle_text(&self, bytes: usize) {
        let steps = (bytes / TEXT_BYTES_PER_STEP) as u64;
        self.earlier.set(self.earlier.get() + steps);
        self.spend(steps);
    }

    /// Counts the time that a function takes over so many bytes of text.
    #[inline]
    pub fn call<T>(&self, name: &str, bytes: usize, function: impl FnOnce() -> T) -> T {
        let is_timed = |_: &&fn() -> u64| bytes >= TIMED_TEXT_BYTES || name.starts_with("regex");
        let Some(stopwatch) = STOPWATCH.get().filter(is_timed) else {
            self.handle_text(bytes);
            return function();
        };
        let (began, value) = (stopwatch(), function());
        let nanoseconds = stopwatch().saturating_sub(began).min(MOST_NANOSECONDS_PER_BYTE * bytes as u64);
        self.handle_text(bytes.max((nanoseconds / NANOSECONDS_PER_STEP) as usize * TEXT_BYTES_PER_STEP));
        value
    }

    /// Counts the long texts and the collections among the cells of a result, which must be hashed and copied.
    #[inline]
    pub fn select(&self, cell: &Datum) {
        if let Datum::Text(text) = cell
            && text.len() >= LONG_TEXT_BYTES
        {
            self.handle_text(text.len() / 4);
        } else if let Datum::Collection(collection) = cell {
            self.handle_text(collection.size_bytes());
        }
    }

    /// Counts a value that a function has computed, for as long as it lives.
    #[inline]
    pub fn computed(&self, value: &Datum) {
        if let Datum::Text(text) = value
            && text.len() >= LONG_TEXT_BYTES
        {
            self.computed_long(text);
        }
    }

    fn computed_long(&self, text: &Arc<Box<str>>) {
        self.handle_text(text.len());
        let (mut texts, limit) = (self.texts.borrow_mut(), self.limits.bytes_per_event());
        texts.push(Arc::downgrade(text));
        self.text_bytes.set(self.text_bytes.get() + text.len());
        // The texts that are gone are weeded out whenever the list has doubled.
        if self.text_bytes.get() > limit || texts.len().is_power_of_two() {
            texts.retain(|text| text.strong_count() > 0);
            self.text_bytes.set(texts.iter().filter_map(Weak::upgrade).map(|text| text.len()).sum());
            drop(texts);
            self.keep(0);
        }
    }

    /// Counts memory that is held until the event ends.
    #[inline]
    pub fn keep(&self, bytes: usize) {
        self.kept_bytes.set(self.kept_bytes.get() + bytes);
        let limit = self.limits.bytes_per_event();
        if self.kept_bytes.get() + self.text_bytes.get() > limit {
            abandon(format!(
                "one event made more than {limit} bytes of texts or matches, where an eighth of the limit on state is allowed"
            ));
        }
    }

    /// For those who count the steps of an event themselves.
    #[inline]
    pub fn check_work(&self, steps: u64) {
        if steps > self.limits.work_per_event {
            abandon(format!("one event took more than {} steps of work", self.limits.work_per_event));
        }
    }

    #[inline]
    pub fn result(&self) {
        self.results.set(self.results.get() + 1);
        if self.results.get() > self.limits.results_per_event {
            abandon(format!("one event gave more than {} results", self.limits.results_per_event));
        }
        self.spend_on_results(1);
    }

    /// For results that were counted as they were found, and will be again as they are selected.
    pub fn take_back_results(&self, count: usize) {
        self.results.set(self.results.get() - count as u64);
    }

    /// Notes why an expression had to give null. The first reason stays until it is taken.
    #[cold]
    pub fn fault(&self, reason: &str) {
        self.fault.borrow_mut().get_or_insert_with(|| reason.to_owned());
    }

    pub fn has_fault(&self) -> bool {
        self.fault.borrow().is_some()
    }

    pub fn take_fault(&self) -> Option<String> {
        self.fault.take()
    }

    /// Notes that about so many bytes were stored. Nobody reports what is freed.
    #[inline]
    pub fn store(&self, bytes: usize) {
        self.credit_bytes.set(self.credit_bytes.get().saturating_sub(bytes as i64));
    }

    #[inline]
    pub fn is_audit_due(&self) -> bool {
        self.credit_bytes.get() < 0
    }

    /// Measures the state once so much was stored that it could have passed the limit.
    #[inline]
    pub fn audit(&self, measure: impl FnOnce() -> usize) {
        if self.is_audit_due() {
            let (size, limit) = (measure(), self.limits.state_bytes);
            if size > limit {
                abandon(format!("its state has grown past the limit of {limit} bytes"));
            }
            self.credit_bytes.set((limit - size).max(size / 8).try_into().unwrap_or(i64::MAX));
        }
    }

    /// Returns how many draws came before this one.
    pub fn count_draw(&self) -> u64 {
        self.draws.replace(self.draws.get().wrapping_add(1))
    }

    pub fn draw(&self) -> u128 {
        xxh3_128(&(u128::from(self.seed) << 64 | u128::from(self.count_draw())).to_le_bytes())
    }
}
