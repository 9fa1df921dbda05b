//! The engine, through its public API.

mod bounds;
mod brute_force;
mod collections;
mod conformance;
mod cookbook;
mod distribution;
mod edits;
mod harness;
mod index;
mod java;
mod lifecycle;
mod manual;
mod nested;
mod oracle;
mod plans;
mod reference;
mod shared_joins;
mod shared_tables;
mod siddhi_faults;
mod skipping;
mod snapshots;
mod tables;
mod time;
mod visits;
mod zones;
