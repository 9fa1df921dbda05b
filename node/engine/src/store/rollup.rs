//! `define aggregation`: totals for each group, in each period of each length.
//!
//! A row goes straight into its period of every length, so rows may come in any order of time.

use std::collections::BTreeMap;

use dunlin_plan::{Datum, Period, Retraction, Rollup, TimeRange, instant, time_range};
use dunlin_protocol::Timestamp;

use crate::eval::{Env, Scope};
use crate::operator::aggregate::Totals;
use crate::rows::OrderedMap;
use crate::rows::{Key, Row, size_of_cells, time_of};
use crate::state::{self, RollupGroup, StateMismatch};

#[derive(Debug)]
pub(crate) struct Rollups {
    /// For each length, the groups by the start of their period.
    periods: Vec<BTreeMap<Timestamp, OrderedMap<Key, Group>>>,
    purged_at: Option<Timestamp>,
}

#[derive(Debug)]
struct Group {
    totals: Totals,
    /// The row with the latest time, which the columns that aggregate nothing are read from.
    latest: (Timestamp, Box<Row>),
}

impl Group {
    fn size_bytes(&self) -> usize {
        112 + self.totals.size_bytes() + size_of_cells(&self.latest.1)
    }
}

impl Rollups {
    pub fn new(plan: &Rollup) -> Self {
        Self { periods: plan.periods.iter().map(|_| BTreeMap::new()).collect(), purged_at: None }
    }

    pub fn save(&self) -> state::Rollup {
        let mut saved = Vec::new();
        for (period, starts) in self.periods.iter().enumerate() {
            for (&start, (key, group)) in
                starts.iter().flat_map(|(start, groups)| std::iter::repeat(start).zip(groups))
            {
                let (key, totals, latest) = (key.clone(), group.totals.save(), group.latest.clone());
                saved.push(RollupGroup { period, start, key, totals, latest });
            }
        }
        state::Rollup { groups: saved, purged_at: self.purged_at }
    }

    pub fn load(&mut self, plan: &Rollup, saved: &state::Rollup) -> Result<(), StateMismatch> {
        for RollupGroup { period, start, key, totals, latest } in &saved.groups {
            let mut group = Group {
                totals: Totals::new(&plan.select.aggregates, Retraction::Never),
                latest: latest.clone(),
            };
            group.totals.load(totals)?;
            self.periods
                .get_mut(*period)
                .ok_or(StateMismatch)?
                .entry(*start)
                .or_default()
                .insert(key.clone(), group);
        }
        self.purged_at = saved.purged_at;
        Ok(())
    }

    pub fn add(&mut self, plan: &Rollup, row: &Row, env: &Env<'_>) {
        let (rows, select) = ([row], &plan.select);
        let scope = env.scope(&rows, time_of(row));
        let Some(time) = instant(&scope.value(&plan.time), plan.zone.as_ref()) else {
            return env.meter.fault("the time to aggregate by cannot be read");
        };
        let key = scope.key(&select.group_by);
        for (starts, (period, _)) in self.periods.iter_mut().zip(&plan.periods) {
            let Some(start) = period.start(time, plan.zone.as_ref()) else { continue };
            let group = starts.entry(start).or_default().entry(key.clone()).or_insert_with(|| {
                let totals = Totals::new(&select.aggregates, Retraction::Never);
                Group { totals, latest: (time, row.into()) }
            });
            env.meter.store(112 + 64 * select.aggregates.len() + size_of_cells(row));
            group.totals.change(&select.aggregates, &scope, 1);
            if time >= group.latest.0 {
                group.latest.0 = time;
                group.latest.1.clone_from_slice(row);
            }
        }
        if time.saturating_sub(*self.purged_at.get_or_insert(time)) >= plan.purge_interval {
            self.purged_at = Some(time);
            for (starts, &(period, kept)) in self.periods.iter_mut().zip(&plan.periods) {
                if let Some(oldest) =
                    kept.and_then(|kept| period.start(time.saturating_sub(kept), plan.zone.as_ref()))
                {
                    *starts = starts.split_off(&oldest);
                }
            }
        }
    }

    /// Visits the periods that start within the range, oldest first.
    pub fn read(&self, plan: &Rollup, range: &TimeRange, scope: &Scope<'_>, visit: &mut dyn FnMut(&Row)) {
        let bounds: Vec<_> = range.bounds.iter().map(|bound| scope.value(bound)).collect();
        let per = scope.value(&range.per).as_str().and_then(Period::parse);
        let length = plan.periods.iter().position(|&(period, _)| Some(period) == per);
        let (Some(times), Some(length)) = (time_range(&bounds, plan.zone.as_ref()), length) else {
            return scope.env.meter.fault("`within` or `per` names nothing that the aggregation keeps");
        };
        let (mut aggregates, mut result) = (Vec::new(), Vec::new());
        for (&start, groups) in self.periods[length].range(times.start..times.end.max(times.start)) {
            for Group { totals, latest } in groups.values() {
                totals.read(&plan.select.aggregates, &mut aggregates);
                let rows = [&*latest.1];
                let scope = Scope { aggregates: &aggregates, ..scope.env.scope(&rows, time_of(&latest.1)) };
                result.clear();
                result.push(Datum::Long(start));
                result.extend(plan.select.columns.iter().map(|column| scope.value(column)));
                result.push(Datum::Long(start));
                visit(&result);
            }
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.periods
            .iter()
            .flat_map(BTreeMap::values)
            .flat_map(OrderedMap::values)
            .map(Group::size_bytes)
            .sum()
    }
}
