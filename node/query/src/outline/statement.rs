//! What one statement names, as far as its syntax tells.

use std::sync::Arc;

use crate::diagnostics::Diagnostics;
use crate::syntax::ast::{self, Annotation, DefinitionKind, StatementKind};
use crate::syntax::{Parser, Span};

/// Stands for the operators that `@dist(operators='true')` lets patterns share. No stream can have this name.
const SHARED_OPERATORS: &str = " operators";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Annotation {
        is_playback: bool,
    },
    /// An aggregation is also a query.
    Definition {
        name: Arc<str>,
        is_stream: bool,
    },
    Query,
    Partition,
    /// Only the comments around a statement that has been removed.
    Layout,
}

#[derive(Clone, Debug)]
pub(super) struct Query {
    /// Empty until a query that has none in the text is given one.
    pub name: Arc<str>,
    pub is_named: bool,
    /// Within its statement.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(super) struct Statement {
    pub kind: Kind,
    /// The comments that came with an edit of this query alone, and go with the next.
    pub comment: Box<str>,
    pub text: Box<str>,
    /// All up to the next statement.
    pub after: Box<str>,
    /// Whether a semicolon must follow `text` before another statement can.
    pub is_open: bool,
    pub queries: Box<[Query]>,
    pub reads: Box<[Arc<str>]>,
    pub writes: Box<[Arc<str>]>,
    /// Whether it has `@dist`.
    pub is_cut: bool,
    /// Whether it is a partition with a key for a stream that none of its queries reads.
    pub has_idle_key: bool,
    /// Whether it has an `inMemory` source or sink.
    pub has_topic: bool,
}

#[derive(Default)]
struct Names {
    queries: Vec<Query>,
    reads: Vec<Arc<str>>,
    writes: Vec<Arc<str>>,
    is_cut: bool,
    has_idle_key: bool,
}

impl Names {
    /// A query that uses a fault stream is tied to all users of its stream, like one that reads and writes that.
    fn add(&mut self, name: &str, is_written: bool) {
        let (name, is_fault): (Arc<str>, _) = (name.trim_start_matches('!').into(), name.starts_with('!'));
        if !name.starts_with('#') {
            self.reads.extend((is_fault || !is_written).then(|| name.clone()));
            self.writes.extend((is_fault || is_written).then_some(name));
        }
    }

    fn note_dist(&mut self, annotations: &[Annotation<'_>]) {
        for dist in annotations.iter().filter(|annotation| annotation.is("dist")) {
            self.is_cut = true;
            if dist.elements.iter().any(|element| element.key == "operators") {
                [false, true].into_iter().for_each(|is_written| self.add(SHARED_OPERATORS, is_written));
            }
        }
    }

    fn add_query(&mut self, query: &ast::Query<'_>, span: Span) {
        let infos = query.annotations.iter().filter(|it| it.is("info")).flat_map(|it| &it.elements);
        let name = infos.into_iter().find(|it| matches!(&*it.key, "name" | "")).map(|it| it.value);
        self.queries.push(Query { name: name.unwrap_or_default().into(), is_named: name.is_some(), span });
        self.note_dist(&query.annotations);
        let sources = query.input.sources().into_iter().map(|source| source.name);
        sources.chain(query.names_after_in()).for_each(|name| self.add(name.text, false));
        self.add(query.output.target.text, true);
    }
}

fn distinct(mut names: Vec<Arc<str>>) -> Box<[Arc<str>]> {
    names.sort_unstable();
    names.dedup();
    names.into()
}

impl Statement {
    pub fn layout(text: &str) -> Self {
        let (comment, queries, reads, writes) = Default::default();
        let (kind, after) = (Kind::Layout, text.into());
        Self {
            kind,
            comment,
            text: "".into(),
            after,
            is_open: false,
            queries,
            reads,
            writes,
            is_cut: false,
            has_idle_key: false,
            has_topic: false,
        }
    }

    fn of(parsed: &ast::Statement<'_>, text: &str, is_last: bool) -> Self {
        let (mut names, start) = (Names::default(), parsed.span.start);
        let within = |span: Span| Span { start: span.start - start, end: span.end - start };
        let kind = match &parsed.kind {
            StatementKind::AppAnnotation(it) => Kind::Annotation { is_playback: it.is("playback") },
            StatementKind::Definition(it) => Kind::Definition {
                name: it.name.text.into(),
                is_stream: matches!(it.kind, DefinitionKind::Stream),
            },
            StatementKind::Aggregation(it) => {
                let name: Arc<str> = it.name.text.into();
                names.queries.push(Query { name: name.clone(), is_named: true, span: within(parsed.span) });
                names.add(it.source.name.text, false);
                names.add(&name, true);
                Kind::Definition { name, is_stream: false }
            }
            StatementKind::Query(query) => {
                names.add_query(query, within(parsed.span));
                Kind::Query
            }
            StatementKind::Partition(it) => {
                names.note_dist(&it.annotations);
                it.queries
                    .iter()
                    .zip(&it.spans)
                    .for_each(|(query, &span)| names.add_query(query, within(span)));
                names.has_idle_key =
                    it.keys.iter().any(|key| !names.reads.iter().any(|it| **it == *key.stream.text));
                it.keys.iter().for_each(|key| names.add(key.stream.text, false));
                Kind::Partition
            }
        };
        Self {
            is_open: is_last && !matches!(kind, Kind::Annotation { .. }),
            kind,
            text: parsed.span.of(text).into(),
            queries: names.queries.into(),
            reads: distinct(names.reads),
            writes: distinct(names.writes),
            is_cut: names.is_cut,
            has_idle_key: names.has_idle_key,
            has_topic: matches!(&parsed.kind, StatementKind::Definition(it) if it.annotations.iter().any(|it| it.has_type("inMemory"))),
            ..Self::layout("")
        }
    }

    /// All the statements of a text. The first is the layout that they follow.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Diagnostics> {
        let (mut parser, mut all, mut end) = (Parser::new(text, 0), vec![Self::layout("")], 0);
        loop {
            let next = parser.next_statement().transpose();
            let next = next.map_err(|problem| Diagnostics::locate(text, vec![*problem], false))?;
            let gap = &text[end..next.as_ref().map_or(text.len(), |next| next.span.start as usize)];
            all.last_mut().into_iter().for_each(|last| last.after = gap.into());
            let Some(next) = next else { return Ok(all) };
            all.push(Self::of(&next, text, parser.is_at_end()));
            end = next.span.end as usize;
        }
    }

    /// The streams, tables and windows that it reads or writes.
    pub fn relations(&self) -> impl Iterator<Item = &Arc<str>> {
        self.reads.iter().chain(&self.writes)
    }

    pub fn size_bytes(&self) -> usize {
        self.comment.len() + self.text.len() + self.after.len()
    }
}

/// The annotation that gives a query this name, with a space after it.
pub(crate) fn naming(name: &str) -> String {
    let quote = ["'", "\""].into_iter().find(|quote| !name.contains(quote)).unwrap_or("\"\"\"");
    format!("@info(name={quote}{name}{quote}) ")
}
