//! Compiles the statements around an edit, before and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::Schema;

use super::scope::{Fact, Reach, Scope};
use super::statement::{Kind, Statement};
use super::{EditError, Outline, Splice};
use crate::app::compile_part;
use crate::{App, Diagnostic, Diagnostics, Options};

/// The statements that an edit is compiled with. It does not borrow the outline, which others can use meanwhile.
pub struct Excerpt {
    splice: Splice,
    /// Before the edit.
    statements: BTreeMap<u64, Arc<Statement>>,
    options: Options,
    /// The hashes of the [`Fact`]s that picked the statements, sorted. None stands for the whole app.
    pub depends: Option<Box<[u64]>>,
    /// The streams that no statement names after the edit.
    pub released: Vec<Arc<str>>,
}

/// The line and the column that follow a text, as a [`Diagnostic`] counts them.
fn end_of(text: &str) -> (usize, usize) {
    let last_line = text.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
    (1 + text.bytes().filter(|&byte| byte == b'\n').count(), 1 + last_line.chars().count())
}

impl Outline {
    /// `own` are the app's cluster-wide streams, as it has them. `borrow` finds one of the cluster's.
    pub fn excerpt(
        &self,
        (app, splice): (&str, Splice),
        reach: Reach<'_>,
        own: impl Iterator<Item = Arc<Schema>>,
        borrow: impl Fn(&str) -> Option<Arc<Schema>>,
    ) -> Excerpt {
        // A stream that the app implies stays its own, even if the cluster has since got one of that name.
        let new = splice.new.iter().flat_map(|(_, new)| new.relations()).filter(|name| !self.names(name));
        let own = own.filter(|schema| self.names(&schema.stream.name));
        let streams: Vec<_> = own.chain(new.filter_map(|name| borrow(name))).collect();
        let shared = streams.iter().map(|schema| schema.stream.name.clone()).collect();
        let Scope { positions, depends } = self.scope(&splice, reach, &shared);
        let statements = positions.into_iter().map(|at| (at, self.statements[&at].clone()));
        Excerpt {
            statements: statements.filter(|(_, statement)| statement.kind != Kind::Layout).collect(),
            options: Options { name: Some(app.into()), streams, ..Options::default() },
            depends: depends.map(|facts| facts.into_iter().collect()),
            released: self.released(&splice).into_iter().collect(),
            splice,
        }
    }
}

impl Excerpt {
    /// The names of its queries before the edit.
    pub fn queries(&self) -> impl Iterator<Item = &Arc<str>> {
        self.statements.values().flat_map(|statement| &statement.queries).map(|query| &query.name)
    }

    /// The hashes of the [`Fact`]s that the change to the text alters.
    pub fn touches(&self) -> BTreeSet<u64> {
        let mut facts = BTreeSet::new();
        for (_, statement) in self.splice.old.iter().chain(&self.splice.new) {
            facts.extend(statement.queries.iter().map(|query| Fact::Query(&query.name).hash()));
            facts.extend(statement.reads.iter().map(|name| Fact::Readers(name).hash()));
            facts.extend(statement.writes.iter().map(|name| Fact::Writers(name).hash()));
        }
        facts
    }

    /// Its statements as they were before the edit.
    pub fn compile_old(&self) -> Result<App, Diagnostics> {
        self.compile(&self.statements).0
    }

    /// Its statements after the edit, and the warnings about the edited query.
    pub fn compile_new(&self) -> Result<(App, Diagnostics), EditError> {
        let mut statements = self.statements.clone();
        self.splice.old.iter().for_each(|(at, _)| _ = statements.remove(at));
        statements.extend(self.splice.new.clone());
        let (outcome, text, starts) = self.compile(&statements);
        let own = |all: &Diagnostics| {
            Diagnostics(all.iter().filter_map(|it| self.in_given_text(it, &text, &starts)).collect())
        };
        match outcome {
            Ok(app) => {
                let warnings = own(app.warnings());
                Ok((app, warnings))
            }
            Err(errors) if !own(&errors).is_empty() => Err(EditError::Invalid(own(&errors))),
            Err(errors) => {
                let Some(first) = errors.iter().next() else { return Err(EditError::Invalid(errors)) };
                let offset: usize = text.split_inclusive('\n').take(first.line - 1).map(str::len).sum();
                let culprit =
                    starts.iter().rfind(|&(_, &start)| start <= offset).map(|(at, _)| &statements[at]);
                let subject = match culprit.and_then(|statement| statement.queries.first()) {
                    Some(query) => format!("query `{}`", query.name),
                    None => "a definition".into(),
                };
                Err(EditError::Breaks(format!("{subject} would not compile: {}", first.message)))
            }
        }
    }

    /// Also returns the text, and where in it each statement starts. Each starts a line.
    fn compile(
        &self,
        statements: &BTreeMap<u64, Arc<Statement>>,
    ) -> (Result<App, Diagnostics>, String, BTreeMap<u64, usize>) {
        let (mut text, mut starts) = (String::new(), BTreeMap::new());
        for (&at, statement) in statements {
            starts.insert(at, text.len());
            text.extend([&statement.text, ";\n"]);
        }
        let queries = statements.values().flat_map(|statement| &statement.queries);
        let names: Vec<_> = queries.filter(|query| !query.is_named).map(|query| query.name.clone()).collect();
        (compile_part(&text, &self.options, &names), text, starts)
    }

    /// The diagnostic with its place in the text that the user gave, if it is about that.
    fn in_given_text(
        &self,
        found: &Diagnostic,
        text: &str,
        starts: &BTreeMap<u64, usize>,
    ) -> Option<Diagnostic> {
        let ((at, _), (span, layout)) = self.splice.new.as_ref().zip(self.splice.given.as_ref())?;
        let [start, end] = [span.start, span.end].map(|offset| end_of(&text[..starts[at] + offset as usize]));
        let ((line, column), is_first_line) = (end_of(layout), found.line == start.0);
        (start..=end).contains(&(found.line, found.column)).then(|| Diagnostic {
            line: line + found.line - start.0,
            column: if is_first_line { column + found.column - start.1 } else { found.column },
            ..found.clone()
        })
    }
}
