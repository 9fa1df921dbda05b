//! Finds streams and attributes by the names that input uses for them.

use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_protocol::{Schema, StreamName};
use dunlin_query::connector::Path;

use super::quote;

/// The streams that take input. It ignores those that belong to an app: only its queries write to them.
#[derive(Default)]
pub struct Streams(SharedMap<StreamName, Arc<Schema>>);

impl From<SharedMap<StreamName, Arc<Schema>>> for Streams {
    fn from(streams: SharedMap<StreamName, Arc<Schema>>) -> Self {
        Self(streams)
    }
}

impl Streams {
    pub fn new<'a>(schemas: impl IntoIterator<Item = &'a Arc<Schema>>) -> Self {
        Self(schemas.into_iter().map(|schema| (schema.stream.clone(), schema.clone())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Schema>> {
        self.0.find(|stream| (stream.app.is_some(), &*stream.name).cmp(&(false, name)))
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.0.values().take_while(|schema| schema.stream.app.is_none())
    }

    pub(super) fn has_attribute(&self, name: &str) -> bool {
        self.iter().any(|schema| schema.position(name).is_some())
    }

    /// The message for a name that [`Streams::get`] does not know.
    pub fn unknown(&self, name: &str) -> String {
        match near_miss(name, self.iter().map(|schema| &*schema.stream.name)) {
            Some(near) => format!("no stream {} is defined; did you mean {}?", quote(name), quote(near)),
            None => format!("no stream {} is defined", quote(name)),
        }
    }
}

/// `ATTRIBUTE=NAME`: where the input keeps an attribute.
#[derive(Clone, Debug)]
pub struct Rename {
    pub attribute: String,
    pub(super) path: Path,
}

impl Rename {
    pub fn new(attribute: &str, path: Path) -> Self {
        Self { attribute: attribute.into(), path }
    }

    pub fn is_for(&self, schema: &Schema) -> bool {
        schema.position(&self.attribute).is_some()
    }
}

impl std::str::FromStr for Rename {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (attribute, name) = text.split_once('=').ok_or("expected ATTRIBUTE=NAME")?;
        Ok(Self::new(attribute.trim(), Path::dotted(name.trim())))
    }
}

/// The attribute that a table's column gives: by `--column`, or else by its own name.
pub(super) fn attribute_of_column(schema: &Schema, renames: &[Rename], column: &str) -> Option<usize> {
    let renamed =
        || renames.iter().filter_map(|rename| Some((schema.position(&rename.attribute)?, &rename.path.key)));
    let given = renamed().find(|(_, name)| same_name(column, name)).map(|(attribute, _)| attribute);
    given.or_else(|| {
        attribute_for(schema, column).filter(|&own| renamed().all(|(attribute, _)| attribute != own))
    })
}

/// The candidate that `name` is most likely a typo for, if any is close.
pub fn near_miss<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let tolerance = (name.len() / 3).clamp(1, 4);
    let close = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance);
    let distances =
        close.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    distances.min().filter(|&(distance, _)| distance <= tolerance).map(|(_, candidate)| candidate)
}

/// Whether a column's name means `wanted`, whatever its case and the spaces, hyphens and underscores in it.
pub(super) fn same_name(column: &str, wanted: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&c| !(c.is_whitespace() || c == '_' || c == '-')).flat_map(char::to_lowercase)
    }
    letters(column).eq(letters(wanted))
}

/// The attribute that a column stands for: the one of that very name, or else the only one like it.
pub(super) fn attribute_for(schema: &Schema, column: &str) -> Option<usize> {
    schema.position(column).or_else(|| {
        let mut alike =
            (0..schema.attributes.len()).filter(|&at| same_name(column, &schema.attributes[at].name));
        alike.next().filter(|_| alike.next().is_none())
    })
}
