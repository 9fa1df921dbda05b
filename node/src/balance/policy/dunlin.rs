//! The default policy: moves measured load, in few units with little state, to where all nodes agree it belongs.
//!
//! From the same gossip, every node sorts the overloaded and the idle nodes alike, and so picks room on its targets that
//! no other node picks. So all can act at once, in one round, and none stampedes onto another.
//!
//! What moves is a [`Group`]: one unit, or all that share some work. A group is split only when no whole one will do.

use dunlin_cluster::wire::Reason;

use super::{Node, Parcel, Policy, Scene, Signs};
use crate::balance::group::Group;
use crate::balance::scene::mean_load;
use crate::balance::steady::SteadyLoads;
use crate::balance::{FALLING_BEHIND, LOAD_NOISE};

/// Imbalance is worth a move only on a node that is this busy, and once it has lasted this long.
const BUSY: f32 = 0.3;
const SUSTAINED_MS: u64 = 2_000;
/// The smoothed loads show the whole of a move after this long.
const SETTLING_MS: u64 = 3_000;
/// An overload is ended this far below the threshold.
const HEADROOM: f32 = 0.1;
/// A round leaves a node at most this far from its goal, if its units are small enough.
const TOLERANCE: f32 = 0.006;
/// A node counts as even within this share of the doubt about its load.
const EVEN: f32 = 0.7;
/// What a move costs beyond its state, in bytes of state.
const MOVE_BYTES: f32 = 65_536.0;
/// How much less a move is worth if it makes its target read only streams that it was not sent before.
const NEW_STREAMS_DISCOUNT: f32 = 0.5;
/// A new unit may go to a node with this share more than the fewest queries, if that is sent its streams anyway.
const COUNT_SLACK: f64 = 0.05;
const MOST_COUNT_SLACK: f64 = 20.0;
/// Units below this share of what is to be moved would be many moves for nothing.
const NEGLIGIBLE: f32 = 0.002;

#[derive(Default)]
pub(super) struct Dunlin {
    uneven_since_ms: Option<u64>,
    /// This node has a backlog to work off, and its demand is only a lower bound.
    is_swamped: bool,
    loads: SteadyLoads,
}

impl Policy for Dunlin {
    fn place(&self, scene: &mut Scene<'_>, unit: &Parcel, mut among: Vec<usize>) -> Option<usize> {
        if unit.cores > 0.0 {
            scene.keep_lowest(&mut among, scene.config.imbalance_threshold.into(), |node| {
                node.load_with(unit.cores).into()
            });
        }
        let crowding = |node: &Node| f64::from(node.queries) / f64::from(node.cores);
        let least = among.iter().map(|&node| crowding(&scene.nodes[node])).fold(f64::INFINITY, f64::min);
        scene.keep_lowest(&mut among, (least * COUNT_SLACK).min(MOST_COUNT_SLACK), crowding);
        scene.keep_lowest(&mut among, 0.0, |node| -(node.shared_streams(&unit.spec) as f64));
        // Where that saves no traffic, an even mix of streams keeps the loads even when their rates shift.
        scene.keep_lowest(&mut among, 0.0, |node| {
            f64::from(node.fellow_readers(&unit.spec)) / f64::from(node.cores)
        });
        scene.rng.choice(among)
    }

