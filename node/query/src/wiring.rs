//! Wires up the queries of one unit: gives each relation a channel, and each channel its readers.

use std::sync::Arc;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::UnitPlan;
use crate::check::{Checked, PartitionDraft};
use crate::units::{AppClock, identity, relations};
use dunlin_plan::{
    Action, Channel, Clock, Expr, Lookup, Partition, Query, Reader, Relation, RelationKind, Source, Unit,
};

struct Draft {
    relation: Arc<Relation>,
    readers: Vec<Reader>,
    is_inside: bool,
    faults: Option<u32>,
    indexes: Vec<Box<[u16]>>,
}

#[derive(Default)]
struct Wiring {
    channels: Vec<Draft>,
    /// By relation, and by the partition that the channel is inside of.
    positions: HashMap<(usize, Option<u32>), u32>,
    partitions: Vec<Partition>,
}

impl Wiring {
    fn channel(&mut self, relation: &Arc<Relation>, partition: Option<u32>) -> u32 {
        *self.positions.entry((identity(relation), partition)).or_insert_with(|| {
            let (readers, is_inside) = (Vec::with_capacity(1), partition.is_some());
            self.channels.push(Draft {
                relation: relation.clone(),
                readers,
                is_inside,
                faults: None,
                indexes: Vec::new(),
            });
            self.channels.len() as u32 - 1
        })
    }

    fn enter_partition(&mut self, index: u32, draft: &PartitionDraft, is_first: bool) -> u32 {
        if is_first {
            let keys = draft.keys.iter().map(|(_, key)| key.clone()).collect();
            let (purge, counts_keys) = (draft.purge, draft.purge.is_some());
            self.partitions.push(Partition { queries: index..index, keys, whole: None, purge, counts_keys });
        }
        let partition = self.partitions.len() - 1;
        self.partitions[partition].queries.end = index + 1;
        partition as u32
    }

    fn read(&mut self, reader: Reader, relation: &Arc<Relation>, partition: Option<(u32, &PartitionDraft)>) {
        let mut channel = self.channel(relation, None);
        if let RelationKind::Faults(stream) = &relation.kind {
            let stream = self.channel(stream, None) as usize;
            if self.channels[stream].faults.replace(channel).is_none() {
                self.channels[stream].readers.push(Reader::Untimely);
            }
        }
        if let Some((partition, draft)) = partition.filter(|_| !matches!(relation.kind, RelationKind::Inner))
        {
            let inner = self.channel(relation, Some(partition));
            if self.channels[inner as usize].readers.is_empty() {
                let key = draft
                    .keys
                    .iter()
                    .position(|(keyed, _)| Arc::ptr_eq(keyed, relation))
                    .map(|key| key as u16);
                self.partitions[partition as usize].counts_keys |= key.is_none();
                self.channels[channel as usize].readers.push(Reader::Partition { partition, inner, key });
            }
            channel = inner;
        }
        self.channels[channel as usize].readers.push(reader);
    }

    fn look_into(&mut self, relation: &Arc<Relation>, lookup: &mut Lookup) {
        lookup.store = self.channel(relation, None);
        let indexes = &mut self.channels[lookup.store as usize].indexes;
        if !lookup.columns.is_empty() && !indexes.contains(&lookup.columns) {
            indexes.push(lookup.columns.clone());
        }
    }

    fn connect_stores(&mut self, query: &mut Query) {
        let inputs = std::mem::take(&mut query.inputs);
        query.rewrite(&mut |expr| {
            if let Expr::In(lookup) = expr {
                self.look_into(&inputs[lookup.store as usize].relation, lookup);
            }
        });
        if let Source::Join(sides) = &mut query.source {
            for (side, input) in sides.iter_mut().zip(&inputs).filter(|(side, _)| side.is_stored) {
                self.look_into(&input.relation, &mut side.lookup);
            }
        }
        match &mut query.action {
            Action::Insert if query.target.is_stored() => drop(self.channel(&query.target, None)),
            Action::Insert => {}
            Action::Delete(lookup) => self.look_into(&query.target, lookup),
            Action::Update(change) => self.look_into(&query.target, &mut change.lookup),
        }
        query.inputs = inputs;
        query.channel = self.positions.get(&(identity(&query.target), None)).copied();
    }
}

