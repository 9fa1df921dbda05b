//! Real peers on loopback, and the faults that can befall them.
//!
//! A peer is this crate's own binary running `dunlin node`, with one addition: it is told on its standard input
//! the quality of its links, and which peers it cannot reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dunlin::client::{Client, Operate};
use dunlin::net::{LinkFaults, LinkQuality, Ports};
use dunlin::peer::status::{FeedStatus, QueryStatus};
use dunlin::supervise::{PeerProcess, obey_parent, wait_until};
use dunlin_cluster::gossip::Role;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::scenario::{MAX_NODES, Who};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// The body of the hidden `peer` command.
pub fn run_peer(args: dunlin::cli::node::Args) -> anyhow::Result<()> {
    let link_faults = LinkFaults::default();
    let switch = link_faults.clone();
    obey_parent(move |line| {
        let mut words = line.split_whitespace();
        let mut number = || words.next().and_then(|word| word.parse().ok()).unwrap_or(0);
        switch.set_quality(LinkQuality {
            delay: Duration::from_millis(number()),
            loss_percent: number() as u8,
        });
        switch.replace(words.filter_map(|word| word.parse().ok()).collect())
    });
    dunlin::cli::node::run(args, Role::Node, link_faults)
}

pub struct Node {
    pub process: PeerProcess,
    /// It tries each request once.
    pub probe: Client,
    pub started: Instant,
    is_frozen: bool,
    /// The nodes that nothing from this one reaches.
    cut_off: BTreeSet<usize>,
}

impl Node {
    pub fn is_up(&self) -> bool {
        self.process.pid().is_some() && !self.is_frozen
    }

    pub fn cut_links(&self) -> usize {
        self.cut_off.len()
    }
}

/// Dropping it ends the peers, and removes their data.
pub struct Cluster {
    pub nodes: Vec<Node>,
    program: PathBuf,
    /// The `dunlin` of an older release, which nodes run until they are upgraded.
    older: Option<PathBuf>,
    flags: Vec<String>,
    /// That of the first node. The others follow it.
    base_port: Option<u16>,
    quality: LinkQuality,
    folder: TempDir,
}

/// What a cluster's nodes run.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    /// `dunlin-testnet`.
    pub program: &'a Path,
    /// The `dunlin` of another release. The links of its nodes cannot be cut until they are upgraded.
    pub other: Option<&'a Path>,
}

impl Peers<'_> {
    pub fn start(self, nodes: usize, flags: &[&str]) -> anyhow::Result<Cluster> {
        Cluster::start_with(self.other.map(Path::to_owned), self.program, nodes, flags, None)
    }
}

impl Cluster {
    /// Returns once all have joined, and three or more protect the feed. `program` is `dunlin-testnet`.
    pub fn start(program: &Path, nodes: usize, flags: &[&str]) -> anyhow::Result<Self> {
        Self::start_with(None, program, nodes, flags, None)
    }

    /// Without a base port, each node takes any that is free.
    pub fn start_at(program: &Path, nodes: usize, base_port: Option<u16>) -> anyhow::Result<Self> {
        Self::start_with(None, program, nodes, &[], base_port)
    }

    fn start_with(
        older: Option<PathBuf>,
        program: &Path,
        nodes: usize,
        flags: &[&str],
        base_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("dunlin-testnet-").tempdir()?;
        let flags = flags.iter().map(ToString::to_string).collect();
        let quality = LinkQuality::default();
        let mut cluster =
            Self { nodes: Vec::new(), program: program.into(), older, flags, base_port, quality, folder };
        (0..nodes).try_for_each(|_| cluster.join(&[]))?;
        if nodes >= 3 {
            cluster.wait_until("the feed is protected", Self::is_protected)?;
        }
        Ok(cluster)
    }

