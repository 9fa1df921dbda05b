//! Finds the statements that an edit of one query has to be compiled with.
//!
//! A statement needs the definitions and all writers of what it reads, and the queries that share a unit with it now. A
//! change to a stream's writers can regroup all its readers, so these are followed downstream from the edited query.
//! Other readers of what it reads, and other writers of a stream that nothing reads, are left out.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::statement::{Kind, Statement};
use super::{Outline, Splice, Users};

/// A pattern has at most so many events, and fewer operators.
const MAX_OPERATORS: usize = 64;

/// A part of an app that an edit can look at or change.
#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    /// Its text, and the units that run it.
    Query(&'a str),
    /// Which queries read this stream, table or window.
    Readers(&'a str),
    /// Which queries write it.
    Writers(&'a str),
}

impl Fact<'_> {
    /// The same on every peer.
    pub fn hash(self) -> u64 {
        match self {
            Self::Query(name) => xxh3_64(name.as_bytes()),
            Self::Readers(name) => xxh3_64(name.as_bytes()) ^ 1,
            Self::Writers(name) => xxh3_64(name.as_bytes()) ^ 2,
        }
    }
}

/// How much of an app an edit is compiled with.
pub enum Reach<'a> {
    /// All of it.
    App,
    /// As little as will do. The function gives the queries that now share a unit with the named one. It need not give any
    /// twice.
    Tied(&'a mut dyn FnMut(&str) -> Vec<Arc<str>>),
}

pub(super) struct Scope {
    /// Of the statements before the edit.
    pub positions: BTreeSet<u64>,
    /// None stands for the whole app.
    pub depends: Option<BTreeSet<u64>>,
}

struct Search<'a> {
    outline: &'a Outline,
    splice: &'a Splice,
    tied: &'a mut dyn FnMut(&str) -> Vec<Arc<str>>,
    positions: BTreeSet<u64>,
    /// Those whose readers are followed.
    followed: BTreeSet<u64>,
    waiting: Vec<(u64, bool)>,
    depends: BTreeSet<u64>,
    /// The streams whose readers, and whose writers, have all been added. The flag says whether they are followed.
    expanded: HashSet<(u64, bool)>,
}

static NO_USERS: Users =
    Users { definitions: BTreeSet::new(), readers: BTreeSet::new(), writers: BTreeSet::new() };

impl Outline {
    fn users_of(&self, name: &str) -> &Users {
        self.users.get(name).unwrap_or(&NO_USERS)
    }

    /// Whether any statement of these is not the one that the edit replaces.
    fn has_others(positions: &BTreeSet<u64>, splice: &Splice) -> bool {
        positions.iter().any(|&at| splice.old.as_ref().is_none_or(|(old, _)| at != *old))
    }

    /// The streams that only the old statement names.
    pub(super) fn released(&self, splice: &Splice) -> BTreeSet<Arc<str>> {
        let is_released = |name: &&Arc<str>| {
            let Users { definitions, readers, writers } = self.users_of(name);
            ![definitions, readers, writers].iter().any(|positions| Self::has_others(positions, splice))
                && !splice.new.iter().any(|(_, new)| new.relations().any(|it| it == *name))
        };
        splice.old.iter().flat_map(|(_, old)| old.relations()).filter(is_released).cloned().collect()
    }

    /// The playback clock of every unit follows the cluster-wide streams that the app reads, or does not write.
    fn may_change_clock(&self, splice: &Splice, is_shared: &dyn Fn(&str) -> bool) -> bool {
        let changes = |name: &Arc<str>| {
            let Users { readers, writers, .. } = self.users_of(name);
            let (is_read, is_written) =
                (Self::has_others(readers, splice), Self::has_others(writers, splice));
            let uses = |it: &Option<(u64, Arc<Statement>)>| {
                let (reads, writes) = it.as_ref().map(|(_, it)| (&it.reads, &it.writes)).unzip();
                [(is_read, reads), (is_written, writes)]
                    .map(|(is, own)| is || own.is_some_and(|it| it.contains(name)))
            };
            uses(&splice.old) != uses(&splice.new)
        };
        let mut named = splice.old.iter().chain(&splice.new).flat_map(|(_, it)| it.relations());
        named.any(|name| is_shared(name) && changes(name))
    }

