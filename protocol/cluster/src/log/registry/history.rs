//! The last versions of each app, and what a proposal is judged by.
//!
//! A version has a whole text, or an edit of one query that applies to the version before it. So that those edits do not
//! pile up, a receiver now and then sends along the whole text of the version that it saw. What lies before the text that
//! the oldest listed version needs is dropped.

use std::cmp::Reverse;
use std::sync::Arc;

use dunlin_protocol::{Timestamp, UnitId};
use serde::{Deserialize, Serialize};

use super::Registry;
use crate::collections::SharedMap;
use crate::crdt::{Decision, Edit, Proposal, Version};
use crate::log::{AppVersion, NewVersion, Text};
use crate::pages::Window;
use crate::release::EDITING;

const MAX_VERSIONS: usize = 100;
/// For an app's versions, with their compressed texts. The last two are listed whatever their size.
const MAX_BYTES: usize = 4 << 20;

/// An app's newest version comes first.
type Key = (Arc<str>, Reverse<u64>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    versions: SharedMap<Key, Arc<AppVersion>>,
    texts: SharedMap<Key, Text>,
    /// The removed apps whose last number is above their counter in the catalog. No number may be given twice.
    removals: SharedMap<Arc<str>, Removal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Removal {
    number: u64,
    proposal: Option<Version>,
}

/// An app's entries with at most this number, newest first.
fn up_to<'a, V>(map: &'a SharedMap<Key, V>, app: &'a str, number: u64) -> impl Iterator<Item = (u64, &'a V)> {
    let from = map.iter_from(move |(name, at)| (&**name, *at) < (app, Reverse(number)));
    from.take_while(move |((name, _), _)| **name == *app).map(|((_, number), value)| (number.0, value))
}

fn drop_below<V: Clone>(map: &mut SharedMap<Key, V>, app: &Arc<str>, number: u64) {
    let old = number.checked_sub(1).into_iter().flat_map(|last| up_to(map, app, last));
    for number in Vec::from_iter(old.map(|(number, _)| number)) {
        map.remove(&(app.clone(), Reverse(number)));
    }
}

impl History {
    /// None for an app that is removed, or that has not been edited since an earlier release took it.
    pub fn latest<'a>(&'a self, app: &'a str) -> Option<(u64, &'a AppVersion)> {
        self.versions_up_to(app, u64::MAX).next()
    }

    /// Newest first, and also those that are no longer listed.
    pub fn versions_up_to<'a>(
        &'a self,
        app: &'a str,
        last: u64,
    ) -> impl Iterator<Item = (u64, &'a AppVersion)> {
        up_to(&self.versions, app, last).map(|(number, version)| (number, &**version))
    }

    /// The versions that a user can go back to, newest first.
    pub fn listed<'a>(&'a self, app: &'a str) -> impl Iterator<Item = (u64, &'a AppVersion)> {
        let (mut texts, mut bytes) = (up_to(&self.texts, app, u64::MAX).peekable(), 0);
        let fits = move |&(place, (number, version)): &(usize, (u64, &AppVersion))| {
            let text = texts.next_if(|&(of, _)| of == number);
            bytes += version.size_bytes() + text.map_or(0, |(_, text)| text.size_bytes());
            place < 2 || bytes <= MAX_BYTES
        };
        self.versions_up_to(app, u64::MAX).take(MAX_VERSIONS).enumerate().take_while(fits).map(|(_, it)| it)
    }

    /// The last whole text at or before a version, and the number of the version that it is of.
    pub fn text_up_to<'a>(&'a self, app: &'a str, last: u64) -> Option<(u64, &'a Text)> {
        up_to(&self.texts, app, last).next()
    }

    /// It visits every version.
    pub fn apps(&self) -> impl Iterator<Item = &Arc<str>> {
        let mut last = None;
        self.texts.keys().map(|(app, _)| app).filter(move |&app| last.replace(app) != Some(app))
    }

    /// Whether a proposal has removed the app, which the catalog may not show.
    pub fn was_removed_by_proposal(&self, app: &str) -> bool {
        self.removals.get(app).is_some_and(|removal| removal.proposal.is_some())
    }

    /// `counter` is the app's in the catalog.
    pub(super) fn add(&mut self, app: &Arc<str>, new: &NewVersion, counter: u64, stamp: Timestamp) {
        let (key, NewVersion { number, version, .. }) = (|number| (app.clone(), Reverse(number)), new);
        self.removals.remove(app);
        if new.is_removal {
            let removal = Removal { number: *number, proposal: version.is_proposed.then_some(version.edit) };
            self.removals.extend((*number > counter).then(|| (app.clone(), removal)));
            return self.drop_below(app, *number);
        }
        let is_first = self.latest(app).is_none();
        self.versions.insert(key(*number), Arc::new(AppVersion { stamp: Some(stamp), ..version.clone() }));
        for (of, text) in &new.texts {
            if is_first && of < number {
                let (edit, unspooled) = (Version { counter: *of, ..version.edit }, Box::default());
                let (stamp, author, query, touches) = Default::default();
                let (is_proposed, queries, earlier_bytes) = Default::default();
                let earlier = AppVersion {
                    edit,
                    is_proposed,
                    stamp,
                    author,
                    query,
                    touches,
                    queries,
                    unspooled,
                    earlier_bytes,
                };
                self.versions.insert(key(*of), Arc::new(earlier));
            }
            if self.versions.get(&key(*of)).is_some() {
                self.texts.insert(key(*of), text.clone());
            }
        }
        let oldest = self.listed(app).last().and_then(|(oldest, _)| self.text_up_to(app, oldest));
        self.drop_below(app, oldest.map_or(0, |(number, _)| number));
    }

    fn drop_below(&mut self, app: &Arc<str>, number: u64) {
        drop_below(&mut self.versions, app, number);
        drop_below(&mut self.texts, app, number);
    }

    pub(super) fn page(&self, window: &mut Window) -> Self {
        let (versions, texts) = (window.take(&self.versions), window.take(&self.texts));
        Self { versions, texts, removals: window.take(&self.removals) }
    }

    pub(super) fn absorb(&mut self, page: &Self) {
        self.versions.extend(page.versions.iter());
        self.texts.extend(page.texts.iter());
        self.removals.extend(page.removals.iter());
    }
}

