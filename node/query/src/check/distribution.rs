//! `@dist` and `@feed`, which say how a cluster is to spread an app.

use std::sync::Arc;

use dunlin_protocol::{FeedId, Home, Schema, Spread, Type};

use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{Annotation, Element};

const MAX_SHARDS: u16 = 256;
const MAX_SPREAD: u16 = 16;
/// Leaves room for the number of a shard.
const MAX_FEED_NAME_BYTES: usize = 32;

/// What `@dist` says of a query, or of the partition that it is in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dist {
    pub group: Option<Arc<str>>,
    /// At least two.
    pub shards: Option<u16>,
    /// Where it asks for the operators of a nested pattern to run apart.
    pub operators: Option<Span>,
}

impl Dist {
    pub fn asks_for_a_cut(&self) -> bool {
        self.group.is_some() || self.shards.is_some()
    }
}

impl Element<'_> {
    fn count(&self, least: u16, most: u16) -> Result<u16> {
        let count = self.value.trim().parse().ok().filter(|count| (least..=most).contains(count));
        count.ok_or_else(|| Problem::at(self.span, format!("expected a number from {least} to {most}")))
    }
}

pub(super) fn dist(annotations: &[Annotation<'_>], is_partition: bool) -> Result<Dist> {
    let mut dist = Dist::default();
    for annotation in annotations.iter().filter(|annotation| annotation.is("dist")) {
        let [group, parallel, operators] = annotation.keyed(["execGroup", "parallel", "operators"])?;
        if let Some(operators) = operators
            && operators.flag()?
        {
            if is_partition {
                return Err(Problem::at(operators.span, "only a nested pattern has operators")
                    .help("`parallel` splits a partition"));
            }
            dist.operators = Some(operators.span);
        }
        dist.group = group.map(|group| group.value.into()).or(dist.group);
        let Some(parallel) = parallel else { continue };
        dist.shards = Some(parallel.count(1, MAX_SHARDS)?).filter(|&count| count > 1);
        if dist.shards.is_some() && !is_partition {
            return Err(Problem::at(parallel.span, "only a partition can run as shards").help(
                "put the query into `partition with (KEY of STREAM)`, and the annotation before that",
            ));
        }
    }
    Ok(dist)
}

pub(super) fn home(annotation: &Annotation<'_>, schema: &Schema) -> Result<Option<Arc<Home>>> {
    let [bare, named, key, shards] = annotation.keyed(["", "name", "key", "shards"])?;
    let Some(name) = bare.or(named) else {
        return Err(Problem::at(annotation.name.span, "expected a name, as in `@feed('trades')`"));
    };
    if !FeedId::is_name(name.value) || name.value.len() > MAX_FEED_NAME_BYTES || name.value.contains('.') {
        let rule =
            format!("up to {MAX_FEED_NAME_BYTES} small letters, digits, `_` or `-`, and a letter first");
        return Err(Problem::at(name.span, format!("a feed's name has {rule}")));
    }
    let spread = match (key, shards) {
        (None, None) if name.value == FeedId::MAIN_NAME => return Ok(None),
        (None, None) => None,
        (Some(key), Some(shards)) => {
            Some(Spread { key_column: key_column(key, schema)?, feeds: shards.count(2, MAX_SPREAD)? as u8 })
        }
        (Some(alone), None) | (None, Some(alone)) => {
            return Err(Problem::at(alone.span, "`key` and `shards` go together")
                .help("write `@feed('trades', key='symbol', shards='4')`"));
        }
    };
    Ok(Some(Arc::new(Home { feed: name.value.into(), spread })))
}

fn key_column(key: &Element<'_>, schema: &Schema) -> Result<u16> {
    let column = schema.position(key.value.trim()).ok_or_else(|| {
        let problem = Problem::at(key.span, format!("the stream has no `{}`", key.value));
        problem.suggest(key.value, schema.attributes.iter().map(|known| &*known.name))
    })?;
    match schema.attributes[column].ty {
        Type::Object => Err(Problem::at(key.span, "an object cannot be a key")),
        _ => Ok(column as u16),
    }
}
