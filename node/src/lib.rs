//! The Dunlin peer and its command line.
//!
//! The modules are public for the binary and the testnet alone, and are not a stable API.
//!
//! # Layers
//!
//! A module uses only those of the layers before its own. A test holds the code to this list.
//!
//! 1. `format`, `net`, `sharing`, `signals`: events as text, links and gossip, which units have work in common, and signals.
//! 2. `balance`, `diff`, `local`, `runner`: the balancing policies, two texts of an app compared, an app in one process, and the units of one node.
//! 3. `load`, `peer`, `replay`: the host's load, every distributed decision, and a log run again without a cluster.
//! 4. `archive`, `editing`: the file of an export or a backup, and a user's edit as a request to the peer.
//! 5. `client`, `shell`: an operator's requests, and the threads and files around a peer.
//! 6. `connect`, `supervise`: sources and sinks, and peers as child processes.
//! 7. `api`: HTTP.
//! 8. `cli`: the commands.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod archive;
#[doc(hidden)]
pub mod balance;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod connect;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod editing;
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
