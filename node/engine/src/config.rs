//! What an engine is told at the start, and the limits that keep one unit from harming the others.

use dunlin_protocol::UnitId;

/// How an [`Engine`](crate::Engine) runs its units.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Whether results come in the order of their causes, and for one cause in the order of the app's text.
    /// Otherwise only each unit's own results are in order, which saves a sort.
    pub ordered: bool,
    /// What each unit may use.
    pub limits: Limits,
}

/// What one unit may use. A timer counts as an event.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Checked at intervals, so a unit may pass it by about an eighth before it fails. What one event makes on its
    /// way may take an eighth of this, or 16 MiB if that is more.
    pub state_bytes: usize,
    /// A step is one row handled or one candidate compared.
    pub work_per_event: u64,
    /// Also bounds the timers that one time in the input, such as an event's `ts` in playback, may fire.
    pub results_per_event: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { state_bytes: 1 << 30, work_per_event: 50_000_000, results_per_event: 2_000_000 }
    }
}

impl Limits {
    /// The memory that one event may take for the texts and the matches that it makes.
    pub(crate) fn bytes_per_event(&self) -> usize {
        (self.state_bytes / 8).max(16 << 20)
    }
}

/// The reason of a unit that has passed the engine's step budget. It has not failed, and can go on elsewhere.
pub(crate) const OVERRAN: &str = "it took more than its share of one step";

/// A unit that the engine has removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The unit's id.
    pub unit: UnitId,
    /// The limit that it passed, or what its panic said.
    pub reason: String,
}

/// Abandons the running unit, from any depth. The engine catches this where it catches a unit's panics, and
/// drops the unit's state, so no operator has to leave its own in order.
#[cold]
pub(crate) fn abandon(reason: String) -> ! {
    std::panic::resume_unwind(Box::new(Abandoned(reason)))
}

struct Abandoned(String);

/// Why a unit was abandoned, or what its panic said.
pub(crate) fn reason_of(payload: Box<dyn std::any::Any + Send>) -> String {
    match payload.downcast::<Abandoned>() {
        Ok(abandoned) => abandoned.0,
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
            format!("it met a fault in Dunlin: {}", message.unwrap_or("no message"))
        }
    }
}
