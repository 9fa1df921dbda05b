use std::sync::Arc;

use dunlin_cluster::log::{Body, Record};
use fastrand::Rng;

use super::*;
use crate::{Disk, FileDisk, MemoryDisk, unless_full};

const FILE_BYTES: u64 = 2_000;

fn record(offset: u64) -> Arc<Record> {
    let part = vec![offset as u8; offset as usize * 37 % 200];
    Arc::new(Record { offset, stamp: offset as i64, body: Body::StatePart(Arc::new(part.into())) })
}

fn records(offsets: std::ops::Range<u64>) -> Vec<Arc<Record>> {
    offsets.map(record).collect()
}

fn open(disk: &Arc<impl Disk + 'static>) -> Log {
    Log::open(disk.clone(), "log", FILE_BYTES).unwrap()
}

fn extend(log: &mut Log, count: u64) {
    records(log.end()..log.end() + count).into_iter().for_each(|record| _ = log.append(record).unwrap());
}

fn synced(disk: &Arc<MemoryDisk>, count: u64) -> Log {
    let mut log = open(disk);
    for _ in 0..count {
        extend(&mut log, 1);
        log.sync().unwrap();
    }
    log
}

/// So many records are appended while the sync is under way.
fn sync_beside(log: &mut Log, count: u64) {
    let job = log.begin_sync().unwrap();
    extend(log, count);
    job.into_iter().for_each(|job| job.run().and_then(|()| log.finish_sync()).unwrap());
}

fn all(log: &mut Log) -> Vec<Arc<Record>> {
    log.read(log.start()..u64::MAX, usize::MAX).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn room_that_was_reserved_ahead_is_no_damage() {
    let disk = Arc::new(MemoryDisk::default());
    let (mut log, mut has_reserved) = (Log::open(disk.clone(), "log", 60_000).unwrap(), false);
    let on_disk = || disk.list().unwrap().iter().map(|name| disk.size(name).unwrap().unwrap()).sum::<u64>();
    for _ in 0..700 {
        extend(&mut log, 1);
        sync_beside(&mut log, 0);
        has_reserved |= on_disk() > log.size_bytes();
    }
    assert!(has_reserved && on_disk() > log.size_bytes() && log.first_file_end().is_some());
    let mut reopened = open(&disk);
    assert_eq!((all(&mut reopened), reopened.gaps().count()), (records(0..700), 0));
    assert_eq!(on_disk(), log.size_bytes());
}

fn keeps_the_contract(disk: Arc<impl Disk + 'static>) {
    let mut log = open(&disk);
    extend(&mut log, 100);
    log.sync().unwrap();
    assert_eq!(open(&disk).read(37..40, usize::MAX).unwrap(), records(37..40));

    log.truncate(61).unwrap();
    extend(&mut log, 4);
    log.trim(30).unwrap();
    log.sync().unwrap();
    let mut log = open(&disk);
    assert!((1..=30).contains(&log.start()));
    assert_eq!(all(&mut log), records(log.start()..65));
    assert_eq!(log.read(0..65, usize::MAX).unwrap(), []);

    log.reset(500).unwrap();
    assert_eq!(disk.list().unwrap(), ["log-00000000000000000500"]);
    assert!(log.append(record(499)).is_err());
    assert_eq!((open(&disk).start(), open(&disk).end()), (500, 500));
}

#[test]
fn a_log_is_the_same_on_both_disks() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(Arc::new(FileDisk::new(folder.path().into())));
    keeps_the_contract(Arc::new(MemoryDisk::default()));
}

#[test]
fn a_crash_keeps_what_was_synced_and_cuts_a_torn_tail() {
    for seed in 0..300 {
        let (mut rng, disk) = (Rng::with_seed(seed), Arc::new(MemoryDisk::default()));
        let mut promised = 0;
        for _ in 0..6 {
            let mut log = open(&disk);
            assert!(log.end() >= promised, "seed {seed}");
            assert_eq!((all(&mut log), log.gaps().count()), (records(0..log.end()), 0), "seed {seed}");
            extend(&mut log, rng.u64(..20));
            log.sync().unwrap();
            promised = log.end();
            extend(&mut log, rng.u64(..6));
            disk.crash(&mut rng);
        }
    }
}

#[test]
fn records_that_came_during_a_sync_may_be_torn_and_those_before_them_are_not_cut() {
    for seed in 0..300 {
        let (mut rng, disk) = (Rng::with_seed(seed), Arc::new(MemoryDisk::default()));
        let mut log = open(&disk);
        for _ in 0..6 {
            extend(&mut log, rng.u64(..4));
            sync_beside(&mut log, rng.u64(..4));
        }
        disk.crash(&mut rng);
        let mut reopened = open(&disk);
        assert!(reopened.end() >= log.synced_end(), "seed {seed}");
        assert_eq!(
            (all(&mut reopened), reopened.gaps().count()),
            (records(0..reopened.end()), 0),
            "seed {seed}"
        );
    }

    let disk = Arc::new(MemoryDisk::default());
    let mut log = open(&disk);
    extend(&mut log, 2);
    sync_beside(&mut log, 2);
    disk.damage("log-00000000000000000000", 70);
    let reopened = open(&disk);
    assert_eq!((reopened.end(), reopened.gaps().next()), (4, Some(1..2)));
}