    /// Adds a node, with some flags of its own.
    pub fn join(&mut self, flags: &[&str]) -> anyhow::Result<()> {
        ensure!(self.nodes.len() < MAX_NODES, "there are {MAX_NODES} nodes already");
        let name = Who::Node(self.nodes.len()).to_string();
        let (program, subcommand) =
            self.older.as_ref().map_or((&self.program, "peer"), |older| (older, "node"));
        let mut process = PeerProcess::new(program, subcommand, &name, self.folder.path())?;
        if let Some(base) = self.base_port {
            let port =
                base.checked_add(self.nodes.len() as u16).context("there are no ports beyond 65535")?;
            process.address.set_port(port);
            Ports::bind(process.address).with_context(|| format!("{name} cannot have port {port}"))?;
        }
        process.arguments.extend(self.flags.iter().cloned().chain(flags.iter().map(ToString::to_string)));
        let probe = Client::plain([process.address], Duration::ZERO)?;
        self.nodes.push(Node {
            process,
            probe,
            started: Instant::now(),
            is_frozen: false,
            cut_off: BTreeSet::new(),
        });
        let newest = self.nodes.len() - 1;
        self.launch(newest)?;
        self.nodes[newest].process.await_ready()
    }

    /// Starts a node that is down. All others are its seeds, so that after a wipe it joins and never founds.
    pub fn launch(&mut self, node: usize) -> anyhow::Result<()> {
        let others = self.nodes.iter().enumerate().filter(|&(other, _)| other != node);
        let seeds: Vec<_> = others.map(|(_, other)| format!("--seed={}", other.process.address)).collect();
        let process = &mut self.nodes[node].process;
        process.arguments.retain(|argument| !argument.starts_with("--seed="));
        process.arguments.extend(seeds);
        process.start()?;
        self.nodes[node].started = Instant::now();
        self.send_cuts(node)
    }

