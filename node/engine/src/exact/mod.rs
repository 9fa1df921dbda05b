//! Accumulators for sliding aggregates that never round their state.
//!
//! Every finite double is an integer times a power of two, and so are sums of doubles and of their squares.
//! Kept as such, a value that leaves takes away exactly what it brought. A result is rounded once, from the
//! exact state, so it depends on the present values alone.
//!
//! Each accumulator has two forms. The fast one is fixed-point, and holds values of similar magnitude. The
//! wide one is boxed, holds anything, and is given up as soon as the state fits the fast one again. Both
//! round by way of [`float::Leading`], so a result does not show which of them is in use.

mod dyadic;
mod float;
mod moments;
mod sum;
#[cfg(test)]
mod tests;

pub(crate) use moments::{ExactMoments, StoredMoments};
pub(crate) use sum::{ExactSum, StoredSum};