    fn trigger(&mut self, signs: &Signs<'_>) -> Option<Reason> {
        self.loads.observe(signs.nodes, signs.now_ms);
        let (load, steady, mean) = (signs.me.load(), self.loads.of(signs.me), self.loads.mean(signs.nodes));
        let margin = signs.config.imbalance_threshold.max(self.loads.doubt(signs.me));
        let is_idler = |node: &Node| self.loads.of(node) < mean - (2.0 * margin).max(self.loads.doubt(node));
        let is_uneven = load > BUSY
            && (steady > mean + margin || (steady > mean + margin / 4.0 && signs.nodes.iter().any(is_idler)));
        let since_ms = self.uneven_since_ms.unwrap_or(signs.now_ms);
        self.uneven_since_ms = is_uneven.then_some(since_ms);
        let is_sustained = is_uneven
            && signs.now_ms >= since_ms + SUSTAINED_MS + signs.gossip_ms
            && signs.quiet_ms >= SETTLING_MS + signs.gossip_ms;
        // A node that is only working off its backlog needs no help.
        let is_real =
            |reason: &Reason| matches!(reason, Reason::Memory(_)) || load > signs.config.cpu_threshold;
        let overload = signs.overload.filter(is_real).filter(|_| signs.quiet_ms >= SETTLING_MS || load > 1.0);
        // A growing backlog has lasted already, and waiting for the smoothed load would only deepen it.
        let is_behind = signs.config.on_overload
            && load > FALLING_BEHIND.max(signs.config.cpu_threshold)
            && signs.quiet_ms >= signs.config.min_interval_ms;
        let overload = overload.or(is_behind.then_some(Reason::Cpu(load)));
        self.is_swamped = load > 1.0 || signs.is_climbing;
        let imbalance = (is_sustained && signs.is_new_period && signs.config.on_overload)
            .then_some(Reason::Imbalance(load));
        signs.is_joining.then_some(Reason::Join).or(overload).or(imbalance)
    }

    fn hand_over(&self, scene: &mut Scene<'_>, own: Vec<Parcel>, reason: Reason) {
        let Some(me) = scene.me else { return };
        if let Reason::Imbalance(_) = reason {
            scene.nodes.iter_mut().for_each(|node| node.demand = self.loads.of(node) * node.cores);
        }
        let (mean, limit) = (mean_load(&scene.nodes), scene.config.cpu_threshold);
        let mut own = Group::all(own);
        own.retain(|group| !group.is_newcomer() || reason == Reason::Join);
        match reason {
            Reason::Join => share(scene, me, own),
            Reason::Memory(_) => free_memory(scene, me, own),
            Reason::Cpu(_) if is_hogged(scene, me, &own) => leave_the_hog_alone(scene, own),
            // Nobody knows how little would do, and imbalance would soon take it to the mean anyway.
            Reason::Cpu(_) if self.is_swamped => level(scene, me, own, mean.min(limit), limit),
            Reason::Cpu(_) => level(scene, me, own, mean.clamp(limit - HEADROOM, limit), limit),
            _ => {
                self.leave_out_the_even(scene, me, mean);
                level(scene, me, own, mean, scene.nodes[me].load())
            }
        }
    }
}

impl Dunlin {
    /// A node that may well be at the mean neither gives nor takes, which saves many small moves. If that is
    /// true of all who could take, they share a large surplus all the same.
    fn leave_out_the_even(&self, scene: &mut Scene<'_>, me: usize, mean: f32) {
        let is_even = |node: &Node| (node.load() - mean).abs() < EVEN * self.loads.doubt(node);
        let is_slight = scene.nodes[me].load() - mean < LOAD_NOISE;
        if is_slight || scene.nodes.iter().any(|node| node.load() < mean && !is_even(node)) {
            let others = (0..).zip(&mut scene.nodes).filter(|(place, node)| *place != me && is_even(node));
            others.for_each(|(_, node)| node.demand = mean * node.cores);
        }
    }
}

