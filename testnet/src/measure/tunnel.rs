//! A long and lossy path between processes on this host, for a network namespace that holds nothing else.
//!
//! Packets for [`FAR`] go to a TUN device. They come back later with their two addresses swapped, which leaves the
//! checksums right. So a process on 127.0.0.1 is also reached at [`FAR`], with a delay each way.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tun_tap::{Iface, Mode};

use super::latency::sleep_until;

pub const FAR: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const DEVICE: &str = "far";
const MTU_BYTES: usize = 1_500;
/// Further packets are dropped, as by a router.
const PACKETS_IN_FLIGHT: usize = 1 << 14;
const TCP: u8 = 6;
const SYN: u8 = 2;

#[derive(Default)]
struct Faults {
    loss: f64,
    cut_ports: BTreeSet<u16>,
}

impl Faults {
    /// None for a packet that is too short to tell.
    fn is_cut(&self, packet: &[u8]) -> Option<bool> {
        let segment = packet.get(4 * usize::from(packet.first()? & 0xf)..)?;
        let &[a, b, c, d] = segment.first_chunk()?;
        let ports = [u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])];
        // A new connection has a port that was not known at the cut.
        let is_dial = *packet.get(9)? == TCP && segment.get(13)? & SYN != 0;
        Some(is_dial && !self.cut_ports.is_empty() || ports.iter().any(|it| self.cut_ports.contains(it)))
    }
}

/// Its threads last as long as the process.
pub struct Tunnel(Arc<Mutex<Faults>>);

impl Tunnel {
    pub fn open(one_way: Duration) -> anyhow::Result<Self> {
        ensure!(ip("-oneline address show")?.is_empty(), "this network namespace is in use");
        let device =
            Arc::new(Iface::without_packet_info(DEVICE, Mode::Tun).context("cannot open a TUN device")?);
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{DEVICE}/route_localnet"), "1")?;
        for command in [
            "link set lo up",
            "address del 127.0.0.1/8 dev lo",
            "address add 127.0.0.1/32 dev lo",
            &format!("link set {DEVICE} mtu {MTU_BYTES} txqueuelen {PACKETS_IN_FLIGHT} up"),
            &format!("route add {FAR} dev {DEVICE} src 127.0.0.1"),
        ] {
            ip(command)?;
        }

        let (sender, in_flight) = sync_channel::<(Instant, Vec<u8>)>(PACKETS_IN_FLIGHT);
        let (tunnel, reader) = (Self(Arc::default()), device.clone());
        let shared = Self(tunnel.0.clone());
        std::thread::spawn(move || {
            let (mut buffer, mut rng) = ([0; MTU_BYTES], fastrand::Rng::with_seed(1));
            while let Ok(length) = reader.recv(&mut buffer) {
                let (packet, faults) = (&mut buffer[..length], shared.faults());
                let is_ipv4 = length >= 20 && packet[0] >> 4 == 4;
                if is_ipv4 && faults.is_cut(packet) != Some(true) && rng.f64() >= faults.loss {
                    packet[12..20].rotate_left(4);
                    sender.try_send((Instant::now() + one_way, packet.to_vec())).ok();
                }
            }
        });
        std::thread::spawn(move || {
            for (due, packet) in in_flight {
                sleep_until(due);
                device.send(&packet).ok();
            }
        });
        Ok(tunnel)
    }

    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The share of packets to drop, in each direction.
    pub fn set_loss(&self, loss: f64) {
        self.faults().loss = loss;
    }

    /// Drops all packets of this process, and everyone's attempts to connect.
    pub fn cut_off(&self, pid: u32) -> anyhow::Result<()> {
        let files = std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
        let files: BTreeSet<_> = files.filter_map(|file| file.path().read_link().ok()).collect();
        let sockets = std::fs::read_to_string("/proc/net/tcp")? + &std::fs::read_to_string("/proc/net/udp")?;
        let own_port = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            files.get(std::path::Path::new(&format!("socket:[{}]", fields.get(9)?)))?;
            u16::from_str_radix(fields[1].split_once(':')?.1, 16).ok()
        };
        self.faults().cut_ports = sockets.lines().filter_map(own_port).collect();
        Ok(())
    }

    pub fn heal(&self) {
        self.faults().cut_ports.clear();
    }
}

fn ip(command: &str) -> anyhow::Result<Vec<u8>> {
    let output = Command::new("ip").args(command.split(' ')).output().context("cannot run `ip`")?;
    ensure!(output.status.success(), "ip {command}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
