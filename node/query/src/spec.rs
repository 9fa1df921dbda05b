//! Describes a unit, or a piece of one, by what routing and balancing need to know.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::{Schema, StreamUse, UnitSpec};

use crate::UnitPlan;
use crate::cost;
use crate::distribute::{Piece, key_column};
use dunlin_plan::{Clock, Cut, Expr, RelationKind};

/// `cut` is set if the piece is a part, and says how it connects to the other parts.
pub(crate) fn describe(unit: &UnitPlan, body: String, piece: Piece, cut: Option<&Cut>) -> UnitSpec {
    let runs = |query: u32| cut.is_none_or(|cut| cut.stages[query as usize] == cut.stage);
    let queries = (0..).zip(&unit.queries).filter(|(index, _)| runs(*index)).map(|(_, query)| query);
    let defined = queries.clone().map(|it| &it.target).filter(|it| matches!(it.kind, RelationKind::Defined));
    let links = |is_incoming: bool| {
        let links = cut.into_iter().flat_map(|cut| &cut.links);
        links.filter(move |link| link.is_incoming == is_incoming).map(|link| &link.schema)
    };
    let written =
        defined.map(|it| &it.schema).chain(links(false)).chain(cut.and_then(|it| it.marks.as_ref()));
    let mut writes: Vec<_> = written.map(|schema| schema.stream.name.clone()).collect();
    writes.sort();
    writes.dedup();

    let mut reads = Reads::default();
    if let Clock::Playback(playback) = &unit.clock {
        playback.streams.iter().for_each(|schema| _ = reads.of(schema));
    }
    for channel in unit.channels.iter().filter(|channel| channel.is_external()) {
        // A part counts the events that only others read.
        let read = reads.of(&channel.relation.schema);
        for &reader in channel.readers.iter().filter(|&&reader| runs(unit.first_query_of(reader))) {
            let demand = unit.demand(channel, reader);
            let columns = demand.filter.into_iter().flat_map(Expr::columns).chain(demand.columns);
            read.columns = columns.fold(read.columns, |used, column| used.with(column.into()));
            read.clock_only = false;
        }
        // A clock that judges every event must see every event.
        let may_skip_rows = piece.shard.is_some() && cut.is_none() && unit.clock.lateness().is_none();
        if let ([reader], true) = (&*channel.readers, may_skip_rows) {
            read.key_column = key_column(unit, *reader);
        }
    }
    for schema in links(true).chain(cut.into_iter().flat_map(|cut| &cut.upstream).map(|(_, marks)| marks)) {
        let read = reads.of(schema);
        (read.columns, read.clock_only) = (dunlin_protocol::ColumnSet::ALL, false);
    }
    // Its loads are routed like the events of a stream.
    for table in unit.channels.iter().filter(|channel| channel.relation.is_shared_table()) {
        let read = reads.of(&table.relation.schema);
        (read.columns, read.clock_only) = (dunlin_protocol::ColumnSet::ALL, false);
    }
    UnitSpec {
        queries: (0..)
            .zip(unit.labels.iter().zip(&unit.queries))
            .filter(|(index, (_, query))| runs(*index) && !query.is_silent)
            .map(|(_, (label, _))| label.name.clone())
            .collect(),
        body,
        fingerprint: piece.fingerprint(unit),
        reads: reads.0.into_values().collect(),
        writes,
        needs_ticks: match &unit.clock {
            Clock::Playback(playback) => playback.idle.is_some(),
            _ => unit.has_timers(),
        },
        cost: queries.map(cost::cost).sum(),
        query_type: cost::query_type(unit),
        feed: piece.feed,
        shard: piece.shard,
        copy: piece.copy,
        part: piece.part,
    }
}

#[derive(Default)]
struct Reads(BTreeMap<Arc<str>, StreamUse>);

impl Reads {
    fn of(&mut self, schema: &Schema) -> &mut StreamUse {
        let stream = &schema.stream.name;
        let unread = || StreamUse { stream: stream.clone(), clock_only: true, ..StreamUse::default() };
        self.0.entry(stream.clone()).or_insert_with(unread)
    }
}
