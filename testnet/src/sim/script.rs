//! Plays a scenario's steps under virtual time.

use anyhow::{Context, ensure};
use dunlin::peer::config::PeerConfig;
use dunlin::peer::request::{Reply, Request};
use dunlin_cluster::crdt::EditOptions;
use dunlin_cluster::gossip::Role;
use dunlin_protocol::ReadFrom;
use fastrand::Rng;

use super::apps::Traffic;
use super::host;
use super::world::World;
use crate::rehearsal::UserApp;
use crate::scenario::{Action, Condition, Scenario, Step, Who};
use crate::workload::Workload;

const AWAIT_MS: u64 = 30_000;
const TOLERANCE: f64 = 0.2;

pub(super) fn world(seed: u64, nodes: usize, scenario: &Scenario) -> World {
    let workload = Workload { kind: scenario.workload, queries: scenario.queries, seed: scenario.seed };
    let mut world =
        World::new(Rng::with_seed(seed), nodes, PeerConfig::new(host::address(0)), Traffic::of(workload));
    world.clients.rate = scenario.workload_rate().into();
    world
}

pub(super) fn play(world: &mut World, steps: &[Step]) -> anyhow::Result<()> {
    for step in steps {
        if step.action.is_waiting() {
            world.note(&step.text);
        } else {
            world.note_step(&step.text)?;
        }
        act(world, &step.action).with_context(|| format!("in the step \"{}\"", step.text))?;
    }
    Ok(())
}

fn hosts(world: &World, group: &[Who]) -> anyhow::Result<Vec<usize>> {
    let mut hosts = Vec::new();
    for who in group {
        ensure!(!who.is_beyond(world.hosts.len()), "there is no {who}");
        match who {
            Who::Node(host) => hosts.push(*host),
            Who::All => hosts.extend(0..world.hosts.len()),
            Who::Writer => hosts.push(world.writer().context("no writer is known")?),
            Who::Keeper => {
                let keepers = world.segment().into_iter().flat_map(|segment| &segment.keepers);
                let keepers = keepers.filter_map(|keeper| world.places.get(keeper).copied());
                hosts.push(
                    keepers
                        .filter(|&host| Some(host) != world.writer())
                        .min()
                        .context("the writer is the only keeper")?,
                );
            }
        }
    }
    Ok(hosts)
}

fn one(world: &World, who: Option<Who>) -> anyhow::Result<usize> {
    let hosts = who.map_or_else(|| Ok(world.active_hosts()), |who| hosts(world, &[who]))?;
    hosts.first().copied().context("no peer is up")
}

pub(super) fn act(world: &mut World, action: &Action) -> anyhow::Result<()> {
    let request = match action {
        Action::Submit { app, .. } => world.submission(app, false)?,
        Action::SubmitFile { path, via } => {
            let streams = match world.await_reply(one(world, *via)?, Request::Streams { fresh: true })?? {
                Reply::Streams(streams) => streams.all(),
                _ => Vec::new(),
            };
            let UserApp { app, .. } = UserApp::read(path, streams)?;
            world.rehearsal.iter_mut().for_each(|rehearsal| rehearsal.note_edit(&app));
            Request::submit(&app, EditOptions::only_from_start(false))
        }
        Action::Remove { app, .. } => Request::remove(app),
        Action::Move(who) => world.move_request(one(world, Some(*who))?)?,
        Action::Drain(who) => Request::Drain { node: host::name(one(world, Some(*who))?) },
        fault => return strike(world, fault),
    };
    let via = if let Action::Submit { via, .. }
    | Action::SubmitFile { via, .. }
    | Action::Remove { via, .. } = action
    {
        *via
    } else {
        None
    };
    world.await_reply(one(world, via)?, request)??;
    Ok(())
}

fn strike(world: &mut World, action: &Action) -> anyhow::Result<()> {
    match action {
        Action::Wait(duration) => world.wait(duration.as_millis() as u64)?,
        Action::Await(condition) => await_condition(world, *condition)?,
        Action::Kill(group) => hosts(world, group)?.into_iter().for_each(|host| world.kill(host)),
        Action::Stop(group) => world.stop(&hosts(world, group)?)?,
        Action::Restart(group) => {
            let hosts = hosts(world, group)?;
            if !group.contains(&Who::All) {
                world.stop(&hosts)?;
            }
            hosts.into_iter().try_for_each(|host| world.start(host))?;
        }
        Action::Wipe(group) => hosts(world, group)?.into_iter().for_each(|host| world.wipe(host)),
        Action::Freeze(group) => {
            hosts(world, group)?.into_iter().for_each(|host| world.set_frozen(host, true))
        }
        Action::Thaw(group) => {
            hosts(world, group)?.into_iter().for_each(|host| world.set_frozen(host, false))
        }
        Action::Join => {
            let host = world.add_host();
            world.start(host)?;
        }
        Action::Partition(groups) => {
            world.partition(
                &groups.iter().map(|group| hosts(world, group)).collect::<anyhow::Result<Vec<_>>>()?,
            );
        }
        Action::Cut { from, to } => world.network.cut(&hosts(world, from)?, &hosts(world, to)?),
        Action::Links(quality) => {
            world.network.fixed_delay_ms = Some(quality.delay.as_millis() as u64);
            world.network.loss_percent = quality.loss_percent;
        }
        Action::Random(duration) => {
            let steps = crate::faults::draw(*duration, world.hosts.len(), &mut world.rng)?;
            play(world, &steps)?;
        }
        Action::Heal => world.network = Default::default(),
        Action::Burst { factor, duration } => {
            world.clients.burst = (*factor, world.now_ms + duration.as_millis() as u64)
        }
        Action::Submit { .. }
        | Action::SubmitFile { .. }
        | Action::Remove { .. }
        | Action::Move(_)
        | Action::Drain(_) => act(world, action)?,
    }
    Ok(())
}

fn await_condition(world: &mut World, condition: Condition) -> anyhow::Result<()> {
    match condition {
        Condition::Running => world.wait_until(AWAIT_MS, |world| world.idle_unit()),
        Condition::Protected => world.wait_until(AWAIT_MS, |world| {
            (!world.is_protected()).then(|| "the feed is not protected".into())
        }),
        Condition::Balanced => {
            world.wait_until(AWAIT_MS, |world| world.idle_unit().or_else(|| imbalance(world)))
        }
        Condition::Tentative(who) => {
            let (host, until_ms) = (one(world, Some(who))?, world.now_ms + AWAIT_MS);
            while !has_tentative_results(world, host)? {
                ensure!(world.now_ms < until_ms, "{who} gives no tentative results");
            }
            Ok(())
        }
    }
}

fn imbalance(world: &World) -> Option<String> {
    let nodes =
        world.peers().map(|peer| peer.record()).filter(|peer| peer.role == Role::Node && !peer.is_leaving());
    let counts: Vec<_> = nodes.map(|node| f64::from(node.inventory.queries())).collect();
    let mean = counts.iter().sum::<f64>() / counts.len() as f64;
    counts
        .iter()
        .any(|count| (count - mean).abs() > TOLERANCE * mean)
        .then(|| format!("the nodes hold {counts:?} queries"))
}

fn has_tentative_results(world: &mut World, host: usize) -> anyhow::Result<bool> {
    let Reply::Streams(streams) = world.await_reply(host, Request::Streams { fresh: false })?? else {
        return Ok(false);
    };
    for schema in streams.all() {
        let request =
            Request::Tentative { stream: schema.stream.clone(), from: ReadFrom::Start, wait: false };
        if matches!(world.await_reply(host, request)??, Reply::Page(page) if !page.slices.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}
