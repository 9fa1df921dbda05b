//! The mechanisms that tests may switch off, to show that the checker notices.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The writer drops batches and results that the log already has.
    Deduplication,
    /// A keeper that has promised a vote acknowledges nothing more.
    Fencing,
    /// A keeper acknowledges only what it has synced.
    Syncing,
}

#[cfg(not(feature = "sabotage"))]
impl Safeguard {
    pub(crate) const fn is_on(self) -> bool {
        true
    }
}

#[cfg(feature = "sabotage")]
thread_local!(static OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) });

#[cfg(feature = "sabotage")]
impl Safeguard {
    pub(crate) fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    /// For the rest of this thread's life.
    pub fn switch_off(self) {
        OFF.set(Some(self));
    }
}
