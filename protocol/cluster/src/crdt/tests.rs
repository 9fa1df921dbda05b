use std::fmt::Debug;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use dunlin_protocol::{AppDefinition, PeerId, UnitId};

fn text(text: &str) -> Option<Arc<AppDefinition>> {
    Some(Arc::new(AppDefinition {
        text: text.into(),
        prelude: "".into(),
        streams: vec![],
        unspooled: vec![],
        units: vec![],
    }))
}

fn joined<K: Key, V: Merge>(a: &Table<K, V>, b: &Table<K, V>) -> Table<K, V> {
    let mut join = a.clone();
    b.entries().for_each(|(key, value)| _ = join.merge(&key, &value));
    join
}

/// Runs a repair of `ours` from `theirs`, and returns the bytes that it took.
fn repair<K: Key, V: Merge>(ours: &mut Table<K, V>, theirs: &Table<K, V>) -> usize {
    repair_a_page(ours, theirs, usize::MAX, 0)
}

fn repair_a_page<K, V>(ours: &mut Table<K, V>, theirs: &Table<K, V>, page_bytes: usize, seed: usize) -> usize
where
    K: Key + serde::Serialize,
    V: Merge + serde::Serialize,
{
    let (mut step, mut bytes) = (Some(ours.start_repair()), 0);
    for their_turn in [true, false, true, false] {
        let Some(message) = step else { break };
        bytes += postcard::to_stdvec(&message).unwrap().len();
        if let Sync::Delta(delta) = &message {
            delta.iter().for_each(|(key, value)| _ = ours.merge(key, value));
        }
        step = if their_turn { theirs } else { &*ours }.answer(&message, page_bytes, seed);
    }
    bytes
}

/// Three copies that change and partly hear of each other must obey the laws of a join.
fn check_laws<K, V>(change: impl Fn(&mut Table<K, V>, PeerId, &mut Rng))
where
    K: Key + Debug + serde::Serialize,
    V: Merge + Debug + PartialEq + serde::Serialize,
{
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut copies = [Table::default(), Table::default(), Table::default()];
        for _ in 0..30 {
            let (at, other) = (rng.usize(..3), rng.usize(..3));
            if rng.u8(..3) == 0 {
                let heard: Vec<(K, V)> = copies[other].entries().filter(|_| rng.bool()).collect();
                heard.iter().for_each(|(key, value)| _ = copies[at].merge(key, value));
            } else {
                change(&mut copies[at], PeerId(at as u64), &mut rng);
            }
        }
        let [a, b, c] = &copies;
        assert!(joined(a, a) == *a, "idempotent, seed {seed}");
        assert!(joined(a, b) == joined(b, a), "commutative, seed {seed}");
        assert!(joined(&joined(a, b), c) == joined(a, &joined(b, c)), "associative, seed {seed}");
        assert_eq!(
            a.digest() == b.digest(),
            a.entries().eq(b.entries()),
            "digests tell copies apart, seed {seed}"
        );
        let mut repaired = a.clone();
        repair(&mut repaired, b);
        assert!(repaired == joined(a, b), "a repair is a join, seed {seed}");
    }
}

#[test]
fn the_placement_table_obeys_the_laws() {
    check_laws(|table: &mut Placement, peer, rng| {
        let unit = UnitId(rng.u64(..5));
        assert!(table.merge(&unit, &Claim::after(table.get(&unit), peer)));
    });
}

#[test]
fn the_catalog_obeys_the_laws() {
    check_laws(|catalog: &mut Catalog, peer, rng| {
        let app: Arc<str> = rng.char('a'..='c').to_string().into();
        let definition = text(&rng.u32(..).to_string()).filter(|_| rng.u8(..4) > 0);
        let entry =
            catalog.entry(&app).unwrap_or_default().edited(peer, None, definition, Default::default());
        assert!(catalog.merge(&app, &entry));
        assert_eq!(catalog.entry(&app).as_deref(), Some(&entry));
    });
}

#[test]
fn the_loser_of_concurrent_edits_stays_visible_until_the_next_edit() {
    let base = AppEntry::default().edited(PeerId(1), None, text("base"), Default::default());
    let mut entry = base.edited(PeerId(1), None, text("left"), Default::default());
    entry.merge(&base.edited(PeerId(2), None, text("right"), Default::default()));
    assert_eq!(entry.winner().unwrap().definition, text("right"));
    assert_eq!(entry.losers().iter().map(|edit| edit.definition.clone()).collect::<Vec<_>>(), [text("left")]);

    entry.merge(&entry.edited(PeerId(3), None, None, Default::default()));
    assert_eq!((entry.winner().unwrap().definition.clone(), entry.losers().len()), (None, 0));
}

#[test]
fn an_edit_outranks_what_the_log_has_applied() {
    let applied = Version { counter: 7, peer: PeerId(9) };
    let entry = AppEntry::default().edited(PeerId(1), Some(applied), text("new"), Default::default());
    assert!(entry.winner().unwrap().version > applied);
}

#[test]
fn repair_costs_the_difference_and_not_the_table() {
    let mut ours = Placement::default();
    (0..100_000).for_each(|unit| _ = ours.merge(&UnitId(unit), &Claim::after(None, PeerId(u64::MAX))));
    let mut theirs = ours.clone();
    theirs.merge(&UnitId(77), &Claim { epoch: 2, owner: PeerId(3) });
    let bytes = repair(&mut ours, &theirs);
    assert!(ours == theirs);
    assert!(bytes < 2_000, "{bytes} bytes");
}

#[test]
fn forgetting_an_entry_restores_the_digest() {
    let mut table = Placement::default();
    table.merge(&UnitId(1), &Claim::after(None, PeerId(1)));
    table.forget(&UnitId(1));
    assert!(table == Placement::default());
}

#[test]
fn a_repair_goes_in_pages_and_ends_although_the_other_copy_lacks_much_too() {
    let table = |units: std::ops::Range<u64>| {
        let mut table = Placement::default();
        units.for_each(|unit| _ = table.merge(&UnitId(unit), &Claim::after(None, PeerId(1))));
        table
    };
    let (mut ours, theirs, mut rng) = (table(0..3_000), table(2_000..3_500), Rng::with_seed(1));
    let whole = joined(&ours, &theirs);
    let is_done = (0..2_000).any(|_| {
        let before = ours.size_bytes();
        repair_a_page(&mut ours, &theirs, 1_000, rng.usize(..));
        assert!(ours.size_bytes() - before <= 1_000);
        ours.digest() == whole.digest()
    });
    assert!(is_done && ours == whole);
}
