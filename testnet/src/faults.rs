//! The faults of the step `random`: those that any cluster may meet, one at a time, each mended before the next.

use std::time::Duration;

use fastrand::Rng;

use crate::scenario::{Step, Who};

/// Steps that wait for `duration` in all.
pub fn draw(duration: Duration, nodes: usize, rng: &mut Rng) -> anyhow::Result<Vec<Step>> {
    let (mut texts, mut left_ms) = (Vec::new(), duration.as_millis() as u64);
    while left_ms > 0 {
        let (at, distance) = (rng.usize(..nodes), rng.usize(..(nodes - 1).max(1)) + 1);
        let (peer, other) = (Who::Node(at), Who::Node((at + distance) % nodes));
        let (fault, mending) = match rng.u8(..if nodes > 1 { 7 } else { 2 }) {
            0 => (format!("kill {peer}"), "restart all"),
            1 => (format!("freeze {peer}"), "thaw all"),
            2 => (format!("stop {peer}"), "restart all"),
            3 => (format!("cut {peer} > {other}"), "heal"),
            4 => (format!("links {}ms {}%", rng.u32(10..200), rng.u8(..10)), "heal"),
            _ => (format!("partition {peer}"), "heal"),
        };
        let fault_ms = rng.u64(500..5_000).min(left_ms);
        let calm_ms = rng.u64(200..2_000).min(left_ms - fault_ms);
        left_ms -= fault_ms + calm_ms;
        texts.extend([fault, format!("wait {fault_ms}ms"), mending.into()]);
        texts.extend((calm_ms > 0).then(|| format!("wait {calm_ms}ms")));
    }
    texts.into_iter().map(Step::try_from).collect()
}
