//! Random faults, and proof that the checker would notice a broken promise.

use std::ops::RangeInclusive;

use dunlin_dispatcher::Safeguard;

use crate::sim::clients::Errand;
use crate::sim::{chaos, run};

fn all_hold(seeds: RangeInclusive<u64>) {
    let mut results = 0;
    for seed in seeds {
        results +=
            run(seed, None, None).verdict.unwrap_or_else(|error| panic!("seed {seed}: {error:#}")).results;
    }
    assert!(results > 50_000, "only {results} results were checked");
}

#[test]
fn seeds_1_to_100_keep_every_promise() {
    all_hold(1..=100);
}

#[test]
fn seeds_101_to_200_keep_every_promise() {
    all_hold(101..=200);
}

/// In this run a node that knows of an heir's checkpoint asks a keeper that does not.
#[test]
fn an_heir_does_not_start_empty_on_the_word_of_a_keeper_that_is_behind() {
    run(400_380, None, None).verdict.unwrap();
}

#[test]
fn a_seed_repeats_its_run() {
    for seed in 1..=8 {
        let (first, second) = (run(seed, Some(4), None), run(seed, Some(4), None));
        assert_eq!((first.timeline, first.verdict.unwrap()), (second.timeline, second.verdict.unwrap()));
    }
}

#[test]
fn garbled_frames_make_no_peer_panic() {
    for seed in 1..=60 {
        let mut world = chaos::world(seed, Some(3));
        world.open().unwrap();
        (world.network.garbled_percent, world.clients.is_audited) = (20, false);
        for app in ["a", "b", "main"] {
            let request = world.submission(app, false).unwrap();
            world.ask(1, request, Errand::Ignored);
            world.kill(world.writer().unwrap_or(0));
            // A peer may well stop with an error over what it was told.
            _ = world
                .wait(1_500)
                .and_then(|()| (0..3).try_for_each(|host| world.start(host)))
                .and_then(|()| world.wait(1_500));
        }
        assert!(world.now_ms > 1_000, "seed {seed} ended before it began");
    }
}

/// The writer is cut off, and comes back to one keeper at about the time of the vote. Random faults seldom hit that moment.
fn return_during_votes(seed: u64) -> anyhow::Result<()> {
    let mut world = chaos::world(seed, Some(3));
    world.open()?;
    for _ in 0..6 {
        let writer = world.writer().unwrap_or(0);
        let keeper = (writer + 1) % 3;
        world.partition(&[vec![writer]]);
        world.network.longest_delay_ms = 300;
        let apart_ms = world.rng.u64(900..2_000);
        world.wait(apart_ms)?;
        world.network.cuts.retain(|&link| link != (writer, keeper) && link != (keeper, writer));
        world.wait(1_500)?;
        world.network = Default::default();
        world.wait(1_500)?;
    }
    world.finale().map(drop)
}

#[test]
fn a_writer_that_returns_during_the_vote_loses_nothing() {
    (1..=5).for_each(|seed| return_during_votes(seed).unwrap());
}

fn is_caught(safeguard: Safeguard, complaints: &'static [&str]) {
    is_caught_in(|seed| run(seed, Some(3), None).verdict.map(drop), safeguard, complaints);
}

/// Some seed must end in one of these complaints. A mere stall would not show that the checker works.
fn is_caught_in(play: fn(u64) -> anyhow::Result<()>, safeguard: Safeguard, complaints: &'static [&str]) {
    let search = move || {
        safeguard.switch_off();
        let errors = (1..=400).filter_map(|seed| play(seed).err());
        errors
            .map(|error| format!("{error:#}"))
            .find(|error| complaints.iter().any(|words| error.contains(words)))
    };
    println!("{}", std::thread::spawn(search).join().unwrap().expect("no seed showed the fault"));
}

#[test]
fn without_deduplication_batches_are_caught_twice_in_the_log() {
    is_caught(Safeguard::Deduplication, &["is in the log twice"]);
}

#[test]
fn without_deduplication_results_are_caught_twice_in_the_log() {
    is_caught(Safeguard::Deduplication, &["the replay"]);
}

#[test]
fn without_deduplication_a_source_is_caught_repeating_itself() {
    is_caught(Safeguard::Deduplication, &["the source gave"]);
}

#[test]
fn without_fencing_a_commit_is_caught_being_lost() {
    is_caught_in(
        return_during_votes,
        Safeguard::Fencing,
        &["is not in the log", "the record before it", "the replay"],
    );
}

#[test]
fn without_fencing_a_peer_finds_an_invariant_broken() {
    is_caught(Safeguard::Fencing, &["an invariant of the feed is broken"]);
}

#[test]
fn without_syncing_a_commit_is_caught_being_lost() {
    is_caught(Safeguard::Syncing, &["is not in the log", "the record before it", "the replay"]);
}
