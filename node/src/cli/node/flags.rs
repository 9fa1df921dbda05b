//! What an operator can say about a peer.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use dunlin_cluster::gossip::Role;

use crate::api::{Access, Teams, Tls};
use crate::balance::BalanceConfig;
use crate::cli::limits::LimitFlags;
use crate::cli::{settings, units};
use crate::connect::PermitFlags;
use crate::format::printable;
use crate::net::ClusterKey;
use crate::peer::config::PeerConfig;

const MAX_NAME_BYTES: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The peer's one address: HTTP over TCP, and gossip over UDP
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, default_value = "127.0.0.1:7700")]
    pub(super) listen: String,
    /// A peer to join through. Without any, a blank peer founds a cluster
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, value_delimiter = ',')]
    pub(super) seed: Vec<String>,
    /// Where the peer keeps its identity, tables and log [default: dunlin-data/PORT]
    #[arg(long, value_name = "DIR")]
    pub(super) data: Option<PathBuf>,
    /// What `status` calls the peer [default: its last name, or else its address]
    #[arg(long, value_parser = peer_name)]
    name: Option<String>,
    /// The address by which other peers reach it [default: --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(super) advertise: Option<String>,
    /// The TCP port for links between peers [default: any free one]
    #[arg(long, value_name = "PORT")]
    pub(super) transport_port: Option<u16>,
    /// Cap the engine at this many cores, and measure its load against that
    #[arg(long, value_name = "CORES", value_parser = units::positive)]
    pub(super) cpu_limit: Option<f64>,
    /// The threads for the engine, and as many for the network [default: one a core; up to eight for the engine]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) threads: Option<u8>,
    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The least important messages that are logged
    #[arg(long, value_name = "error|warn|info|debug", default_value = "info")]
    pub(super) log_level: tracing::Level,
    /// Log one JSON object a line
    #[arg(long)]
    pub(super) log_json: bool,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    balance: Balance,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    pub(super) security: Security,
    #[command(flatten)]
    pub(super) connectors: PermitFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The log")]
struct Storage {
    /// How much is kept beyond what running queries need
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, default_value = mebibytes(defaults().retain_bytes))]
    retain: u64,
    /// At this size it refuses new events
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, default_value = mebibytes(defaults().max_log_bytes))]
    max_log: u64,
    /// With less free space on its disk, the peer refuses new events
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, default_value = mebibytes(defaults().reserve_bytes))]
    reserve: u64,
    /// How often the state of queries is written to it
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    #[arg(default_value = millis(defaults().checkpoint_interval_ms))]
    checkpoint_interval: Duration,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Trigger {
    Join,
    Queries,
    Overload,
    Never,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Balancing")]
struct Balance {
    /// What makes this node hand queries to others
    #[arg(long, value_name = "TRIGGERS", value_delimiter = ',', default_value = "join,queries,overload")]
    balance_on: Vec<Trigger>,
    /// Past this share of its CPU, a node is overloaded
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    #[arg(default_value = defaults().balance.cpu_threshold.to_string())]
    cpu_threshold: f64,
    /// Past this share of its memory, a node is overloaded
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    #[arg(default_value = defaults().balance.memory_threshold.to_string())]
    memory_threshold: f64,
    /// The least time between two distributions
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    #[arg(default_value = millis(defaults().balance.min_interval_ms))]
    balance_interval: Duration,
    /// A node that receives fewer new queries than this keeps them
    #[arg(long, value_name = "N", default_value_t = defaults().balance.min_new_queries)]
    min_new_queries: u32,
    /// How this node chooses what to hand over, and to whom
    #[arg(long, value_enum, default_value_t = defaults().balance.policy)]
    policy: crate::balance::PolicyName,
    /// A difference in load below this share is left alone
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    #[arg(default_value = defaults().balance.imbalance_threshold.to_string())]
    imbalance_threshold: f64,
    /// gathika: the quantile of cost that the band lies around
    #[arg(long, value_name = "SHARE", value_parser = units::share, default_value_t = defaults().balance.band_centre)]
    band_centre: f64,
    /// gathika: the share of a node's queries that one round hands over
    #[arg(long, value_name = "SHARE", value_parser = units::share, default_value_t = defaults().balance.band)]
    band: f64,
    /// gathika: a target may hold this many queries more than the emptiest node
    #[arg(long, value_name = "N", default_value_t = defaults().balance.count_slack)]
    count_slack: u32,
    /// gathika: a target may carry this much cost more than the cheapest node
    #[arg(long, value_name = "COST", value_parser = units::non_negative)]
    #[arg(default_value_t = defaults().balance.cost_slack)]
    cost_slack: f64,
    /// After a join, rounds repeat until every node is within this share of the mean
    #[arg(long, value_name = "SHARE", value_parser = units::share)]
    #[arg(default_value_t = defaults().balance.join_tolerance)]
    join_tolerance: f64,
}

/// Secrets are parsed after clap is done, since its messages would quote them.
#[derive(clap::Args)]
#[command(next_help_heading = "Admission")]
pub(super) struct Security {
    /// The cluster key from `dunlin keygen`, or @FILE. Only its holders can join
    #[arg(long, hide_default_value = true)]
    key: Option<String>,
    /// The bearer token that may do everything over HTTP, or @FILE
    #[arg(long, hide_default_value = true)]
    token: Option<String>,
    /// A bearer token that may only read, or @FILE
    #[arg(long, value_name = "TOKEN", hide_default_value = true)]
    read_token: Option<String>,
    /// A TOML file of named tokens, each limited to some apps and streams. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Serve HTTPS with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback even without a key and a token
    #[arg(long)]
    insecure: bool,
}

pub(super) struct Admission {
    pub key: Option<ClusterKey>,
    pub access: Access,
    pub tls: Option<Tls>,
}

impl Security {
    pub fn admission(&self, listen: SocketAddr) -> anyhow::Result<Admission> {
        fn parse<T: std::str::FromStr<Err = anyhow::Error>>(
            flag: &str,
            given: &Option<String>,
        ) -> anyhow::Result<Option<T>> {
            let secret = given.as_deref().map(|given| settings::secret(given)?.parse());
            secret.transpose().with_context(|| format!("cannot use {flag}"))
        }
        let key = parse("--key", &self.key)?;
        let (full, read_only) = (parse("--token", &self.token)?, parse("--read-token", &self.read_token)?);
        let watch =
            |path: &PathBuf| Teams::watch(path).with_context(|| format!("cannot use {}", path.display()));
        let teams = self.tokens.as_ref().map(watch).transpose()?;
        let access = Access { full, read_only, teams, any_host: self.insecure };
        let is_exposed = !listen.ip().is_loopback();
        ensure!(
            !is_exposed || self.insecure || (key.is_some() && access.has_tokens()),
            "anyone who can reach {listen} could join the cluster or command it; give --key and --token \
             (`dunlin keygen` makes them), or --insecure if the network is yours alone"
        );
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "--tls-cert and --tls-key go together");
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(|(chain, key)| Tls::load(chain, key));
        Ok(Admission { key, access, tls: tls.transpose()? })
    }
}