/// How much this node sends to which, given what each has too much of, or room for.
fn plan(scene: &Scene<'_>, me: usize, surplus: impl Fn(&Node) -> f32) -> Vec<(usize, f32)> {
    let mut rooms: Vec<_> =
        scene.others().into_iter().map(|node| (node, -surplus(&scene.nodes[node]))).collect();
    rooms.retain(|&(_, room)| room > 0.0);
    let total = |nodes: &[Node]| nodes.iter().map(|node| surplus(node).max(0.0)).sum::<f32>();
    let (all_surplus, all_room) = (total(&scene.nodes), rooms.iter().map(|(_, room)| room).sum::<f32>());
    // Both rows are scaled to one length, so that each node gives or takes in proportion.
    let moved = all_surplus.min(all_room);
    let [first, last] = [me, me + 1].map(|end| total(&scene.nodes[..end]) * moved / all_surplus);
    let mut end = 0.0;
    let opposite = |(node, room): (usize, f32)| {
        let start: f32 = end;
        end += room * moved / all_room;
        (node, last.min(end) - first.max(start))
    };
    rooms.into_iter().map(opposite).filter(|&(_, amount)| amount > 0.0).collect()
}

/// Brings this node down to `goal`, and no other above `ceiling`.
fn level(scene: &mut Scene<'_>, me: usize, mut own: Vec<Group>, goal: f32, ceiling: f32) {
    let mut shares = plan(scene, me, |node| node.demand - goal * node.cores);
    // What one target's share leaves over goes to the next, so that large units move too.
    shares.sort_by(|(_, a), (_, b)| a.total_cmp(b));
    let (mut left, last) = (0.0, shares.last().map(|&(node, _)| node));
    let is_overloaded = scene.nodes[me].load() > scene.config.cpu_threshold;
    for (node, cores) in shares {
        left += cores;
        let worth = |group: &Group, target: &Node| {
            let shared = target.shared_streams(group.spec()) as f32 / group.spec().reads.len().max(1) as f32;
            group.cores() * (1.0 - NEW_STREAMS_DISCOUNT * (1.0 - shared))
                / (group.state_bytes() as f32 + MOVE_BYTES)
        };
        let mut ranked: Vec<_> =
            own.drain(..).map(|group| (worth(&group, &scene.nodes[node]), group)).collect();
        ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let (least_cores, tolerance) = (
            NEGLIGIBLE * left,
            (scene.config.imbalance_threshold / 2.0).min(TOLERANCE) * scene.nodes[me].cores,
        );
        for (_, group) in ranked {
            let cores = group.cores();
            let is_useful = cores > least_cores && left > tolerance && cores < left + tolerance;
            if is_useful
                && !group.is_declined_by(scene.nodes[node].id)
                && scene.nodes[node].load_with(cores) <= ceiling
            {
                left -= cores;
                scene.give_group(group, node);
            } else {
                own.push(group);
            }
        }
        // A part of a group frees only its own work here, and costs the target the shared work too.
        for group in &mut own {
            let room = ceiling * scene.nodes[node].cores - scene.nodes[node].demand - group.shared_cores;
            // Only an overload is worth repeating more work than the move frees.
            let least_cores = if is_overloaded { tolerance } else { tolerance.max(group.shared_cores) };
            if left > tolerance
                && !group.is_declined_by(scene.nodes[node].id)
                && let Some(part) = group.split(least_cores, room.min(left + tolerance))
            {
                left -= part.own_cores();
                scene.give_group(part, node);
            }
        }
    }
    if scene.handouts.is_empty() && is_overloaded && last.is_some() {
        shed_one_large_group(scene, me, own, ceiling);
    }
}

/// Whether one costly group alone would overload the node, and so any other like it.
fn is_hogged(scene: &Scene<'_>, me: usize, own: &[Group]) -> bool {
    let too_much = scene.config.cpu_threshold * scene.nodes.iter().map(|node| node.cores).fold(0.0, f32::max);
    let mut slow = own.iter().filter(|group| group.is_slow());
    slow.any(|group| group.cores() > too_much.max(scene.nodes[me].demand / 2.0))
}