    /// Has a node run this release from its next start on.
    pub fn upgrade(&mut self, node: usize) {
        let process = &mut self.nodes[node].process;
        (process.program, process.arguments[0]) = (self.program.clone(), "peer".into());
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].process.kill();
        self.nodes[node].is_frozen = false;
    }

    pub fn stop(&mut self, node: usize) -> anyhow::Result<()> {
        self.set_frozen(node, false)?;
        let process = &mut self.nodes[node].process;
        if process.pid().is_some() {
            let status = process.stop()?;
            ensure!(status.success(), "{} did not stop cleanly: {status}", process.name);
        }
        Ok(())
    }

    pub fn wipe(&mut self, node: usize) -> anyhow::Result<()> {
        self.kill(node);
        let data = self.nodes[node].process.data();
        Ok(if data.exists() { std::fs::remove_dir_all(data) } else { Ok(()) }?)
    }

    pub fn set_frozen(&mut self, node: usize, is_frozen: bool) -> anyhow::Result<()> {
        let node = &mut self.nodes[node];
        node.is_frozen = is_frozen && node.process.pid().is_some();
        node.process.signal(if is_frozen { Signal::STOP } else { Signal::CONT })
    }

    /// Cuts the links that `is_cut` names by sender and receiver, beside those that are cut already.
    pub fn cut(&mut self, is_cut: impl Fn(usize, usize) -> bool) -> anyhow::Result<()> {
        let count = self.nodes.len();
        (0..count).try_for_each(|from| {
            self.nodes[from].cut_off.extend((0..count).filter(|&to| to != from && is_cut(from, to)));
            self.send_cuts(from)
        })?;
        // Without waiting, the next step could still slip through.
        // Another release's binary takes no orders, which matters only if it is to cut a link.
        let mut obedient =
            self.up().filter(|it| it.process.program == self.program || !it.cut_off.is_empty());
        obedient.try_for_each(|node| node.process.await_obedience())
    }

    pub fn heal(&mut self) -> anyhow::Result<()> {
        self.nodes.iter_mut().for_each(|node| node.cut_off.clear());
        self.set_quality(LinkQuality::default())
    }

    pub fn set_quality(&mut self, quality: LinkQuality) -> anyhow::Result<()> {
        self.quality = quality;
        self.cut(|_, _| false)
    }

    fn send_cuts(&mut self, from: usize) -> anyhow::Result<()> {
        let addresses = self.nodes[from].cut_off.iter().map(|&to| self.nodes[to].process.address.to_string());
        let LinkQuality { delay, loss_percent } = self.quality;
        let line =
            format!("{} {loss_percent} {}", delay.as_millis(), addresses.collect::<Vec<_>>().join(" "));
        self.nodes[from].process.tell(&line)
    }

    pub fn up(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_up())
    }

    /// For each node its probe, if it is up.
    pub fn probes(&self) -> Vec<Option<Client>> {
        self.nodes.iter().map(|node| node.is_up().then(|| node.probe.clone())).collect()
    }

    /// A client of the nodes that are up now.
    pub fn client(&self) -> anyhow::Result<Client> {
        Client::plain(self.up().map(|node| node.process.address), PATIENCE).context("no node is up")
    }

    /// The node that hears most others: in a partition, one on the larger side.
    pub fn witness(&self) -> anyhow::Result<&Node> {
        self.up().min_by_key(|node| node.cut_off.len()).context("no node is up")
    }

    pub fn feed(&self) -> anyhow::Result<FeedStatus> {
        self.witness()?.probe.cluster()?.feeds.into_iter().next().context("the cluster has no feed")
    }

    pub fn resolve(&self, group: &[Who]) -> anyhow::Result<Vec<usize>> {
        let named = |name: &str| self.nodes.iter().position(|node| node.process.name == name);
        let mut nodes = Vec::new();
        for &who in group {
            let node = match who {
                Who::All => return Ok((0..self.nodes.len()).collect()),
                Who::Node(index) => Some(index).filter(|&index| index < self.nodes.len()),
                Who::Writer => named(&self.feed()?.writer),
                Who::Keeper => {
                    let feed = self.feed()?;
                    feed.keepers
                        .iter()
                        .filter(|&keeper| *keeper != feed.writer)
                        .find_map(|keeper| named(keeper))
                }
            };
            nodes.push(node.with_context(|| format!("there is no {who}"))?);
        }
        Ok(nodes)
    }

    /// Fails at once if a peer ends by itself. A condition that cannot be told yet does not hold.
    pub fn wait_until(
        &mut self,
        what: &str,
        holds: impl Fn(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        wait_until(what, PATIENCE, || {
            self.check()?;
            Ok(holds(self).unwrap_or(false))
        })
    }

    pub fn check(&mut self) -> anyhow::Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.process.check())
    }

    fn is_up(&self, name: &str) -> bool {
        self.up().any(|node| node.process.name == name)
    }

    pub fn is_protected(&self) -> anyhow::Result<bool> {
        let feed = self.feed()?;
        Ok(feed.protected && feed.keepers.iter().all(|keeper| self.is_up(keeper)))
    }

    pub fn is_running(&self) -> anyhow::Result<bool> {
        let witness = self.witness()?;
        let is_reached = |name: &str| {
            self.is_up(name) && !witness.cut_off.iter().any(|&other| self.nodes[other].process.name == name)
        };
        let runs =
            |query: &QueryStatus| query.state == "running" && query.owner.as_deref().is_some_and(is_reached);
        let feed = self.feed()?;
        Ok(feed.end.is_some() && is_reached(&feed.writer) && witness.probe.queries()?.iter().all(runs))
    }

    /// How many queries each node that is up owns.
    pub fn shares(&self) -> anyhow::Result<Vec<usize>> {
        let queries = self.witness()?.probe.queries()?;
        let owned =
            |node: &Node| queries.iter().filter(|q| q.owner.as_ref() == Some(&node.process.name)).count();
        Ok(self.up().map(owned).collect())
    }

    pub fn is_balanced(&self) -> anyhow::Result<bool> {
        let shares = self.shares()?;
        let mean = shares.iter().sum::<usize>() as f64 / shares.len() as f64;
        Ok(shares.iter().all(|&share| (share as f64 - mean).abs() <= (0.2 * mean).max(1.0)))
    }

    pub fn has_empty_spools(&self) -> anyhow::Result<bool> {
        let views = self.up().map(|node| node.probe.cluster()).collect::<Result<Vec<_>, _>>()?;
        Ok(views.iter().flat_map(|view| &view.feeds).all(|feed| feed.spooled == 0))
    }

    /// Whether all peers that are up give the same apps and the same owners.
    pub fn has_converged(&self) -> anyhow::Result<bool> {
        let tables = |node: &Node| {
            let owners = node.probe.queries()?.into_iter().map(|query| (query.app, query.name, query.owner));
            anyhow::Ok((node.probe.get_bytes("/v1/apps")?, owners.collect::<Vec<_>>()))
        };
        let views = self.up().map(tables).collect::<Result<Vec<_>, _>>()?;
        Ok(views.windows(2).all(|pair| pair[0] == pair[1]))
    }

    /// Leaves the peers' data and logs behind, and returns where.
    pub fn keep_folder(&mut self) -> &Path {
        self.folder.disable_cleanup(true);
        self.folder.path()
    }
}
