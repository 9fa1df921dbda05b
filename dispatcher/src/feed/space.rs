//! How much room a log has, and what it gives up as that runs out.
//!
//! | in this order | when |
//! |---|---|
//! | history that no unit needs is trimmed | it would take more than half of the capacity, or there is no room |
//! | inputs are refused | the log is at its limit, the disk is down to its reserve, or the results of the backlog would take them there |
//! | results relayed from other feeds are refused | the log is at its limit, or a quarter of the reserve is left |
//! | a unit that keeps the oldest file and does not move on is failed | the log is a quarter over its limit, or a quarter of the reserve is left |
//! | results and states are refused, which pauses the units | an eighth of the reserve is left |
//!
//! The rest of the reserve is for control records and the ledger, without which no room could be made.

use super::FeedConfig;

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
/// A short disk makes files smaller, down to this.
const LEAST_FILE_BYTES: u64 = 64 << 10;
/// Only whole files are trimmed, so the retained log is cut into at least so many.
const FILES_PER_RETENTION: u64 = 4;

impl FeedConfig {
    /// How much history is kept on a disk that is large enough.
    pub(super) fn full_retention_bytes(&self) -> u64 {
        self.retain_bytes.min(self.max_bytes / 2)
    }

    pub(super) fn largest_file_bytes(&self) -> u64 {
        MAX_FILE_BYTES.min(self.full_retention_bytes() / FILES_PER_RETENTION)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Space {
    pub config: FeedConfig,
    pub log_bytes: u64,
    /// The part of the log that no unit needs.
    pub history_bytes: u64,
    pub free_bytes: u64,
    /// The memory that the largest state of a unit takes.
    pub largest_state_bytes: u64,
}

impl Space {
    pub fn after_appending(self, bytes: u64) -> Self {
        Self { log_bytes: self.log_bytes + bytes, free_bytes: self.free_bytes.saturating_sub(bytes), ..self }
    }

    /// The size at which this log has no room, by its limit or by its disk.
    pub fn capacity_bytes(&self) -> u64 {
        let on_disk =
            self.log_bytes.saturating_add(self.free_bytes).saturating_sub(self.config.reserve_bytes);
        self.config.max_bytes.min(on_disk)
    }

    /// How much the log could grow, if all its history were trimmed.
    pub fn headroom_bytes(&self) -> u64 {
        self.capacity_bytes().saturating_sub(self.log_bytes.saturating_sub(self.history_bytes))
    }

    /// Several feeds on one disk each count the same free space, and by taking half they all leave some.
    pub fn retention_bytes(&self) -> u64 {
        self.config.retain_bytes.min(self.capacity_bytes() / 2)
    }

    pub fn file_bytes(&self) -> u64 {
        let wanted = (self.retention_bytes() / FILES_PER_RETENTION).max(LEAST_FILE_BYTES);
        wanted.min(self.config.largest_file_bytes())
    }

    /// An idle unit is asked to store its state again once so much log has followed it, so that the old copy never
    /// holds up trimming. A short disk brings that forward, unless a second copy might fill it.
    pub fn state_age_bytes(&self) -> u64 {
        if self.largest_state_bytes > self.free_bytes / 2 {
            self.config.full_retention_bytes() / 2
        } else if self.has_room() {
            self.retention_bytes() / 2
        } else {
            // One file from before the disk grew short may be all of the log, and every state has to leave that.
            self.retention_bytes().min(self.log_bytes.saturating_sub(MAX_FILE_BYTES)) / 2
        }
    }

    pub fn has_room(&self) -> bool {
        self.log_bytes < self.config.max_bytes && self.free_bytes >= self.config.reserve_bytes
    }

    /// Whether there is so much room that trimming is in no hurry.
    pub fn is_ample(&self) -> bool {
        self.log_bytes < self.capacity_bytes() / 4 * 3
            && self.retention_bytes() == self.config.full_retention_bytes()
    }

    /// They may use the reserve: the feed that they come from may share the disk, and can trim only once they are here.
    pub fn has_room_for_relayed(&self) -> bool {
        self.log_bytes < self.config.max_bytes && self.free_bytes >= self.config.reserve_bytes / 4
    }

    pub fn has_room_for_results(&self) -> bool {
        self.free_bytes >= self.config.reserve_bytes / 8
    }

    /// Whether units may be failed to make room. They are not when even an empty log would have none.
    pub fn is_at_hard_limit(&self) -> bool {
        let is_over =
            self.log_bytes / 5 > self.config.max_bytes / 4 || self.free_bytes < self.config.reserve_bytes / 4;
        is_over && self.capacity_bytes() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn space(log_mib: u64, free_mib: u64) -> Space {
        Space {
            config: FeedConfig { retain_bytes: 1024 * MIB, max_bytes: 4096 * MIB, reserve_bytes: 128 * MIB },
            log_bytes: log_mib * MIB,
            history_bytes: 0,
            free_bytes: free_mib * MIB,
            largest_state_bytes: 0,
        }
    }

    #[test]
    fn retention_and_files_shrink_with_the_disk() {
        let sizes = |space: Space| (space.retention_bytes() / MIB, space.file_bytes() / MIB);
        assert_eq!(sizes(space(0, 100_000)), (1024, 16));
        assert_eq!(sizes(space(0, 192)), (32, 8));
        assert_eq!(sizes(space(0, 192).after_appending(50 * MIB)), (32, 8));
        assert_eq!(sizes(space(10, 100)), (0, 0));
    }

    #[test]
    fn a_disk_that_something_else_has_filled_costs_no_unit_its_state() {
        assert!(space(500, 10).is_at_hard_limit() && space(5200, 100_000).is_at_hard_limit());
        assert!(!space(50, 10).is_at_hard_limit() && !space(5000, 100_000).is_at_hard_limit());
    }

    #[test]
    fn a_state_is_not_stored_again_early_if_its_copy_might_not_fit() {
        assert_eq!(space(500, 200).state_age_bytes(), 143 * MIB);
        assert_eq!(Space { largest_state_bytes: 400 * MIB, ..space(500, 200) }.state_age_bytes(), 512 * MIB);
    }
}
