//! What a release stored opens, whole, in every later one.
//!
//! `testnet/released` holds the data directories of a cluster that lost power: with a log, checkpoints of every
//! kind of query, a spool and a pending app, and since format 3 a shared table, a history and a waiting heir.
//! They are never changed. A new format adds a folder, which this test writes when it finds it missing.

use std::path::{Path, PathBuf};

use dunlin::peer::request::Edited;
use dunlin_dispatcher::Disk;
use dunlin_dispatcher::store::FORMAT_VERSION;

use super::*;

const BATCHES: usize = 12;
const BATCH_EVENTS: usize = 10;

fn folder(format: u16) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("released/format-{format}"))
}

fn send_batches(world: &mut World, host: usize, count: usize) {
    for _ in 0..count {
        let events = std::iter::repeat_with(|| world.clients.traffic.events(BATCH_EVENTS, &mut world.rng));
        let events = events.filter(|events| events.len() >= BATCH_EVENTS).take(1).last().unwrap();
        let events = events.filter(|event| event < BATCH_EVENTS);
        world.request(host, Request::Send { events, producer: None, may_spool: true }).unwrap();
    }
}

fn store(folder: &Path) {
    let mut world = cluster_of(3, |config| config.checkpoint_interval_ms = 4_000);
    world.clients.traffic = Traffic::on_several_feeds();
    world.submit_text(0, "all", &world.clients.traffic.app_of_every_kind()).unwrap();
    send_batches(&mut world, 0, BATCHES - 2);
    world.submit_text(0, "table", &tables::READER.replace("In", "Early")).unwrap();
    world.load(0, 7).unwrap();
    world.edit(0, "heir", &edits::counter(1).replace("In", "Early"), false);
    world.send_to(0, "Early", 0..2).unwrap();
    world.steps(&["wait 4s"]);
    world.edit(0, "heir", &edits::counter(10).replace("In", "Early"), false);
    world.request(0, Request::Pause { app: "heir".into(), query: None, paused: true }).unwrap();
    world.steps(&["partition n3"]);
    send_batches(&mut world, 2, 2);
    world.submit_text(2, "pending", COUNT).unwrap();
    world.steps(&["kill all"]);
    for (number, host) in world.hosts.iter().enumerate() {
        let folder = folder.join(host::name(number));
        std::fs::create_dir_all(&folder).unwrap();
        for file in host.disk.list().unwrap() {
            std::fs::write(folder.join(&file), host.disk.read_all(&file).unwrap().unwrap()).unwrap();
        }
    }
}

/// Hosts that are off, with these files on their disks.
fn world_of(folder: &Path, hosts: usize) -> World {
    let config = PeerConfig::new(host::address(0));
    let mut world = World::new(fastrand::Rng::with_seed(2), hosts, config, Traffic::on_several_feeds());
    for (number, host) in world.hosts.iter().enumerate() {
        for file in folder.join(host::name(number)).read_dir().unwrap().map(Result::unwrap) {
            host.disk
                .replace(file.file_name().to_str().unwrap(), &std::fs::read(file.path()).unwrap())
                .unwrap();
        }
    }
    world.steps(&["wait 15s"]);
    world
}

fn opened(format: u16) -> World {
    let mut world = world_of(&folder(format), 3);
    world.steps(&["restart all"]);
    world.until(|world| world.disagreement().is_none());
    world
}

#[test]
fn the_data_of_every_release_opens_and_its_queries_go_on() {
    if !folder(FORMAT_VERSION).exists() {
        store(&folder(FORMAT_VERSION));
        panic!("stored the new format; commit it");
    }
    for format in 1..=FORMAT_VERSION {
        let mut world = opened(format);
        send_batches(&mut world, 1, BATCHES);
        world.send(1, 1).unwrap();
        assert_eq!(world.results("pending"), [1]);
        if format >= 3 {
            world.request(0, Request::Pause { app: "heir".into(), query: None, paused: false }).unwrap();
            world.send_to(0, "Early", 0..1).unwrap();
            assert_eq!((world.results("heir"), world.results("table")), (vec![1, 2, 30], vec![7; 3]));
            assert_eq!(world.peers().next().unwrap().tables().2[0].history().listed("heir").count(), 2);
        }
        world.steps(&["wait 1s"]);
        let further = if format >= 3 { 3 } else { 0 };
        assert_eq!(
            world.checker.verdict().unwrap().events as usize,
            2 * BATCHES * BATCH_EVENTS + 1 + further
        );
    }
}