    /// `shared` are the cluster-wide streams of the app, and those that the edit borrows.
    pub(super) fn scope(&self, splice: &Splice, reach: Reach<'_>, shared: &BTreeSet<Arc<str>>) -> Scope {
        let changes_clock =
            || self.is_playback() && self.may_change_clock(splice, &|name| shared.contains(name));
        // Whether such a key ties its partition to the stream's writer depends on all other readers.
        let has_idle_key = self.idle_keys > 0 || splice.new.iter().any(|(_, new)| new.has_idle_key);
        let (Reach::Tied(tied), false) = (reach, has_idle_key || changes_clock()) else {
            return Scope { positions: self.statements.keys().copied().collect(), depends: None };
        };
        let (positions, followed, waiting, depends, expanded) = Default::default();
        let mut search =
            Search { outline: self, splice, tied, positions, followed, waiting, depends, expanded };
        search.begin(shared);
        search.finish(false);
        // With `@dist`, derived streams do not split a unit, so all their readers belong to it.
        let in_scope = search.positions.iter().map(|at| &self.statements[at]);
        if in_scope.chain(splice.new.iter().map(|(_, new)| new)).any(|it| it.is_cut) {
            search.waiting.extend(search.positions.iter().map(|&at| (at, true)));
            search.finish(true);
        }
        Scope { positions: search.positions, depends: Some(search.depends) }
    }
}

impl Search<'_> {
    fn begin(&mut self, shared: &BTreeSet<Arc<str>>) {
        let Self { outline, splice, .. } = *self;
        self.waiting.extend(outline.annotations.iter().map(|&at| (at, false)));
        self.waiting.extend(splice.old.iter().map(|&(at, _)| (at, true)));
        splice.new.iter().for_each(|(_, new)| self.visit(new, true));
        // Another writer fixes the attributes of an implied stream.
        for name in splice.new.iter().flat_map(|(_, new)| &new.writes) {
            if outline.users_of(name).definitions.is_empty() && !shared.contains(name) {
                self.add_one(Fact::Writers(name), &outline.users_of(name).writers);
            }
        }
        // A pattern's operators are named after it, and another query may have such a name.
        for number in (1..=MAX_OPERATORS).filter(|_| splice.new.iter().any(|(_, new)| new.is_cut)) {
            self.waiting
                .extend(outline.queries.get(&*format!("{}.{number}", splice.name)).map(|&at| (at, false)));
        }
        for name in outline.released(splice) {
            self.depends.extend([Fact::Readers(&name), Fact::Writers(&name)].map(Fact::hash));
        }
        for name in shared.iter().filter(|_| outline.is_playback()) {
            let Users { definitions, readers, writers } = outline.users_of(name);
            self.waiting.extend(definitions.iter().map(|&at| (at, false)));
            self.add_one(Fact::Readers(name), readers);
            self.add_one(Fact::Writers(name), writers);
        }
    }

    fn finish(&mut self, follows_all: bool) {
        while let Some((at, is_followed)) = self.waiting.pop() {
            let is_followed = (is_followed || follows_all) && self.followed.insert(at);
            if self.positions.insert(at) || is_followed {
                self.visit(&self.outline.statements[&at], is_followed);
            }
        }
    }

    fn visit(&mut self, statement: &Statement, is_followed: bool) {
        let outline = self.outline;
        for query in &statement.queries {
            self.depends.insert(Fact::Query(&query.name).hash());
            let tied = (self.tied)(&query.name);
            self.waiting.extend(tied.iter().filter_map(|name| Some((*outline.queries.get(name)?, false))));
        }
        for name in statement.relations() {
            let Users { definitions, readers, writers } = outline.users_of(name);
            self.waiting.extend(definitions.iter().map(|&at| (at, false)));
            let is_stream =
                |at: &u64| matches!(outline.statements[at].kind, Kind::Definition { is_stream: true, .. });
            // All users of a table or a window are in one unit, which any of them leads to.
            let is_stored = !definitions.iter().all(is_stream);
            if is_stored {
                self.add_one(Fact::Readers(name), readers);
            }
            let is_followed = is_followed && statement.writes.contains(name);
            if is_followed {
                self.add_all(Fact::Readers(name), readers, true);
            }
            if is_stored || statement.reads.contains(name) {
                self.add_all(Fact::Writers(name), writers, false);
            }
        }
    }

    fn add_all(&mut self, fact: Fact<'_>, positions: &BTreeSet<u64>, is_followed: bool) {
        self.depends.insert(fact.hash());
        if self.expanded.insert((fact.hash(), is_followed)) {
            self.waiting.extend(positions.iter().map(|&at| (at, is_followed)));
        }
    }

    /// Adds any of these statements but the edited one. Different edits pick different ones, and so seldom meet.
    fn add_one(&mut self, fact: Fact<'_>, positions: &BTreeSet<u64>) {
        let from = Fact::Query(&self.splice.name).hash() % positions.last().map_or(1, |last| last + 1);
        let is_other = |&&at: &&u64| self.splice.old.as_ref().is_none_or(|(old, _)| at != *old);
        match positions.range(from..).chain(positions).find(is_other) {
            Some(&at) => self.waiting.push((at, false)),
            None => _ = self.depends.insert(fact.hash()),
        }
    }
}