impl Registry {
    /// Only that of `main` holds any.
    pub fn history(&self) -> &History {
        &self.additions.history
    }

    /// The number of an app's present version or of its removal, or 0 for a name that has never been used.
    pub fn version_number(&self, app: &str) -> u64 {
        let removal = || self.history().removals.get(app).map(|removal| removal.number);
        let counter = || self.last_state(app).map_or(0, |state| state.version.counter);
        self.history().latest(app).map(|(number, _)| number).or_else(removal).unwrap_or_else(counter)
    }

    /// What has become of a proposal, unless it is new and still holds.
    pub fn judge(&self, app: &str, edit: Version, proposal: &Proposal) -> Option<Decision> {
        let history = self.history();
        if let Some(removal) = history.removals.get(app).filter(|removal| removal.proposal == Some(edit)) {
            return Some(Decision::Applied(removal.number));
        }
        if self.version_number(app) == proposal.based_on {
            return None;
        }
        let depends = proposal.scope.as_ref().and_then(|scope| scope.depends.as_deref());
        let mut holds = true;
        for (number, version) in history.versions_up_to(app, u64::MAX) {
            if number <= proposal.based_on {
                return (!holds || number < proposal.based_on).then_some(Decision::Overtaken);
            }
            if version.is_proposed && version.edit == edit {
                return Some(Decision::Applied(number));
            }
            holds &= depends.zip(version.touches.as_deref()).is_some_and(|(depends, touches)| {
                touches.iter().all(|touched| depends.binary_search(touched).is_err())
            });
        }
        Some(Decision::Overtaken)
    }

    /// What an edit adds to the history, if the cluster keeps one.
    pub(super) fn next_version(&self, app: &str, edit: &Edit) -> Option<NewVersion> {
        let (Edit { definition, options, .. }, proposal) = (edit, edit.options.proposal.as_deref());
        let (latest, last_number) = (self.history().latest(app).map(|it| it.1), self.version_number(app));
        let (query, scope) = (proposal.and_then(|it| it.query.clone()), options.scope());
        (self.protocol >= EDITING).then_some(())?;
        let number =
            last_number.saturating_add(1).max(if proposal.is_some() { 0 } else { edit.version.counter });

        let mut queries: usize =
            definition.iter().flat_map(|it| &it.units).map(|spec| spec.queries.len()).sum();
        let mut unspooled = definition.as_ref().map_or_else(Box::default, |it| it.unspooled[..].into());
        if let Some(scope) = scope {
            let count = |ids: &[UnitId]| -> usize {
                ids.iter().filter_map(|&id| self.unit(id)).map(|unit| unit.spec.queries.len()).sum()
            };
            let before = latest.map_or_else(|| count(self.replaced(app, None)), |latest| latest.queries);
            queries = (before + queries).saturating_sub(count(&scope.replaces));
            unspooled = latest.map_or(unspooled, |latest| latest.unspooled.clone());
        }
        let submitted = || definition.as_ref().filter(|_| query.is_none()).map(|it| Text::pack(&it.text));
        let own = options.text.clone().or_else(submitted).map(|text| (number, text));
        let earlier = options.earlier_text.clone().filter(|&(of, _)| latest.is_some() || of == last_number);
        let version = AppVersion {
            edit: edit.version,
            is_proposed: proposal.is_some(),
            stamp: None,
            author: options.author.clone(),
            query,
            touches: scope.and_then(|scope| scope.touches.clone()),
            queries,
            unspooled,
            earlier_bytes: latest.map_or(0, |it| it.earlier_bytes.saturating_add(it.size_bytes() as u64)),
        };
        Some(NewVersion {
            number,
            version,
            is_removal: definition.is_none(),
            texts: earlier.into_iter().chain(own).collect(),
            released: scope.map(|scope| scope.released.clone()),
        })
    }
}
