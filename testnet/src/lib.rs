//! Workloads, benchmarks and test clusters.

pub mod bench;
pub mod checker;
pub mod cliffs;
pub mod differential;
pub mod experiments;
mod faults;
pub mod flow;
mod grammar;
pub mod measure;
pub mod patterns;
pub mod real;
pub mod rehearsal;
pub mod report;
pub mod scenario;
pub mod sim;
pub mod workload;
