//! The events that all shapes read: payments and authorisations, one a millisecond, as JSON Lines.

use fastrand::Rng;
use serde_json::json;

use super::MANY;
use crate::workload::families::{SHOPS, capitalized, country, plain_words, word};

const CARDS: usize = 5_000;
const FIRST_TS: usize = 1_700_000_000_000;
const NOTE_WORDS: usize = 8;
/// The share of events that the copies of a selective condition meet together.
const SELECTED: f64 = 0.05;

pub(super) fn lines(seed: u64, count: usize) -> Vec<u8> {
    let (mut rng, plain, mut lines) = (Rng::with_seed(seed), plain_words(), String::new());
    for ts in FIRST_TS..FIRST_TS + count {
        let mut draw_word = |watched_share: f64| match rng.f64() < watched_share {
            true => word(rng.usize(..MANY)),
            false => plain[rng.usize(..plain.len())].clone(),
        };
        let note = [(); NOTE_WORDS].map(|()| capitalized(&draw_word(SELECTED / NOTE_WORDS as f64))).join(" ");
        let path = format!("/{}/{}/{}.html", draw_word(SELECTED), draw_word(0.0), draw_word(SELECTED));
        let event = json!({
            "card": format!("c{}", rng.usize(..CARDS)),
            "shop": format!("s{}", rng.usize(..SHOPS)),
            "country": country(rng.usize(..40)),
            "amount": f64::from(rng.u32(100..=50_000)) / 100.0,
            "code": rng.usize(..SHOPS),
            "note": note,
            "path": path,
            "ok": rng.u8(..10) > 0,
            "at": ts,
        });
        let stream = if rng.u8(..5) == 0 { "Auth" } else { "Tx" };
        lines += &format!("{{\"stream\":\"{stream}\",\"ts\":{ts},\"event\":{event}}}\n");
    }
    lines.into_bytes()
}
