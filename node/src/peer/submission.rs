//! What the compiler knows of an app beyond its definition. Only the peer that takes the app needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::log::Registry;
use dunlin_protocol::{AppDefinition, UnitSpec};
use dunlin_query::{App, Prelude};
use hashbrown::HashMap;

use crate::sharing::Sharing;

#[derive(Debug, Default)]
pub struct Hints {
    /// The units that the definition splits at their stateless derived streams, as they are whole.
    unsplit: Vec<Arc<UnitSpec>>,
    /// By fingerprint, of the units that have work in common with others of the app.
    pub(super) sharing: BTreeMap<u128, Arc<Sharing>>,
}

impl Hints {
    pub fn of(app: &App, definition: &AppDefinition) -> Self {
        let plans: HashMap<_, _> = app.units().iter().map(|plan| (plan.fingerprint, plan)).collect();
        let prelude = Prelude::parse(app.name(), &definition.prelude).ok();
        let mut planner = dunlin_engine::Planner::default();
        let of_unit = |spec: &Arc<UnitSpec>| {
            let whole = plans.get(&spec.fingerprint).map(|&plan| plan.clone());
            let plan = whole.or_else(|| prelude.as_ref()?.compile_unit(spec).ok())?;
            Some((spec.fingerprint, Sharing::of(&plan, &mut planner)?))
        };
        let mut sharing: Vec<_> =
            definition.units.iter().filter(|it| !it.is_piece()).filter_map(of_unit).collect();
        let mut readers = HashMap::<u64, usize>::new();
        sharing.iter().flat_map(|(_, it)| &it.work).for_each(|&work| *readers.entry(work).or_default() += 1);
        sharing.retain(|(_, it)| it.work.iter().any(|work| readers[work] > 1));
        Self { unsplit: app.unsplit_specs(), sharing: sharing.into_iter().collect() }
    }

    /// Undoes the split of each unit that runs whole and is unchanged, since splitting it would drop its state.
    pub fn keep_whole(&self, definition: &mut Arc<AppDefinition>, app: &str, main: &Registry) {
        let Some(state) = main.app(app).filter(|_| !self.unsplit.is_empty()) else { return };
        let running: BTreeSet<_> = main.specs(state).map(|spec| (spec.fingerprint, &spec.queries)).collect();
        let runs = |spec: &&Arc<UnitSpec>| running.contains(&(spec.fingerprint, &spec.queries));
        let kept: Vec<_> = self.unsplit.iter().filter(runs).collect();
        if kept.is_empty() {
            return;
        }
        let queries: BTreeSet<_> =
            kept.iter().flat_map(|it| it.queries.iter().map(|name| (it.feed, name))).collect();
        let units = &mut Arc::make_mut(definition).units;
        units.retain(|it| {
            it.is_connector() || !it.queries.iter().any(|name| queries.contains(&(it.feed, name)))
        });
        units.extend(kept.into_iter().cloned());
    }
}
