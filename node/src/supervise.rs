//! Real peers on loopback as child processes, for the demo, the tests and the testnet.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::client::{Client, Operate};
use crate::net::Ports;

/// Below the ports that systems hand out by themselves, so that a peer's is still free when it restarts.
const PORTS: std::ops::Range<u16> = 10_000..30_000;
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Killed when dropped.
pub struct PeerProcess {
    pub name: String,
    pub address: SocketAddr,
    /// The subcommand, and flags other than `--name`, `--listen` and `--data`.
    pub arguments: Vec<String>,
    pub program: PathBuf,
    folder: PathBuf,
    child: Option<Child>,
    /// How many lines it has been told, in all its lives.
    orders: u64,
}

impl PeerProcess {
    /// Its data and its log go into `folder`, under its name. It is not started yet.
    pub fn new(program: &Path, subcommand: &str, name: &str, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.into(),
            address: free_address()?,
            arguments: vec![subcommand.into()],
            program: program.into(),
            folder: folder.into(),
            child: None,
            orders: 0,
        })
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.data().with_extension("log")).unwrap_or_default()
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::plain([self.address], PATIENCE)?)
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.kill();
        let log = OpenOptions::new().create(true).append(true).open(self.data().with_extension("log"))?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args(["--name", &self.name, "--listen", &self.address.to_string()]);
        // In a group of its own, it does not get the Ctrl-C that is meant for this process.
        command
            .arg("--data")
            .arg(self.data())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log)
            .process_group(0);
        // The user's settings are meant for the user's own cluster.
        for (variable, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DUNLIN_"))
        {
            command.env_remove(variable);
        }
        self.child =
            Some(command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?);
        Ok(())
    }

    pub fn await_ready(&mut self) -> anyhow::Result<()> {
        let client = Client::plain([self.address], Duration::ZERO)?;
        wait_until(&format!("{} is ready", self.name), PATIENCE, || {
            self.check()?;
            Ok(client.get_bytes("/readyz").is_ok())
        })
    }

    /// Fails if it has ended by itself, or if this process was interrupted.
    pub fn check(&mut self) -> anyhow::Result<()> {
        crate::signals::check()?;
        let Some(status) = self.child.as_mut().map(Child::try_wait).transpose()?.flatten() else {
            return Ok(());
        };
        self.child = None;
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        bail!("{} has ended ({status}): {}", self.name, lines[lines.len().saturating_sub(3)..].join(" | "))
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(self.child.as_ref().map_or(Ok(()), |child| kill_process(Pid::from_child(child), signal))?)
    }

    /// Writes a line to its standard input.
    pub fn tell(&mut self, line: &str) -> anyhow::Result<()> {
        self.orders += 1;
        let input = self.child.as_mut().and_then(|child| child.stdin.as_mut());
        Ok(input.map_or(Ok(()), |input| input.write_all(format!("{} {line}\n", self.orders).as_bytes()))?)
    }

    /// Waits until it has acted on the last line. It must be running, and not paused.
    pub fn await_obedience(&self) -> anyhow::Result<()> {
        let receipt = receipt(&self.orders.to_string());
        wait_until(&format!("{} has obeyed", self.name), PATIENCE, || Ok(self.log().contains(&receipt)))
    }

    /// Asks it to stop, and waits.
    pub fn stop(&mut self) -> anyhow::Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        let child = self.child.as_mut().with_context(|| format!("{} is not running", self.name))?;
        wait_until(&format!("{} has stopped", self.name), PATIENCE, || Ok(child.try_wait()?.is_some()))?;
        let status = child.wait()?;
        self.child = None;
        Ok(status)
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn free_address() -> anyhow::Result<SocketAddr> {
    let mut rng = fastrand::Rng::with_seed(getrandom::u64()?);
    let mut candidates = (0..100).map(|_| SocketAddr::from(([127, 0, 0, 1], rng.u16(PORTS))));
    candidates.find(|&address| Ports::bind(address).is_ok()).context("no port on 127.0.0.1 is free")
}

fn receipt(order: &str) -> String {
    format!("obeyed order {order} of its parent\n")
}

/// For the child: passes on what [`PeerProcess::tell`] says, and exits when the parent does, however that ends.
pub fn obey_parent(mut on_line: impl FnMut(&str) + Send + 'static) {
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let (order, line) = line.split_once(' ').unwrap_or_default();
            on_line(line);
            _ = std::io::stderr().write_all(receipt(order).as_bytes());
        }
        std::process::exit(1);
    });
}

pub fn wait_until(
    what: &str,
    patience: Duration,
    mut holds: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds()? {
        anyhow::ensure!(began.elapsed() < patience, "waited in vain for {patience:?} until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
