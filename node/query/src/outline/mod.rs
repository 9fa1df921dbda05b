//! An app's text as a list of statements, indexed so that one query can be edited without a look at the others.
//!
//! [`Outline::splice`] works out how an edit changes the text. [`Outline::excerpt`] picks the statements whose units that
//! can change, with those that they need in order to compile. Compiled on their own, they give the units that the whole
//! text would give.

mod excerpt;
mod scope;
mod splice;
mod statement;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use excerpt::Excerpt;
use hashbrown::{HashMap, HashSet};
pub use scope::{Fact, Reach};
pub use splice::Splice;
pub(crate) use statement::naming;
use statement::{Kind, Statement};

use crate::Diagnostics;

/// Why an edit of one query cannot be made.
#[derive(Debug)]
pub enum EditError {
    /// The app has no query of that name.
    NoSuchQuery,
    /// The errors in the query's own text.
    Invalid(Diagnostics),
    /// The text is not one query of the right name. It holds the cause and the remedy.
    Unfit(String, &'static str),
    /// The cause is in the rest of the app.
    Breaks(String),
}

/// The statements that name a stream, table or window, by their positions.
#[derive(Default)]
struct Users {
    definitions: BTreeSet<u64>,
    readers: BTreeSet<u64>,
    writers: BTreeSet<u64>,
}

/// The statements of an app.
#[derive(Default)]
pub struct Outline {
    /// By position, which orders them as the text does.
    statements: BTreeMap<u64, Arc<Statement>>,
    next_position: u64,
    queries: HashMap<Arc<str>, u64>,
    users: HashMap<Arc<str>, Users>,
    annotations: Vec<u64>,
    idle_keys: usize,
    has_topics: bool,
    size_bytes: usize,
}

/// Gives the names `query1`, `query2` and so on, as the checker does to the queries that have none.
struct AutomaticNames {
    taken: HashSet<Arc<str>>,
    number: u64,
}

impl AutomaticNames {
    fn beside<'a>(statements: impl Iterator<Item = &'a Statement>) -> Self {
        let named =
            statements.flat_map(|it| &it.queries).filter(|it| it.is_named && it.name.starts_with("query"));
        Self { taken: named.map(|query| query.name.clone()).collect(), number: 1 }
    }

    fn peek(&mut self) -> String {
        while self.taken.contains(format!("query{}", self.number).as_str()) {
            self.number += 1;
        }
        format!("query{}", self.number)
    }

    /// Notes that the next unnamed query has this name, and returns whether it would get it by itself.
    fn take(&mut self, name: &Arc<str>) -> bool {
        let is_next = self.peek() == **name;
        if is_next {
            self.number += 1;
        } else {
            self.taken.insert(name.clone());
        }
        is_next
    }
}

impl Outline {
    /// Only the syntax is checked.
    pub fn parse(text: &str) -> Result<Self, Diagnostics> {
        let (statements, mut outline) = (Statement::parse_all(text)?, Self::default());
        let mut names = AutomaticNames::beside(statements.iter());
        for mut statement in statements {
            for query in statement.queries.iter_mut().filter(|query| !query.is_named) {
                query.name = names.peek().into();
                names.number += 1;
            }
            outline.has_topics |= statement.has_topic;
            outline.insert(outline.next_position, Arc::new(statement));
        }
        Ok(outline)
    }

    /// Whether it has `inMemory` sources or sinks. They are queries that no statement shows, so no excerpt will do.
    pub fn has_topics(&self) -> bool {
        self.has_topics
    }

    /// The text as it was parsed, with the edits since. A query whose automatic name would now be another is given its
    /// name in the text.
    pub fn text(&self) -> String {
        let mut names = AutomaticNames::beside(self.statements.values().map(|it| &**it));
        let (mut text, mut rest) =
            (String::with_capacity(self.size_bytes), self.statements.values().peekable());
        while let Some(statement) = rest.next() {
            text.push_str(&statement.comment);
            let mut written = 0;
            for query in statement.queries.iter().filter(|query| !query.is_named && !names.take(&query.name))
            {
                text.extend([&statement.text[written..query.span.start as usize], &naming(&query.name)]);
                written = query.span.start as usize;
            }
            let semicolon = if statement.is_open && rest.peek().is_some() { ";" } else { "" };
            text.extend([&statement.text[written..], semicolon, &statement.after]);
        }
        text
    }

    /// About the length of [`Outline::text`].
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Whether a statement holds a query of this name.
    pub fn has_query(&self, name: &str) -> bool {
        self.queries.contains_key(name)
    }

    /// The text of one query, as an edit of it would be sent.
    pub fn text_of(&self, name: &str) -> Option<String> {
        let statement = &self.statements[self.queries.get(name)?];
        let query = statement.queries.iter().find(|query| *query.name == *name)?;
        let comment = if statement.kind == Kind::Partition { "" } else { &statement.comment };
        Some(format!("{comment}{};", query.span.of(&statement.text)))
    }

    /// Whether any statement defines, reads or writes a stream, table or window of this name.
    pub fn names(&self, relation: &str) -> bool {
        self.users.contains_key(relation)
    }

    fn is_playback(&self) -> bool {
        self.annotations.iter().any(|at| self.statements[at].kind == Kind::Annotation { is_playback: true })
    }

    fn insert(&mut self, at: u64, statement: Arc<Statement>) {
        self.next_position = self.next_position.max(at + 1);
        self.idle_keys += usize::from(statement.has_idle_key);
        self.size_bytes += statement.size_bytes();
        self.queries.extend(statement.queries.iter().map(|query| (query.name.clone(), at)));
        self.annotations.extend(matches!(statement.kind, Kind::Annotation { .. }).then_some(at));
        self.for_each_use(&statement, |positions| _ = positions.insert(at));
        self.statements.insert(at, statement);
    }

    fn remove(&mut self, at: u64) {
        let Some(statement) = self.statements.remove(&at) else { return };
        self.idle_keys -= usize::from(statement.has_idle_key);
        self.size_bytes -= statement.size_bytes();
        statement.queries.iter().for_each(|query| _ = self.queries.remove(&query.name));
        self.for_each_use(&statement, |positions| _ = positions.remove(&at));
        for name in statement.relations() {
            let is_unused =
                |it: &Users| [&it.definitions, &it.readers, &it.writers].iter().all(|it| it.is_empty());
            if self.users.get(name).is_some_and(is_unused) {
                self.users.remove(name);
            }
        }
    }

    fn for_each_use(&mut self, statement: &Statement, mut change: impl FnMut(&mut BTreeSet<u64>)) {
        if let Kind::Definition { name, .. } = &statement.kind {
            change(&mut self.users.entry(name.clone()).or_default().definitions);
        }
        statement.reads.iter().for_each(|it| change(&mut self.users.entry(it.clone()).or_default().readers));
        statement.writes.iter().for_each(|it| change(&mut self.users.entry(it.clone()).or_default().writers));
    }
}
