//! Counts what the running unit uses.

use std::cell::{Cell, RefCell};

use xxhash_rust::xxh3::xxh3_128;

use crate::config::{Limits, abandon};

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
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    #[inline]
    pub fn start_event(&self) {
        self.earlier.set(self.earlier.get() + self.work.take() + self.results.take());
    }

    /// The steps and results since the last call.
    pub fn take_steps(&self) -> u64 {
        self.start_event();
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

    pub fn draw(&self) -> u128 {
        let count = self.draws.replace(self.draws.get().wrapping_add(1));
        xxh3_128(&(u128::from(self.seed) << 64 | u128::from(count)).to_le_bytes())
    }
}
