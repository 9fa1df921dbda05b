//! Logical state as bytes: a format's number, the state and the queries' tallies in postcard, and a checksum.
//!
//! A snapshot holds one unit, or several that share state. Each unit names the states of its operators by their
//! fingerprints, and a state or a buffer's rows that several have is stored once.

mod format1;

use std::sync::Arc;

use dunlin_plan::{Fingerprint, Operator};
use dunlin_protocol::UnitId;
use dunlin_query::UnitPlan;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::rows::OrderedMap;
use crate::state::{Columns, Head, OperatorState, StateMismatch, Tally, UnitState};

/// Postcard does not describe itself, so any change to a type within [`Stored`] needs a new format. Format 2 has no tallies.
const FORMAT: u8 = 3;

/// Why a snapshot was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// Its checksum or its contents are wrong.
    #[error("the snapshot is damaged")]
    Damaged,
    /// It is in a format that this release does not know.
    #[error("the snapshot is of version {0}, and this build reads only versions up to {FORMAT}")]
    UnknownVersion(u8),
    /// Its state does not belong to this plan.
    #[error("the snapshot was taken of other queries")]
    OtherPlan,
}

impl From<StateMismatch> for RestoreError {
    fn from(_: StateMismatch) -> Self {
        RestoreError::Damaged
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    columns: Vec<Arc<Columns>>,
    /// The distinct states, each with the position of the columns that it lies in.
    states: Vec<(Arc<OperatorState>, Option<usize>)>,
    /// In the order of their ids.
    units: Vec<StoredUnit>,
}

#[derive(Serialize, Deserialize)]
struct StoredUnit {
    /// `None` if it is alone, and so may be restored under any id.
    id: Option<u64>,
    plan: u128,
    head: Head,
    /// The unit's operators, each with the position of its state.
    operators: Vec<(Name, usize)>,
}

/// An operator's fingerprint, and how many before it in its unit have the same.
type Name = (Fingerprint, u32);

fn names(plan: &UnitPlan) -> impl Iterator<Item = (Operator, Name)> {
    let mut seen = HashMap::<Fingerprint, u32>::new();
    plan.bound(&plan.constants).operators().into_iter().map(move |(operator, fingerprint)| {
        (operator, (fingerprint, *seen.entry(fingerprint).and_modify(|count| *count += 1).or_insert(0)))
    })
}

pub(crate) fn encode(mut units: Vec<(UnitId, &UnitPlan, UnitState)>) -> Vec<u8> {
    fn place<T>(known: &mut OrderedMap<usize, Arc<T>>, value: &Arc<T>) -> usize {
        known.insert_full(Arc::as_ptr(value).addr(), value.clone()).0
    }
    units.sort_unstable_by_key(|&(id, ..)| id);
    let (mut states, mut columns, is_alone) =
        (OrderedMap::default(), OrderedMap::default(), units.len() == 1);
    let tallies: Vec<_> = units.iter_mut().map(|(.., state)| std::mem::take(&mut state.tallies)).collect();
    let store = |(id, plan, UnitState { head, operators, .. }): (UnitId, &UnitPlan, UnitState)| {
        let named = (!operators.is_empty()).then(|| names(plan)).into_iter().flatten();
        let operators =
            named.filter_map(|(operator, name)| Some((name, place(&mut states, operators.get(&operator)?))));
        StoredUnit {
            id: (!is_alone).then_some(id.0),
            plan: plan.fingerprint,
            head,
            operators: operators.collect(),
        }
    };
    let units = units.into_iter().map(store).collect();
    let with_columns = |state: Arc<OperatorState>| {
        let columns = state.columns.as_ref().map(|own| place(&mut columns, own));
        (state, columns)
    };
    let states = states.into_values().map(with_columns).collect();
    let stored = Stored { states, columns: columns.into_values().collect(), units };
    let mut bytes =
        postcard::to_extend(&(stored, tallies), vec![FORMAT]).expect("every collection knows its length");
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// A snapshot that is intact.
pub(crate) struct Snapshot<'a>(Contents<'a>);

enum Contents<'a> {
    Format1(&'a [u8]),
    /// With each unit's tallies.
    Present(Stored, Vec<Vec<Tally>>),
}

impl<'a> Snapshot<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, RestoreError> {
        let is_intact = |(checked, sum): &(&[u8], &[u8; 8])| xxh3_64(checked).to_le_bytes() == **sum;
        let (checked, _) = bytes.split_last_chunk().filter(is_intact).ok_or(RestoreError::Damaged)?;
        let decoded = match checked.split_first().ok_or(RestoreError::Damaged)? {
            (1, body) => return Ok(Self(Contents::Format1(body))),
            (2, body) => postcard::from_bytes(body).map(|stored| (stored, Vec::new())),
            (&FORMAT, body) => postcard::from_bytes(body),
            (&other, _) => return Err(RestoreError::UnknownVersion(other)),
        };
        let (mut stored, tallies): (Stored, _) = decoded.map_err(|_| RestoreError::Damaged)?;
        for (state, place) in &mut stored.states {
            Arc::make_mut(state).columns =
                place.map(|place| stored.columns.get(place).cloned().ok_or(StateMismatch)).transpose()?;
        }
        Ok(Self(Contents::Present(stored, tallies)))
    }

    pub fn state_of(&self, id: UnitId, plan: &UnitPlan) -> Result<UnitState, RestoreError> {
        let (Stored { states, units, columns: _ }, tallies) = match &self.0 {
            Contents::Present(stored, tallies) => (stored, tallies),
            Contents::Format1(bytes) => {
                let body =
                    bytes.strip_prefix(&plan.fingerprint.to_le_bytes()).ok_or(RestoreError::OtherPlan)?;
                return Ok(StateMismatch::on_panic(|| format1::read(plan, body))?);
            }
        };
        let at = units.binary_search_by_key(&id.0, |unit| unit.id.unwrap_or(id.0)).ok();
        let at = at.filter(|&at| units[at].plan == plan.fingerprint).ok_or(RestoreError::OtherPlan)?;
        let (unit, tallies) = (&units[at], tallies.get(at).cloned().unwrap_or_default());
        let named = (!unit.operators.is_empty()).then(|| names(plan)).into_iter().flatten();
        let named: HashMap<_, _> = named.map(|(operator, name)| (name, operator)).collect();
        let find = |(name, place): &(Name, usize)| Some((*named.get(name)?, states.get(*place)?.0.clone()));
        let operators = unit.operators.iter().map(find).collect::<Option<_>>().ok_or(StateMismatch)?;
        Ok(UnitState { head: unit.head.clone(), operators, tallies })
    }
}
