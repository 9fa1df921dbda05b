//! Which units belong together, on one engine or one node, because they have stateful work in common.
//!
//! Together they run that work once. But each also has work of its own, and very many of them would make one thread
//! slower than several threads that each repeat the shared part. So they fill one place at a time.

use std::sync::Arc;

use dunlin_engine::Planner;
use dunlin_protocol::hash;
use dunlin_query::UnitPlan;
use hashbrown::HashMap;

/// What a unit can have in common with others. It follows from the plan alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// A hash for each window, aggregate, pattern or join that equal ones run as one with. Never empty.
    pub work: Box<[u64]>,
    /// A hash of them all, which is equal for units that differ only after their aggregates.
    pub aggregates: u64,
    /// Whether `having` holds its results back, so that beside equal aggregates it costs next to nothing.
    pub is_selective: bool,
}

impl Sharing {
    pub fn of(plan: &UnitPlan, planner: &mut Planner) -> Option<Arc<Self>> {
        let work = Some(planner.shared_work(plan)).filter(|work| !work.is_empty())?;
        Some(Arc::new(Self {
            aggregates: work.iter().copied().fold(1, hash::mix),
            work: work.into(),
            is_selective: plan.queries.iter().all(|query| query.is_silent || query.select.having.is_some()),
        }))
    }
}

/// Counts the units that share work, by place. A place is the number of an engine or of a node.
#[derive(Default)]
pub struct Sharers {
    /// By work and place: the units that add work of their own.
    readers: HashMap<(u64, usize), u32>,
    /// By aggregates and place: the selective units, which together count as one reader.
    selective: HashMap<(u64, usize), u32>,
}

impl Sharers {
    pub fn readers(&self, work: u64, place: usize) -> u32 {
        self.readers.get(&(work, place)).copied().unwrap_or(0)
    }

    /// A place where the unit would add no work, or else one that has its shared work and fewer than `most` readers.
    pub fn beside(
        &self,
        unit: &Sharing,
        mut places: impl Iterator<Item = usize> + Clone,
        most: u32,
    ) -> Option<usize> {
        let is_free =
            |&place: &usize| unit.is_selective && self.selective.contains_key(&(unit.aggregates, place));
        let has_room =
            |&place: &usize| unit.work.iter().any(|&work| (1..most).contains(&self.readers(work, place)));
        places.clone().find(is_free).or_else(|| places.find(has_room))
    }

    pub fn add(&mut self, unit: &Sharing, place: usize) {
        if !unit.is_selective || count_up(&mut self.selective, (unit.aggregates, place)) == 1 {
            unit.work.iter().for_each(|&work| _ = count_up(&mut self.readers, (work, place)));
        }
    }

    pub fn remove(&mut self, unit: &Sharing, place: usize) {
        if !unit.is_selective || count_down(&mut self.selective, (unit.aggregates, place)) == 0 {
            unit.work.iter().for_each(|&work| _ = count_down(&mut self.readers, (work, place)));
        }
    }
}

fn count_up(counts: &mut HashMap<(u64, usize), u32>, key: (u64, usize)) -> u32 {
    *counts.entry(key).and_modify(|count| *count += 1).or_insert(1)
}

fn count_down(counts: &mut HashMap<(u64, usize), u32>, key: (u64, usize)) -> u32 {
    let left = counts.remove(&key).unwrap_or(0).saturating_sub(1);
    counts.extend((left > 0).then_some((key, left)));
    left
}
