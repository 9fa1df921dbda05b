//! An app's outline and the units of its queries, kept from one edit to the next.
//!
//! Building it reads the whole text. After that it follows the history, at the cost of what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_protocol::{UnitId, UnitSpec};
use dunlin_query::outline::Outline;
use hashbrown::HashMap;

use crate::peer::request::{Refusal, RefusalKind};
use crate::peer::source::{Basis, replay};

/// A whole text joins the history once the edits since the last one take more room than it would, and more than this.
const LEAST_EDIT_BYTES: u64 = 32 << 10;
/// If that text has not arrived so many versions later, it is sent again.
const RESEND_AFTER_VERSIONS: u64 = 64;

pub(super) struct AppIndex {
    /// The latest that it has seen.
    pub basis: Basis,
    pub outline: Outline,
    /// The units on `main` that have run each query. Some may have been stopped since.
    units: HashMap<Arc<str>, Vec<UnitId>>,
    next_unit: UnitId,
    text_sent_at: Option<u64>,
}

impl AppIndex {
    /// Brings an index up to the basis, unless it has come further.
    pub fn at(index: Option<Self>, basis: Basis) -> Result<Self, Refusal> {
        let mut index = match index.filter(|index| index.basis.era == basis.era) {
            Some(index) if index.basis.main.revision() > basis.main.revision() => return Ok(index),
            Some(mut index) => match index.follow(&basis) {
                Some(()) => Self { basis, ..index },
                None => Self::build(basis)?,
            },
            None => Self::build(basis)?,
        };
        let Self { basis: Basis { main, source, .. }, units, next_unit, .. } = &mut index;
        let ids = main.app(&source.app).map_or(&[][..], |state| &state.units);
        for &id in &ids[ids.partition_point(|id| id < next_unit)..] {
            for name in main.unit(id).iter().flat_map(|unit| &unit.spec.queries) {
                let ids = units.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
                ids.retain(|&id| main.unit(id).is_some_and(|unit| !unit.stopped));
                ids.push(id);
            }
            *next_unit = UnitId(id.0 + 1);
        }
        Ok(index)
    }

    fn build(basis: Basis) -> Result<Self, Refusal> {
        let source = &basis.source;
        let unknown = || {
            let cause = format!("this peer does not have the text that app '{}' runs", source.app);
            RefusalKind::Conflict.because(cause, "submit its whole text once")
        };
        let outline = match &source.submitted {
            _ if !basis.exists => Outline::default(),
            _ if source.history.latest(&source.app).is_some() => source.outline_of(source.number)?,
            submitted => {
                submitted.as_ref().and_then(|it| Outline::parse(&it.text).ok()).ok_or_else(unknown)?
            }
        };
        Ok(Self { basis, outline, units: HashMap::new(), next_unit: UnitId(0), text_sent_at: None })
    }

    /// Makes the edits between its own basis and a later one. None if they are not all edits of one query.
    fn follow(&mut self, later: &Basis) -> Option<()> {
        let (source, known) = (&later.source, self.basis.source.number);
        let new = source
            .history
            .versions_up_to(&source.app, source.number)
            .take_while(|&(number, _)| number > known);
        let edits: Vec<_> = new.map(|(_, version)| version.query.as_ref()).collect::<Option<_>>()?;
        (known + edits.len() as u64 == source.number && (later.exists || !self.basis.exists)).then_some(())?;
        for edit in edits.into_iter().rev() {
            replay(&mut self.outline, edit)?;
            if edit.text.is_none() {
                self.units.remove(&edit.name);
            }
        }
        Some(())
    }

    /// The units that run a query, with the other parts of those that are cut.
    pub fn units_of(&self, query: &str) -> BTreeMap<UnitId, Arc<UnitSpec>> {
        let running = |id| Some((id, self.basis.main.unit(id).filter(|unit| !unit.stopped)?.spec.clone()));
        let own = self.units.get(query).into_iter().flatten().filter_map(|&id| running(id));
        own.flat_map(|(id, spec)| spec.kin(id)).filter_map(running).collect()
    }

    /// The present text, if the history needs it in order to drop earlier edits.
    pub fn text_if_due(&mut self) -> Option<String> {
        let (source, number) = (&self.basis.source, self.basis.source.number);
        let bytes_before =
            |number| Some(source.history.versions_up_to(&source.app, number).next()?.1.earlier_bytes);
        let (of, _) = source.history.text_up_to(&source.app, number)?;
        let edit_bytes = bytes_before(number)?.saturating_sub(bytes_before(of)?);
        let is_due = edit_bytes > LEAST_EDIT_BYTES.max(self.outline.size_bytes() as u64)
            && self.text_sent_at.is_none_or(|at| at <= of || number >= at + RESEND_AFTER_VERSIONS);
        is_due.then(|| {
            self.text_sent_at = Some(number);
            self.outline.text()
        })
    }
}
