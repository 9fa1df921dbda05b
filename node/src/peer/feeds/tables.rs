//! What the feeds of one peer do about shared tables.

use std::io;

use dunlin_cluster::wire::{Answer, Denial, TableVersion, VersionRows};
use dunlin_protocol::FeedId;

use super::Feeds;

impl Feeds {
    /// Has a further feed repeat the loads of `main`, if this peer is its writer. Returns whether none is missing now.
    pub fn repeat_loads(&mut self, feed: FeedId) -> io::Result<bool> {
        let main = &self.registries[&FeedId::MAIN].state;
        let Some(log) = self.logs.get_mut(&feed).filter(|_| feed != FeedId::MAIN) else { return Ok(true) };
        for _ in main.all_loaded() {
            let mut is_missing = false;
            if !log.amend(|registry| registry.missing_load(main).inspect(|_| is_missing = true))? {
                return Ok(false);
            } else if !is_missing {
                break;
            }
        }
        Ok(true)
    }

    /// Puts the rows into an answer that only names them. If no registry here has them, the call is made again.
    pub fn with_rows(&self, answer: Result<Answer, Denial>) -> Result<Answer, Denial> {
        let Ok(Answer::Table(TableVersion { throughs, rows: VersionRows::Present(digest) })) = answer else {
            return answer;
        };
        let mut held = self.registries().flat_map(|registry| registry.all_loaded());
        let rows = held.find(|it| it.rows.digest() == digest).ok_or(Denial::Retry)?.rows.clone();
        Ok(Answer::Table(TableVersion { throughs, rows: VersionRows::Rows(rows) }))
    }
}
