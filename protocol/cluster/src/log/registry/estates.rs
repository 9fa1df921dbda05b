//! The successions that are under way. A predecessor stays in the registry, and so keeps its checkpoint in the log, until
//! each of its heirs has a checkpoint of its own or is gone.

use std::sync::Arc;

use dunlin_protocol::UnitId;
use serde::{Deserialize, Serialize};

use super::{Registry, Start};
use crate::collections::SharedMap;
use crate::log::{AppChange, Lineage, Succession};
use crate::pages::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Estates {
    lineages: SharedMap<UnitId, Arc<Lineage>>,
    by_donor: SharedMap<UnitId, Estate>,
}

/// A stopped unit that others wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estate {
    heirs: Vec<UnitId>,
    /// Its checkpoint is its last state, and nobody runs it any more.
    pub is_final: bool,
    /// Set for a warmer, which begins before the other units of its record.
    pub warming: Option<Arc<Start>>,
}

impl Estates {
    pub fn page(&self, window: &mut Window) -> Self {
        Self { lineages: window.take(&self.lineages), by_donor: window.take(&self.by_donor) }
    }

    pub fn absorb(&mut self, page: &Self) {
        self.lineages.extend(page.lineages.iter());
        self.by_donor.extend(page.by_donor.iter());
    }
}

impl Registry {
    pub fn lineage(&self, id: UnitId) -> Option<&Arc<Lineage>> {
        self.additions.estates.lineages.get(&id)
    }

    pub fn estate(&self, id: UnitId) -> Option<&Estate> {
        self.additions.estates.by_donor.get(&id)
    }

    /// Whether the log has yet to say that the unit has a checkpoint of its own.
    pub fn is_heir(&self, id: UnitId) -> bool {
        self.lineage(id).is_some_and(|lineage| lineage.donors().next().is_some())
    }

    /// Where the unit begins to read.
    pub fn beginning(&self, id: UnitId) -> Option<&Arc<Start>> {
        self.estate(id).and_then(|estate| estate.warming.as_ref()).or_else(|| self.start_of(self.unit(id)?))
    }

    pub(super) fn kin(&self, id: UnitId) -> Vec<UnitId> {
        self.unit(id).map_or(vec![id], |unit| unit.spec.kin(id).collect())
    }

    /// The units that an heir waits for, with the other parts of each, without which it cannot end.
    pub(super) fn donors_of(&self, heir: UnitId) -> Vec<UnitId> {
        let named = self.lineage(heir).into_iter().flat_map(|lineage| lineage.donors());
        let mut all: Vec<_> = named.flat_map(|donor| self.kin(donor)).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub(super) fn heirs_of(&self, donor: UnitId) -> Vec<UnitId> {
        self.estate(donor).map(|estate| estate.heirs.clone()).unwrap_or_default()
    }

    /// Follows the start of the change's units.
    pub(super) fn open_estates(&mut self, change: &AppChange, succession: &Succession, start: &Start) {
        let (from, stamp) = succession.warmed_from;
        let warming = Arc::new(Start { from, stamp, ..start.clone() });
        for (id, ..) in change.started().filter(|&(.., is_warmer)| is_warmer) {
            self.additions
                .estates
                .by_donor
                .insert(id, Estate { warming: Some(warming.clone()), ..Estate::default() });
        }
        for (heir, lineage) in &succession.lineages {
            self.additions.estates.lineages.insert(*heir, lineage.clone());
            for donor in self.donors_of(*heir) {
                let mut estate = self.additions.estates.by_donor.remove(&donor).unwrap_or_default();
                estate.heirs.push(*heir);
                self.additions.estates.by_donor.insert(donor, estate);
            }
        }
    }

    /// A stopped unit has given its last result.
    pub(super) fn finish(&mut self, id: UnitId, changed: &mut Vec<UnitId>) {
        let (Some(estate), Some(unit)) =
            (self.additions.estates.by_donor.get_mut(&id), self.units.get(&id).cloned())
        else {
            return self.remove(id, changed);
        };
        estate.is_final = true;
        self.put_unit(id, super::Unit { paused: true, ..unit });
        changed.push(id);
    }

    /// The unit needs its donors no longer. Returns those that nobody else needs, and that have nothing more to give.
    pub(super) fn release_donors(&mut self, heir: UnitId) -> Vec<UnitId> {
        let mut donors = self.donors_of(heir);
        let estates = &mut self.additions.estates;
        let forebears = estates.lineages.remove(&heir).and_then(|lineage| lineage.forebears.clone());
        if forebears.is_some() && self.units.get(&heir).is_some() {
            estates.lineages.insert(heir, Arc::new(Lineage { forebears, ..Lineage::default() }));
        }
        donors.retain(|donor| {
            let Some(estate) = estates.by_donor.get_mut(donor) else { return false };
            estate.heirs.retain(|&other| other != heir);
            let is_unwanted = estate.heirs.is_empty();
            let is_warmer =
                is_unwanted && estates.by_donor.remove(donor).is_some_and(|it| it.warming.is_some());
            is_unwanted && (is_warmer || self.units.get(donor).is_some_and(|unit| unit.paused))
        });
        donors
    }
}
