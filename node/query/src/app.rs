//! Compiles a whole app, and describes it in the form that a cluster carries.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::{AppDefinition, Schema, StreamName, TableDefinition, UnitSpec};
use hashbrown::HashSet;

use crate::check::{Checked, Checker};
use crate::connector::{Connector, Settings};
use crate::diagnostics::{Diagnostics, Problem};
use crate::distribute::{self, Layout, Piece, Traits};
use crate::split::{self, Branch};
use crate::syntax::Span;
use crate::unit_plan::Label;
use crate::units::{self, AppClock, Usage};
use crate::wiring::LoneUnits;
use crate::{Prelude, UnitPlan, spec, wiring};
use dunlin_plan::{Clock, Relation, RelationKind, Shapes};

/// A unit with more queries than this is warned of.
const LARGE_UNIT: usize = 50;
/// The most text that shards, groups and branches may repeat, so that the largest app still fits into one message
/// between peers.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// What [`compile`] needs to know besides the text.
#[derive(Clone, Debug)]
pub struct Options {
    /// Overrides `@app:name`.
    pub name: Option<String>,
    /// The name of an app that has no other.
    pub fallback_name: String,
    /// Cluster-wide streams that the text may read or insert into without defining them. Its own
    /// definition wins.
    pub streams: Vec<Arc<Schema>>,
}

impl Default for Options {
    fn default() -> Self {
        Self { name: None, fallback_name: "app".to_owned(), streams: Vec::new() }
    }
}

/// What a peer or a command adds to the [`Options`].
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub settings: Arc<Settings>,
    /// Whether a table with `@store` is kept like any other.
    pub local_stores: bool,
}

/// A checked app.
#[derive(Debug)]
pub struct App {
    name: Arc<str>,
    /// The user's text takes the first `own_bytes`. The statements that it implies follow.
    text: String,
    own_bytes: usize,
    prelude: Arc<str>,
    streams: Vec<Arc<Schema>>,
    tables: Vec<TableDefinition>,
    intermediates: HashSet<StreamName>,
    units: Vec<Arc<UnitPlan>>,
    /// For each unit that is sharded, cut into parts or on a feed other than `main`, by its position: its layout.
    layouts: BTreeMap<usize, Box<Layout>>,
    /// For each unit that a cluster splits at its stateless derived streams, by its position: the branches.
    branches: BTreeMap<usize, Vec<Branch>>,
    /// For each query by position: its statement, and where to insert its name if the text gives it none.
    places: Vec<(Span, Option<u32>)>,
    unspooled: Vec<Arc<str>>,
    connectors: Vec<(Connector, u128)>,
    warnings: Diagnostics,
}

/// Checks the text of an app and cuts it into units, in time that grows linearly with the text.
pub fn compile(text: &str, options: &Options) -> Result<App, Diagnostics> {
    compile_with(text, options, Setup::default())
}

#[doc(hidden)]
pub fn compile_with(text: &str, options: &Options, setup: Setup) -> Result<App, Diagnostics> {
    let mut checker = checker_for(options);
    checker.setup = setup;
    build(text, checker)
}

/// Compiles some statements of an app that runs. `names` are those of the queries that have none in the text.
pub(crate) fn compile_part(text: &str, options: &Options, names: &[Arc<str>]) -> Result<App, Diagnostics> {
    let mut checker = checker_for(options);
    (checker.given_names, checker.is_admitted) = (names, true);
    build(text, checker)
}

fn checker_for(options: &Options) -> Checker<'_> {
    let name = options.name.as_deref();
    Checker::new(name.unwrap_or(&options.fallback_name), name.is_some(), &options.streams)
}

