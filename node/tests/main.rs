//! The crate's integration tests, in one binary because linking is slow.

mod admission;
mod api;
mod bounds;
mod brokers;
mod commands;
mod connectors;
mod console;
mod diff;
mod editing;
mod format;
mod layers;
mod live;
mod mappings;
mod net;
mod operations;
mod peer;
mod readers;
mod released;
mod run;
mod selection;
mod support;
mod tables;
mod teams;
mod versions;
mod webhooks;
