//! An edit of one query: compiles the statements around it, and proposes to replace only the units that differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use dunlin_cluster::collections::specs;
use dunlin_cluster::crdt::{EditOptions, Proposal, Scope};
use dunlin_cluster::log::{QueryEdit, Text};
use dunlin_protocol::{AppDefinition, StreamName, TableDefinition, UnitId, UnitSpec};
use dunlin_query::outline::{EditError, Excerpt, Fact, Outline, Reach};
use dunlin_query::{App, Diagnostics};
use hashbrown::{HashMap, HashSet};

use super::index::AppIndex;
use super::{Conditions, Prepared, no_such_app};
use crate::format::quote;
use crate::peer::request::{Refusal, RefusalKind, Request};
use crate::peer::source::Basis;
use crate::peer::submission::Hints;

/// The history does not list what a larger change has touched, so every edit that it overtakes is worked out again.
const MAX_TOUCHED: usize = 256;

#[derive(Debug)]
pub enum QueryError {
    /// The errors in the query's own text.
    Invalid(Diagnostics),
    Refused(Refusal),
}

impl From<Refusal> for QueryError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Works out the edits of one app's queries. Several threads may use it at once.
pub struct QueryEditor {
    index: Mutex<Option<AppIndex>>,
    max_app_bytes: usize,
}

/// What the index has to say about an edit.
struct Draft {
    basis: Basis,
    excerpt: Excerpt,
    /// The units on `main` of the excerpt's queries. None if the definition is to stand for the whole app.
    running: Option<BTreeMap<UnitId, Arc<UnitSpec>>>,
    can_move: bool,
    /// The text before the edit, if the history needs it.
    earlier_text: Option<String>,
}

fn explain(error: EditError, app: &str, query: &str) -> QueryError {
    QueryError::Refused(match error {
        EditError::Invalid(errors) => return QueryError::Invalid(errors),
        EditError::NoSuchQuery => RefusalKind::NotFound.because(
            format!("there is no query {}", quote(&format!("{app}/{query}"))),
            "see `dunlin queries`",
        ),
        EditError::Unfit(cause, remedy) => RefusalKind::Invalid.because(cause, remedy),
        EditError::Breaks(cause) => {
            RefusalKind::Conflict.because(cause, "edit or remove that first, or submit the whole app")
        }
    })
}

impl QueryEditor {
    pub fn new(max_app_bytes: usize) -> Self {
        Self { index: Mutex::default(), max_app_bytes }
    }

    /// The edit that gives a query this text, or without one removes it. An app that does not exist is created.
    pub fn prepare(
        &self,
        basis: &Basis,
        (name, text): (&str, Option<&str>),
        conditions: &Conditions,
        options: EditOptions,
    ) -> Result<Prepared, QueryError> {
        let mut edit = QueryEdit { name: name.into(), text: text.map(Into::into), moves_to_end: false };
        let (mut is_whole, mut first_error, mut earlier_text) = (false, None, None);
        loop {
            let mut draft = self.draft(basis, &edit, conditions, is_whole)?;
            earlier_text =
                draft.earlier_text.take().map(|text| (draft.basis.source.number, text)).or(earlier_text);
            match draft.excerpt.compile_new() {
                // The other feeds are told all of an app's units at once.
                Ok((app, _))
                    if draft.running.is_some() && app.streams().iter().any(|it| it.home.is_some()) =>
                {
                    is_whole = true;
                }
                Ok((app, warnings)) => {
                    let earlier_text = earlier_text.map(|(number, text)| (number, Text::pack(&text)));
                    let earlier_text = earlier_text.or_else(|| draft.basis.source.unrecorded_text());
                    let options = EditOptions { earlier_text, ..options };
                    let basis = draft.basis.clone();
                    return Ok(Prepared {
                        request: draft.propose(&app, edit, conditions, options),
                        warnings,
                        basis,
                    });
                }
                Err(error) if draft.can_move && !edit.moves_to_end => {
                    (edit.moves_to_end, first_error) = (true, Some(error));
                }
                Err(error @ EditError::Invalid(_)) => return Err(explain(error, &basis.source.app, name)),
                Err(error) => return Err(explain(first_error.unwrap_or(error), &basis.source.app, name)),
            }
        }
    }

    /// A query's text, and the number of the app's version that has it.
    pub fn text_of(&self, basis: Basis, name: &str) -> Result<Option<(String, u64)>, Refusal> {
        let mut held = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let index = AppIndex::at(held.take(), basis)?;
        let index = held.insert(index);
        Ok(index.outline.text_of(name).map(|text| (text, index.basis.source.number)))
    }

