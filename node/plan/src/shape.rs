//! Rules that differ only in constants share one plan, their *shape*. Each keeps a row of its constants.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::{Datum, Expr, Fingerprint, Query, Unit};

/// Up to so many constants are found by a scan.
const FEW_CONSTANTS: usize = 16;

/// The shapes that are in use.
#[derive(Debug, Default)]
pub struct Shapes {
    known: HashMap<Fingerprint, Weak<Unit>>,
    /// The number of entries at which those that nobody uses are dropped next.
    sweep_at: usize,
}

impl Shapes {
    /// The shape of `unit`, and its constants.
    pub fn intern(&mut self, mut unit: Arc<Unit>) -> (Arc<Unit>, Box<[Datum]>) {
        let constants = take_constants(&mut Arc::make_mut(&mut unit).queries);
        // No two parts of a cut unit are alike.
        if unit.cut.is_some() {
            return (unit, constants);
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, shape| shape.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        let known = self.known.entry(Fingerprint::of(&*unit)).or_default();
        match known.upgrade() {
            Some(shape) if shape.clock == unit.clock && shape.has_names_of(&unit) => (shape, constants),
            _ => {
                *known = Arc::downgrade(&unit);
                (unit, constants)
            }
        }
    }
}

/// The shapes of single queries, so that the rules of an app share their plans before they are cut into units.
#[derive(Debug, Default)]
pub struct QueryShapes(HashMap<Fingerprint, Arc<Query>>);

impl QueryShapes {
    /// The shape of `query`, and the constants that a unit of this query alone has.
    ///
    /// The queries must be of one app and outside partitions, so that each name stands for one relation.
    pub fn intern(&mut self, mut query: Query) -> (Arc<Query>, Box<[Datum]>) {
        let constants = take_constants(std::slice::from_mut(&mut query));
        let shape = match self.0.entry(Fingerprint::of(&query)) {
            Entry::Occupied(known) if known.get().has_names_of(&query) => known.get().clone(),
            entry => entry.insert(Arc::new(query)).get().clone(),
        };
        (shape, constants)
    }
}

/// Puts a parameter in place of each constant. Equal constants become one, so that conditions which were
/// equal still are.
fn take_constants(queries: &mut [Query]) -> Box<[Datum]> {
    let (mut constants, mut places) = (Vec::<Datum>::new(), HashMap::<Datum, usize>::new());
    let mut take = |expr: &mut Expr| {
        let Expr::Constant(value) = expr else { return };
        let Some(ty) = value.ty() else { return };
        let among_few = constants.iter().take(FEW_CONSTANTS).position(|known| known == value);
        let place = among_few.or_else(|| places.get(value).copied()).unwrap_or_else(|| {
            if constants.len() >= FEW_CONSTANTS {
                places.insert(value.clone(), constants.len());
            }
            constants.push(std::mem::take(value));
            constants.len() - 1
        });
        *expr = Expr::Parameter(place as u32, ty);
    };
    queries.iter_mut().for_each(|query| query.rewrite(&mut take));
    constants.into()
}

impl Query {
    /// Puts the values of its parameters in their places.
    pub fn bind(&mut self, constants: &[Datum]) {
        self.rewrite(&mut |expr| {
            if let Expr::Parameter(place, _) = *expr {
                *expr = Expr::Constant(constants[place as usize].clone());
            }
        });
    }

    /// Fingerprints leave out the names of variables, which explanations show.
    fn has_names_of(&self, other: &Query) -> bool {
        self.variable_names().eq(other.variable_names())
    }
}

impl Unit {
    fn has_names_of(&self, other: &Unit) -> bool {
        self.queries.iter().zip(&other.queries).all(|(one, other)| one.has_names_of(other))
    }

    /// A copy with the values of its parameters.
    pub fn bound(&self, constants: &[Datum]) -> Unit {
        let mut unit = self.clone();
        unit.queries.iter_mut().for_each(|query| query.bind(constants));
        unit
    }
}