#[test]
fn an_app_that_a_release_stored_is_submitted_again_and_restarts_nothing() {
    let mut world = opened(1);
    let apps = world.apps(0);
    let stored = apps.iter().find(|app| *app.name == *"all").unwrap().source.submitted.as_ref().unwrap();
    let split = dunlin_query::compile(&stored.text, &Default::default()).unwrap().definition();
    assert!(split.units.len() > stored.units.len(), "no unit of the app is split now");

    let mut edit = |host, text: &str| match world.submit_text(host, "all", text) {
        Ok(Reply::Edited(Edited::Applied { started, stopped, .. })) => (started.join(" "), stopped.len()),
        other => panic!("{other:?}"),
    };
    assert_eq!([0, 1].map(|host| edit(host, &stored.text)), [(String::new(), 0), (String::new(), 0)]);
    let longer = format!("-- more\n{} @info(name='new') from Left insert into New;", stored.text);
    assert_eq!(edit(2, &longer), ("new".into(), 0));

    // A whole unit that is edited restarts as it always has, and is split from then on.
    let longer = format!("{longer} @info(name='one') from Mid18 insert into One;");
    let (started, stopped) = edit(0, &longer);
    assert!(started.starts_with("q18 query") && started.ends_with(" one") && stopped == 2, "{started}");
    assert_eq!(
        edit(1, &format!("{longer} @info(name='two') from Mid18 insert into Two;")),
        ("two".into(), 0)
    );
    send_batches(&mut world, 1, BATCHES);
    world.results("pending");
    world.checker.verdict().unwrap();
}

/// The first release ran these apps on `In`, saved `pairs` and `spreads` after the numbers 0 to 19, started `young`, gave
/// the results up to 39, and was killed. Its deviations stayed wrong after an outlier, and its join kept every past batch.
///
/// ```sql
/// -- pairs
/// from In[n % 2 == 0]#window.lengthBatch(2) as a join In[n % 2 == 1]#window.length(1) as b
/// select a.n * 1000 + b.n as pair insert into Out;
/// -- spreads and young
/// from In#window.length(3) select n, stdDev(ifThenElse(n % 20 == 1, 1e12, n * 0.1)) as spread insert into Out;
/// ```
#[test]
fn results_that_have_been_corrected_since_neither_fail_a_unit_nor_hold_back_later_ones() {
    const KILLED_AT: i64 = 1_798_521_897_000;
    // Before, while and after the units go on from the log, which must not matter.
    for second_crash_ms in [None, Some(1_000), Some(2_500), Some(3_500), Some(8_000)] {
        let mut world = world_of(&folder(1).with_file_name("corrected-since-format-1"), 1);
        world.hosts[0].clock_error_ms = KILLED_AT - world.hosts[0].now(world.now_ms).wall;
        // A replay gives fewer pairs than the log has.
        world.clients.is_audited = false;
        world.steps(&["restart all"]);
        world.until(|world| world.peers().all(|peer| peer.is_ready()));
        world.send_to(0, "In", 40..42).unwrap();
        if let Some(ms) = second_crash_ms {
            world.wait(ms).unwrap();
            world.steps(&["kill all", "restart all", "await running"]);
        }
        world.send_to(0, "In", 42..44).unwrap();

        assert_eq!(world.results("spreads"), Vec::from_iter(0..44));
        assert_eq!(world.results("young"), Vec::from_iter(20..44));
        let pairs = world.results("pairs");
        let (earlier, later) = pairs.split_at(pairs.iter().position(|pair| pair % 1000 > 40).unwrap());
        assert_eq!((earlier.len(), later), (220, &[36_041, 38_041, 40_041, 42_041, 40_043, 42_043][..]));
        assert!(world.queries(0).iter().all(|query| query.state == "running"));
    }
}