fn reads_clock<'a>(mut members: impl Iterator<Item = &'a Checked>, app_clock: &AppClock) -> bool {
    app_clock.clock.lateness().is_some() || members.any(|member| member.reads_clock)
}

/// The [`UnitPlan::fingerprint`] of these queries. Stored units are known by it, so it must never change.
pub(crate) fn fingerprint<'a>(members: impl Iterator<Item = &'a Checked> + Clone, clock: &AppClock) -> u128 {
    let mut meaning = Vec::with_capacity(64);
    meaning.extend(if reads_clock(members.clone(), clock) { clock.digest } else { 0 }.to_le_bytes());
    for Checked { query, digest, .. } in members {
        meaning.extend(digest.to_le_bytes());
        meaning.extend(relations(query).flat_map(|relation| relation.digest.to_le_bytes()));
    }
    xxh3_128(&meaning)
}

pub(crate) fn assemble(mut members: Vec<Checked>, app_clock: &AppClock) -> UnitPlan {
    let reads_clock = reads_clock(members.iter(), app_clock);
    let fingerprint = fingerprint(members.iter(), app_clock);
    let mut wiring = Wiring::default();
    let mut last_statement = None;
    for (index, member) in (0..).zip(&mut members) {
        let (statement, partition) = (member.statement, member.partition.clone());
        let query = member.query_mut();
        let is_first = last_statement.replace(statement) != Some(statement);
        let partition =
            partition.as_deref().map(|draft| (wiring.enter_partition(index, draft, is_first), draft));
        query.partition = partition.map(|(number, _)| number);
        if let Some(number) = query.partition {
            wiring.partitions[number as usize].counts_keys |= query.waits_from_start();
        }
        for (slot, input) in (0..).zip(&query.inputs).filter(|(_, input)| input.relation.flows()) {
            wiring.read(Reader::Query { query: index, slot }, &input.relation, partition);
        }
    }
    members.iter_mut().for_each(|member| wiring.connect_stores(member.query_mut()));
    let finish = |Draft { relation, readers, is_inside, faults, indexes }| Channel {
        relation,
        readers: Vec::into_boxed_slice(readers),
        is_inside,
        faults,
        indexes: Vec::into_boxed_slice(indexes),
    };
    let labels = members.iter().map(|member| member.label.clone()).collect();
    let unit = Unit {
        has_state: members.iter().any(|member| member.has_state),
        queries: members.into_iter().map(|member| Arc::unwrap_or_clone(member.query)).collect(),
        channels: wiring.channels.into_iter().map(finish).collect(),
        partitions: wiring.partitions.into(),
        clock: if reads_clock { app_clock.clock.clone() } else { Clock::Unused },
        cut: None,
    };
    UnitPlan::new(unit, labels, fingerprint)
}

/// The shapes of an app's units that have one query and no layout. Each is assembled once, for all its rules.
#[derive(Default)]
pub(crate) struct LoneUnits {
    /// By the address of the query's shape, which is kept so that no other gets that address.
    shapes: HashMap<usize, (Arc<Query>, Arc<Unit>)>,
}

impl LoneUnits {
    /// The unit's query, if it has only one, has no `@dist`, and shares its shape with other rules.
    pub fn shared_query(members: &[Checked]) -> Option<&Arc<Query>> {
        let [Checked { query, dist, .. }] = members else { return None };
        (!dist.asks_for_a_cut() && Arc::strong_count(query) > 1).then_some(query)
    }

    pub fn remember(&mut self, query: Arc<Query>, unit: &UnitPlan) {
        self.shapes.insert(Arc::as_ptr(&query).addr(), (query, unit.shape.clone()));
    }

    /// What [`assemble`] and [`UnitPlan::shaped`] would make of `members`, if their shape is known.
    pub fn assemble(&self, members: &mut [Checked], app_clock: &AppClock) -> Option<UnitPlan> {
        let (_, shape) = self.shapes.get(&Arc::as_ptr(Self::shared_query(members)?).addr())?;
        Some(UnitPlan {
            shape: shape.clone(),
            fingerprint: fingerprint(members.iter(), app_clock),
            constants: std::mem::take(&mut members[0].constants),
            labels: [members[0].label.clone()].into(),
            forebears: None,
        })
    }
}
