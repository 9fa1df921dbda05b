//! A tree of joins over the variables of one branch.
//!
//! Each node keeps the combinations that it has found, under the value that its sibling's must equal. An
//! event enters at its leaf, and climbs as far as it finds partners. With rare events joined first, the
//! frequent ones just lie in their leaves until something asks for them, which is lazy evaluation.

use dunlin_plan::Datum;
use dunlin_plan::nested::{Nested, Tree, members};
use smallvec::SmallVec;

use super::exchange::{Exchange, Role};
use super::operands::Operands;
use super::search::{MAX_SLOTS, Search};
use super::sharing::Sharing;
use crate::rows::OrderedMap;
use crate::rows::Row;

/// A combination is the numbers of its events, in the order of their variables. They lie end to end.
type Combinations = Vec<u64>;
/// Combinations on their way up the tree. Most events find few or none.
pub(super) type Found = SmallVec<[u64; 8]>;

#[derive(Debug, Default)]
struct Node {
    variables: u32,
    /// Its sibling and its parent.
    above: Option<(usize, usize)>,
    /// The variable and column that its combinations are filed under.
    key: Option<(usize, u16)>,
    /// False if all of its sibling must come before it, so that no later event could ask for it.
    is_kept: bool,
    kept: OrderedMap<Datum, Combinations>,
    /// The conditions that can first be tested here.
    conditions: Vec<usize>,
    /// The pairs of variables that meet here and must come in this order.
    orders: Vec<(usize, usize)>,
    /// The pairs of variables that could otherwise be given one and the same event.
    rivals: Vec<(usize, usize)>,
}

#[derive(Debug)]
pub(crate) struct Joins {
    pub tree: Tree,
    /// In the order of the tree.
    nodes: Vec<Node>,
    pub(super) sharing: Sharing,
}

fn precedes(plan: &Nested, earlier: usize, later: usize) -> bool {
    plan.variables[later].after >> earlier & 1 != 0
}

impl Joins {
    pub(super) fn new(plan: &Nested, tree: Tree) -> Self {
        let mut nodes: Vec<_> =
            tree.0.iter().map(|&variables| Node { variables, ..Node::default() }).collect();
        let mut open = Vec::new();
        for parent in 0..nodes.len() {
            if nodes[parent].variables.count_ones() > 1
                && let (Some(right), Some(left)) = (open.pop(), open.pop())
            {
                connect(plan, &mut nodes, [left, right], parent);
            }
            open.push(parent);
        }
        Self { tree, nodes, sharing: Sharing::default() }
    }

    /// Takes in the log's last event, and returns the combinations of all variables that it completes. Those that have an
    /// event before `oldest` are too old.
    pub(super) fn add(
        &mut self,
        search: &Search<'_>,
        oldest: u64,
        (exchange, operands): (&mut Exchange, &Operands),
    ) -> Found {
        let number = search.log.end() - 1;
        let variables = search.log.get(number).variables & self.tree.variables();
        if !self.is_provided(variables, exchange) {
            self.work_alone(search, oldest..number);
        }
        if self.sharing.roles.is_empty() && !search.plan.operands.is_empty() {
            self.rely_on_operands(search.plan);
        }
        let mut complete = Found::new();
        for variable in members(variables) {
            let Some(mut at) = self.leaf_of(variable) else { continue };
            let (mut found, before) = (Found::from_slice(&[number]), search.env.meter.usage());
            while let Some((_, parent)) = self.nodes[at].above
                && !(found.is_empty() && self.sharing.roles.is_empty())
            {
                let above = self.nodes[parent].variables;
                match self.sharing.roles.get_mut(parent) {
                    Some(Role::Spared) => {}
                    Some(&mut Role::Operand(operand)) => {
                        found = operands.completed_by((operand, above), variable, search.log)
                    }
                    Some(Role::Takes { matches, next }) => {
                        found = exchange.matches[*matches].read(*next, above, search.log, search.env.meter);
                        *next += 1;
                    }
                    Some(&mut Role::Gives(matches)) => {
                        found = self.climb(search, (at, variable), &found, oldest, true);
                        let usage = search.env.meter.usage().since(before);
                        exchange.matches[matches].write(&found, above, search.log, usage);
                    }
                    _ => found = self.climb(search, (at, variable), &found, oldest, true),
                }
                at = parent;
            }
            complete.extend_from_slice(&found);
        }
        complete
    }

    /// Takes in events of the log, without looking for what they complete.
    pub(super) fn fill(&mut self, search: &Search<'_>, numbers: std::ops::Range<u64>) {
        let (oldest, root) = (numbers.start, self.nodes.len() - 1);
        for number in numbers {
            for variable in members(search.log.get(number).variables) {
                let Some(mut at) = self.leaf_of(variable) else { continue };
                let mut found = Found::from_slice(&[number]);
                while let Some((_, parent)) = self.nodes[at].above.filter(|_| !found.is_empty()) {
                    (found, at) = (self.climb(search, (at, variable), &found, oldest, parent < root), parent);
                }
            }
        }
        self.sharing.filled = u64::MAX;
    }

    /// Forgets what the nodes with these bits hold.
    pub(super) fn empty(&mut self, nodes: u64) {
        for (_, node) in self.nodes.iter_mut().enumerate().filter(|(at, _)| nodes >> at & 1 != 0) {
            node.kept = OrderedMap::default();
        }
        self.sharing.filled &= !nodes;
    }

    fn leaf_of(&self, variable: usize) -> Option<usize> {
        self.tree.0.iter().position(|&set| set == 1 << variable)
    }

