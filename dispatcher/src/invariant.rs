//! Checks of what the protocol guarantees.
//!
//! A broken invariant means a fault in Dunlin, or a disk that has lied. Going on could spread the damage to the
//! other keepers, so the step ends in an error, which stops the peer and fails a run of the simulator. It is no
//! panic, because the values that are checked come from disks and from other peers.

/// Returns an [`std::io::Error`] from the enclosing function unless the condition holds.
macro_rules! invariant {
    ($holds:expr, $($violation:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            let violation = format!($($violation)+);
            return Err(std::io::Error::other(format!("an invariant of the feed is broken: {violation}")));
        }
    };
}

pub(crate) use invariant;
