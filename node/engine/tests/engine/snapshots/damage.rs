//! A snapshot whose checksum is right and whose contents are wrong harms no more than its own unit.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_engine::{Config, Engine, Limits};
use dunlin_protocol::UnitId;
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64;

use super::replay::Replay;
use super::{Case, Cut, cases, snapshots_of};

/// `DUNLIN_DAMAGE_TRIALS` asks for another number.
const TRIALS_PER_CUT: usize = 100;
/// The lines of input that a unit is given once it has been restored.
const LINES_AFTER: usize = 12;

fn damaged(snapshot: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = snapshot[..snapshot.len() - 8].to_vec();
    let at = rng.usize(1..bytes.len());
    match rng.u8(..12) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..4)))),
        // The longest varint, as a count, a place or a time.
        2 => drop(bytes.splice(at..=at, [0xff; 9].into_iter().chain([1]))),
        3..6 => bytes[at] = rng.u8(..4),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Returns whether the damaged snapshot was taken.
fn trial(case: &Case, cut: &Cut, snapshots: &[Vec<u8>], seed: u64) -> bool {
    let (mut replay, mut rng) = (Replay::new(&case.app, None), Rng::with_seed(seed));
    // A damaged time can make a timer fire for as long as the limits allow.
    let limits = Limits { work_per_event: 20_000, results_per_event: 500, ..Limits::default() };
    replay.engine = Engine::new(Config { ordered: true, limits });
    let unit = rng.usize(..snapshots.len());
    let (id, plan) = (UnitId(unit as u64), replay.plans[unit].clone());
    let is_taken = replay.engine.restore(id, plan, &damaged(&snapshots[unit], &mut rng)).is_ok();
    assert_eq!(replay.engine.contains(id), is_taken);
    if is_taken {
        let rest = &case.input[cut.after..];
        replay.feed(&rest[..rest.len().min(LINES_AFTER)]);
        // The damage may have told a part that it was stopped.
        let is_gone = !replay.failures.is_empty() || !replay.engine.take_ended().0.is_empty();
        assert_eq!(replay.engine.snapshot(id).is_none(), is_gone);
    }
    is_taken
}

fn check(snapshots: impl Fn(&Case, &Cut) -> Vec<Vec<u8>>) {
    let (mut seeds, mut outcomes, mut faults) = (0.., [0; 2], Vec::new());
    let trials = std::env::var("DUNLIN_DAMAGE_TRIALS").map_or(TRIALS_PER_CUT, |it| it.parse().unwrap());
    for case in cases() {
        for cut in case.cuts.iter().filter(|cut| cut.after > 0) {
            let snapshots = snapshots(&case, cut);
            for seed in seeds.by_ref().take(trials) {
                match catch_unwind(AssertUnwindSafe(|| trial(&case, cut, &snapshots, seed))) {
                    Ok(is_taken) => outcomes[usize::from(is_taken)] += 1,
                    Err(_) => faults.push(format!("{} after {}, seed {seed}", case.id, cut.after)),
                }
            }
        }
    }
    assert!(faults.is_empty(), "a panic left the engine:\n{}", faults.join("\n"));
    assert!(outcomes.iter().all(|&count| count > 100), "refused and taken: {outcomes:?}");
}

#[test]
fn damage_to_format_1_gives_an_error_or_a_failed_unit() {
    check(|_, cut| cut.snapshots.clone());
}

#[test]
fn damage_to_the_present_format_gives_an_error_or_a_failed_unit() {
    check(|case, cut| snapshots_of(&case.replay_to(cut).engine));
}
