//! What should run, and does not yet. The catalog is intent for the log of `main`, and that log is intent for
//! the further feeds. Each writer brings its own log in line.

use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::Edit;
use dunlin_cluster::log::OtherFeeds;
use dunlin_protocol::{AppDefinition, FeedId, Schema};

use super::Peer;

/// Vetting an app may look at every unit, so a backlog is worked off between other business.
const APPS_AT_ONCE: usize = 8;

impl Peer {
    pub(super) fn doubt_all_apps(&mut self) {
        self.registries[FeedId::MAIN].unreconciled =
            self.tables.catalog.table.iter().map(|(app, _)| app.clone()).collect();
        let other_feeds = self
            .registries
            .main()
            .apps()
            .filter_map(|(app, it)| Some((app.clone(), it.other_feeds.clone()?)));
        for (app, other_feeds) in other_feeds.collect::<Vec<_>>() {
            self.note_change_on_other_feeds(&app, Some(&other_feeds));
        }
    }

    pub(super) fn note_change_on_other_feeds(&mut self, app: &Arc<str>, other_feeds: Option<&OtherFeeds>) {
        for feed in other_feeds.iter().flat_map(|other_feeds| other_feeds.feeds.keys()) {
            self.registries.0.entry(*feed).and_modify(|replica| _ = replica.unreconciled.insert(app.clone()));
        }
    }

    /// The edit that a feed's log should follow, with its place in the order in which to follow them.
    fn intent(&self, feed: FeedId, app: &Arc<str>) -> Option<(u64, &Edit)> {
        match feed {
            FeedId::MAIN => Some((0, self.tables.catalog.table.get(app)?.winner()?)),
            _ => self
                .registries
                .main()
                .app(app)?
                .other_feeds
                .as_ref()
                .map(|other_feeds| (other_feeds.revision, &other_feeds.edit)),
        }
    }

    pub(super) fn reconcile(&mut self) -> io::Result<()> {
        for feed in self.feed_ids() {
            let mut apps = std::mem::take(&mut self.registries[feed].unreconciled);
            let log = &self.registries[feed].state;
            apps.retain(|app| {
                self.intent(feed, app).is_some_and(|(_, edit)| log.is_pending(app, edit.version))
            });
            let mut due = Vec::new();
            if self.feeds[feed].is_writer() {
                due.extend(apps.iter().filter_map(|app| Some((self.intent(feed, app)?, app))));
                due.sort_by_key(|((order, _), _)| *order);
            }
            let due = due.into_iter().take(APPS_AT_ONCE).map(|((_, edit), app)| (app.clone(), edit.clone()));
            let due: Vec<_> = due.collect();
            self.registries[feed].unreconciled = apps;
            due.iter().try_for_each(|(app, edit)| self.feeds[feed].reconcile(app, edit))?;
        }
        Ok(())
    }

    /// The edits that a feed's log has yet to apply, wherever they wait. Of two for one app, the later counts.
    pub(super) fn pending_edits(&self, feed: FeedId) -> impl Iterator<Item = (&Arc<str>, &Edit)> {
        let of = move |feed: FeedId| {
            let apps = self.registries[feed].unreconciled.iter();
            apps.filter_map(move |app| Some((app, self.intent(feed, app)?.1)))
        };
        let concerns_feed = move |(app, edit): &(&Arc<str>, &Edit)| {
            let is_named =
                |new: &Arc<AppDefinition>| new.further_feeds().iter().any(|it| FeedId::of(it) == feed);
            feed != FeedId::MAIN
                && (self.registries[feed].state.app(app).is_some()
                    || edit.definition.as_ref().is_some_and(is_named))
        };
        of(feed).chain(of(FeedId::MAIN).filter(concerns_feed))
    }

    /// The streams of the log, and over them those of the apps that have yet to reach it.
    pub(super) fn streams(&self) -> Vec<Arc<Schema>> {
        let main = self.registries.main();
        let mut streams = main.streams().clone();
        for (app, edit) in self.pending_edits(FeedId::MAIN) {
            for new in edit.definition.iter().filter(|new| main.vet(app, new).is_ok()) {
                streams.extend(new.streams.iter().map(|schema| (schema.stream.clone(), schema.clone())));
            }
        }
        streams.into_values().collect()
    }
}
