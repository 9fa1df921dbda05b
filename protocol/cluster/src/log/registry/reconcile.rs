//! Decides whether an edit of an app can run, and which units it stops and starts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{AppState, Registry};
use crate::crdt::{Edit, Scope, Version};
use crate::log::{AppChange, ChangeAdditions, Control, OtherFeeds};
use dunlin_protocol::{AppDefinition, FeedId, MAX_FEEDS, UnitId, UnitSpec};

impl Registry {
    /// The units of an app that run, on this feed and, as far as it knows of them, on others.
    #[doc(hidden)]
    pub fn specs<'a>(&'a self, app: &'a AppState) -> impl Iterator<Item = &'a UnitSpec> {
        let own = app.units.iter().filter_map(|&id| self.live_unit(id)).map(|unit| &*unit.spec);
        own.chain(app.other_feeds.iter().flat_map(|other_feeds| other_feeds.units()))
    }

    /// The most units that an event's effects can pass through, one after the other.
    pub fn depth(&self) -> usize {
        self.index.flows.depth()
    }

    /// Why this definition could not run beside the other apps. Only `main` knows them all.
    pub fn vet(&self, app: &str, definition: &AppDefinition) -> Result<(), String> {
        self.vet_in_scope(app, definition, None)
    }

    /// The units of this feed that an edit's definition takes the place of.
    pub fn replaced<'a>(&'a self, app: &str, scope: Option<&'a Scope>) -> &'a [UnitId] {
        scope.map(|it| &it.replaces).or(self.app(app).map(|state| &state.units)).map_or(&[], Vec::as_slice)
    }

    pub fn vet_in_scope(
        &self,
        app: &str,
        definition: &AppDefinition,
        scope: Option<&Scope>,
    ) -> Result<(), String> {
        let present = self.app(app);
        definition.streams.iter().try_for_each(|schema| self.vet_stream(app, schema))?;
        self.vet_tables(app, &definition.streams)?;
        self.vet_feeds(definition.further_feeds())?;
        let here =
            self.replaced(app, scope).iter().filter_map(|&id| self.live_unit(id)).map(|unit| &*unit.spec);
        let elsewhere = present.filter(|_| scope.is_none()).and_then(|state| state.other_feeds.as_ref());
        match self
            .index
            .flows
            .cycle(here.chain(elsewhere.into_iter().flat_map(|it| it.units())), &definition.units)
        {
            Some(stream) => Err(format!(
                "the app would close a cycle of queries through stream {stream}, which would never end"
            )),
            None => Ok(()),
        }
    }

    fn vet_feeds(&self, mut names: BTreeSet<Arc<str>>) -> Result<(), String> {
        if names.is_empty() {
            return Ok(());
        }
        names.extend(self.further_feeds());
        if names.len() > MAX_FEEDS {
            return Err(format!("a cluster has at most {MAX_FEEDS} feeds besides `main`"));
        }
        let mut by_id = BTreeMap::new();
        match names.iter().find_map(|name| Some((by_id.insert(FeedId::of(name), name)?, name))) {
            Some((one, other)) => {
                Err(format!("feeds '{one}' and '{other}' have one hash; rename the new one"))
            }
            None => Ok(()),
        }
    }

    /// The names of the feeds besides `main` that are open, or that an app has named.
    pub fn further_feeds(&self) -> BTreeSet<Arc<str>> {
        let open = self.feeds.values().map(|opening| &opening.name);
        self.index.named_feeds.iter().chain(open).filter(|name| FeedId::is_name(name)).cloned().collect()
    }

    /// The record that brings the log of `feed` in line with an edit, if it is not already.
    ///
    /// A proposal must have been [judged](Registry::judge) first.
    pub fn reconcile(&self, app: &Arc<str>, edit: &Edit, feed: FeedId) -> Option<Control> {
        let (version, is_main) = (edit.version, feed == FeedId::MAIN);
        let (is_proposed, scope) = (edit.options.proposal.is_some(), edit.options.scope());
        if !is_proposed && !self.is_pending(app, version) {
            return None;
        }
        let definition = edit.definition.as_deref();
        if let Some(Err(reason)) = definition.filter(|_| is_main).map(|it| self.vet_in_scope(app, it, scope))
        {
            return Some(Control::Refused { app: app.clone(), version, reason });
        }
        let present = self.replaced(app, scope);
        let mut keepable: BTreeMap<_, _> = present
            .iter()
            .filter_map(|&id| {
                let unit = self.unit(id).filter(|unit| unit.failure.is_none())?;
                Some(((unit.spec.fingerprint, &unit.spec.queries), id))
            })
            .collect();
        let wanted = definition.into_iter().flat_map(|it| &it.units).filter(|spec| spec.feed == feed);
        let starts = wanted.filter(|spec| keepable.remove(&(spec.fingerprint, &spec.queries)).is_none());
        let mut starts: Vec<_> = starts.cloned().collect();
        self.with_own_positions(app, definition.map_or(&[], |it| &it.streams), &mut starts);
        // Starting afresh is the only way past an event that a query always fails on.
        let failed =
            present.iter().copied().filter(|&id| self.unit(id).is_none_or(|it| it.failure.is_some()));
        let (state, new) = (self.last_state(app), is_main.then(|| self.next_version(app, edit)).flatten());
        let (before, number) = (state.as_ref(), new.as_ref().map_or(version.counter, |new| new.number));
        let other_feeds =
            || OtherFeeds::of(edit, number, before.and_then(|it| it.other_feeds.as_deref()), self.revision);
        let unchanged = before.map_or(Version { counter: 0, ..version }, |state| state.version);
        let mut change = AppChange {
            app: app.clone(),
            version: if is_proposed { unchanged } else { version },
            receiver: version.peer,
            prelude: definition.map_or_else(|| "".into(), |definition| definition.prelude.clone()),
            streams: definition.map_or_else(Vec::new, |definition| definition.streams.clone()),
            stops: keepable.into_values().chain(failed).collect(),
            first_unit: UnitId(self.next_unit).max(feed.first_unit()),
            starts,
            backdated: None,
            other_feeds: is_main.then(other_feeds).flatten().map(Arc::new),
            additions: Box::new(ChangeAdditions { version: new, succession: None }),
        };
        if let Some(plan) = &edit.options.succession {
            self.plan_succession(&mut change, plan);
        }
        Some(Control::Change(change))
    }
}
