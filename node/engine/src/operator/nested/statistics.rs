//! Running estimates of how many events each variable has in a window, and how often pairs of them fit.

use dunlin_plan::nested::{Nested, members};

use super::Log;
use super::search::MAX_SLOTS;
use crate::eval::Env;
use crate::rows::Row;
use crate::state::Statistics;

/// An epoch has at least so many events, and lasts at least so much of a window.
const EPOCH_EVENTS: u32 = 32;
const EPOCHS_PER_WINDOW: i64 = 4;
/// So many events of one variable, at so many times its rate, make all earlier epochs count for nothing.
const SURGE_EVENTS: u32 = 8;
const SURGE_FACTOR: f64 = 8.0;
/// The weight of the latest epoch.
const RATE_WEIGHT: f64 = 0.25;
/// Counts of trials are halved at this many, so that old ones fade.
const MAX_TRIALS: f64 = 256.0;
/// No rate is taken for less, so that plans differ in cost even where some events have yet to be seen.
const LEAST_RATE: f64 = 0.01;

impl Statistics {
    pub(super) fn new(plan: &Nested) -> Self {
        let count = plan.variables.len();
        Self {
            rates: vec![1.0; count],
            selectivities: plan.conditions.iter().map(|condition| (condition.variables, 1.0)).collect(),
            after: plan.variables.iter().map(|variable| variable.after).collect(),
            counts: vec![0; count],
            trials: vec![[1.0; 2]; plan.conditions.len()],
            ..Self::default()
        }
    }

    /// Takes note of the log's last event. Returns whether that ends an epoch, and so changes the estimates.
    pub(super) fn observe(&mut self, plan: &Nested, log: &Log, env: &Env<'_>) -> bool {
        let number = log.end() - 1;
        let variables = log.get(number).variables;
        for variable in members(variables) {
            self.counts[variable] += 1;
            // Frequent events would only repeat what the first few have shown.
            if self.counts[variable] <= 8 {
                self.sample(plan, log, (variable, number), env);
            }
        }
        self.events += 1;
        let elapsed = env.now.saturating_sub(*self.epoch_start.get_or_insert(env.now));
        let is_long = elapsed >= plan.within / EPOCHS_PER_WINDOW && elapsed > 0;
        // A plan that is only a guess, or was made for quite other rates, must not last long enough to do harm.
        let share_of_window = elapsed.max(1) as f64 / (plan.within as f64 + 1.0);
        let surges = |(&count, rate): (&u32, &f64)| {
            count >= SURGE_EVENTS && f64::from(count) > SURGE_FACTOR * rate * share_of_window
        };
        let starts_afresh = self.events.is_multiple_of(EPOCH_EVENTS)
            && (self.epochs == 0 || elapsed > 0 && self.counts.iter().zip(&self.rates).any(surges));
        if starts_afresh {
            self.epochs = 0;
        } else if self.events < EPOCH_EVENTS || !is_long && self.events < 1 << 20 {
            return false;
        }
        let weight = RATE_WEIGHT.max(1.0 / (self.epochs + 1) as f64);
        for (rate, count) in self.rates.iter_mut().zip(&mut self.counts) {
            let measured = f64::from(std::mem::take(count)) / share_of_window;
            *rate = (*rate + weight * (measured - *rate)).max(LEAST_RATE);
        }
        self.selectivities.iter_mut().zip(&self.trials).for_each(|(of, [held, tried])| of.1 = held / tried);
        (self.epoch_start, self.epochs, self.events) = (Some(env.now), self.epochs + 1, 0);
        true
    }

    /// Tries each condition on the event, with events of the other variables that its number picks.
    fn sample(&mut self, plan: &Nested, log: &Log, (variable, number): (usize, u64), env: &Env<'_>) {
        let mut rows: [&Row; MAX_SLOTS] = [&[]; MAX_SLOTS];
        for (condition, trials) in plan.conditions.iter().zip(&mut self.trials) {
            let mut pick = |other: usize| {
                let numbers = &log.by_variable[other];
                let picked = if other == variable {
                    Some(&number)
                } else {
                    numbers.get(number as usize % numbers.len().max(1))
                };
                picked.map(|&picked| rows[other] = &log.get(picked).row).is_some()
            };
            if condition.is_plain()
                && condition.variables >> variable & 1 != 0
                && members(condition.variables).all(&mut pick)
            {
                let scale = if trials[1] >= MAX_TRIALS { 0.5 } else { 1.0 };
                let held = f64::from(env.scope(&rows, 0).holds(&condition.test));
                *trials = [(trials[0] * scale).max(0.5) + held, trials[1] * scale + 1.0];
            }
        }
    }

    /// Once the estimates rest on a whole window, they move too slowly for every epoch to matter.
    pub(super) fn is_worth_a_look(&self) -> bool {
        self.epochs < EPOCHS_PER_WINDOW as u64 || self.epochs.is_multiple_of(EPOCHS_PER_WINDOW as u64)
    }

    /// How many combinations of these variables a window is expected to hold.
    pub fn combinations(&self, variables: u32) -> f64 {
        // A variable that must follow k others is the latest of them in one case out of k + 1.
        let share_in_order = |of: usize| {
            1.0 / f64::from(1 + self.after.get(of).map_or(0, |after| (after & variables).count_ones()))
        };
        let fitting =
            self.selectivities.iter().filter(|(needs, _)| needs & !variables == 0).map(|(_, share)| share);
        members(variables).map(|of| self.rates[of] * share_in_order(of)).product::<f64>()
            * fitting.product::<f64>()
    }

    pub(super) fn has_drifted_from(&self, earlier: &Self) -> bool {
        let figures = |of: &Self| {
            of.rates.iter().copied().chain(of.selectivities.iter().map(|of| of.1)).collect::<Vec<_>>()
        };
        figures(self).into_iter().zip(figures(earlier)).any(|(now, then)| now.max(then) > 1.5 * now.min(then))
    }

    #[cfg(test)]
    pub(super) fn of(rates: Vec<f64>, selectivities: Vec<(u32, f64)>) -> Self {
        Self { rates, selectivities, ..Self::default() }
    }
}
