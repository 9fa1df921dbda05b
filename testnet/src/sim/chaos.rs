//! Faults and operations at random. Each seed also picks the configuration, and leaves some faults out
//! altogether, so that the others get the chance to go deep.

use std::num::NonZeroUsize;

use clap::ValueEnum;
use dunlin::balance::PolicyName;
use dunlin::peer::Input;
use dunlin::peer::config::PeerConfig;
use dunlin::peer::request::Request;
use dunlin_cluster::gossip::{Load, Role};
use dunlin_cluster::release::Release;
use dunlin_dispatcher::Disk;
use fastrand::Rng;

use super::apps::{HOG, Traffic};
use super::clients::Errand;
use super::host::{self, name};
use super::operations::{LAST_RELEASE, MAIN_APP, NEXT_RELEASE, submission_of};
use super::proposals::{Manner, Wish};
use super::world::{IDLE_LOAD, World};

const MAX_HOSTS: usize = 6;
pub(super) const APPS: [&str; 4] = [MAIN_APP, "a", "b", "c"];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    KillAll,
    PowerCutInWrite,
    Restart,
    Stop,
    Freeze,
    HangEngine,
    Partition,
    CutOneWay,
    CutOneLink,
    BreakLinks,
    Storm,
    Heal,
    MendAll,
    ClockJump,
    FillDisk,
    Wipe,
    Damage,
    Overload,
    Join,
    Submit,
    Remove,
    Propose,
    EditQueries,
    Pause,
    Move,
    Drain,
    Hog,
    Upgrade,
    Table,
}

#[rustfmt::skip]
const WEIGHTS: [(Fault, usize); 30] = {
    use Fault::*;
    [
        (Kill, 4), (KillAll, 1), (PowerCutInWrite, 3), (Restart, 8), (Stop, 1), (Freeze, 3), (HangEngine, 1),
        (Partition, 3), (CutOneWay, 2), (CutOneLink, 2), (BreakLinks, 2), (Storm, 3), (Heal, 5), (MendAll, 3),
        (ClockJump, 1), (FillDisk, 2), (Wipe, 1), (Damage, 2), (Overload, 2), (Join, 1),
        (Submit, 8), (Remove, 1), (Pause, 2), (Move, 3), (Drain, 1), (Hog, 1), (Upgrade, 3),
        (Propose, 2), (EditQueries, 4),
        (Table, 10),
    ]
};

pub(super) fn world(seed: u64, nodes: Option<usize>) -> World {
    let mut rng = Rng::with_seed(dunlin_protocol::hash::mix(0, seed));
    let nodes = nodes.unwrap_or([1, 2, 3, 3, 3, 4, 5, 5][rng.usize(..8)]);
    let mut template = PeerConfig {
        retain_bytes: [48 << 10, 128 << 10, 1 << 30][rng.usize(..3)],
        reserve_bytes: 16 << 10,
        checkpoint_interval_ms: rng.u64(200..3_000),
        page_bytes: [300, 2_000, 1 << 20][rng.usize(..3)],
        release: if rng.u8(..5) == 0 { LAST_RELEASE } else { Release::THIS },
        ..PeerConfig::new(host::address(0))
    };
    template.balance.policy = PolicyName::value_variants()[if rng.bool() { 0 } else { rng.usize(1..7) }];
    let traffic = if rng.u8(..3) == 0 { Traffic::on_several_feeds() } else { Traffic::random() };
    let traffic = if rng.u8(..3) == 0 { traffic.evolving() } else { traffic };
    let mut world = World::new(rng.fork(), nodes, template, traffic);
    world.tuning.part_bytes = [200, 1 << 20][rng.usize(..2)];
    // With a small budget, ordinary queries go back and forth between the lanes.
    world.tuning.isolation.step_budget = [40, 400, 2_000_000, 2_000_000][rng.usize(..4)];
    world.tuning.isolation.stay_ms = [1_000, 30_000][rng.usize(..2)];
    (world.checks_invariants, world.sources.is_on) = (true, rng.u8(..3) == 0);
    world.longest_sync_ms = [1, 5, 40][rng.usize(..3)];
    world.clients.rate = rng.u32(20..200).into();
    if nodes > 1 && rng.u8(..4) == 0 {
        world.hosts[rng.usize(..nodes)].config.role = Role::Dispatcher;
    }
    let (has_low_limits, has_little_memory) = (rng.u8(..4) == 0, rng.u8(..4) == 0);
    world.checker.allows_failures = has_low_limits;
    for host in &mut world.hosts {
        host.config.slow_lanes = NonZeroUsize::MIN.saturating_add(rng.usize(..2));
        if has_low_limits {
            host.config.limits.state_bytes = [1_000, 3_000, 3_000, 10_000][rng.usize(..4)];
        }
        host.memory_bytes = [Some(8_000), Some(30_000), None][rng.usize(..3)].filter(|_| has_little_memory);
    }
    world
}

