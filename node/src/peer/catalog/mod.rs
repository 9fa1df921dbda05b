//! The apps that should run, and the logs that have yet to follow.
//!
//! The catalog is intent for the log of `main`, and that log is intent for the further feeds. Each writer brings its
//! own log in line. A [proposal](dunlin_cluster::crdt::Proposal) goes straight to the log, which then has a later
//! text of the app than the catalog.

mod pending;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::crdt::{self, AppEntry, Edit, Key, Sync, Version};
use dunlin_cluster::wire::Message;
use dunlin_dispatcher::Disk;
use dunlin_protocol::{AppDefinition, FeedId, PeerId};
use dunlin_query::Prelude;
use pending::PendingEdits;

use super::effects::{Effect, Effects};
use super::feeds::Feeds;
use super::streams::KnownStreams;
use super::table::StoredTable;
use super::view::ClusterView;

const FILE: &str = "catalog";
/// A backlog is worked off between other business: so many edits, or a page's worth, wait for their commit at a time.
const APPS_AT_ONCE: usize = 64;

pub(super) struct Catalog {
    stored: StoredTable<Arc<str>, AppEntry>,
    pending: BTreeMap<FeedId, PendingEdits>,
    /// Counts the edits that have become pending, and so numbers them.
    arrivals: u64,
    /// For each app with pending edits of this peer: the number and version of the oldest and of the latest.
    own: BTreeMap<Arc<str>, [(u64, Version); 2]>,
    /// The apps that have a losing edit, and those that have a stream with `@spool('false')`.
    disputed: BTreeSet<Arc<str>>,
    unspooled: BTreeMap<Arc<str>, Vec<Arc<str>>>,
    /// The streams of each app with `@app:playback`.
    in_playback: SharedMap<Arc<str>, Arc<[Arc<str>]>>,
    /// The apps that only the log has, each under the leaf of the table that it would be in.
    only_in_log: BTreeSet<(usize, Arc<str>)>,
}

/// Puts a backup's catalog into a data directory.
pub fn store_catalog(disk: &Arc<dyn Disk>, entries: Vec<(Arc<str>, AppEntry)>) -> io::Result<()> {
    StoredTable::open(disk, FILE, fastrand::Rng::with_seed(0))?.store(&entries)
}

impl Catalog {
    /// Nothing is known to be pending until [`Catalog::review_all`].
    pub fn open(disk: &Arc<dyn Disk>, rng: fastrand::Rng) -> io::Result<Self> {
        let (pending, own, disputed, unspooled, in_playback, only_in_log) = Default::default();
        Ok(Self {
            stored: StoredTable::open(disk, FILE, rng)?,
            pending,
            arrivals: 0,
            own,
            disputed,
            unspooled,
            in_playback,
            only_in_log,
        })
    }

    pub fn table(&self) -> &crdt::Catalog {
        &self.stored.table
    }

    /// The entries are synced first: a version that others had seen must never be given to another text.
    pub fn edit(
        &mut self,
        entries: Vec<(Arc<str>, AppEntry)>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let delta = self.stored.merge_durably(entries, view)?;
        for (app, edit) in delta.iter().filter_map(|(app, entry)| Some((app, entry.winner()?))) {
            let latest = (self.arrivals, edit.version);
            self.own.entry(app.clone()).or_insert([latest; 2])[1] = latest;
            self.review(app, &view.feeds);
        }
        effects.push(Effect::Broadcast(Message::Catalog(Sync::Delta(delta))));
        Ok(())
    }

