//! Every interleaving of a vote among three keepers, with rival proposers, crashes, and a writer that goes on.
//!
//! Requests stay in the network for good, so each may be lost, repeated or overtaken. An answer is heard at
//! once or never: hearing it late would only delay a request, which the network does anyway. A crash loses a
//! keeper's proposer and leaves its acceptor and its synced log, which is all that a new proposal does too.

use stateright::{Checker, Model, Property};

use super::*;

const KEEPERS: usize = 3;
const RECORDS: Offset = 1;

struct Vote {
    /// Who proposes, in this order, each at any moment.
    proposals: &'static [usize],
    fences: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    keepers: [Keeper; KEEPERS],
    proposals: usize,
    /// Each may reach any keeper.
    requests: BTreeSet<(usize, Seal)>,
    outcomes: BTreeSet<Segment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Keeper {
    acceptor: Acceptor,
    proposer: Option<Proposer>,
    log_end: Offset,
    acknowledged: Offset,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Fetch(usize),
    Propose(usize),
    Deliver { from: usize, to: usize, request: Seal, is_heard: bool },
}

fn id(keeper: usize) -> PeerId {
    PeerId(keeper as u64)
}

impl State {
    fn of_majority(&self, offset: impl Fn(&Keeper) -> Offset) -> Offset {
        let mut offsets = self.keepers.each_ref().map(offset);
        offsets.sort();
        offsets[KEEPERS / 2]
    }

    fn send_request(&mut self, keeper: usize) {
        self.requests.insert((keeper, self.keepers[keeper].proposer.as_ref().unwrap().request()));
    }
}

impl Model for Vote {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend(
            (0..KEEPERS).filter(|&keeper| state.keepers[keeper].log_end < RECORDS).map(Action::Fetch),
        );
        actions.extend(self.proposals.get(state.proposals).map(|&keeper| Action::Propose(keeper)));
        for (&(from, ref request), to) in
            state.requests.iter().flat_map(|sent| (0..KEEPERS).map(move |to| (sent, to)))
        {
            actions.extend([true, false].map(|is_heard| Action::Deliver {
                from,
                to,
                request: request.clone(),
                is_heard,
            }));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Fetch(keeper) => {
                let keeper = &mut next.keepers[keeper];
                keeper.log_end += 1;
                if !(self.fences && keeper.acceptor.is_fenced()) {
                    keeper.acknowledged = keeper.log_end;
                }
            }
            Action::Propose(me) => {
                let (keeper, all) = (&mut next.keepers[me], Vec::from_iter((0..KEEPERS).map(id)));
                let ballot = Ballot { round: keeper.acceptor.highest_round() + 1, peer: id(me) };
                keeper.acceptor.answer(&Seal::Prepare(ballot), keeper.log_end);
                keeper.proposer =
                    Some(Proposer::new(ballot, Segment::new(0, id(0), all.clone()), id(me), all));
                next.proposals += 1;
                next.send_request(me);
            }
            Action::Deliver { from, to, request, is_heard } => {
                let keeper = &mut next.keepers[to];
                let answer = keeper.acceptor.answer(&request, keeper.log_end).filter(|_| is_heard);
                match next.keepers[from]
                    .proposer
                    .as_mut()
                    .zip(answer)
                    .map(|(proposer, answer)| proposer.hear(id(to), answer))
                {
                    Some(Progress::NextPhase) => next.send_request(from),
                    Some(Progress::Decided(segment)) => {
                        next.outcomes.insert(segment);
                        next.keepers[from].proposer = None;
                    }
                    Some(Progress::Waiting | Progress::Outbid(_)) | None => {}
                }
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("there is one outcome", |_, state: &State| state.outcomes.len() <= 1),
            Property::always("it keeps all that is committed", |_, state: &State| {
                state
                    .outcomes
                    .iter()
                    .all(|next| next.start >= state.of_majority(|keeper| keeper.acknowledged))
            }),
            Property::always("a majority holds all that it keeps", |_, state: &State| {
                state.outcomes.iter().all(|next| next.start <= state.of_majority(|keeper| keeper.log_end))
            }),
            Property::sometimes("it keeps a record that was not committed", |_, state: &State| {
                state.outcomes.iter().any(|next| next.start > state.of_majority(|keeper| keeper.acknowledged))
            }),
            Property::sometimes("a proposer has to carry its rival's proposal", |_, state: &State| {
                let is_forced =
                    |seal: &Seal| matches!(seal, Seal::Accept(ballot, next) if ballot.peer != next.writer);
                state.requests.iter().any(|(_, seal)| is_forced(seal))
            }),
        ]
    }
}

#[test]
fn no_interleaving_breaks_the_vote() {
    let checker = Vote { proposals: &[1, 2, 1], fences: true }.checker().spawn_dfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}

#[test]
fn without_fencing_a_committed_record_is_cut_off() {
    let checker = Vote { proposals: &[1], fences: false }.checker().spawn_bfs().join();
    checker.assert_any_discovery("it keeps all that is committed");
}