#[test]
fn a_sync_that_began_before_a_cut_does_not_count_for_the_records_after_it() {
    let mut log = open(&Arc::new(MemoryDisk::default()));
    extend(&mut log, 5);
    let job = log.begin_sync().unwrap().unwrap();
    log.truncate(2).unwrap();
    extend(&mut log, 3);
    job.run().and_then(|()| log.finish_sync()).unwrap();
    assert_eq!(log.synced_end(), 2);
}

#[test]
fn any_damaged_byte_is_found_and_mended_in_place() {
    let whole = Arc::new(MemoryDisk::default());
    synced(&whole, 30);
    for file in whole.list().unwrap() {
        for position in (0..whole.size(&file).unwrap().unwrap() as usize).step_by(7) {
            let disk = Arc::new(MemoryDisk::default());
            synced(&disk, 30);
            disk.damage(&file, position);
            let mut log = open(&disk);
            let readable = all(&mut log);
            assert_eq!(
                (log.end(), &readable),
                (30, &records(0..readable.len() as u64)),
                "{file} at {position}"
            );
            assert_eq!(log.gaps().next().map_or(30, |gap| gap.start), readable.len() as u64);

            log.repair(&records(readable.len() as u64..30)).unwrap();
            assert_eq!(all(&mut open(&disk)), records(0..30), "{file} at {position}");
        }
    }
}

#[test]
fn a_file_that_is_gone_is_a_gap_too() {
    let disk = Arc::new(MemoryDisk::default());
    synced(&disk, 60);
    disk.remove(&disk.list().unwrap()[1]).unwrap();
    let mut log = open(&disk);
    let readable = all(&mut log).len() as u64;
    log.repair(&records(readable..60)).unwrap();
    assert!(readable < 60 && all(&mut open(&disk)) == records(0..60));
}

#[test]
fn recovery_from_mangled_files_gives_only_records_that_were_written() {
    for seed in 0..1_000 {
        let (mut rng, disk) = (Rng::with_seed(seed), Arc::new(MemoryDisk::default()));
        synced(&disk, 40);
        for _ in 0..rng.u8(1..5) {
            let file = rng.choice(disk.list().unwrap()).unwrap();
            let bytes = disk.read_all(&file).unwrap().unwrap();
            let (at, from) = (rng.u64(8..=8.max(bytes.len() as u64)), rng.usize(..=bytes.len()));
            match rng.u8(..4) {
                0 => disk.truncate(&file, at),
                1 => disk.write(&file, at, &vec![0; rng.usize(..600)]),
                2 => disk.write(&file, at, &bytes[from..]),
                _ => disk.write(&file, at, &Vec::from_iter((0..rng.u8(..)).map(|_| rng.u8(..)))),
            }
            .unwrap();
        }
        let mut log = open(&disk);
        for offset in 0..log.end() {
            let found = log.read(offset..offset + 1, 1).unwrap();
            let is_in_gap = log.gaps().any(|gap| gap.contains(&offset));
            assert_eq!(found, if is_in_gap { Vec::new() } else { vec![record(offset)] }, "seed {seed}");
        }
        log.truncate(rng.u64(..=log.end())).unwrap();
        extend(&mut log, 3);
        log.sync().unwrap();
        assert_eq!(open(&disk).end(), log.end(), "seed {seed}");
    }
}

#[test]
fn a_full_disk_takes_nothing_and_the_log_goes_on_once_there_is_room() {
    let disk = Arc::new(MemoryDisk::default());
    let mut log = synced(&disk, 3);
    disk.leave_free(Some(30));
    assert_eq!(unless_full(log.append(record(3))).unwrap(), None);
    disk.leave_free(None);
    extend(&mut log, 2);
    assert_eq!(all(&mut open(&disk)), records(0..5));
}

#[test]
fn a_journal_passes_over_damage_and_compacts() {
    let disk = Arc::new(MemoryDisk::default());
    let reopen = || {
        let mut entries = Vec::new();
        (Journal::open(disk.clone(), "table", |entry: String| entries.push(entry)).unwrap(), entries)
    };
    let (mut journal, _) = reopen();
    ["one", "two", "three"].iter().for_each(|entry| journal.append(&entry.to_string()).unwrap());
    disk.damage("table", 8 + 28 + 25);
    assert_eq!(reopen().1, ["one", "three"]);

    journal.append(&"x".repeat(1 << 20)).unwrap();
    journal.compact(3, || "all".into()).unwrap();
    journal.append(&"more".into()).unwrap();
    assert_eq!(reopen().1, ["all", "more"]);
}

#[test]
fn a_newer_or_damaged_file_is_refused_by_name() {
    let disk = MemoryDisk::default();
    value::save(&disk, "ledger", &7_u8).unwrap();
    disk.damage("ledger", 32);
    assert!(value::load::<u8>(&disk, "ledger").unwrap_err().to_string().contains("'ledger' is damaged"));
    disk.write("ledger", 4, &[4, 0, !4, !0]).unwrap();
    assert!(value::load::<u8>(&disk, "ledger").unwrap_err().to_string().contains("'ledger' has format 4"));
}

#[test]
fn the_framing_keeps_its_bytes() {
    let disk = Arc::new(MemoryDisk::default());
    let mut log = open(&disk);
    log.append(Arc::new(Record { offset: 0, stamp: 5, body: Body::Tick })).unwrap();
    log.sync().unwrap();
    let golden = concat!(
        "444e4c4e0300fcff",
        "030000000000000000000000010000009831ae056f23beec000a00",
        "0000000001000000000000000000000000000000dd17e814"
    );
    assert_eq!(hex(&disk.read_all("log-00000000000000000000").unwrap().unwrap()), golden);
}