    /// Drops an app's edits once a proposal has replaced or removed its whole text. They may have lost, but their user
    /// has gone on from there.
    pub fn drop_if_superseded(
        &mut self,
        app: &Arc<str>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let main = view.feeds.main();
        let is_replaced =
            main.history().latest(app).is_some_and(|(_, it)| it.is_proposed && it.query.is_none());
        let is_settled = |entry: &&AppEntry| {
            (is_replaced || main.history().was_removed_by_proposal(app))
                && entry.winner().is_some_and(|edit| !main.is_pending(app, edit.version))
                && main.app(app).is_none_or(|state| state.refusal.is_none())
        };
        let Some(entry) = self.table().get(app).filter(is_settled).map(AppEntry::superseded) else {
            return Ok(());
        };
        let delta = self.stored.merge(vec![(app.clone(), entry)], view)?;
        effects.push(Effect::Broadcast(Message::Catalog(Sync::Delta(delta))));
        Ok(())
    }

    pub fn on_sync(
        &mut self,
        from: PeerId,
        sync: Sync<Arc<str>, AppEntry>,
        view: &ClusterView,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let step = if let Sync::Delta(delta) = sync {
            let news = self.stored.merge(delta, view)?;
            news.iter().for_each(|(app, _)| self.review(app, &view.feeds));
            self.stored.next_page(from, &news, view)
        } else {
            self.stored.answer(from, &sync, view)
        };
        step.into_iter().for_each(|step| effects.send(from, Message::Catalog(step)));
        Ok(())
    }

    pub fn repair(&mut self, view: &ClusterView, effects: &mut Effects) {
        if let Some((other, step)) = self.stored.begin_repair(view, |digests| digests.catalog) {
            effects.send(other, Message::Catalog(step));
        }
    }

    /// A registry has been replaced, so any log may be behind on any app.
    pub fn review_all(&mut self, feeds: &Feeds) {
        let apps = self.table().entries().map(|(app, _)| app).chain(feeds.main().apps_on_further_feeds());
        let known = self.only_in_log.iter().map(|(_, app)| app).chain(feeds.main().history().apps());
        let apps: BTreeSet<_> = apps.chain(known.cloned()).collect();
        self.pending.retain(|&feed, _| feed == FeedId::MAIN);
        apps.iter().for_each(|app| self.review(app, feeds));
    }

    /// Works out which logs have yet to follow an app, after its entry or its state in any registry has changed.
    pub fn review(&mut self, app: &Arc<str>, feeds: &Feeds) {
        self.note_playback(app, feeds);
        let is_behind = |feed, version| feeds.registry(feed).is_none_or(|it| it.is_pending(app, version));
        let entry = self.stored.table.entry(app).unwrap_or_default();
        let logged = feeds.main().history().latest(app).map(|(_, version)| version);
        let is_superseded = logged.is_some() || feeds.main().history().was_removed_by_proposal(app);
        let submitted = entry.winner().filter(|edit| !is_superseded || is_behind(FeedId::MAIN, edit.version));
        let unspooled = match submitted {
            Some(edit) => edit.definition.as_ref().map(|it| it.unspooled.clone()),
            None => logged.map(|version| version.unspooled.to_vec()),
        };
        self.unspooled.remove(app);
        self.unspooled.extend(unspooled.filter(|it| !it.is_empty()).map(|streams| (app.clone(), streams)));
        _ = if entry.losers().is_empty() {
            self.disputed.remove(app)
        } else {
            self.disputed.insert(app.clone())
        };
        let place = (app.stable_hash() as usize % self.stored.table.leaves().len(), app.clone());
        let is_only_in_log = logged.is_some() && self.stored.table.get(app).is_none();
        _ = if is_only_in_log { self.only_in_log.insert(place) } else { self.only_in_log.remove(&place) };

        let main = self.pending.entry(FeedId::MAIN).or_default();
        let (place, edit) = (main.place_of(app).unwrap_or(self.arrivals), entry.winner());
        main.set(
            app,
            edit.filter(|edit| is_behind(FeedId::MAIN, edit.version)).map(|edit| (place, edit.clone())),
        );
        self.arrivals += 1;
        let other_feeds = feeds.main().last_state(app).and_then(|state| state.other_feeds.clone());
        for (other, &feed) in other_feeds.iter().flat_map(|it| std::iter::repeat(it).zip(it.feeds.keys())) {
            let edit = is_behind(feed, other.edit.version).then(|| (other.revision, other.edit.clone()));
            self.pending.entry(feed).or_default().set(app, edit);
        }

        let mut all = other_feeds.iter().flat_map(|it| it.feeds.keys().copied()).chain([FeedId::MAIN]);
        if !self.is_pending(app) {
            self.own.remove(app);
        } else if let Some([oldest, latest]) = self.own.get_mut(app)
            && !all.any(|feed| is_behind(feed, oldest.1))
        {
            *oldest = *latest;
        }
    }

