//! Syntax trees to plans: resolves names, checks types, and refuses what cannot run.
//!
//! Statements are checked in the order of the text, each against the relations that came before it. One
//! that fails is skipped, and later complaints about what it would have defined are kept quiet.

mod aggregate;
mod annotation;
mod connector;
mod definition;
mod distribution;
mod expression;
mod function;
mod handlers;
mod join;
mod keys;
mod library;
mod lookup;
mod member;
mod membership;
mod nested;
mod operators;
mod output;
mod partition;
mod pattern;
mod query;
mod registers;
mod rollup;
mod select;
mod shared_table;
mod skip;
mod surprise;
mod warning;
mod window;

use std::fmt::Write;
use std::sync::Arc;

use dunlin_protocol::{Schema, StreamName, TableDefinition};
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::distribution::Dist;
pub(crate) use self::expression::lone_condition;
pub(crate) use self::join::request;
pub(crate) use self::partition::PartitionDraft;
pub(crate) use self::shared_table::kind_of;
use crate::Setup;
use crate::connector::Connector;
use crate::diagnostics::{Diagnostics, MAX_DIAGNOSTICS, Problem, Result};
use crate::syntax::ast::{DefinitionKind, Name, Statement, StatementKind};
use crate::syntax::{Parser, Span};
use crate::unit_plan::Label;
use dunlin_plan::{Datum, Playback, Query, QueryShapes, Relation, RelationKind, Zone};

/// Spans are 32 bits wide.
const MAX_TEXT_BYTES: usize = 1 << 31;

/// An app's symbol table: its streams, tables and windows by name, and what its annotations say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols {
    pub app: Arc<str>,
    /// The settings of `@app:playback`. The streams that move its clock are filled in later.
    pub playback: Option<Playback>,
    pub zone: Option<Zone>,
    /// In the order of their first mention.
    pub relations: Vec<Arc<Relation>>,
    positions: HashMap<Arc<str>, usize>,
}