    fn draft(
        &self,
        basis: &Basis,
        edit: &QueryEdit,
        conditions: &Conditions,
        is_whole: bool,
    ) -> Result<Draft, QueryError> {
        // An index that a panic or an error has left halfway is not put back.
        let mut held = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let index = AppIndex::at(held.take(), basis.clone())?;
        let index = held.insert(index);
        let (known, basis, name) = (&basis.streams, index.basis.clone(), &*edit.name);
        let (app, state) = (&*basis.source.app, basis.main.app(&basis.source.app));
        let has_query = index.outline.has_query(name);
        conditions.check(&format!("query '{app}/{name}'"), has_query, &basis)?;
        if !basis.exists && edit.text.is_none() {
            return Err(no_such_app(app).into());
        }
        if !has_query && !index.units_of(name).is_empty() {
            let cause = format!("{} is the name of a connector, or of a pattern's operator", quote(name));
            return Err(RefusalKind::Conflict.because(cause, "submit the whole app to change that").into());
        }
        if edit.text.as_ref().is_some_and(|text| index.outline.size_bytes() + text.len() > self.max_app_bytes)
        {
            let cause = format!("the app's text would be larger than {} MiB", self.max_app_bytes >> 20);
            return Err(RefusalKind::Conflict.because(cause, "put further queries into another app").into());
        }
        let splice = index.outline.splice(name, edit.text.as_deref(), edit.moves_to_end);
        let splice = splice.map_err(|error| explain(error, app, name))?;
        let can_move = splice.can_move();

        let is_whole = is_whole
            || !basis.exists
            || index.outline.has_topics()
            || state.is_some_and(|state| state.other_feeds.is_some());
        let mut running = BTreeMap::new();
        let mut tied = |query: &str| {
            let new = index
                .units_of(query)
                .into_iter()
                .filter(|(id, spec)| running.insert(*id, spec.clone()).is_none());
            new.flat_map(|(_, spec)| spec.queries.clone()).collect()
        };
        // The first entry of the history needs to know all of the app.
        let is_narrow = !is_whole && basis.source.history.latest(app).is_some();
        let reach = if is_narrow { Reach::Tied(&mut tied) } else { Reach::App };
        let borrow = |name: &str| {
            [StreamName::shared(name), TableDefinition::listed_name(name)].iter().find_map(|it| known.get(it))
        };
        let excerpt =
            index.outline.excerpt((app, splice), reach, basis.source.streams.iter().cloned(), borrow);
        if excerpt.depends.is_none() {
            running.extend(excerpt.queries().flat_map(|query| index.units_of(query)));
        }
        let (running, earlier_text) = ((!is_whole).then_some(running), index.text_if_due());
        Ok(Draft { basis, excerpt, running, can_move, earlier_text })
    }
}

impl Draft {
    fn propose(
        self,
        app: &App,
        edit: QueryEdit,
        conditions: &Conditions,
        mut options: EditOptions,
    ) -> Request {
        let Self { basis, excerpt, running, .. } = self;
        let mut definition = AppDefinition { text: String::new(), ..app.definition() };
        let scope = running.map(|running| {
            let old = excerpt.compile_old().map(|old| old.definition().units).unwrap_or_default();
            let changed = changed_queries(&edit.name, &old, &definition.units, &running);
            let is_changed = |spec: &UnitSpec| spec.queries.iter().any(|name| changed.contains(name));
            definition.units.retain(|spec| !spec.is_connector() && is_changed(spec));
            let mut touches = excerpt.touches();
            touches.extend(changed.iter().map(|name| Fact::Query(name).hash()));
            Scope {
                replaces: running.iter().filter(|(_, spec)| is_changed(spec)).map(|(&id, _)| id).collect(),
                touches: (excerpt.depends.is_some() && touches.len() <= MAX_TOUCHED)
                    .then(|| Box::from_iter(touches)),
                depends: excerpt.depends.filter(|_| !conditions.names_versions()),
                released: excerpt.released,
            }
        });
        if !basis.exists {
            let mut outline = Outline::default();
            crate::peer::source::replay(&mut outline, &edit);
            options.text = Some(Text::pack(&outline.text()));
        }
        options.proposal =
            Some(Arc::new(Proposal { based_on: basis.source.number, query: Some(edit), scope }));
        definition.units = definition.units.into_iter().map(specs::intern).collect();
        let hints = Hints::of(app, &definition);
        Request::Edit { app: basis.source.app, definition: Some(Arc::new(definition)), options, hints }
    }
}

/// The edited query, those whose units the edit changes, and all that share a unit with any of them, now or afterwards.
///
/// The others are left alone even if they have failed, or run in other units than this release would make.
fn changed_queries(
    edited: &Arc<str>,
    old: &[Arc<UnitSpec>],
    new: &[Arc<UnitSpec>],
    running: &BTreeMap<UnitId, Arc<UnitSpec>>,
) -> HashSet<Arc<str>> {
    fn keys(specs: &[Arc<UnitSpec>]) -> BTreeSet<(u128, &Vec<Arc<str>>)> {
        specs
            .iter()
            .filter(|spec| !spec.is_connector())
            .map(|spec| (spec.fingerprint, &spec.queries))
            .collect()
    }
    let (old_keys, new_keys, running) = (keys(old), keys(new), Vec::from_iter(running.values().cloned()));
    let mut waiting: Vec<_> =
        old_keys.symmetric_difference(&new_keys).flat_map(|(_, queries)| *queries).collect();
    waiting.push(edited);
    // The parts of a unit that is cut follow each other, and start together.
    let is_later_part =
        |_: &Arc<UnitSpec>, next: &Arc<UnitSpec>| next.part.as_ref().is_some_and(|it| it.number > 0);
    let mut groups: Vec<_> = new.chunk_by(is_later_part).chain(running.chunk_by(is_later_part)).collect();
    let mut groups_of = HashMap::<_, Vec<_>>::new();
    for (number, group) in groups.iter().enumerate() {
        group
            .iter()
            .flat_map(|spec| &spec.queries)
            .for_each(|name| groups_of.entry(name).or_default().push(number));
    }
    let mut changed = HashSet::new();
    while let Some(name) = waiting.pop() {
        changed.insert(name.clone());
        for number in groups_of.remove(name).into_iter().flatten() {
            waiting.extend(std::mem::take(&mut groups[number]).iter().flat_map(|spec| &spec.queries));
        }
    }
    changed
}