fn build(own_text: &str, mut checker: Checker<'_>) -> Result<App, Diagnostics> {
    checker.check(own_text)?;
    let Checker {
        symbols,
        queries,
        definitions,
        borrowed,
        tables,
        mut warnings,
        unspooled,
        connectors,
        implied_text,
        ..
    } = checker;
    let whole = [own_text, &implied_text].concat();
    let text = whole.as_str();

    let usage = Usage::of(&queries);
    let is_input = |relation: &&Arc<Relation>| {
        let identity = units::identity(relation);
        matches!(relation.kind, RelationKind::Defined)
            && (usage.read.contains(&identity) || !usage.written.contains(&identity))
    };
    let inputs = symbols.relations.iter().filter(is_input).map(|relation| relation.schema.clone());
    let streams = symbols.relations.iter().filter(|relation| relation.is_public_stream());
    let intermediates = streams.clone().filter(|relation| usage.is_intermediate(relation));
    let positions = connectors.iter().map(|(connector, _)| &connector.positions);
    let own = definitions.iter().map(|span| format!("{};\n", span.of(text)));
    let places: Vec<_> =
        queries.iter().map(|&Checked { statement, unnamed_at, .. }| (statement, unnamed_at)).collect();
    let (mut units, mut layouts, mut clocks) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let (mut copied_bytes, mut shapes, mut branches) = (0, Shapes::default(), BTreeMap::new());
    let mut lone_units = LoneUnits::default();
    for mut group in units::group(queries, &usage) {
        let clock = clocks.entry(distribute::home_of(&group)).or_insert_with_key(|home| {
            let on_feed = inputs.clone().filter(|schema| distribute::feed_key(schema) == *home);
            AppClock::new(symbols.playback.as_ref(), on_feed)
        });
        if let Some(unit) = lone_units.assemble(&mut group, clock) {
            units.push(Arc::new(unit));
            continue;
        }
        let (traits, lone_query) = (Traits::of(&group), LoneUnits::shared_query(&group).cloned());
        // With `@dist`, the text itself says how the unit is spread.
        if !Traits::ask_for_a_cut(&traits) {
            branches.extend(split::branches(&group, &usage, clock).map(|all| (units.len(), all)));
        }
        let unit = wiring::assemble(group, clock);
        let layout = Layout::of(&unit, &traits).map_err(|it| Diagnostics::locate(text, vec![*it], false))?;
        copied_bytes += layout.as_ref().map_or(0, |layout| layout.copied_bytes(&traits));
        if copied_bytes > MAX_COPIED_BYTES {
            let message = "the shards and groups up to here would carry more than 64 MiB of copied text";
            let problem = Problem::at(traits[0].statement, message).help("use fewer, or make several apps");
            return Err(Diagnostics::locate(text, vec![*problem], false));
        }
        let unit = unit.shaped(&mut shapes);
        match (layout, lone_query) {
            (Some(layout), _) => drop(layouts.insert(units.len(), layout)),
            (None, Some(query)) => lone_units.remember(query, &unit),
            (None, None) => {}
        }
        units.push(Arc::new(unit));
    }
    let statement = |unit: usize, place: u32| places[units[unit].labels[place as usize].position as usize].0;
    // A unit whose copies would not fit stays whole, which is only slower.
    branches.retain(|&unit, all: &mut Vec<Branch>| {
        let silent = all.iter().flat_map(|it| &it.queries).filter(|(_, is_silent)| *is_silent);
        let text: usize = silent.map(|&(place, _)| statement(unit, place).of(text).len()).sum();
        let feeds = layouts.get(&unit).map_or(1, |layout| layout.feed_count());
        let total = copied_bytes + feeds * text + (feeds - 1) * all.len() * distribute::BYTES_OF_A_SPEC;
        (total <= MAX_COPIED_BYTES).then(|| copied_bytes = total).is_some()
    });
    for (position, unit) in units.iter().enumerate().filter(|(_, unit)| unit.labels.len() > LARGE_UNIT) {
        let of_branch = |branch: &Branch| (branch.own().next().unwrap_or(0), branch.own().count());
        let whole = || vec![(0, unit.labels.len())];
        let sizes = branches.get(&position).map_or_else(whole, |all| all.iter().map(of_branch).collect());
        let large = sizes.into_iter().filter(|&(_, size)| size > LARGE_UNIT);
        warnings.extend(large.map(|(first, size)| too_large(statement(position, first), size)));
    }
    Ok(App {
        name: symbols.app.clone(),
        own_bytes: own_text.len(),
        prelude: own.chain(borrowed.iter().map(|schema| definition_of(schema))).collect::<String>().into(),
        streams: streams.map(|relation| &relation.schema).chain(positions).cloned().collect(),
        intermediates: intermediates.map(|relation| relation.schema.stream.clone()).collect(),
        tables,
        places,
        units,
        layouts,
        branches,
        unspooled,
        connectors,
        warnings: Diagnostics::locate(text, warnings, true),
        text: whole,
    })
}

fn too_large(first: Span, queries: usize) -> Problem {
    let message = format!("this query is tied to {} others, which must all run on one thread", queries - 1);
    let help = "queries are tied by a table, a window, a partition, or a stream that one writes and another reads, \
                unless one query derives that stream by filtering and computing alone";
    *Problem::at(first, message).help(help)
}

fn definition_of(schema: &Schema) -> String {
    format!(
        "{};\n",
        TableDefinition::from_listed(schema).map_or_else(|| schema.definition(), |it| it.to_string())
    )
}

impl App {
    /// The app's name: from [`Options::name`], else from `@app:name`, else [`Options::fallback_name`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Every stream that the app defines, borrows or implies.
    pub fn streams(&self) -> &[Arc<Schema>] {
        &self.streams
    }

    /// The shared tables that it defines or borrows.
    #[doc(hidden)]
    pub fn shared_tables(&self) -> &[TableDefinition] {
        &self.tables
    }

    /// In the order of the text. A cluster splits some of them further; see [`App::definition`].
    pub fn units(&self) -> &[Arc<UnitPlan>] {
        &self.units
    }

