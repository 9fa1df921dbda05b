//! Units that wait for the last states of those that an edit has put them in the place of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_cluster::wire::{Answer, Call, Denial, Saved};
use dunlin_engine::succession::{Heir, Predecessor, inherit};
use dunlin_protocol::UnitId;
use dunlin_query::UnitPlan;

use super::channel::{Channel, Token};
use super::fetcher::{Fetched, Fetcher};
use super::loader::{Joiner, LATER_RELEASE, by_snapshot};
use super::{Assignment, Compiler, Decline, Event, RunContext};

const DONORS_PER_CALL: usize = 4_096;

/// One snapshot for these heirs. `last_state` gives that of a donor.
pub(crate) fn first_state<'a>(
    heirs: &[(&Assignment, Arc<UnitPlan>)],
    compiler: &mut Compiler,
    last_state: impl Fn(UnitId) -> Option<&'a [u8]>,
) -> Result<Vec<u8>, String> {
    let donors: BTreeMap<_, _> =
        heirs.iter().flat_map(|(heir, _)| heir.donors()).map(|it| (it.id, it)).collect();
    let predecessor = |(id, donor)| {
        let snapshot = last_state(id).ok_or("the state that it is to take over is not at hand")?;
        Ok::<_, String>(Predecessor { id, plan: compiler.compile(donor)?, snapshot })
    };
    let predecessors: Vec<_> = donors.into_iter().map(predecessor).collect::<Result<_, _>>()?;
    let heirs = heirs.iter().filter_map(|(assignment, plan)| {
        let lineage = &assignment.descent.as_ref()?.lineage;
        Some(Heir {
            id: assignment.id,
            plan: plan.clone(),
            stamp: assignment.start.stamp,
            predecessors: &lineage.predecessors,
            formers: &lineage.formers,
            warmer: lineage.warmer,
            is_rebuilt: lineage.is_rebuilt,
        })
    });
    let heirs: Vec<_> = heirs.collect();
    inherit(&heirs, &predecessors)
        .map_err(|error| format!("it cannot read the state that it is to take over: {error}"))
}

#[derive(Default)]
struct Donor {
    heirs: BTreeSet<UnitId>,
    state: Option<Arc<Vec<u8>>>,
}

#[derive(Default)]
pub(super) struct Heirs {
    waiting: BTreeMap<UnitId, (Assignment, Saved)>,
    /// Those that have the states of all their donors.
    ready: BTreeSet<UnitId>,
    donors: BTreeMap<UnitId, Donor>,
    /// The donors whose checkpoints have yet to be found.
    unknown: BTreeSet<UnitId>,
    /// It is answered once any of its donors has ended, and is made anew if there are further ones.
    call: Option<Token>,
    has_further: bool,
    fetcher: Fetcher<UnitId>,
    /// One for the heirs and one for their donors, whose preludes differ.
    compilers: [Compiler; 2],
}

impl Heirs {
    pub fn wait(&mut self, heir: Assignment, saved: Saved) {
        for donor in heir.donors() {
            let new = || {
                self.has_further = self.unknown.insert(donor.id);
                Donor::default()
            };
            self.donors.entry(donor.id).or_insert_with(new).heirs.insert(heir.id);
        }
        let id = heir.id;
        self.waiting.insert(id, (heir, saved));
        self.note_if_ready(id);
    }

    fn state_of(&self, donor: UnitId) -> Option<&Arc<Vec<u8>>> {
        self.donors.get(&donor)?.state.as_ref()
    }

    fn note_if_ready(&mut self, heir: UnitId) {
        if self
            .waiting
            .get(&heir)
            .is_some_and(|(it, _)| it.donors().iter().all(|it| self.state_of(it.id).is_some()))
        {
            self.ready.insert(heir);
        }
    }

    /// Returns those that were waiting.
    pub fn forget(&mut self, units: &[UnitId]) -> Vec<Assignment> {
        let heirs: Vec<_> =
            units.iter().filter_map(|unit| self.waiting.remove(unit)).map(|(heir, _)| heir).collect();
        for heir in &heirs {
            self.ready.remove(&heir.id);
            for &Assignment { id, .. } in heir.donors() {
                if self
                    .donors
                    .get_mut(&id)
                    .is_some_and(|donor| donor.heirs.remove(&heir.id) && donor.heirs.is_empty())
                {
                    self.donors.remove(&id);
                    self.unknown.remove(&id);
                }
            }
        }
        if !heirs.is_empty() {
            self.fetcher.retain(|donor| self.donors.contains_key(donor));
        }
        heirs
    }

