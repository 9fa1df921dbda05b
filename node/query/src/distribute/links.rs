//! The streams between the parts of a unit. Their names begin with a space, so no app can define or read one.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_protocol::{Schema, StreamName, Type};

use super::stages::Stages;
use crate::UnitPlan;
use dunlin_plan::{Cut, Expr, Link};

const HEAD: [(&str, Type); Link::HEAD] = [
    ("time", Type::Long),
    ("event", Type::Long),
    ("path", Type::String),
    ("now", Type::Long),
    ("ringing", Type::Long),
];
const MARK: [(&str, Type); 2] = [("events", Type::Long), ("deadline", Type::Long)];

pub(super) fn cut(app: &str, unit: &UnitPlan, stages: &Stages, number: u16) -> Option<Cut> {
    let parts = stages.parts();
    let (stage, _) = *parts.get(usize::from(number))?;
    let external = unit.channels.iter().find(|channel| channel.is_external());
    let stream = |name: String, attributes: &[(&str, Type)]| Schema {
        home: external.and_then(|channel| channel.relation.schema.home.clone()),
        ..Schema::new(StreamName::shared(&format!(" {app}/{}/{name}", unit.labels[0].name)), attributes)
    };
    let marks = |stage: u16| Arc::new(stream(stage.to_string(), &MARK));
    let writers: BTreeSet<_> = unit
        .queries
        .iter()
        .zip(&stages.by_query)
        .filter_map(|(query, &of)| Some((query.channel?, of)))
        .collect();
    let mut links = Vec::new();
    for (index, channel) in (0..).zip(&unit.channels) {
        for (place, &reader) in (0..).zip(&channel.readers) {
            let is_incoming = stages.by_query[unit.first_query_of(reader) as usize] == stage;
            let mut writers = writers.range((index, 0)..=(index, u16::MAX));
            if channel.is_inside || !writers.any(|&(_, writer)| (writer == stage) != is_incoming) {
                continue;
            }
            let demand = unit.demand(channel, reader);
            let columns: BTreeSet<_> =
                demand.filter.into_iter().flat_map(Expr::columns).chain(demand.columns).collect();
            let mut schema = stream(format!("{index}.{place}"), &HEAD);
            let attributes = &channel.relation.schema.attributes;
            schema.attributes.extend(columns.iter().map(|&column| attributes[usize::from(column)].clone()));
            let (columns, schema) = (columns.into_iter().collect(), Arc::new(schema));
            links.push(Link { channel: index, reader: place, is_incoming, columns, schema });
        }
    }
    let upstream = (0..).zip(&parts).filter(|(_, (other, _))| stages.flows.contains(&(*other, stage)));
    Some(Cut {
        number,
        count: parts.len() as u16,
        stage,
        stages: stages.by_query.as_slice().into(),
        links: links.into(),
        marks: stages.flows.iter().any(|&(from, _)| from == stage).then(|| marks(stage)),
        upstream: upstream.map(|(number, &(other, _))| (number, marks(other))).collect(),
    })
}
