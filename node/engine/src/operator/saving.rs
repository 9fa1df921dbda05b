//! The state of a query's operators, to and from its logical form.

use dunlin_plan::{Operator, Query, Source};
use dunlin_protocol::Timestamp;

use super::nested::NestedState;
use super::pattern::PatternState;
use super::rate::RateState;
use super::select::Groups;
use super::window::WindowState;
use super::{Planned, QueryState, SourceState};
use crate::eval::Env;
use crate::state::{State, StateMismatch};

impl QueryState {
    /// The operators that the query with this place may have, in the order in which they are saved and loaded.
    pub fn operators(query: u32) -> [Operator; 4] {
        let [first, second] = [0, 1].map(|side| Operator::Source { query, side });
        [first, second, Operator::Totals(query), Operator::Rate(query)]
    }

    pub fn save(&self, query: &Query, now: Timestamp) -> [Option<State>; 4] {
        let window = |window: &WindowState| window.save().map(State::Window);
        let [first, second] = match (&self.source, &query.source) {
            (SourceState::Window(state), _) => [window(state), None],
            (SourceState::Join(state), _) => state.0.each_ref().map(window),
            (SourceState::Pattern(state), Source::Pattern(plan)) => {
                [Some(State::Matches(state.save(plan, now))), None]
            }
            (SourceState::Pattern(_), _) => [None, None],
            (SourceState::Nested(state), _) => [Some(state.save()), None],
        };
        let totals = Some(self.groups.save()).filter(|totals| !totals.is_empty()).map(State::Totals);
        [first, second, totals, self.rate.as_ref().map(|rate| State::Rate(Box::new(rate.save())))]
    }

    /// Puts `saved` in place of the operator at this place among [`QueryState::operators`], which is as good as new.
    pub fn load(
        &mut self,
        (query, physical): Planned<'_>,
        place: usize,
        saved: &State,
        env: &Env<'_>,
    ) -> Result<(), StateMismatch> {
        match (saved, &mut self.source, &query.source) {
            (State::Window(saved), SourceState::Window(own), Source::Windowed(plan)) => {
                own.load(plan, saved)?
            }
            (_, SourceState::Join(own), _) if matches!(own.0.get(place), Some(WindowState::Buffered)) => {}
            (State::Window(saved), SourceState::Join(own), Source::Join(sides)) if place < 2 => {
                own.0[place].load(&sides[place].windowed, saved)?;
            }
            (State::Matches(saved), SourceState::Pattern(own), Source::Pattern(plan)) => {
                *own = PatternState::load(plan, saved, env)?;
            }
            (State::Events(_) | State::EventsAndEnds(..), SourceState::Nested(own), Source::Nested(plan)) => {
                **own = NestedState::load(plan, &physical.gates, saved)?;
            }
            (State::Totals(saved), ..) => self.groups = Groups::load(&query.select, saved)?,
            (State::Rate(saved), ..) if self.rate.is_some() => {
                self.rate = Some(Box::new(RateState::load(saved)))
            }
            _ => return Err(StateMismatch),
        }
        Ok(())
    }
}