    fn forget_heirs_of(&mut self, donor: UnitId) -> Vec<Assignment> {
        let heirs = self.donors.get(&donor).into_iter().flat_map(|donor| &donor.heirs);
        self.forget(&heirs.copied().collect::<Vec<_>>())
    }

    pub fn awaits(&self, token: Token) -> bool {
        self.call == Some(token) || self.fetcher.awaits(token)
    }

    pub fn ask(&mut self, channel: &mut Channel) {
        if let Some(token) = self.call.take_if(|_| self.has_further || self.unknown.is_empty()) {
            channel.tell(Event::Cancel(token));
        }
        self.has_further = false;
        if self.call.is_none() && !self.unknown.is_empty() && self.ready.len() < DONORS_PER_CALL {
            let donors = self.unknown.iter().copied().take(DONORS_PER_CALL).collect();
            self.call = Some(channel.call(Call::LastStates(donors), false));
        }
        self.fetcher.ask(channel);
    }

    /// Returns the heirs that must be loaded again: another copy has given them a checkpoint, or they have ended.
    pub fn receive(
        &mut self,
        token: Token,
        answer: Result<Answer, Denial>,
        context: &mut RunContext,
    ) -> Vec<Assignment> {
        let gone = match (self.call.take_if(|call| *call == token), answer) {
            (None, answer) => self.fetcher.receive(token, answer),
            (Some(_), Ok(Answer::States { saved, ended })) => {
                saved.into_iter().for_each(|saved| self.fetch(saved, context));
                ended
            }
            (Some(_), _) => Vec::new(),
        };
        while let Some(Fetched { units, state, .. }) = self.fetcher.complete.pop_front() {
            let (state, mut heirs) = (state.map(Arc::new), Vec::<UnitId>::new());
            for unit in units {
                self.donors.entry(unit).and_modify(|donor| {
                    donor.state.clone_from(&state);
                    heirs.extend(&donor.heirs);
                });
            }
            heirs.into_iter().for_each(|heir| self.note_if_ready(heir));
        }
        gone.into_iter().flat_map(|donor| self.forget_heirs_of(donor)).collect()
    }

    fn fetch(&mut self, saved: Saved, context: &mut RunContext) {
        if !self.unknown.remove(&saved.unit) {
            return;
        }
        let memory_bytes = self.fetcher.further_bytes(&saved, context.config.part_bytes);
        let later = Decline { units: Vec::new(), cause: LATER_RELEASE.into(), memory: 0.0 };
        let decline = (saved.semantics > context.config.semantics).then_some(later);
        match decline.or_else(|| {
            context.memory.check_room(saved.unit, memory_bytes, self.fetcher.memory_bytes()).err()
        }) {
            Some(decline) => {
                let units = self.forget_heirs_of(saved.unit).iter().map(|heir| heir.id).collect();
                context.channel.tell(Event::Declined(Decline { units, ..decline }));
            }
            None => self.fetcher.fetch(saved.unit, saved.state, memory_bytes),
        }
    }

    /// Up to `most` heirs with their first states. Those whose donors shared a snapshot share one too.
    pub fn take_ready(&mut self, most: usize, context: &mut RunContext) -> Vec<Joiner> {
        let (ready, mut joiners): (Vec<_>, _) = (self.ready.iter().copied().take(most).collect(), Vec::new());
        let (mut compilers, mut compiled) = (std::mem::take(&mut self.compilers), Vec::new());
        for (heir, saved) in ready.iter().filter_map(|heir| self.waiting.get(heir)) {
            match compilers[0].compile(heir) {
                Ok(plan) => compiled.push((
                    heir,
                    plan,
                    saved,
                    heir.donors().first().and_then(|it| self.state_of(it.id)),
                )),
                Err(cause) => context.decline(heir.id, cause),
            }
        }
        for (_, group) in by_snapshot(compiled, |&(.., state)| (state, 0)) {
            let heirs: Vec<_> = group.iter().map(|(heir, plan, ..)| (*heir, plan.clone())).collect();
            let state = first_state(&heirs, &mut compilers[1], |donor| Some(&self.state_of(donor)?[..]))
                .map(Arc::new);
            for (heir, plan, &Saved { through, mark, switched_at, .. }, _) in group {
                match state.clone() {
                    Ok(state) => {
                        let (assignment, state) = (heir.clone(), Some(state));
                        joiners.push(Joiner {
                            assignment,
                            plan,
                            through,
                            mark,
                            state,
                            switched_at,
                            logged: None,
                            tables: Vec::new(),
                        });
                    }
                    Err(cause) => context.decline(heir.id, cause),
                }
            }
        }
        self.compilers = compilers;
        self.forget(&ready);
        joiners
    }
}
