//! The Dunlin peer and its command line.
//!
//! The modules are public for the binary and the testnet alone, and are not a stable API.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod balance;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod connect;
#[doc(hidden)]
pub mod format;
#[doc(hidden)]
pub mod load;
#[doc(hidden)]
pub mod local;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod peer;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod runner;
#[doc(hidden)]
pub mod sharing;
#[doc(hidden)]
pub mod shell;
#[doc(hidden)]
pub mod signals;
#[doc(hidden)]
pub mod supervise;
