//! `after match skip past last row`: a whole match ends all partial ones of its key.

use dunlin_plan::pattern::{Pattern, Skip};
use dunlin_protocol::Timestamp;
use hashbrown::HashSet;

use super::{Outcome, Partial, PatternState};
use crate::operator::select::Selector;
use crate::rows::{Key, NEVER};

impl PatternState {
    #[inline(never)]
    pub(super) fn go_on_skipping(
        &mut self,
        (plan, skip): (&Pattern, &Skip),
        moved: impl IntoIterator<Item = (Partial, Outcome)>,
        ts: Timestamp,
        out: &mut Selector<'_>,
    ) {
        let env = out.env;
        let key_of = |partial: &Partial| env.scope(&[&partial.registers], ts).key(&skip.key);
        let (mut matched, mut ended) = (HashSet::<Key>::new(), Vec::new());
        for (partial, outcome) in moved {
            let key = key_of(&partial);
            if matched.contains(&key) && matches!(outcome, Outcome::Advanced(_)) {
                ended.push(partial);
            } else if self.go_on(plan, partial, outcome, ts, out) {
                matched.insert(key);
            }
        }
        if matched.is_empty() {
            return;
        }
        // One that has yet to get anywhere is the fresh start.
        let overlaps = |partial: &mut Partial| {
            env.meter.work(1);
            (partial.step > 0 || partial.started != NEVER) && matched.contains(&key_of(partial))
        };
        ended.extend(self.unkeyed.extract_if(.., overlaps));
        if let Some(filed) = &mut self.filed {
            let lists: Vec<_> = match skip.is_filed_by_key {
                true => matched.iter().map(|key| key.parts()[0].clone()).collect(),
                false => filed.keyed.keys().cloned().collect(),
            };
            for key in lists {
                let Some(list) = filed.keyed.get_mut(&key) else { continue };
                ended.extend(list.drain_filter(overlaps));
                if list.is_empty() {
                    filed.keyed.remove(&key);
                }
            }
        }
        // The first `every` was waiting for these to get through what it repeats.
        for partial in ended.iter().filter(|it| {
            plan.steps[usize::from(it.step)].repeats_from == Some(0) && it.matters(plan, env.now)
        }) {
            self.restart(plan, partial, 0, (env, out.waits()));
        }
    }
}