impl Symbols {
    fn in_zone(zone: Option<Zone>) -> Self {
        Self { zone, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Relation>> {
        self.positions.get(name).map(|&position| &self.relations[position])
    }

    fn add(&mut self, schema: Arc<Schema>, kind: RelationKind, digest: Option<u128>) -> Arc<Relation> {
        let digest = digest.unwrap_or_else(|| xxh3_128(schema.definition().as_bytes()));
        self.positions.insert(schema.stream.name.clone(), self.relations.len());
        let relation = Arc::new(Relation { zone: self.zone.clone(), ..Relation::new(schema, kind, digest) });
        self.relations.push(relation.clone());
        relation
    }
}

/// A checked query, with what cutting an app into units needs to know about it.
pub(crate) struct Checked {
    /// The queries of an app that differ only in constants share this, with parameters in place of those.
    pub query: Arc<Query>,
    /// The values of its parameters.
    pub constants: Box<[Datum]>,
    pub label: Label,
    /// The statement that it is, or is part of.
    pub statement: Span,
    pub digest: u128,
    /// Where its name must be put into the text, if it has none there.
    pub unnamed_at: Option<u32>,
    pub reads_clock: bool,
    pub has_state: bool,
    pub partition: Option<Arc<PartitionDraft>>,
    pub dist: Dist,
}

impl Checked {
    /// Its query, as a copy of its own with the constants in place.
    pub fn query_mut(&mut self) -> &mut Query {
        let (query, constants) = (Arc::make_mut(&mut self.query), std::mem::take(&mut self.constants));
        if !constants.is_empty() {
            query.bind(&constants);
        }
        query
    }
}

pub(crate) struct Checker<'a> {
    /// The definitions that the text is compiled under, if it is only a unit's body.
    prelude: Option<&'a Symbols>,
    /// Cluster-wide streams, and listed shared tables, that may be used without a definition.
    borrowable: HashMap<&'a str, &'a Arc<Schema>>,
    /// Whether `@app:name` is overridden.
    has_fixed_name: bool,
    pub symbols: Symbols,
    pub queries: Vec<Checked>,
    shapes: QueryShapes,
    /// The annotations and definitions, which make the prelude.
    pub definitions: Vec<Span>,
    pub borrowed: Vec<Arc<Schema>>,
    /// The shared tables that it defines or borrows.
    pub tables: Vec<TableDefinition>,
    pub warnings: Vec<Problem>,
    /// The streams with `@spool('false')`.
    pub unspooled: Vec<Arc<str>>,
    /// Each with its fingerprint.
    pub connectors: Vec<(Connector, u128)>,
    connector_names: HashSet<Arc<str>>,
    /// The statements that each `inMemory` source or sink stands for, with its place.
    topic_links: Vec<(Span, String)>,
    /// Those statements, once they are checked. Their spans count on from the end of the text.
    pub implied_text: String,
    pub setup: Setup,
    /// Whether the text is that of an app which a cluster has already taken, or a part of it.
    pub is_admitted: bool,
    /// The errors that leave their statements in force, so that no further ones follow from them.
    refusals: Vec<Problem>,
    /// The partition that is being checked, and its inner streams.
    partition: Option<(Arc<PartitionDraft>, Symbols)>,
    query_names: HashSet<Arc<str>>,
    /// The names of the first queries that have none in the text, if that is only a part of an app.
    pub given_names: &'a [Arc<str>],
    /// The stream of each operator that runs apart, by its digest, and the streams of those that are shared.
    operators: HashMap<u128, Arc<Relation>>,
    shared_inputs: Vec<(Arc<Relation>, Span)>,
    /// What statements that failed would have defined. `None` once one could not even be parsed.
    undefined: Option<HashSet<String>>,
}

impl<'a> Checker<'a> {
    pub fn new(app: &str, has_fixed_name: bool, borrowable: &'a [Arc<Schema>]) -> Self {
        let shared = borrowable
            .iter()
            .filter(|schema| schema.stream.app.is_none() && !schema.stream.name.starts_with('!'));
        // Of a table and a stream with one name, the stream comes last, and stays.
        let tables = borrowable.iter().filter(|schema| TableDefinition::is_listing(schema));
        Self {
            prelude: None,
            borrowable: tables.chain(shared).map(|schema| (&*schema.stream.name, schema)).collect(),
            has_fixed_name,
            symbols: Symbols { app: app.into(), ..Symbols::default() },
            queries: Vec::new(),
            shapes: QueryShapes::default(),
            definitions: Vec::new(),
            borrowed: Vec::new(),
            tables: Vec::new(),
            warnings: Vec::new(),
            unspooled: Vec::new(),
            connectors: Vec::new(),
            connector_names: HashSet::new(),
            topic_links: Vec::new(),
            implied_text: String::new(),
            setup: Setup::default(),
            is_admitted: false,
            refusals: Vec::new(),
            partition: None,
            query_names: HashSet::new(),
            given_names: &[],
            operators: HashMap::new(),
            shared_inputs: Vec::new(),
            undefined: Some(HashSet::new()),
        }
    }

    pub fn under(prelude: &'a Symbols) -> Self {
        let mut checker =
            Self { prelude: Some(prelude), is_admitted: true, ..Self::new(&prelude.app, true, &[]) };
        checker.symbols.zone.clone_from(&prelude.zone);
        checker
    }

    pub fn check(&mut self, text: &str) -> std::result::Result<(), Diagnostics> {
        if text.len() >= MAX_TEXT_BYTES {
            let problem = Problem::at(Span::default(), "the text of an app must be shorter than 2 GiB");
            return Err(Diagnostics::locate(text, vec![*problem], false));
        }
        let mut errors = Vec::new();
        let mut parser = Parser::new(text, 0);
        while errors.len() < MAX_DIAGNOSTICS
            && let Some(parsed) = parser.next_statement()
        {
            if parsed.is_err() {
                self.undefined = None;
            }
            let problem = parsed.and_then(|statement| self.statement(statement)).err();
            errors.extend(problem.filter(|problem| !problem.is_echo).map(|problem| *problem));
        }
        errors.append(&mut self.refusals);
        if errors.is_empty() {
            errors.extend(self.check_topic_links(text.len()).err().map(|problem| *problem));
        }
        errors.extend(self.check_shared_operators().err().map(|problem| *problem));
        if !errors.is_empty() {
            return Err(Diagnostics::locate(text, errors, false));
        }
        // A query that is the only one of its shape can now be changed without a copy.
        self.shapes = QueryShapes::default();
        self.name_the_unnamed();
        self.warn_of_growing_tables();
        Ok(())
    }

