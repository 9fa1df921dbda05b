//! The cluster's definition of a stream that apps define in several ways.
//!
//! It has every attribute that some app has, at the greatest width. Senders are read by it, and each app sees its own *view*.

use std::sync::Arc;

use dunlin_protocol::{Attribute, ColumnSet, Schema, UnitSpec};

use super::Registry;
use crate::release::EDITING;

/// An error names no more apps than this.
const NAMED_APPS: usize = 10;

fn has_all(schema: &Schema, attributes: &[Attribute]) -> bool {
    attributes.iter().all(|attribute| schema.position(&attribute.name).is_some())
}

/// Whether the columns that both have stand at the same positions.
fn lines_up(one: &Schema, other: &Schema) -> bool {
    one.attributes.iter().zip(&other.attributes).all(|(one, other)| one.name == other.name)
}

impl Registry {
    fn views(&self, schema: &Schema) -> &[(Arc<Schema>, u32)] {
        let views = self.index.views.get(&schema.stream.name).filter(|_| schema.stream.app.is_none());
        views.map_or(&[], Vec::as_slice)
    }

    /// The stream's definition once an app, whose view has been `own`, has this one. An error has the views in its way.
    pub(super) fn evolved(
        &self,
        own: Option<&Arc<Schema>>,
        schema: &Arc<Schema>,
    ) -> Result<Arc<Schema>, Vec<Arc<Schema>>> {
        let Some(held) = self.streams.get(&schema.stream).filter(|held| *held != schema) else {
            return Ok(schema.clone());
        };
        if own == Some(schema) && schema.stream.app.is_none() {
            return Ok(held.clone());
        }
        let is_others = |(view, users): &&(Arc<Schema>, u32)| *users > u32::from(own == Some(view));
        let others: Vec<_> =
            self.views(schema).iter().filter(is_others).map(|(view, _)| view.clone()).collect();
        if others.is_empty() {
            return Ok(schema.clone());
        }
        // Adding one attribute while leaving out another is likelier a misspelling than a plan.
        let adds = !has_all(held, &schema.attributes);
        let is_in_use =
            |attribute| self.views(schema).iter().any(|(view, _)| view.attributes.contains(attribute));
        let narrows = |view: &Schema| {
            let is_narrower =
                |own: &Attribute| view.position(&own.name).is_some_and(|at| own.ty < view.attributes[at].ty);
            schema.attributes.iter().any(|own| is_narrower(own) && !is_in_use(own))
        };
        let clashes = |view: &&Arc<Schema>| {
            !view.agrees_with(schema) || narrows(view) || adds && !has_all(schema, &view.attributes)
        };
        let in_the_way: Vec<_> = others.iter().filter(clashes).cloned().collect();
        if !in_the_way.is_empty() {
            return Err(in_the_way);
        }
        let mut merged = Schema::clone(held);
        for attribute in &schema.attributes {
            match merged.attributes.iter_mut().find(|it| it.name == attribute.name) {
                Some(known) => known.ty = known.ty.widest(attribute.ty).unwrap_or(attribute.ty),
                None => merged.attributes.push(attribute.clone()),
            }
        }
        Ok([held, schema].into_iter().find(|it| ***it == merged).cloned().unwrap_or_else(|| Arc::new(merged)))
    }

    fn view_of(&self, app: &str, schema: &Schema) -> Option<&Arc<Schema>> {
        self.app(app)?.streams.iter().find(|view| view.stream == schema.stream)
    }

    /// The stream's definition once the app has this one.
    pub fn definition_with(&self, app: &str, schema: &Arc<Schema>) -> Arc<Schema> {
        match self.streams.get(&schema.stream) {
            Some(held) if held != schema && schema.stream.app.is_none() => {
                self.evolved(self.view_of(app, schema), schema).unwrap_or_else(|_| schema.clone())
            }
            _ => schema.clone(),
        }
    }

    /// Why the app cannot define a stream in this way.
    pub(super) fn vet_stream(&self, app: &str, schema: &Arc<Schema>) -> Result<(), String> {
        if schema.stream.app.is_some() || self.streams.get(&schema.stream).is_none_or(|held| held == schema) {
            return Ok(());
        }
        let (views, remedy) = match self.evolved(self.view_of(app, schema), schema) {
            Ok(_) if self.protocol >= EDITING => return Ok(()),
            Ok(_) => (
                self.views(schema).iter().map(|(view, _)| view.clone()).collect(),
                "until all peers speak protocol 3, apps must define a stream alike",
            ),
            Err(views) => {
                (views, "an app may leave attributes out, or add and widen some while it keeps the others")
            }
        };
        let view = |(name, state): (&Arc<str>, &super::AppState)| {
            Some((
                format!("'{name}'"),
                views.iter().find(|view| **name != *app && state.streams.contains(view))?,
            ))
        };
        let users = views.iter().flat_map(|view| self.views(schema).iter().filter(move |(it, _)| it == view));
        let count = users
            .map(|(view, users)| users - u32::from(self.view_of(app, schema) == Some(view)))
            .sum::<u32>() as usize;
        let named: Vec<_> = self.apps().filter_map(view).take(count.min(NAMED_APPS)).collect();
        let Some(((first, held), rest)) = named.split_first() else { return Ok(()) };
        let mut cause =
            format!("the app has `{}`, but app {first} has `{}`", schema.definition(), held.definition());
        if !rest.is_empty() {
            let names: Vec<_> = rest.iter().map(|(name, _)| name.as_str()).collect();
            cause += &format!("; also in the way: {}", names.join(", "));
        }
        if count > named.len() {
            cause += &format!(" and {} more", count - named.len());
        }
        Err(format!("{cause} ({remedy})"))
    }

    /// Whether rows of this definition have all that any app reads of their stream.
    pub fn is_complete(&self, schema: &Arc<Schema>) -> bool {
        let serves = |view: &Schema| view.agrees_with(schema) && schema.extends(view);
        let Some(held) = self.stream(&schema.stream) else { return false };
        held == *schema
            || match self.views(schema) {
                [] => schema.stream.app.is_none() && serves(&held),
                views => views.iter().all(|(view, _)| serves(view)),
            }
    }

    /// Whether rows of this definition have their columns where all units that pick columns expect them.
    ///
    /// A stopped unit may count by a definition that the stream's only app has rearranged since.
    pub fn has_usual_positions(&self, schema: &Schema) -> bool {
        self.index.stopped_readers.get(&schema.stream.name).is_none()
            && self.streams.get(&schema.stream).is_none_or(|held| lines_up(held, schema))
    }

    /// Routing picks columns by their positions in the cluster's definition. A unit that counts them otherwise is sent all.
    pub(super) fn with_own_positions(
        &self,
        app: &str,
        streams: &[Arc<Schema>],
        starts: &mut [Arc<UnitSpec>],
    ) {
        for view in streams.iter().filter(|view| !lines_up(view, &self.definition_with(app, view))) {
            let is_read =
                |spec: &&mut Arc<UnitSpec>| spec.reads.iter().any(|read| read.stream == view.stream.name);
            for spec in starts.iter_mut().filter(is_read) {
                let reads =
                    Arc::make_mut(spec).reads.iter_mut().filter(|read| read.stream == view.stream.name);
                reads.for_each(|read| (read.columns, read.key_column) = (ColumnSet::ALL, None));
            }
        }
    }
}
