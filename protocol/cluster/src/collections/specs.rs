//! Keeps one copy of each unit's spec in a process.
//!
//! A spec reaches a peer in the catalog, in a pushed record, in the log and in snapshots. Each is decoded on its own, and
//! would be kept as long as the unit lives. Equal specs are interchangeable, so sharing them changes nothing but memory.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use dunlin_protocol::{AppDefinition, Schema, UnitSpec, hash};
use hashbrown::HashMap;
use serde::{Deserialize, Deserializer};

const LEAST_CALLS_PER_SWEEP: usize = 256;
/// Neighbouring units mostly read the same few streams.
const RECENT_NAMES: usize = 8;

#[derive(Default)]
struct Interner {
    /// Of two specs with one hash, the later is shared.
    by_hash: HashMap<u64, Weak<UnitSpec>>,
    names: Vec<Arc<str>>,
    calls_until_sweep: usize,
}

static INTERNER: LazyLock<Mutex<Interner>> = LazyLock::new(Mutex::default);

/// The copy of this spec that the process holds already, or else this one.
pub fn intern(mut spec: Arc<UnitSpec>) -> Arc<UnitSpec> {
    let name = spec.queries.first().map_or(0, |name| hash::bytes(name.as_bytes()));
    let key = [spec.fingerprint as u64, spec.feed.first_unit().0].into_iter().fold(name, hash::mix);
    let Interner { by_hash, names, calls_until_sweep } =
        &mut *INTERNER.lock().unwrap_or_else(PoisonError::into_inner);
    if *calls_until_sweep == 0 {
        by_hash.retain(|_, held| held.strong_count() > 0);
        by_hash.shrink_to(2 * by_hash.len());
        *calls_until_sweep = by_hash.len().max(LEAST_CALLS_PER_SWEEP);
    }
    *calls_until_sweep -= 1;
    let held = by_hash.entry(key).or_default();
    if let Some(equal) = held.upgrade().filter(|held| *held == spec) {
        return equal;
    }
    if let Some(UnitSpec { body, reads, writes, .. }) = Arc::get_mut(&mut spec) {
        body.shrink_to_fit();
        for name in reads.iter_mut().map(|read| &mut read.stream).chain(writes) {
            match names.iter().find(|known| **known == *name) {
                Some(known) => *name = known.clone(),
                None => {
                    names.truncate(RECENT_NAMES - 1);
                    names.insert(0, name.clone());
                }
            }
        }
    }
    *held = Arc::downgrade(&spec);
    spec
}

#[derive(Deserialize)]
struct Interned(#[serde(deserialize_with = "one")] Arc<UnitSpec>);

pub(crate) fn one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<UnitSpec>, D::Error> {
    UnitSpec::deserialize(deserializer).map(|spec| intern(Arc::new(spec)))
}

pub(crate) fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Arc<UnitSpec>>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|Interned(spec)| spec).collect())
}

#[derive(Deserialize)]
#[serde(remote = "AppDefinition")]
struct Fields {
    text: String,
    prelude: Arc<str>,
    streams: Vec<Arc<Schema>>,
    unspooled: Vec<Arc<str>>,
    #[serde(deserialize_with = "list")]
    units: Vec<Arc<UnitSpec>>,
}

pub(crate) fn definition<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Arc<AppDefinition>>, D::Error> {
    #[derive(Deserialize)]
    struct Definition(#[serde(with = "Fields")] AppDefinition);
    Ok(Option::deserialize(deserializer)?.map(|Definition(definition)| Arc::new(definition)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_specs_become_one() {
        let spec = |body: &str| {
            intern(Arc::new(UnitSpec { body: body.into(), fingerprint: 0xd1ce, ..UnitSpec::default() }))
        };
        let (first, again, other) = (spec("a"), spec("a"), spec("b"));
        assert!(Arc::ptr_eq(&first, &again));
        assert_eq!(other.body, "b");
    }
}
