//! `trp:` attributes. They are kept in columns of their own, and joined to those of the messages when a record is complete.

use std::borrow::Cow;
use std::sync::Arc;

use dunlin_protocol::{Attribute, Batch, Cell, Events, EventsBuilder, NO_TIME, Schema, Type, Value};
use dunlin_query::connector::{Property, SourceMap};

use super::message::Properties;
use crate::format::{MAX_EVENTS_BYTES, cell_of_text, legible};

/// The stream with only the attributes that the messages themselves give.
pub(super) fn body_schema(stream: &Arc<Schema>, map: &SourceMap) -> Arc<Schema> {
    match map.properties().next() {
        None => stream.clone(),
        Some(_) => with_attributes(stream, |attribute| map.property(&attribute.name).is_none()),
    }
}

fn with_attributes(stream: &Schema, is_kept: impl Fn(&Attribute) -> bool) -> Arc<Schema> {
    let attributes = stream.attributes.iter().filter(|it| is_kept(it)).cloned().collect();
    Arc::new(Schema { attributes, ..stream.clone() })
}

pub(super) struct PropertyColumns {
    stream: Arc<Schema>,
    /// The stream's `trp:` attributes, and the property of each.
    schema: Arc<Schema>,
    properties: Vec<Property>,
    builder: EventsBuilder,
}

impl PropertyColumns {
    pub fn new(stream: &Arc<Schema>, map: &SourceMap) -> Self {
        Self {
            stream: stream.clone(),
            schema: with_attributes(stream, |attribute| map.property(&attribute.name).is_some()),
            properties: stream.attributes.iter().filter_map(|it| map.property(&it.name).cloned()).collect(),
            builder: EventsBuilder::default(),
        }
    }

    /// Adds the same values for so many events, or for none if one does not fit. Returns roughly the memory that they take.
    pub fn push(&mut self, properties: &Properties, events: usize) -> Result<usize, String> {
        if self.properties.is_empty() {
            return Ok(0);
        }
        let texts: Vec<_> = self.properties.iter().map(|property| text(property, properties)).collect();
        let (mut cells, mut bytes) = (Vec::with_capacity(texts.len()), 0);
        for (Attribute { name, ty }, text) in self.schema.attributes.iter().zip(&texts) {
            // A column of strings holds each of them once.
            let copies = if *ty == Type::Object { events } else { 1 };
            bytes += 8 * events + copies * text.as_ref().map_or(0, |text| text.len());
            let cell = text.as_ref().map_or(Ok(Value::Null.into()), |text| cell_of_text(text, *ty));
            cells.push(cell.map_err(|cause| format!("{name}: {cause}"))?);
        }
        if bytes > 8 * MAX_EVENTS_BYTES {
            return Err(format!("its trp: attributes take more than {} bytes", 8 * MAX_EVENTS_BYTES));
        }
        let push = |_| self.builder.push(&self.schema, NO_TIME, &cells as &[Cell<'_>]);
        (0..events).try_for_each(push).map(|()| bytes).map_err(|error| error.to_string())
    }

    /// Makes whole rows of those of the stream, and starts afresh.
    pub fn join(&mut self, events: Events) -> anyhow::Result<Events> {
        let own = self.builder.finish();
        let Some(own) = own.batches().first() else { return Ok(events) };
        let whole = |body: &Batch| {
            if body.schema().stream != self.stream.stream {
                return Ok(body.clone());
            }
            let column = |attribute: &Attribute| {
                let of =
                    |batch: &Batch| Some(batch.columns()[batch.schema().position(&attribute.name)?].clone());
                of(own).or_else(|| of(body))
            };
            let columns: Vec<_> = self.stream.attributes.iter().filter_map(column).collect();
            Batch::try_from((self.stream.clone(), Arc::new(body.ts().to_vec()), columns))
        };
        let batches = events.batches().iter().map(whole).collect::<Result<_, _>>()?;
        Ok(Events::new(batches, events.order().to_vec())?)
    }
}

fn text<'a>(property: &Property, of: &'a Properties) -> Option<Cow<'a, str>> {
    let number = |number: Option<i64>| number.map(|number| number.to_string().into());
    match property {
        Property::Origin => Some(Cow::Borrowed(&of.origin)),
        Property::FileName => of.origin.rsplit('/').next().map(Cow::Borrowed),
        Property::Partition => number(of.partition.map(i64::from)),
        Property::Offset => number(of.offset),
        Property::Time => number(of.ts),
        Property::ReadTime => number(Some(jiff::Timestamp::now().as_millisecond())),
        Property::Key => of.key.as_deref().map(legible),
        // Of several with one name, the last counts.
        Property::Header(wanted) => {
            of.headers.iter().rfind(|(name, _)| name == wanted)?.1.as_deref().map(legible)
        }
    }
}
