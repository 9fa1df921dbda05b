//! `dunlin node` and `dunlin dispatcher`: wires a peer to its ports, its disk and the signals.

mod flags;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use dunlin_cluster::gossip::Role;

pub use flags::Args;

use crate::api;
use crate::connect::{self, ConnectorStats};
use crate::net::{LinkFaults, NetConfig, Ports};
use crate::peer::config::PeerConfig;
use crate::shell::{Driver, Running};
use crate::signals::Signals;

const LOOKUP_PAUSE: Duration = Duration::from_secs(2);
/// How long the process waits, once the peer has stopped, for HTTP responses that are still being written.
const RESPONSE_GRACE: Duration = Duration::from_millis(50);

/// Runs until a signal comes or the peer fails. `cuts` lets the testnet sever links.
pub fn run(args: Args, role: Role, link_faults: LinkFaults) -> anyhow::Result<()> {
    start_logging(&args);
    let listen = look_up(&args.listen, None).context("cannot use --listen")?;
    let admission = args.security.admission(listen)?;
    let permits = Arc::new(args.connectors.permits(super::settings::secret)?);
    let ports = Ports::bind(listen)?;
    let advertised = args.advertise.as_ref().map(|name| look_up(name, Some(listen)));
    let address = advertised.transpose().context("cannot use --advertise")?.unwrap_or(ports.address);
    ensure!(
        !address.ip().is_unspecified() && address.port() != 0,
        "other peers cannot reach this one at {address}; say where they can with --advertise HOST:PORT"
    );
    let default_data = || PathBuf::from(format!("dunlin-data/{}", ports.address.port()));
    let driver = open(&args, args.config(role, address)?, &args.data.clone().unwrap_or_else(default_data))?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    args.threads.map(|threads| runtime.worker_threads(threads.into()));
    let runtime = runtime.enable_all().build()?;
    let signals = runtime.block_on(async { Signals::listen() })?;
    let record = driver.record();
    let scheme = if admission.tls.is_some() { "https" } else { "http" };
    tracing::info!("{} listens on {scheme}://{}", record.name, ports.address);
    let network = NetConfig {
        socket: ports.gossip,
        transport_port: args.transport_port.unwrap_or(0),
        seeds: args.seed,
        advertise: args.advertise,
        known: driver.known_addresses(),
        record,
        key: admission.key,
        link_faults,
    };
    let (peer, running) = driver.start(network)?;
    let outcome = runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(ports.http)?;
        let stats = Arc::new(ConnectorStats::default());
        connect::start(peer.clone(), permits.clone(), stats.clone())?;
        tokio::spawn(api::serve(
            listener,
            api::router(peer, admission.access, permits, stats),
            admission.tls,
        ));
        run_until_stopped(running, signals).await
    });
    runtime.shutdown_background();
    outcome
}

async fn run_until_stopped(running: Running, mut signals: Signals) -> anyhow::Result<()> {
    tokio::select! {
        error = running.failed() => return Err(error),
        () = signals.next() => tracing::info!("handing over, and then stopping; a second signal stops at once"),
    }
    tokio::select! {
        () = running.stop() => tokio::time::sleep(RESPONSE_GRACE).await,
        () = signals.next() => {}
    }
    tracing::info!("stopped");
    Ok(())
}

/// A seed whose name is not known yet must count as one that is silent, and never as none: with no seeds, a
/// blank peer would found a second cluster. Only the peer that is to found has to wait for all the names.
fn open(args: &Args, mut config: PeerConfig, data: &Path) -> anyhow::Result<Driver> {
    let silent = SocketAddr::from(([0, 0, 0, 0], 0));
    loop {
        config.seeds =
            args.seed.iter().map(|seed| look_up(seed, Some(config.address)).unwrap_or(silent)).collect();
        let driver = Driver::open(config.clone(), data, args.cpu_limit.map(|cores| cores as f32))?;
        let is_founder = driver.record().cluster.is_none() && config.seeds.first() == Some(&config.address);
        match config.seeds.iter().position(|&seed| seed == silent) {
            Some(unknown) if is_founder => {
                tracing::warn!("seed {} has no usable address; still trying", args.seed[unknown])
            }
            _ => return Ok(driver),
        }
        std::thread::sleep(LOOKUP_PAUSE);
    }
}

/// Prefers the family of `like`, and otherwise IPv4.
fn look_up(name: &str, like: Option<SocketAddr>) -> anyhow::Result<SocketAddr> {
    let addresses = name.to_socket_addrs().with_context(|| format!("cannot look up {name}"))?;
    let best = addresses.min_by_key(|address| address.is_ipv4() != like.is_none_or(|like| like.is_ipv4()));
    best.with_context(|| format!("{name} has no address"))
}

fn start_logging(args: &Args) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    // Libraries report every datagram that a dead peer does not take.
    let filter = Targets::new().with_target("dunlin", args.log_level).with_default(LevelFilter::OFF);
    let filter = filter.with_target(crate::connect::LOG_SINK_TARGET, LevelFilter::INFO);
    let filter = filter.with_target(dunlin_engine::LOG_TARGET, args.log_level.max(tracing::Level::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if args.log_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines.with_filter(filter)).try_init().ok();
}