    fn note_playback(&mut self, app: &Arc<str>, feeds: &Feeds) {
        let is_in_playback = |feed| {
            let registry = feeds.registry(feed)?;
            let unit = registry.unit(*registry.app(app)?.units.last()?)?;
            Some(Prelude::is_playback(&registry.start_of(unit)?.prelude))
        };
        match feeds.main().app(app).filter(|_| feeds.ids().into_iter().find_map(is_in_playback) == Some(true))
        {
            Some(state) => {
                let shared = state.streams.iter().filter(|schema| schema.stream.app.is_none());
                self.in_playback
                    .insert(app.clone(), shared.map(|schema| schema.stream.name.clone()).collect());
            }
            None => _ = self.in_playback.remove(app),
        }
    }

    pub fn is_reconciled(&self, feed: FeedId) -> bool {
        self.pending.get(&feed).is_none_or(PendingEdits::is_empty)
    }

    /// Whether any log has yet to follow the app's last edit.
    pub fn is_pending(&self, app: &str) -> bool {
        self.pending.values().any(|edits| edits.place_of(app).is_some())
    }

    pub fn is_pending_on_main(&self, app: &str) -> bool {
        self.pending.get(&FeedId::MAIN).is_some_and(|edits| edits.place_of(app).is_some())
    }

    /// The names of the apps in one of the table's leaves, with those that only the log has.
    pub fn apps_in_leaf(&self, leaf: usize) -> impl Iterator<Item = &Arc<str>> {
        let listed = self.table().leaves().get(leaf).into_iter().flat_map(BTreeMap::keys);
        let others = self.only_in_log.iter().next().map(|_| self.only_in_log.range((leaf, Arc::default())..));
        listed.chain(others.into_iter().flatten().take_while(move |(of, _)| *of == leaf).map(|(_, app)| app))
    }

    /// The edits that this peer has taken until now have lower numbers.
    pub fn next_edit_number(&self) -> u64 {
        self.arrivals + 1
    }

    /// The number of the oldest edit that this peer has taken, and that a feed's log has yet to apply.
    pub fn oldest_own_edit(&self, feed: FeedId, view: &ClusterView) -> Option<u64> {
        let own = self.pending_edits(feed, &view.feeds).filter(|(_, edit)| edit.version.peer == view.me);
        own.map(|(app, _)| self.own.get(app).map_or(0, |[(number, _), _]| number + 1)).min()
    }

    /// The next edits that a feed's log should follow, if this peer writes it.
    pub fn due_edits(&self, feed: FeedId, view: &ClusterView) -> Vec<(Arc<str>, Edit)> {
        let pending = self.pending.get(&feed).filter(|_| view.feeds[feed].is_writer());
        let mut bytes = 0;
        let fits = |(_, edit): &(_, &Edit)| {
            let before = bytes;
            bytes += edit.size_bytes();
            before < view.config.page_bytes
        };
        let due = pending.into_iter().flat_map(PendingEdits::iter).take(APPS_AT_ONCE).take_while(fits);
        due.map(|(app, edit)| (app.clone(), edit.clone())).collect()
    }