impl Args {
    /// Without seeds, which have to be looked up first.
    pub(super) fn config(&self, role: Role, address: SocketAddr) -> anyhow::Result<PeerConfig> {
        let (storage, balance) = (&self.storage, &self.balance);
        ensure!(
            storage.retain < storage.max_log,
            "--retain must be less than --max-log, or the log would fill up"
        );
        Ok(PeerConfig {
            name: self.name.clone(),
            role,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            retain_bytes: storage.retain,
            max_log_bytes: storage.max_log,
            reserve_bytes: storage.reserve,
            limits: self.limits.limits(),
            checkpoint_interval_ms: storage.checkpoint_interval.as_millis().max(1) as u64,
            balance: BalanceConfig {
                on_join: balance.balance_on.contains(&Trigger::Join),
                on_new_queries: balance.balance_on.contains(&Trigger::Queries),
                on_overload: balance.balance_on.contains(&Trigger::Overload),
                cpu_threshold: balance.cpu_threshold as f32,
                memory_threshold: balance.memory_threshold as f32,
                min_interval_ms: balance.balance_interval.as_millis() as u64,
                min_new_queries: balance.min_new_queries,
                policy: balance.policy,
                imbalance_threshold: balance.imbalance_threshold as f32,
                band: balance.band,
                band_centre: balance.band_centre,
                count_slack: balance.count_slack,
                cost_slack: balance.cost_slack,
                join_tolerance: balance.join_tolerance,
            },
            ..PeerConfig::new(address)
        })
    }
}

fn defaults() -> PeerConfig {
    PeerConfig::new(SocketAddr::from(([127, 0, 0, 1], 0)))
}

fn mebibytes(bytes: u64) -> String {
    format!("{}MiB", bytes >> 20)
}

fn millis(milliseconds: u64) -> String {
    format!("{milliseconds}ms")
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let (host, port) = text.trim().rsplit_once(':').unwrap_or_default();
    let is_sound = !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
    is_sound.then(|| text.trim().into()).ok_or("expected HOST:PORT, as in 127.0.0.1:7700")
}

fn peer_name(text: &str) -> Result<String, String> {
    let is_sound = (1..=MAX_NAME_BYTES).contains(&text.len()) && printable(text) == text;
    is_sound
        .then(|| text.into())
        .ok_or(format!("expected 1 to {MAX_NAME_BYTES} bytes without control characters"))
}
