//! The apps that should run, and the logs that have yet to follow.
//!
//! The catalog is intent for the log of `main`, and that log is intent for the further feeds. Each writer brings its
//! own log in line.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dunlin_cluster::crdt::{self, AppEntry, Edit, Sync};
use dunlin_cluster::log::OtherFeeds;
use dunlin_cluster::wire::Message;
use dunlin_dispatcher::Disk;
use dunlin_protocol::{AppDefinition, FeedId, PeerId, Schema};

use super::effects::{Effect, Effects};
use super::feeds::Feeds;
use super::table::StoredTable;
use super::view::ClusterView;

const FILE: &str = "catalog";
/// Vetting an app may look at every unit, so a backlog is worked off between other business.
const APPS_AT_ONCE: usize = 8;

pub(super) struct Catalog {
    stored: StoredTable<Arc<str>, AppEntry>,
    /// For each feed, the apps of which its log may be behind.
    unreconciled: BTreeMap<FeedId, BTreeSet<Arc<str>>>,
    rng: fastrand::Rng,
}

/// Puts a backup's catalog into a data directory.
pub fn store_catalog(disk: &Arc<dyn Disk>, entries: Vec<(Arc<str>, AppEntry)>) -> io::Result<()> {
    StoredTable::open(disk, FILE)?.merge_durably(entries, 0).map(drop)
}

impl Catalog {
    pub fn open(disk: &Arc<dyn Disk>, rng: fastrand::Rng) -> io::Result<Self> {
        Ok(Self { stored: StoredTable::open(disk, FILE)?, unreconciled: BTreeMap::new(), rng })
    }

    pub fn table(&self) -> &crdt::Catalog {
        &self.stored.table
    }

    /// The entry is synced first: a version that others had seen must never be given to another text.
    pub fn edit(
        &mut self,
        app: Arc<str>,
        entry: AppEntry,
        now_ms: u64,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let delta = self.stored.merge_durably(vec![(app.clone(), entry)], now_ms)?;
        effects.push(Effect::Broadcast(Message::Catalog(Sync::Delta(delta))));
        self.unreconciled.entry(FeedId::MAIN).or_default().insert(app);
        Ok(())
    }

    pub fn on_sync(
        &mut self,
        from: PeerId,
        sync: Sync<Arc<str>, AppEntry>,
        now_ms: u64,
        effects: &mut Effects,
    ) -> io::Result<()> {
        if let Sync::Delta(delta) = sync {
            let news = self.stored.merge(delta, now_ms)?;
            self.unreconciled.entry(FeedId::MAIN).or_default().extend(news.into_iter().map(|(app, _)| app));
        } else if let Some(step) = self.table().answer(&sync) {
            effects.send(from, Message::Catalog(step));
        }
        Ok(())
    }

    pub fn repair(&mut self, view: &ClusterView, effects: &mut Effects) {
        let digest = self.table().digest();
        if self.stored.is_repair_due(view.now.ms)
            && let Some(other) =
                view.membership.any_other(&mut self.rng, |peer| peer.digests.catalog != digest)
        {
            effects.send(other, Message::Catalog(self.table().start_repair()));
        }
    }

    /// A registry has been replaced, so any log may be behind on any app.
    pub fn doubt_all(&mut self, feeds: &Feeds) {
        self.unreconciled.insert(FeedId::MAIN, self.table().iter().map(|(app, _)| app.clone()).collect());
        feeds.main().apps().for_each(|(app, state)| self.note_applied(app, state.other_feeds.as_deref()));
    }

    /// `main` has taken an edit, which these other feeds must follow.
    pub fn note_applied(&mut self, app: &Arc<str>, other_feeds: Option<&OtherFeeds>) {
        for &feed in other_feeds.iter().flat_map(|other_feeds| other_feeds.feeds.keys()) {
            self.unreconciled.entry(feed).or_default().insert(app.clone());
        }
    }

    pub fn is_reconciled(&self, feed: FeedId) -> bool {
        self.unreconciled.get(&feed).is_none_or(BTreeSet::is_empty)
    }

    /// Whether any log has yet to follow the app's last edit.
    pub fn is_pending(&self, app: &str) -> bool {
        self.unreconciled.values().any(|apps| apps.contains(app))
    }

