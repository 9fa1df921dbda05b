//! A tree's dealings with the [`Exchange`].

use dunlin_plan::nested::{Nested, members};
use dunlin_plan::{Fingerprint, QueryInput};

use super::exchange::{Exchange, Role, SharingKey};
use super::joins::Joins;
use super::search::Search;
use crate::eval::{Env, Meter};
use crate::physical::gates::Gate;

/// It is in no snapshot, so a tree that was restored is filled from its log first.
#[derive(Debug, Default)]
pub(super) struct Sharing {
    /// By node. Empty if all work alone.
    pub roles: Vec<Role>,
    digests: Vec<u128>,
    /// A bit for each node that holds all that it should.
    pub filled: u64,
}

impl Joins {
    /// Decides which nodes give and which take during a step. `clock` is that of the unit, if it has timed all the
    /// events from `oldest` on.
    pub(super) fn share(
        &mut self,
        (search, inputs, gates): (&Search<'_>, &[QueryInput], &[Option<Gate>]),
        (clock, oldest): (Option<u64>, u64),
        exchange: &mut Exchange,
    ) {
        let (nodes, log) = (&self.tree.0, search.log);
        let first_below = |node: usize| node + 2 - 2 * nodes[node].count_ones() as usize;
        if self.sharing.digests.is_empty() {
            let (plan, constants) = (search.plan, search.env.constants);
            // Only patterns whose gates let the same events through have the same in their logs.
            let gate = |gate: Gate| {
                let root = &plan.variables[gate.root];
                let filter = root.filter.as_ref().map(|filter| filter.bound(constants));
                (gate.columns, &inputs[usize::from(root.input)].relation, filter)
            };
            let digest = |node: usize| {
                let gates: Vec<_> =
                    members(nodes[node]).map(|at| gates.get(at).copied().flatten().map(gate)).collect();
                let joins = plan.digest_of(&nodes[first_below(node)..=node], inputs, constants);
                u128::from_le_bytes(Fingerprint::of(&(joins, gates)).0)
            };
            self.sharing.digests = (0..nodes.len()).map(digest).collect();
        }
        let mut roles = std::mem::take(&mut self.sharing.roles);
        roles.clear();
        roles.resize(nodes.len(), Role::Alone);
        let complete = exchange.matches.len();
        for (node, &variables) in nodes.iter().enumerate().rev() {
            let Some(clock) = clock.filter(|_| variables.count_ones() > 1 && roles[node] == Role::Alone)
            else {
                continue;
            };
            let in_window = |variable| log.of_variable(variable, oldest..u64::MAX).len();
            let events_in_window = members(variables).map(in_window).sum();
            let sharing_key = SharingKey { digest: self.sharing.digests[node], clock, events_in_window };
            roles[node] = exchange.role(sharing_key, complete);
            if let Role::Takes { .. } = roles[node] {
                roles[first_below(node)..node].fill(Role::Spared);
            }
        }
        let spared =
            (0..).zip(&roles).fold(0, |all, (node, &role)| all | u64::from(role == Role::Spared) << node);
        if self.sharing.filled | spared != u64::MAX {
            self.work_alone(search, oldest..log.end());
        }
        self.empty(self.sharing.filled & spared);
        if roles.iter().all(|&role| role == Role::Alone) {
            roles.clear();
        }
        self.sharing.roles = roles;
    }

    /// Gives up the nodes below the pattern's operands.
    pub(super) fn rely_on_operands(&mut self, plan: &Nested) {
        self.sharing.roles = vec![Role::Alone; self.tree.0.len()];
        for (at, operand) in plan.operands.iter().enumerate() {
            let Some(node) = self.tree.0.iter().position(|&set| set == operand.variables) else { continue };
            let first_below = node + 2 - 2 * operand.variables.count_ones() as usize;
            self.sharing.roles[first_below..node].fill(Role::Spared);
            self.sharing.roles[node] = Role::Operand(at);
            self.empty((1 << node) - (1 << first_below));
        }
    }

    /// Whether it has or can take all that it needs for an event of `variables`. A giver may have changed its plan.
    #[inline]
    pub(super) fn is_provided(&self, variables: u32, exchange: &Exchange) -> bool {
        let is_provided = |(role, &own): (&Role, &u32)| match *role {
            Role::Takes { matches, next } => {
                next + (own & variables).count_ones() as usize <= exchange.matches[matches].arrivals()
            }
            _ => true,
        };
        self.sharing.filled != 0 && self.sharing.roles.iter().zip(&self.tree.0).all(is_provided)
    }

    /// Fills every node with just these events. They were paid for when they came, so this counts against no limit.
    #[cold]
    pub(super) fn work_alone(&mut self, search: &Search<'_>, numbers: std::ops::Range<u64>) {
        self.empty(u64::MAX);
        self.sharing.roles.clear();
        let meter = Meter::unlimited();
        self.fill(
            &Search {
                env: &Env::bare(search.env.now, &meter).with_constants(search.env.constants),
                ..*search
            },
            numbers,
        );
    }

    /// The variables of each node that gave or took in the latest step.
    pub fn shared(&self) -> impl Iterator<Item = (u32, Role)> {
        self.tree.0.iter().copied().zip(self.sharing.roles.iter().copied())
    }
}
