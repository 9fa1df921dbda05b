//! Which queries of a unit stay together when it is cut.
//!
//! Those of one `execGroup` do, and those that share a partition, a table, a window or a trigger. Any other is
//! a stage of its own. Results flow from stage to stage and never back, so each can wait for those before it.

use std::collections::BTreeSet;

use dunlin_protocol::Shard;
use hashbrown::HashMap;

use super::Traits;
use crate::UnitPlan;
use crate::diagnostics::{Problem, Result};
use crate::units::{Forest, identity, relations};
use dunlin_plan::RelationKind;

const MAX_PARTS: usize = 1_024;

#[derive(Debug)]
pub(super) struct Stages {
    pub by_query: Vec<u16>,
    /// For each stage, its number of shards, if it is sharded.
    pub shards: Vec<Option<u16>>,
    /// Each pair of stages of which the first writes what the second reads.
    pub flows: BTreeSet<(u16, u16)>,
}

impl Stages {
    pub fn of(unit: &UnitPlan, traits: &[Traits]) -> Result<Self> {
        let by_query =
            if Traits::ask_for_a_cut(traits) { join(unit, traits)? } else { vec![0; traits.len()] };
        let count = by_query.iter().max().map_or(0, |last| last + 1);
        let mut shards = vec![None; count];
        by_query.iter().zip(traits).for_each(|(&stage, it)| shards[stage] = shards[stage].or(it.dist.shards));
        if shards.iter().map(|shards| usize::from(shards.unwrap_or(1))).sum::<usize>() > MAX_PARTS {
            let message = format!("these queries would be cut into more than {MAX_PARTS} units");
            return Err(Problem::at(traits[0].statement, message).help("give several the same `execGroup`"));
        }
        let by_query = by_query.into_iter().map(|stage| stage as u16).collect();
        let mut stages = Self { by_query, shards, flows: BTreeSet::new() };
        stages.trace_flows(unit, traits)?;
        if count > 1 {
            stages.check_cut(unit, traits)?;
        }
        Ok(stages)
    }

    /// Each part's stage and shard, in the order of their numbers.
    pub fn parts(&self) -> Vec<(u16, Option<Shard>)> {
        let of_stage = |(stage, &count): (u16, &Option<u16>)| {
            (0..count.unwrap_or(1)).map(move |index| (stage, count.map(|count| Shard { index, count })))
        };
        (0..).zip(&self.shards).flat_map(of_stage).collect()
    }

    fn trace_flows(&mut self, unit: &UnitPlan, traits: &[Traits]) -> Result<()> {
        for ((query, it), &stage) in unit.queries.iter().zip(traits).zip(&self.by_query) {
            let is_sharded = self.shards[usize::from(stage)].is_some();
            let refusal = |why: String| {
                Err(Problem::at(it.statement, format!("a partition that runs as shards {why}"))
                    .help("shards share nothing; leave out `parallel`, or what ties the keys together"))
            };
            if let Some(shared) = relations(query).find(|relation| is_sharded && relation.is_unit_state()) {
                return refusal(format!("cannot use {}", shared.describe()));
            }
            let first = self.by_query.iter().position(|&other| is_sharded && other == stage);
            if first.is_some_and(|first| traits[first].statement != it.statement) {
                return refusal(
                    "cannot have its `execGroup` or a trigger in common with other queries".into(),
                );
            }
            let channel = query.channel.map(|channel| &unit.channels[channel as usize]);
            for &reader in channel.iter().flat_map(|channel| &channel.readers) {
                let to = self.by_query[unit.first_query_of(reader) as usize];
                if to != stage {
                    self.flows.insert((stage, to));
                } else if is_sharded && !matches!(query.target.kind, RelationKind::Inner) {
                    return refusal(format!("cannot read its own results in `{}`", query.target.name()));
                }
            }
        }
        Ok(())
    }

    fn check_cut(&self, unit: &UnitPlan, traits: &[Traits]) -> Result<()> {
        let at = |stage: u16| traits[self.by_query.iter().position(|&of| of == stage).unwrap_or(0)].statement;
        if unit.clock.lateness().is_some() || unit.channels.iter().any(|channel| channel.faults.is_some()) {
            let message = "queries that feed each other cannot be split if they use `lateness`, `max.ahead` or a fault stream";
            return Err(Problem::at(at(0), message).help("leave out `@dist`, or make two apps of them"));
        }
        // A part takes an event some time after the log has it, and so would meet the rows of a later load.
        if let Some(table) = unit.shared_tables().next() {
            let message = format!(
                "queries that feed each other cannot be split if one reads the shared table `{table}`"
            );
            return Err(Problem::at(at(0), message).help("leave out `@dist`, or make two apps of them"));
        }
        let mut left = self.flows.clone();
        while let Some(&(stuck, _)) = left.first() {
            let (fed, before): (BTreeSet<_>, _) = (left.iter().map(|&(_, to)| to).collect(), left.len());
            left.retain(|(from, _)| fed.contains(from));
            if left.len() == before {
                return Err(Problem::at(
                    at(stuck),
                    "results would flow from this group to another, and back",
                )
                .help("give all queries on that way the same `execGroup`"));
            }
        }
        Ok(())
    }
}

/// Each query's stage. Stages are numbered in the order of their first queries.
fn join(unit: &UnitPlan, traits: &[Traits]) -> Result<Vec<usize>> {
    let mut forest = Forest::new(traits.len());
    let (mut first_users, mut first_members) = (HashMap::new(), HashMap::new());
    for (index, (query, it)) in unit.queries.iter().zip(traits).enumerate() {
        let tying =
            relations(query).filter(|it| it.is_unit_state() || matches!(it.kind, RelationKind::Trigger(_)));
        tying.for_each(|tie| forest.join(*first_users.entry(identity(tie)).or_insert(index), index));
        if index > 0 && query.partition.is_some() && query.partition == unit.queries[index - 1].partition {
            forest.join(index - 1, index);
        }
        if let Some(group) = &it.dist.group {
            forest.join(*first_members.entry(group).or_insert(index), index);
        }
    }
    let stages = forest.numbers();
    let mut names = HashMap::new();
    for (&stage, it) in stages.iter().zip(traits) {
        let Some(group) = &it.dist.group else { continue };
        if let Some(other) = names.insert(stage, group).filter(|other| *other != group) {
            let message = format!("groups '{other}' and '{group}' share a table, a window or a trigger");
            return Err(Problem::at(it.statement, message).help("give their queries the same `execGroup`"));
        }
    }
    Ok(stages)
}
