//! Fills the ids of a change into the plan that says which of its units inherit from which.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_protocol::{RangeSet, UnitId, UnitSpec};

use super::Registry;
use crate::log::{AppChange, Lineage, QueryKey, Succession, SuccessionPlan};

/// A unit remembers the latest of its forebears, in so many runs of ids.
const MAX_FOREBEAR_RANGES: usize = 64;

impl Registry {
    /// Adds warmers to the change, and its succession unless nothing is inherited.
    pub(super) fn plan_succession(&self, change: &mut AppChange, plan: &SuccessionPlan) {
        let stopped = || change.stops.iter().filter_map(|&id| Some((id, &*self.unit(id)?.spec)));
        let by_query: BTreeMap<_, _> = match plan.heirs.is_empty() && plan.released.is_empty() {
            true => BTreeMap::new(),
            false => {
                stopped().flat_map(|(id, spec)| QueryKey::all_of(spec).map(move |key| (key, id))).collect()
            }
        };
        let mut writers = BTreeMap::<_, Vec<_>>::new();
        for (id, spec) in stopped().filter(|(_, spec)| !spec.is_connector()) {
            spec.writes.iter().for_each(|stream| writers.entry(stream).or_default().push(id));
        }
        let mut succession = Succession::default();
        let (mut donors, mut warmers) = (BTreeSet::new(), Vec::new());
        let next_id = |count: usize| UnitId(change.first_unit.0 + (change.starts.len() + count) as u64);
        for (id, spec, _) in change.started() {
            let mut lineage = Lineage { forebears: self.forebears(spec, &writers), ..Lineage::default() };
            // The parts of a unit are warmed together, or not at all.
            let kin = spec
                .kin(id)
                .filter_map(|part| change.starts.get(part.0.checked_sub(change.first_unit.0)? as usize));
            if kin.filter_map(|part| plan.heir(part)).any(|heir| heir.is_warmed) {
                (lineage.warmer, lineage.is_rebuilt) = (Some(next_id(warmers.len())), plan.is_rebuilt);
                warmers.push((
                    spec.clone(),
                    Lineage { forebears: lineage.forebears.clone(), ..Lineage::default() },
                ));
            }
            if let Some(heir) = plan.heir(spec) {
                let named: BTreeSet<_> =
                    heir.predecessors.iter().filter_map(|key| by_query.get(key).copied()).collect();
                (lineage.predecessors, lineage.formers) = (named.into_iter().collect(), heir.formers.clone());
            }
            donors
                .extend(lineage.predecessors.iter().flat_map(|&donor| self.kin(donor)).chain(lineage.warmer));
            succession.lineages.extend((lineage != Lineage::default()).then(|| (id, Arc::new(lineage))));
        }
        let of_warmers = warmers.iter().enumerate().filter(|(_, (_, lineage))| lineage.forebears.is_some());
        succession
            .lineages
            .extend(of_warmers.map(|(at, (_, lineage))| (next_id(at), Arc::new(lineage.clone()))));
        let released = plan.released.iter().filter_map(|key| Some((*by_query.get(key)?, key.name.clone())));
        succession.released = released.filter(|(unit, _)| donors.contains(unit)).collect();
        (succession.donors, succession.warmers) = (donors.into_iter().collect(), warmers.len());
        change.starts.extend(warmers.into_iter().map(|(spec, _)| spec));
        change.additions.succession = (!succession.lineages.is_empty()).then_some(succession);
    }

    /// Their results for a stream that this unit both writes and reads may still follow in the log.
    fn forebears(
        &self,
        spec: &UnitSpec,
        writers: &BTreeMap<&Arc<str>, Vec<UnitId>>,
    ) -> Option<Arc<RangeSet>> {
        let read = spec.reads.iter().filter(|read| !read.clock_only && spec.writes.contains(&read.stream));
        let mut all = RangeSet::default();
        for &id in read.filter_map(|read| writers.get(&read.stream)).flatten() {
            let earlier = self.lineage(id).and_then(|lineage| lineage.forebears.as_deref());
            let earlier =
                earlier.into_iter().flat_map(RangeSet::ranges).flat_map(|&(first, last)| first..=last);
            earlier.chain([id.0]).for_each(|id| all.insert(id));
        }
        while all.ranges().len() > MAX_FOREBEAR_RANGES {
            all.pop_lowest();
        }
        (!all.ranges().is_empty()).then(|| Arc::new(all))
    }
}