    /// The edits that a feed's log has yet to apply, wherever they wait. Of two for one app, the later counts.
    pub fn pending_edits<'a>(
        &'a self,
        feed: FeedId,
        feeds: &'a Feeds,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Edit)> {
        let of = move |feed: FeedId| self.pending.get(&feed).into_iter().flat_map(PendingEdits::iter);
        let concerns_feed = move |(app, edit): &(&Arc<str>, &Edit)| {
            let is_named =
                |new: &Arc<AppDefinition>| new.further_feeds().iter().any(|it| FeedId::of(it) == feed);
            let runs_there = || feeds.registry(feed).is_some_and(|registry| registry.app(app).is_some());
            feed != FeedId::MAIN && (runs_there() || edit.definition.as_ref().is_some_and(is_named))
        };
        of(feed).chain(of(FeedId::MAIN).filter(concerns_feed))
    }

    /// The streams of the log, and over them those of the apps that have yet to reach it.
    pub fn streams(&self, feeds: &Feeds) -> KnownStreams {
        let (main, mut present) = (feeds.main(), feeds.main().streams().clone());
        for (app, edit) in self.pending_edits(FeedId::MAIN, feeds) {
            for new in edit.definition.iter().filter(|new| main.vet(app, new).is_ok()) {
                for schema in new
                    .streams
                    .iter()
                    .filter(|it| !main.is_narrower_table(app, it))
                    .map(|schema| main.definition_with(app, schema))
                {
                    if ![present.get(&schema.stream), main.streams().get(&schema.stream)]
                        .contains(&Some(&schema))
                    {
                        present.insert(schema.stream.clone(), schema);
                    }
                }
            }
        }
        KnownStreams { present, in_playback: self.in_playback.clone(), removed: main.removed().clone() }
    }

    /// The apps that were edited in two places at once.
    pub fn disputed(&self) -> impl Iterator<Item = &Arc<str>> {
        self.disputed.iter()
    }

    /// The streams whose events a cut-off peer refuses.
    pub fn unspooled_streams(&self) -> impl Iterator<Item = &Arc<str>> {
        self.unspooled.values().flatten()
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
        let entry =
            AppEntry::default().edited(view.me, None, Some(fixture::definition(1)), Default::default());
        open().edit(vec![("app".into(), entry)], &view, &mut Effects::default()).unwrap();

        let mut restarted = open();
        restarted.review_all(&view.feeds);
        assert_eq!(restarted.due_edits(FeedId::MAIN, &view), [], "another peer writes the feed");
        assert!(restarted.is_pending("app") && view.feeds.main().streams().is_empty());
        assert!(restarted.streams(&view.feeds).cluster_wide().any(|schema| *schema.stream.name == *"In"));
        assert!(restarted.oldest_own_edit(FeedId::MAIN, &view).unwrap() < restarted.next_edit_number());

        fixture::apply_edit(&mut view, restarted.table().get(&"app".into()).unwrap().winner().unwrap());
        restarted.review(&"app".into(), &view.feeds);
        assert!(!restarted.is_pending("app") && restarted.is_reconciled(FeedId::MAIN));
    }

    #[test]
    fn events_wait_for_the_edits_before_them_and_not_for_those_that_keep_coming() {
        let mut view = fixture::view(&[node(1)]);
        let mut catalog = Catalog::open(&fixture::disk(), fastrand::Rng::with_seed(1)).unwrap();
        let edit = |catalog: &mut Catalog, app: &str| {
            let entry = catalog.table().entry(&app.into()).unwrap_or_default();
            let entry = entry.edited(view.me, None, Some(fixture::definition(1)), Default::default());
            catalog.edit(vec![(app.into(), entry.clone())], &view, &mut Effects::default()).unwrap();
            entry.winner().unwrap().clone()
        };
        let (before, events) = (edit(&mut catalog, "app"), catalog.next_edit_number());
        ["app", "other"].into_iter().for_each(|app| _ = edit(&mut catalog, app));
        assert!(catalog.oldest_own_edit(FeedId::MAIN, &view).unwrap() < events);

        fixture::apply_edit(&mut view, &before);
        catalog.review(&"app".into(), &view.feeds);
        assert!(catalog.oldest_own_edit(FeedId::MAIN, &view).unwrap() >= events);
    }
}
