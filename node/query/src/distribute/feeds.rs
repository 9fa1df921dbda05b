//! A unit reads one feed, since only one log can say in which order its events come.

use std::sync::Arc;

use dunlin_protocol::Schema;

use super::{Traits, key_column};
use crate::UnitPlan;
use crate::check::Checked;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::{Channel, Reader, RelationKind};

/// Equal for streams on the same feeds, and none for `main`.
pub(crate) fn feed_key(schema: &Schema) -> Option<(Arc<str>, Option<u8>)> {
    schema.home.as_ref().map(|home| (home.feed.clone(), home.spread.map(|spread| spread.feeds)))
}

/// The [`feed_key`] of what these queries read.
pub(crate) fn home_of(queries: &[Checked]) -> Option<(Arc<str>, Option<u8>)> {
    let read = queries.iter().flat_map(|it| &it.query.inputs).map(|input| match &input.relation.kind {
        RelationKind::Faults(stream) => stream,
        _ => &input.relation,
    });
    read.filter(|relation| matches!(relation.kind, RelationKind::Defined)).find_map(|it| feed_key(&it.schema))
}

fn place(schema: &Schema) -> String {
    match &schema.feeds()[..] {
        [first, .., last] => format!("`{}` is on feeds '{first}' to '{last}'", schema.stream),
        feeds => format!("`{}` is on feed '{}'", schema.stream, feeds.concat()),
    }
}

/// The feeds that a unit has a copy on, unless that is `main`.
pub(super) fn check(unit: &UnitPlan, traits: &[Traits]) -> Result<Option<Vec<Arc<str>>>> {
    if let Some((query, it)) =
        unit.queries.iter().zip(traits).find(|(it, _)| it.target.schema.spread().is_some())
    {
        let message =
            format!("a query cannot insert into `{}`, which is spread over feeds", query.target.name());
        return Err(Problem::at(it.statement, message).help("insert into a stream that is on one feed"));
    }
    let at = |channel: &Channel| {
        traits[channel.readers.first().map_or(0, |&reader| unit.first_query_of(reader)) as usize].statement
    };
    let mut read = unit.channels.iter().filter(|channel| channel.is_external());
    let Some(first) = read.next().map(|channel| &channel.relation.schema) else { return Ok(None) };
    if let Some(other) = read.find(|other| feed_key(&other.relation.schema) != feed_key(first)) {
        let (one, another) = (place(first), place(&other.relation.schema));
        return Err(Problem::at(at(other), format!("this would read two feeds: {one}, and {another}")).help(
            "give both streams the same `@feed`, or have another app copy one into a stream on the other's feed",
        ));
    }
    if first.spread().is_some() {
        check_spread(unit, traits, first)?;
    }
    Ok(first.home.is_some().then(|| first.feeds()))
}

/// Each copy sees only some keys, so nothing may be kept or timed across keys.
fn check_spread(unit: &UnitPlan, traits: &[Traits], spread: &Schema) -> Result<()> {
    let is_keyed = |channel: &Channel, reader| {
        let key = channel.relation.schema.spread().map(|spread| spread.key_column);
        !matches!(reader, Reader::Partition { .. }) || key.is_some() && key == key_column(unit, reader)
    };
    let misfed = unit.channels.iter().flat_map(|channel| {
        let is_trigger = matches!(channel.relation.kind, RelationKind::Trigger(_));
        channel.readers.iter().filter(move |&&reader| is_trigger || !is_keyed(channel, reader))
    });
    let stateful = unit.queries.iter().zip(traits).position(|(query, it)| {
        it.has_state && query.partition.is_none()
            || crate::units::relations(query).any(|it| it.is_unit_state())
    });
    let Some(query) = stateful.or(misfed.map(|&reader| unit.first_query_of(reader) as usize).next()) else {
        return Ok(());
    };
    let key = spread.spread().map_or("", |it| &spread.attributes[usize::from(it.key_column)].name);
    let message =
        format!("this would read several feeds: {}, and the query works across keys", place(spread));
    Err(Problem::at(traits[query].statement, message).help(format!(
        "put it into `partition with ({key} of {})`, or have another app read results that are on one feed",
        spread.stream
    )))
}