    fn check_topic_links(&mut self, text_bytes: usize) -> Result<()> {
        for (span, statements) in std::mem::take(&mut self.topic_links) {
            let mut parser = Parser::new(&statements, (text_bytes + self.implied_text.len()) as u32);
            while let Some(parsed) = parser.next_statement() {
                let outcome = parsed.and_then(|statement| self.statement(statement));
                outcome.map_err(|problem| Box::new(Problem { span, ..*problem }))?;
            }
            self.implied_text += &statements;
        }
        Ok(())
    }

    fn statement(&mut self, mut statement: Statement<'_>) -> Result<()> {
        // The same words mean something else in another zone, unless they only name attributes.
        let is_plain = matches!(&statement.kind, StatementKind::Definition(it) if matches!(it.kind, DefinitionKind::Stream | DefinitionKind::Table));
        if let Some(zone) = self.symbols.zone.as_ref().filter(|_| !is_plain) {
            statement.digest ^= xxh3_128(zone.name.as_bytes());
        }
        let statement = &statement;
        let (outcome, defines) = match &statement.kind {
            StatementKind::AppAnnotation(annotation) => {
                self.definitions.push(statement.span);
                return self.app_annotation(annotation);
            }
            StatementKind::Definition(definition) => {
                self.definitions.push(statement.span);
                (self.definition(definition, statement.digest), definition.name)
            }
            StatementKind::Query(query) => (self.query(query, statement), query.output.target),
            StatementKind::Aggregation(aggregation) => {
                (self.aggregation(aggregation, statement), aggregation.name)
            }
            StatementKind::Partition(partition) => {
                return self.partition(partition, statement).inspect_err(|_| self.undefined = None);
            }
        };
        if let (Err(_), Some(undefined)) = (&outcome, &mut self.undefined) {
            undefined.insert(defines.text.to_owned());
        }
        outcome
    }

    /// Counts only unnamed queries, so that adding a named one renames none.
    fn name_the_unnamed(&mut self) {
        let (mut numbers, mut name) = (1u64.., String::new());
        let mut unnamed = self.queries.iter_mut().filter(|checked| checked.unnamed_at.is_some());
        self.given_names.iter().zip(&mut unnamed).for_each(|(name, it)| it.label.name = name.clone());
        for checked in unnamed {
            for number in numbers.by_ref() {
                name.clear();
                write!(name, "query{number}").expect("a string takes any text");
                if !self.query_names.contains(name.as_str()) {
                    break;
                }
            }
            checked.label.name = name.as_str().into();
        }
    }

    pub fn warn(&mut self, problem: Problem) {
        if self.warnings.len() < MAX_DIAGNOSTICS {
            self.warnings.push(problem);
        }
    }

    fn find(&mut self, name: &str) -> Option<Arc<Relation>> {
        let inner = self.partition.as_ref().and_then(|(_, inner)| inner.get(name));
        if let Some(known) = inner.or(self.symbols.get(name)).or_else(|| self.prelude?.get(name)) {
            return Some(known.clone());
        }
        let schema = *self.borrowable.get(name)?;
        self.borrowed.push(schema.clone());
        Some(match TableDefinition::from_listed(schema) {
            Some(table) => self.add_shared_table(table),
            None => self.symbols.add(schema.clone(), RelationKind::Defined, None),
        })
    }

    fn relation(&mut self, name: Name<'_>) -> Result<Arc<Relation>> {
        self.find(name.text).ok_or_else(|| {
            let mut problem = Problem::at(name.span, format!("`{}` is not defined", name.text));
            problem.is_echo = self.undefined.as_ref().is_none_or(|undefined| undefined.contains(name.text));
            if problem.is_echo {
                return problem;
            }
            if let Some(stream) = name.text.strip_prefix('!') {
                return problem
                    .help(format!("put `@OnError(action='stream')` before the definition of `{stream}`"));
            }
            let own = self.symbols.relations.iter().map(|relation| &*relation.schema.stream.name);
            let mut known: Vec<_> = own.chain(self.borrowable.keys().copied()).collect();
            known.sort_unstable();
            known.dedup();
            problem
                .help("a stream must be defined, or inserted into, before it is read")
                .suggest(name.text, known)
        })
    }

    fn app_stream(&self, name: &str) -> StreamName {
        StreamName { app: Some(self.symbols.app.clone()), name: name.into() }
    }
}
