//! Compiles single units, for a node that runs only some of an app.

use std::sync::{Arc, Mutex, PoisonError};

use dunlin_plan::{Shapes, Unit};
use dunlin_protocol::UnitSpec;
use hashbrown::HashSet;

use crate::UnitPlan;
use crate::check::{Checked, Checker, Symbols};
use crate::connector::{Connector, Settings};
use crate::diagnostics::{Diagnostics, Problem};
use crate::distribute::{self, Traits};
use crate::syntax::ast::StatementKind;
use crate::syntax::{Parser, Span};
use crate::units::AppClock;
use crate::wiring;

/// The annotations and definitions of an app, checked once for all its units.
#[derive(Debug)]
pub struct Prelude {
    symbols: Symbols,
    connectors: Vec<(Connector, u128)>,
    shapes: Mutex<Shapes>,
}

impl Prelude {
    /// `prelude` is that of the [`AppDefinition`](dunlin_protocol::AppDefinition) of the app named `app`.
    pub fn parse(app: &str, prelude: &str) -> Result<Prelude, Diagnostics> {
        Self::with_settings(app, prelude, Arc::default())
    }

    /// Whether the app goes by its events' times. It reads no more than the app's annotations.
    #[doc(hidden)]
    pub fn is_playback(prelude: &str) -> bool {
        let mut parser = Parser::new(prelude, 0);
        let annotation = || match parser.next_statement()?.ok()?.kind {
            StatementKind::AppAnnotation(annotation) => Some(annotation),
            _ => None,
        };
        std::iter::from_fn(annotation).any(|annotation| annotation.is("playback"))
    }

    /// For the node that serves the app's connectors.
    #[doc(hidden)]
    pub fn with_settings(app: &str, prelude: &str, settings: Arc<Settings>) -> Result<Prelude, Diagnostics> {
        let mut checker = Checker::new(app, true, &[]);
        (checker.setup.settings, checker.is_admitted) = (settings, true);
        checker.check(prelude)?;
        Ok(Self { symbols: checker.symbols, connectors: checker.connectors, shapes: Mutex::default() })
    }

    #[doc(hidden)]
    pub fn connector(&self, spec: &UnitSpec) -> Option<&Connector> {
        let mut connectors = self.connectors.iter().map(|(connector, _)| connector);
        connectors.find(|connector| spec.queries.first() == Some(&connector.name))
    }

    pub(crate) fn check(&self, body: &str) -> Result<Vec<Checked>, Diagnostics> {
        let mut checker = Checker::under(&self.symbols);
        checker.check(body)?;
        if checker.queries.is_empty() {
            let problem = Problem::at(Span::default(), "a unit has at least one query");
            return Err(Diagnostics::locate(body, vec![*problem], false));
        }
        Ok(checker.queries)
    }

    /// The plan that [`compile`](crate::compile) gave for this unit.
    pub fn compile_unit(&self, spec: &UnitSpec) -> Result<Arc<UnitPlan>, Diagnostics> {
        self.compile_copy(spec, false).map(Arc::new)
    }

    /// With `is_silent`, the plan builds the unit's state and gives no results.
    #[doc(hidden)]
    pub fn compile_copy(&self, spec: &UnitSpec, is_silent: bool) -> Result<UnitPlan, Diagnostics> {
        if spec.is_connector() && self.connector(spec).is_some() {
            return Ok(UnitPlan::new(Unit::default(), Box::default(), spec.fingerprint));
        }
        let mut queries = self.check(&spec.body)?;
        // A part's body holds the queries of the other parts. Any other unit's further queries are silent copies.
        if spec.part.is_none() && queries.len() > spec.queries.len() {
            let own: HashSet<_> = spec.queries.iter().collect();
            queries.iter_mut().for_each(|it| it.query_mut().is_silent = !own.contains(&it.label.name));
        }
        let read = spec.reads.iter().filter_map(|read| self.symbols.get(&read.stream));
        let inputs = read
            .filter(|read| !read.takes_undecodable() && !read.is_shared_table())
            .map(|read| read.schema.clone());
        let traits = Traits::of(&queries);
        let mut plan = wiring::assemble(queries, &AppClock::new(self.symbols.playback.as_ref(), inputs));
        distribute::specialise(&self.symbols.app, &mut plan, &traits, spec)
            .map_err(|problem| Diagnostics::locate(&spec.body, vec![*problem], false))?;
        // The body spells out names that the text left out, which would change the hash of its tokens.
        plan.fingerprint = spec.fingerprint;
        let plan = if is_silent { plan.silenced() } else { plan };
        Ok(plan.shaped(&mut self.shapes.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
