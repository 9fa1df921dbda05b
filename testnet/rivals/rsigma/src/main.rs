//! Times rsigma on the `signatures` workload: on one thread, with the events parsed beforehand.
//!
//! It has two optional indexes, so every combination is timed and the fastest counts. The last line of output
//! is its events a second, the number of events that were checked, and their hits.

use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rsigma_eval::Engine;
use rsigma_eval::event::JsonEvent;
use serde_json::Value;

/// Dunlin's results are known after each batch of this size, so the check stops at a multiple.
const BATCH: usize = 1_024;
const MAX_EVENTS: usize = 20 * BATCH;
const LAPS: usize = 3;
const LAP: Duration = Duration::from_secs(1);

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name the folder of a workload")?);
    let rules = rsigma_parser::parse_sigma_yaml(&std::fs::read_to_string(folder.join("rules.yml"))?)?;
    let parse = |line| serde_json::from_str::<Value>(line).map(|mut envelope| envelope["event"].take());
    let lines = std::fs::read_to_string(folder.join("events.jsonl"))?;
    let events = lines.lines().take(MAX_EVENTS).map(parse).collect::<Result<Vec<_>, _>>()?;

    let (mut fastest, mut agreed) = (0f64, None);
    for (name, bloom, automaton) in [
        ("as it comes", false, false),
        ("with its Bloom filter", true, false),
        ("with its automaton over all rules", false, true),
        ("with both", true, true),
    ] {
        let mut engine = Engine::new();
        engine.set_bloom_prefilter(bloom);
        engine.set_cross_rule_ac(automaton);
        engine.add_collection(&rules)?;
        let evaluate = |event: &Value| engine.evaluate(&JsonEvent::borrow(event)).len();
        // This pass is also the warm-up.
        let hits: usize = events.iter().map(evaluate).sum();
        if *agreed.get_or_insert(hits) != hits {
            return Err(format!("{name}, it has {hits} hits, and otherwise {agreed:?}").into());
        }
        let mut endless = events.iter().cycle();
        let mut rates = [(); LAPS].map(|()| {
            let began = Instant::now();
            let lap = endless.by_ref().take_while(|_| began.elapsed() < LAP);
            lap.fold(0, |sent, event| black_box((sent + 1, evaluate(event))).0) as f64
                / began.elapsed().as_secs_f64()
        });
        rates.sort_by(f64::total_cmp);
        println!("note: {:.0} events/s {name}", rates[LAPS / 2]);
        fastest = fastest.max(rates[LAPS / 2]);
    }
    println!("{fastest} {} {}", events.len(), agreed.unwrap_or(0));
    Ok(())
}