    /// The number of its units, once those with stateless derived streams are split.
    #[doc(hidden)]
    pub fn split_unit_count(&self) -> usize {
        self.units.len() + self.branches.values().map(|all| all.len() - 1).sum::<usize>()
    }

    /// Its sources and sinks, which only a cluster serves.
    #[doc(hidden)]
    pub fn connectors(&self) -> impl ExactSizeIterator<Item = &Connector> {
        self.connectors.iter().map(|(connector, _)| connector)
    }

    /// Whether the app both writes and reads the stream.
    pub fn is_intermediate(&self, stream: &StreamName) -> bool {
        self.intermediates.contains(stream)
    }

    /// Whether any result depends on the clock.
    pub fn depends_on_time(&self) -> bool {
        self.units.iter().any(|unit| unit.clock != Clock::Unused)
    }

    /// What the compiler accepted, but thinks is a mistake.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The app as a cluster carries it. [`Prelude`](crate::Prelude) turns each unit back into its plan.
    ///
    /// The readers of a stateless derived stream are separate units here, each with a copy of the query that derives it.
    pub fn definition(&self) -> AppDefinition {
        let prelude = (!self.branches.is_empty()).then(|| Prelude::parse(&self.name, &self.prelude).ok());
        let specs = |unit| {
            let split = prelude.iter().flatten().find_map(|prelude| self.split_specs(unit, prelude));
            split.unwrap_or_else(|| self.specs(unit).collect())
        };
        let connectors = self.connectors.iter().map(|(connector, fingerprint)| connector.spec(*fingerprint));
        AppDefinition {
            text: self.text[..self.own_bytes].to_owned(),
            prelude: self.prelude.clone(),
            streams: self
                .streams
                .iter()
                .cloned()
                .chain(self.tables.iter().map(TableDefinition::listed))
                .collect(),
            unspooled: self.unspooled.clone(),
            units: (0..self.units.len()).flat_map(specs).chain(connectors).map(Arc::new).collect(),
        }
    }

    /// The units that [`App::definition`] splits, as they are whole. A cluster that already runs one keeps it.
    #[doc(hidden)]
    pub fn unsplit_specs(&self) -> Vec<Arc<UnitSpec>> {
        self.branches.keys().flat_map(|&unit| self.specs(unit)).map(Arc::new).collect()
    }

    fn pieces(&self, position: usize) -> Vec<Piece> {
        self.layouts.get(&position).map_or_else(|| vec![Piece::WHOLE], |layout| layout.pieces())
    }

    /// The units that a cluster runs for the one at this position, if it does not split it.
    fn specs(&self, position: usize) -> impl Iterator<Item = UnitSpec> {
        let (unit, layout) = (&self.units[position], self.layouts.get(&position));
        self.pieces(position).into_iter().map(move |piece| {
            let cut =
                layout.zip(piece.part.as_ref()).and_then(|(it, part)| it.cut(&self.name, unit, part.number));
            spec::describe(unit, self.body(&unit.labels), piece, cut.as_ref())
        })
    }

    /// Branches are compiled only here, from their bodies, so that an app that never goes to a cluster pays little.
    fn split_specs(&self, position: usize, prelude: &Prelude) -> Option<Vec<UnitSpec>> {
        let (whole, mut specs) = (&self.units[position], Vec::new());
        let clock = AppClock { clock: whole.clock.clone(), digest: 0 };
        for Branch { queries, fingerprint } in self.branches.get(&position)? {
            let labels: Vec<_> =
                queries.iter().map(|&(place, _)| whole.labels[place as usize].clone()).collect();
            let body = self.body(&labels);
            let mut checked = prelude.check(&body).ok()?;
            checked
                .iter_mut()
                .zip(queries)
                .for_each(|(it, &(_, is_silent))| it.query_mut().is_silent = is_silent);
            let unit = UnitPlan { fingerprint: *fingerprint, ..wiring::assemble(checked, &clock) };
            let pieces = self.pieces(position).into_iter();
            specs.extend(pieces.map(|piece| spec::describe(&unit, body.clone(), piece, None)));
        }
        Some(specs)
    }

    /// The statements of these queries as they were written, with a name put in front of each unnamed query.
    fn body(&self, labels: &[Label]) -> String {
        let place = |query: &Label| self.places[query.position as usize];
        let mut body = String::new();
        for queries in labels.chunk_by(|one, next| place(one).0 == place(next).0) {
            let mut rest = place(&queries[0]).0;
            for query in queries {
                if let Some(at) = place(query).1 {
                    body.extend([
                        Span { end: at, ..rest }.of(&self.text),
                        "@info(name='",
                        &query.name,
                        "') ",
                    ]);
                    rest.start = at;
                }
            }
            body.extend([rest.of(&self.text), ";\n"]);
        }
        body
    }
}