pub(super) fn play(world: &mut World) -> anyhow::Result<()> {
    let is_mending = |fault| matches!(fault, Fault::Restart | Fault::Heal);
    let chosen = WEIGHTS.into_iter().filter(|&(fault, _)| is_mending(fault) || world.rng.u8(..4) > 0);
    let mut deck: Vec<_> = chosen.flat_map(|(fault, weight)| std::iter::repeat_n(fault, weight)).collect();
    let until_ms = world.now_ms + world.rng.u64(8_000..25_000);
    while world.now_ms < until_ms {
        let longest_pause_ms = [60, 600, 1_500, 3_000][world.rng.usize(..4)];
        let pause_ms = world.rng.u64(..longest_pause_ms);
        world.wait(pause_ms)?;
        let fault = deck[world.rng.usize(..deck.len())];
        let is_loss = |fault: &Fault| matches!(fault, Fault::Wipe | Fault::Damage);
        // The promises cover the loss of one copy of a protected feed.
        if is_loss(&fault) && !world.is_protected() {
            continue;
        }
        if let Some(description) = strike(world, fault)? {
            world.note(description);
            deck.retain(|other| !(is_loss(&fault) && is_loss(other)));
        }
    }
    Ok(())
}

/// Returns what was done, if anything.
fn strike(world: &mut World, fault: Fault) -> anyhow::Result<Option<String>> {
    let count = world.hosts.len();
    let (any, other) = (world.rng.usize(..count), world.rng.usize(..count));
    let feed = world.rng.choice(world.feeds().into_iter().collect::<Vec<_>>());
    let host = feed.and_then(|feed| world.writer_of(feed)).filter(|_| world.rng.u8(..3) == 0).unwrap_or(any);
    let (who, disk) = (name(host), world.hosts[host].disk.clone());
    let app = APPS[world.rng.usize(..APPS.len())];
    Ok(Some(match fault {
        Fault::Kill => {
            world.kill(host);
            format!("kill {who}")
        }
        Fault::KillAll => {
            (0..count).for_each(|host| world.kill(host));
            "kill all".into()
        }
        Fault::PowerCutInWrite => {
            disk.fail_after(Some(world.rng.u32(..40)));
            format!("{who} is about to lose power")
        }
        Fault::Restart => {
            let down = (0..count).filter(|&host| world.hosts[host].active().is_none());
            let down: Vec<_> = down.filter(|_| world.rng.u8(..4) > 0).collect();
            for &host in &down {
                world.start(host)?;
                world.set_frozen(host, false);
            }
            let names: Vec<_> = down.into_iter().map(name).collect();
            return Ok((!names.is_empty()).then(|| format!("restart or thaw {}", names.join(" "))));
        }
        Fault::Stop => {
            world.give(host, Input::Stop);
            format!("stop {who}")
        }
        Fault::Freeze => {
            world.set_frozen(host, true);
            format!("freeze {who}")
        }
        Fault::HangEngine => {
            let until_ms = world.now_ms + world.rng.u64(..20_000);
            world.hosts[host].process.iter_mut().for_each(|process| process.runner_hangs_until_ms = until_ms);
            format!("the engine of {who} hangs")
        }
        Fault::Partition => {
            let group: Vec<_> =
                (0..count).filter(|&member| member == host || world.rng.u8(..4) == 0).collect();
            world.partition(std::slice::from_ref(&group));
            format!("partition {}", group.into_iter().map(name).collect::<Vec<_>>().join(" "))
        }
        Fault::CutOneWay => {
            let (all, is_deaf) = (Vec::from_iter(0..count), world.rng.bool());
            if is_deaf {
                world.network.cut(&all, &[host])
            } else {
                world.network.cut(&[host], &all)
            }
            format!("{who} is {}", if is_deaf { "deaf" } else { "mute" })
        }
        Fault::CutOneLink => {
            world.network.cut(&[host, other], &[host, other]);
            format!("cut {who} from {}", name(other))
        }
        Fault::BreakLinks => {
            world
                .network
                .broken_links
                .extend((0..count).filter(|_| world.rng.bool()).map(|other| (host, other)));
            format!("some links of {who} break, while it still gossips")
        }
        Fault::Storm => {
            let (loss, delay_ms) = (world.rng.u8(..25), [5, 50, 400][world.rng.usize(..3)]);
            (world.network.loss_percent, world.network.longest_delay_ms) = (loss, delay_ms);
            format!("{loss}% of messages are lost, and the rest take up to {delay_ms} ms")
        }
        Fault::Heal => {
            world.network = Default::default();
            "heal".into()
        }
        Fault::MendAll => {
            world.mend_all()?;
            "all faults are mended for now".into()
        }
        Fault::ClockJump => {
            let jump_ms = world.rng.i64(-20_000..20_000);
            world.hosts[host].clock_error_ms += jump_ms;
            format!("the clock of {who} jumps by {jump_ms} ms")
        }
        Fault::FillDisk => {
            let free = [0, 500, 20_000][world.rng.usize(..3)];
            disk.leave_free(Some(free));
            format!("the disk of {who} has {free} bytes left")
        }
        Fault::Wipe => {
            world.wipe(host);
            format!("wipe {who}")
        }
        Fault::Damage => {
            let logs = disk.list()?.into_iter().filter(|file| file.contains("log-"));
            let Some(file) = world.rng.choice(logs.collect::<Vec<_>>()) else { return Ok(None) };
            // Damage to the very last write cannot be told from a write that never happened.
            let Some(size) = disk.size(&file)?.filter(|&size| size > 8 << 10) else { return Ok(None) };
            let position = world.rng.usize(..size as usize / 4);
            disk.damage(&file, position);
            format!("byte {position} of {file} on {who} is damaged")
        }
        Fault::Overload => {
            world.give(host, Input::Load(Load { cpu: 0.95, ..IDLE_LOAD }));
            format!("{who} is overloaded")
        }
        Fault::Join if count < MAX_HOSTS => {
            let host = world.add_host();
            world.start(host)?;
            format!("{} joins", name(host))
        }
        Fault::Join => return Ok(None),
        Fault::Submit => {
            let way = world.rng.usize(..5);
            let text = Some(world.clients.traffic.app(app, world.clients.editions, &mut world.rng));
            world.clients.editions += 1;
            let manner = Manner { is_plain: true, from_start: way == 0, warms: way == 1 };
            world.propose(host, Wish { app: app.into(), query: None, text, manner });
            format!("submit {app} via {who}{}", [", from the start", ", warmed"].get(way).unwrap_or(&""))
        }
        Fault::Propose => {
            for host in [host, other] {
                let text = world.clients.traffic.app(app, world.clients.editions, &mut world.rng);
                let text = Some(text).filter(|_| world.rng.u8(..6) > 0);
                world.clients.editions += 1;
                world.propose(host, Wish { app: app.into(), query: None, text, manner: Manner::default() });
            }
            format!("edit {app} on a condition via {who} and {}", name(other))
        }
        Fault::EditQueries => {
            let app = if world.rng.bool() { MAIN_APP } else { app };
            for host in [host, other, any, host] {
                let query = Some(format!("q{}", world.rng.u8(..20)));
                let text =
                    (world.rng.u8(..4) > 0).then(|| Traffic::query(world.rng.usize(..6), &mut world.rng));
                let manner = Manner { warms: world.rng.u8(..5) == 0, ..Manner::default() };
                world.propose(host, Wish { app: app.into(), query, text, manner });
            }
            format!("edit queries of {app} via {who} and others")
        }
        Fault::Pause => {
            let (paused, query) = (world.rng.bool(), world.rng.bool().then(|| "q1".to_owned()));
            let text = format!(
                "{} {} via {who}",
                if paused { "pause" } else { "resume" },
                query.as_deref().unwrap_or(MAIN_APP)
            );
            world.ask(host, Request::Pause { app: MAIN_APP.into(), query, paused }, Errand::Ignored);
            text
        }
        Fault::Remove => {
            world.ask(host, Request::remove(app), Errand::Ignored);
            format!("remove {app} via {who}")
        }
        Fault::Move => {
            let Ok(mut request) = world.move_request(host) else { return Ok(None) };
            if world.sources.is_on && world.rng.bool() {
                request = world.move_request_in("source", host)?;
            }
            world.ask(other, request, Errand::Ignored);
            format!("move a query to {who}")
        }
        Fault::Drain => {
            world.ask(other, Request::Drain { node: who.clone() }, Errand::Ignored);
            format!("drain {who}")
        }
        Fault::Hog => {
            let request = submission_of("hog", &world.clients.traffic.app_of(HOG), false)?;
            world.ask(host, request, Errand::Edit("hog".into()));
            format!("submit a hog via {who}")
        }
        Fault::Table => world.use_shared_table(host)?,
        Fault::Upgrade => {
            // One in four skips the release that speaks both protocols.
            let release = Release { oldest: if world.rng.u8(..4) == 0 { 4 } else { 2 }, ..NEXT_RELEASE };
            let is_abrupt = world.rng.bool();
            world.upgrade(host, release, is_abrupt)?;
            format!("{who} now speaks {release}")
        }
    }))
}