    /// The edit that a feed's log should follow, with its place in the order in which to follow them.
    fn intent<'a>(&'a self, feed: FeedId, app: &Arc<str>, feeds: &'a Feeds) -> Option<(u64, &'a Edit)> {
        if feed == FeedId::MAIN {
            return Some((0, self.table().get(app)?.winner()?));
        }
        feeds
            .main()
            .app(app)?
            .other_feeds
            .as_ref()
            .map(|other_feeds| (other_feeds.revision, &other_feeds.edit))
    }

    /// Forgets the edits that a feed has followed. Returns the next ones, if this peer writes the feed.
    pub fn due_edits(&mut self, feed: FeedId, feeds: &Feeds) -> Vec<(Arc<str>, Edit)> {
        let Some((registry, mut apps)) = feeds.registry(feed).zip(self.unreconciled.remove(&feed)) else {
            return Vec::new();
        };
        apps.retain(|app| {
            self.intent(feed, app, feeds).is_some_and(|(_, it)| registry.is_pending(app, it.version))
        });
        let own = apps.iter().take_while(|_| feeds[feed].is_writer());
        let mut due: Vec<_> = own.filter_map(|app| Some((self.intent(feed, app, feeds)?, app))).collect();
        due.sort_by_key(|((order, _), _)| *order);
        let due =
            due.into_iter().take(APPS_AT_ONCE).map(|((_, edit), app)| (app.clone(), edit.clone())).collect();
        self.unreconciled.insert(feed, apps);
        due
    }

    /// The edits that a feed's log has yet to apply, wherever they wait. Of two for one app, the later counts.
    pub fn pending_edits<'a>(
        &'a self,
        feed: FeedId,
        feeds: &'a Feeds,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Edit)> {
        let of = move |feed: FeedId| {
            let apps = self.unreconciled.get(&feed).into_iter().flatten();
            apps.filter_map(move |app| Some((app, self.intent(feed, app, feeds)?.1)))
        };
        let concerns_feed = move |(app, edit): &(&Arc<str>, &Edit)| {
            let is_named =
                |new: &Arc<AppDefinition>| new.further_feeds().iter().any(|it| FeedId::of(it) == feed);
            let runs_there = || feeds.registry(feed).is_some_and(|registry| registry.app(app).is_some());
            feed != FeedId::MAIN && (runs_there() || edit.definition.as_ref().is_some_and(is_named))
        };
        of(feed).chain(of(FeedId::MAIN).filter(concerns_feed))
    }

    /// The streams of the log, and over them those of the apps that have yet to reach it.
    pub fn streams(&self, feeds: &Feeds) -> Vec<Arc<Schema>> {
        let mut streams = feeds.main().streams().clone();
        for (app, edit) in self.pending_edits(FeedId::MAIN, feeds) {
            for new in edit.definition.iter().filter(|new| feeds.main().vet(app, new).is_ok()) {
                streams.extend(new.streams.iter().map(|schema| (schema.stream.clone(), schema.clone())));
            }
        }
        streams.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::fixture::{self, node};

    #[test]
    fn an_edit_is_pending_and_its_streams_are_known_until_the_log_has_it() {
        let (mut view, disk) = (fixture::view(&[node(1)]), fixture::disk());
        let open = || Catalog::open(&disk, fastrand::Rng::with_seed(1)).unwrap();
        let entry = AppEntry::default().edited(view.me, None, Some(fixture::definition(1)), false);
        open().edit("app".into(), entry, 0, &mut Effects::default()).unwrap();

        let mut restarted = open();
        restarted.doubt_all(&view.feeds);
        assert_eq!(restarted.due_edits(FeedId::MAIN, &view.feeds), [], "another peer writes the feed");
        assert!(restarted.is_pending("app") && view.feeds.main().streams().is_empty());
        assert!(restarted.streams(&view.feeds).iter().any(|schema| *schema.stream.name == *"In"));

        fixture::apply_edit(&mut view, restarted.table().get(&"app".into()).unwrap().winner().unwrap());
        restarted.due_edits(FeedId::MAIN, &view.feeds);
        assert!(!restarted.is_pending("app") && restarted.is_reconciled(FeedId::MAIN));
    }
}
