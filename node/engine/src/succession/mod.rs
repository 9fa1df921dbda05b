//! Hands the state of the units that an edit stops to those that it starts.
//!
//! [`foresee`] compares their plans, and says what will be kept. [`inherit`] then makes the heirs' first snapshot from their
//! predecessors' last ones. Both go by the same [fits](fit), so what is said is what is done.

mod fit;
mod foresight;
mod outline;
mod patterns;
mod reach;
mod term;
mod totals;
mod transfer;
mod windows;

use std::sync::Arc;

use dunlin_protocol::{NO_TIME, Timestamp, UnitId};
use dunlin_query::UnitPlan;
pub use foresight::{Fate, Inheritance, Party, QueryFate, foresee};
use hashbrown::HashMap;

use self::outline::Outlines;
use self::transfer::{Converted, Donor, Transfer};
use crate::config::Config;
use crate::engine::Engine;
use crate::runtime::{Beginning, Digests};
use crate::snapshot::{self, RestoreError, Snapshot};
use crate::state::StateMismatch;

/// A unit that has reached its stop, and its last snapshot.
pub struct Predecessor<'a> {
    pub id: UnitId,
    pub plan: Arc<UnitPlan>,
    pub snapshot: &'a [u8],
}

pub struct Heir<'a> {
    pub id: UnitId,
    pub plan: Arc<UnitPlan>,
    /// The time of arrival at which it starts.
    pub stamp: Timestamp,
    pub predecessors: &'a [UnitId],
    /// The names of its queries, each with that of the query that it follows.
    pub formers: &'a [(Arc<str>, Arc<str>)],
    /// A silent copy of it that has read the log up to its start.
    pub warmer: Option<UnitId>,
    /// Whether that copy has read all that there ever was.
    pub is_rebuilt: bool,
}

/// One snapshot for all the heirs, which holds once what they share.
pub fn inherit(heirs: &[Heir<'_>], predecessors: &[Predecessor<'_>]) -> Result<Vec<u8>, RestoreError> {
    let (mut outlines, mut snapshots, mut donors) = (Outlines::default(), HashMap::new(), HashMap::new());
    for Predecessor { id, plan, snapshot } in predecessors {
        let decoded = snapshots.entry(snapshot.as_ptr()).or_insert_with(|| Snapshot::decode(snapshot));
        let state = decoded.as_ref().map_err(Clone::clone)?.state_of(*id, plan)?;
        donors.insert(*id, Donor::new(outlines.of(plan), state));
    }
    let donor = |id: &UnitId| donors.get(id).ok_or(RestoreError::OtherPlan);
    let (mut blank, mut converted, mut units) =
        (Engine::new(Config::default()), Converted::new(), Vec::new());
    for heir in heirs {
        let transfer = Transfer {
            heir: &outlines.of(&heir.plan),
            predecessors: heir.predecessors.iter().map(donor).collect::<Result<_, _>>()?,
            formers: heir.formers.iter().map(|(own, former)| (&**own, &**former)).collect(),
            warmer: heir.warmer.as_ref().map(donor).transpose()?,
            is_rebuilt: heir.is_rebuilt,
            stamp: heir.stamp,
        };
        let now = transfer.reading().map(|reading| reading.now).filter(|&now| now != NO_TIME);
        blank.install(UnitId(0), heir.plan.clone(), Beginning::Fresh(now), &mut Digests::default())?;
        let state =
            StateMismatch::on_panic(|| transfer.apply(blank.save(&[UnitId(0)]).remove(0), &mut converted))?;
        units.push((heir.id, &*heir.plan, state));
    }
    Ok(snapshot::encode(units))
}