    /// Keeps what an event of `variable` has `found` at a node, and returns what that gives at the parent.
    fn climb(
        &mut self,
        search: &Search<'_>,
        (at, variable): (usize, usize),
        found: &[u64],
        oldest: u64,
        joins: bool,
    ) -> Found {
        let mut joined = Found::new();
        let Some((sibling, parent)) = self.nodes[at].above else { return joined };
        // The event is the newest of all, so nothing that must follow it is there yet.
        let is_early =
            members(self.nodes[sibling].variables).any(|later| precedes(search.plan, variable, later));
        for own in found.chunks(self.nodes[at].variables.count_ones() as usize) {
            let Some(key) = self.nodes[at].key_of(own, search) else { continue };
            if joins && !is_early {
                self.join([at, sibling, parent], (own, &key), oldest, search, &mut joined);
            }
            if self.nodes[at].is_kept {
                search.env.meter.store(80 + 8 * own.len());
                self.nodes[at].kept.entry(key).or_default().extend_from_slice(own);
            }
        }
        joined
    }

    fn join(
        &mut self,
        [at, sibling, parent]: [usize; 3],
        (own, key): (&[u64], &Datum),
        oldest: u64,
        search: &Search<'_>,
        joined: &mut Found,
    ) {
        let (theirs, above) = (&self.nodes[sibling], &self.nodes[parent]);
        let Some(partners) = theirs.kept.get(key) else { return };
        let width = theirs.variables.count_ones() as usize;
        let mut numbers = [0; 32];
        members(self.nodes[at].variables).zip(own).for_each(|(variable, &number)| numbers[variable] = number);
        let mut rows: [&Row; MAX_SLOTS] = [&[]; MAX_SLOTS];
        let mut too_old = 0;
        for partner in partners.chunks(width) {
            if partner.iter().any(|&number| number < oldest) {
                too_old += width;
                continue;
            }
            members(theirs.variables).zip(partner).for_each(|(variable, &number)| numbers[variable] = number);
            if !above.orders.iter().all(|&(earlier, later)| numbers[earlier] < numbers[later])
                || above.rivals.iter().any(|&(one, other)| numbers[one] == numbers[other])
            {
                continue;
            }
            let holds = |&condition: &usize| {
                let condition = &search.plan.conditions[condition];
                members(condition.variables).for_each(|at| rows[at] = &search.log.get(numbers[at]).row);
                search.env.scope(&rows, 0).holds(&condition.test)
            };
            if above.conditions.iter().all(holds) {
                joined.extend(members(above.variables).map(|variable| numbers[variable]));
            }
        }
        // When the old ones are dropped depends on sharing, so they count for nothing.
        search.env.meter.work((partners.len() - too_old) / width);
        if 4 * too_old > partners.len() {
            self.nodes[sibling].kept.get_mut(key).into_iter().for_each(|kept| drop_old(kept, width, oldest));
        }
    }

    pub(super) fn sweep(&mut self, oldest: u64) {
        for Node { variables, kept, .. } in &mut self.nodes {
            kept.retain(|_, kept| {
                drop_old(kept, variables.count_ones() as usize, oldest);
                !kept.is_empty()
            });
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        let kept = self.nodes.iter().flat_map(|node| node.kept.values());
        self.nodes.len() * size_of::<Node>() + kept.map(|kept| 72 + 8 * kept.len()).sum::<usize>()
    }
}

impl Node {
    /// `None` if it is null, which equals nothing.
    fn key_of(&self, combination: &[u64], search: &Search<'_>) -> Option<Datum> {
        let Some((variable, column)) = self.key else { return Some(Datum::Null) };
        let number = combination[(self.variables & ((1 << variable) - 1)).count_ones() as usize];
        Some(search.log.get(number).row[usize::from(column)].clone()).filter(|key| !key.is_null())
    }
}

fn drop_old(kept: &mut Combinations, width: usize, oldest: u64) {
    let mut end = 0;
    for start in (0..kept.len()).step_by(width) {
        if kept[start..start + width].iter().all(|&number| number >= oldest) {
            kept.copy_within(start..start + width, end);
            end += width;
        }
    }
    kept.truncate(end);
    kept.shrink_to(4 * end + 16);
}

fn connect(plan: &Nested, nodes: &mut [Node], children: [usize; 2], parent: usize) {
    let [left, right] = children.map(|child| nodes[child].variables);
    for (index, condition) in plan.conditions.iter().enumerate() {
        let needs = condition.variables;
        if needs & !(left | right) == 0 && needs & left != 0 && needs & right != 0 && condition.is_plain() {
            nodes[parent].conditions.push(index);
            if let Some(ends) = condition.equality.filter(|_| nodes[children[0]].key.is_none()) {
                ends.into_iter()
                    .for_each(|end| nodes[children[(right >> end.0 & 1) as usize]].key = Some(end));
            }
        }
    }
    for (one, other) in
        members(left).flat_map(|one| members(right).map(move |other| (one.min(other), one.max(other))))
    {
        if precedes(plan, one, other) {
            nodes[parent].orders.push((one, other));
        } else if plan.variables[one].input == plan.variables[other].input {
            nodes[parent].rivals.push((one, other));
        }
    }
    for (own, sibling) in [(children[0], children[1]), (children[1], children[0])] {
        let before_own =
            members(nodes[own].variables).fold(0, |all, variable| all | plan.variables[variable].after);
        nodes[own].is_kept = nodes[sibling].variables & !before_own != 0;
        nodes[own].above = Some((sibling, parent));
    }
}
