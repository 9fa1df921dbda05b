//! The definitions of streams, tables, windows and triggers.

use std::sync::Arc;

use dunlin_protocol::{Attribute, Schema, StreamName, TableDefinition, Type};
use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::expression::Slot;
use super::{Checker, Symbols, connector, distribution, window};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{Definition, DefinitionKind, Name};
use dunlin_plan::{Relation, RelationKind, Trigger, Windowed};

const MAX_ATTRIBUTES: usize = 4096;

impl Checker<'_> {
    pub(super) fn definition(&mut self, definition: &Definition<'_>, digest: u128) -> Result<()> {
        let (name, attributes) = (definition.name, attributes(&definition.attributes)?);
        if let DefinitionKind::Stream = definition.kind {
            return self.stream(definition, Schema::of(StreamName::shared(name.text), attributes));
        }
        self.require_free(name)?;
        let schema = Arc::new(Schema::of(self.app_stream(name.text), attributes));
        let kind = match &definition.kind {
            DefinitionKind::Window(call, emit) => {
                let rows = Symbols::in_zone(self.symbols.zone.clone()).add(
                    schema.clone(),
                    RelationKind::Implied,
                    None,
                );
                let window = Some(window::window(call, &Slot::new(&rows, None, 0))?);
                RelationKind::Window(
                    Box::new(Windowed { window, expires: true, ..Windowed::default() }),
                    *emit,
                )
            }
            DefinitionKind::PeriodicTrigger(period) => RelationKind::Trigger(Trigger::Every(*period)),
            DefinitionKind::NamedTrigger(at) if at.text.eq_ignore_ascii_case("start") => {
                RelationKind::Trigger(Trigger::Start)
            }
            DefinitionKind::NamedTrigger(at) => RelationKind::Trigger(Trigger::Cron(window::schedule(
                (at.text, at.span),
                self.symbols.zone.as_ref(),
            )?)),
            DefinitionKind::Table | DefinitionKind::Stream => self.table(definition, &schema)?,
        };
        if !matches!(kind, RelationKind::Table { .. }) {
            definition.annotations.iter().try_for_each(|annotation| self.other_annotation(annotation))?;
        }
        match kind {
            RelationKind::Table { primary_key }
                if definition.annotations.iter().any(|it| it.is("shared")) =>
            {
                let schema = Arc::new(Schema::of(StreamName::shared(name.text), schema.attributes.clone()));
                self.add_shared_table(TableDefinition { schema, key: primary_key })
            }
            kind => self.symbols.add(schema, kind, Some(digest)),
        };
        Ok(())
    }

    pub(super) fn require_free(&self, name: Name<'_>) -> Result<()> {
        let Some(earlier) = self.symbols.get(name.text) else { return Ok(()) };
        let problem = Problem::at(name.span, format!("`{}` is already defined", name.text));
        Err(problem.help(format!("so far it is {}", earlier.schema)))
    }

    fn stream(&mut self, definition: &Definition<'_>, mut schema: Schema) -> Result<()> {
        let (mut has_faults, mut connectors) = (false, Vec::new());
        for annotation in &definition.annotations {
            if annotation.is("source") || annotation.is("sink") {
                connectors.push(annotation);
            } else if annotation.is("onError") {
                let [action] = annotation.keyed(["action"])?;
                has_faults = action.map_or(Ok(false), |a| a.choice(&[("log", false), ("stream", true)]))?;
            } else if annotation.is("feed") {
                schema.home = distribution::home(annotation, &schema)?;
            } else if annotation.is("spool") {
                if !annotation.keyed([""])?[0].map_or(Ok(true), |spools| spools.flag())? {
                    self.unspooled.push(schema.stream.name.clone());
                }
            } else {
                self.other_annotation(annotation)?;
            }
        }
        let is_connected = connectors.iter().any(|annotation| connector::has_faults(annotation));
        let schema = Arc::new(schema);
        let is_repeat = self.symbols.get(definition.name.text).is_some_and(|known| known.schema == schema);
        if has_faults || is_connected || !is_repeat {
            self.require_free(definition.name)?;
            let digest = has_faults.then(|| xxh3_128(format!("!{}", schema.definition()).as_bytes()));
            let stream = self.symbols.add(schema.clone(), RelationKind::Defined, digest);
            if has_faults || is_connected {
                self.fault_stream(definition, stream, is_connected)?;
            }
        }
        connectors.into_iter().try_for_each(|connector| self.connector(connector, &schema))
    }

    /// What a connector cannot read or deliver reaches queries through the log, so its fault stream is cluster-wide.
    fn fault_stream(
        &mut self,
        definition: &Definition<'_>,
        of: Arc<Relation>,
        is_connected: bool,
    ) -> Result<()> {
        let added = [("_error", Type::Object), ("_position", Type::String), ("_bytes", Type::String)];
        let added = added.map(|(text, ty)| (Name { text, ..definition.name }, ty));
        let attributes =
            attributes(&[&definition.attributes, &added[..if is_connected { 3 } else { 1 }]].concat())?;
        let name = format!("!{}", of.name());
        let stream = if is_connected { StreamName::shared(&name) } else { self.app_stream(&name) };
        let home = of.schema.home.clone().filter(|_| is_connected);
        self.symbols.add(Arc::new(Schema { stream, attributes, home }), RelationKind::Faults(of), None);
        Ok(())
    }

    /// `@index` is only checked, since every equality that a query looks rows up by gets an index anyway.
    fn table(&mut self, definition: &Definition<'_>, schema: &Schema) -> Result<RelationKind> {
        let mut primary_key = Vec::new();
        for annotation in &definition.annotations {
            if annotation.is("shared") {
                annotation.keyed([])?;
                continue;
            } else if annotation.is("store") {
                self.store(annotation);
                continue;
            } else if !annotation.is("primaryKey") && !annotation.is("index") {
                self.other_annotation(annotation)?;
                continue;
            }
            for element in &annotation.elements {
                let column = schema.position(element.value.trim()).ok_or_else(|| {
                    let problem = Problem::at(element.span, format!("the table has no `{}`", element.value));
                    problem.suggest(element.value, schema.attributes.iter().map(|known| &*known.name))
                })?;
                primary_key.extend(annotation.is("primaryKey").then_some(column as u16));
            }
        }
        primary_key.sort_unstable();
        primary_key.dedup();
        Ok(RelationKind::Table { primary_key: primary_key.into() })
    }
}

/// The attributes of a definition or of a result.
pub(super) fn attributes(named: &[(Name<'_>, Type)]) -> Result<Vec<Attribute>> {
    if let Some((name, _)) = named.get(MAX_ATTRIBUTES) {
        return Err(Problem::at(name.span, format!("a stream has at most {MAX_ATTRIBUTES} attributes")));
    }
    let mut seen = HashSet::new();
    match named.iter().find(|(name, _)| !seen.insert(name.text)) {
        Some((name, _)) => Err(Problem::at(name.span, format!("two attributes are named `{}`", name.text))),
        None => Ok(named.iter().map(|&(name, ty)| Attribute { name: name.text.into(), ty }).collect()),
    }
}