/// Moves all other groups to the idlest nodes that have room for them.
fn leave_the_hog_alone(scene: &mut Scene<'_>, mut own: Vec<Group>) {
    own.sort_by(|a, b| b.cores().total_cmp(&a.cores()));
    for group in own.into_iter().skip(1) {
        let (mut among, limit) = (scene.others(), scene.config.cpu_threshold - HEADROOM);
        among.retain(|&it| {
            scene.nodes[it].load_with(group.cores()) <= limit && !group.is_declined_by(scene.nodes[it].id)
        });
        scene.keep_lowest(&mut among, LOAD_NOISE.into(), |node| node.load().into());
        if let Some(node) = among.into_iter().min_by_key(|&node| scene.nodes[node].queries) {
            scene.give_group(group, node);
        }
    }
}

/// When every group is larger than the surplus, the smallest that fits the idlest node still ends the overload.
fn shed_one_large_group(scene: &mut Scene<'_>, me: usize, own: Vec<Group>, ceiling: f32) {
    let idlest =
        scene.others().into_iter().min_by(|&a, &b| scene.nodes[a].load().total_cmp(&scene.nodes[b].load()));
    let surplus = scene.nodes[me].demand - scene.config.cpu_threshold * scene.nodes[me].cores;
    let smallest = own
        .into_iter()
        .filter(|group| {
            group.cores() >= surplus && idlest.is_some_and(|it| !group.is_declined_by(scene.nodes[it].id))
        })
        .min_by(|a, b| a.cores().total_cmp(&b.cores()));
    if let (Some(node), Some(group)) = (idlest, smallest)
        && scene.nodes[node].load_with(group.cores()) <= ceiling
    {
        scene.give_group(group, node);
    }
}

/// Gives a node that has joined an even sample of the groups, which is its share of their count and their load.
fn share(scene: &mut Scene<'_>, me: usize, own: Vec<Group>) {
    let per_core = scene.nodes.iter().map(|node| node.queries as f32).sum::<f32>()
        / scene.nodes.iter().map(|node| node.cores).sum::<f32>();
    let (mine, limit) =
        (scene.nodes[me].queries as f32, scene.config.cpu_threshold.max(scene.nodes[me].load()));
    let mut shares: Vec<_> = plan(scene, me, |node| node.queries as f32 - per_core * node.cores)
        .into_iter()
        .map(|share| (share, 0.5))
        .collect();
    let mut own: Vec<_> =
        own.into_iter().flat_map(Group::pieces).map(|group| (group.cores(), group)).collect();
    own.sort_by(|(a, one), (b, other)| b.total_cmp(a).then(other.spec().cost.total_cmp(&one.spec().cost)));
    for (cores, group) in own {
        let queries = group.queries() as f32;
        shares.iter_mut().for_each(|((_, share), credit)| *credit += queries * *share / mine);
        let Some(((node, _), credit)) = shares.iter_mut().max_by(|(_, a), (_, b)| f32::total_cmp(a, b))
        else {
            return;
        };
        let target = &scene.nodes[*node];
        let is_fairer = (target.queries as f32 + queries) / target.cores < mine / scene.nodes[me].cores;
        if *credit >= queries
            && is_fairer
            && !group.is_declined_by(target.id)
            && target.load_with(cores) <= limit
        {
            *credit -= queries;
            scene.give_group(group, *node);
        }
    }
}

/// Moves the largest state to the node with the most memory to spare, one group a round.
fn free_memory(scene: &mut Scene<'_>, me: usize, own: Vec<Group>) {
    let Some(group) = own.into_iter().filter(|group| group.state_bytes() > 0).max_by_key(Group::state_bytes)
    else {
        return;
    };
    let (mut among, cores) = (scene.others(), group.cores());
    among.retain(|&node| {
        let node = &scene.nodes[node];
        !group.is_declined_by(node.id)
            && node.load_with(cores) <= scene.config.cpu_threshold
            && node.memory < scene.nodes[me].memory / 2.0
    });
    scene.keep_lowest(&mut among, 0.0, |node| node.memory.into());
    if let Some(&node) = among.first() {
        scene.give_group(group, node);
    }
}
