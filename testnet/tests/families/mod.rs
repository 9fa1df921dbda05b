//! The families of rules on real peers.

use std::path::Path;

use dunlin::client::{Client, Operate, Producer, Reading, Subscription};
use dunlin::local::Transcript;
use dunlin_query::App;
use dunlin_testnet::real::Cluster;
use dunlin_testnet::scenario::Who;
use dunlin_testnet::workload::{Kind, Workload, dense_payments};

use super::{PROGRAM, testnet};

const RULES: usize = 24;
/// A stage spans 37 s, so windows fill and rows leave them in each.
const STAGE_EVENTS: usize = 1_500;
const EVENTS: usize = 4 * STAGE_EVENTS;

/// Reads all streams of results at once, since each reading first waits to learn that the queries have caught up.
fn transcripts(apps: &[App], client: &Client) -> Vec<Transcript> {
    let read = |app: &App, stream: &str| {
        let mut subscription =
            Subscription::open(client.clone(), Reading::whole(Some(app.name()), stream)).unwrap();
        std::iter::from_fn(|| subscription.next_lines().unwrap()).flatten().collect::<Vec<u8>>()
    };
    std::thread::scope(|scope| {
        let mut readings = Vec::new();
        for (position, app) in apps.iter().enumerate() {
            for schema in app.streams().iter().filter(|schema| schema.stream.app.is_some()) {
                readings.push((position, scope.spawn(move || read(app, &schema.stream.name))));
            }
        }
        let mut transcripts = vec![Transcript::default(); apps.len()];
        for (position, reading) in readings {
            transcripts[position].add_logged(apps[position].name(), &reading.join().unwrap()).unwrap();
        }
        transcripts
    })
}

#[test]
fn all_families_give_the_results_of_one_process_through_a_move_and_a_kill() {
    let mut cluster = Cluster::start(Path::new(PROGRAM), 3, &[]).unwrap();
    let client = cluster.client().unwrap();
    let submit = |kind| {
        let text = Workload { kind, queries: RULES, seed: 1 }.app();
        let app = dunlin_query::compile(&text, &Default::default()).unwrap();
        client.submit(app.name(), &text).unwrap();
        app
    };
    let apps: Vec<_> = Kind::families().map(submit).collect();
    assert_eq!(apps.len(), 15);
    cluster.wait_until("every query runs", Cluster::is_running).unwrap();

    let (mut producer, mut source) = (Producer::new(client.clone(), false).unwrap(), dense_payments(1));
    let mut send_stage = || {
        for _ in 0..STAGE_EVENTS / 100 {
            producer.send(&source.take(100)).unwrap();
        }
    };
    send_stage();

    // Every family has a query that moves with its state, and then loses its new owner.
    let victim = cluster.resolve(&[Who::Keeper]).unwrap()[0];
    let name = cluster.nodes[victim].process.name.clone();
    for app in &apps {
        let queries: Vec<_> =
            client.queries().unwrap().into_iter().filter(|it| *it.app == *app.name()).collect();
        let query = queries.iter().rfind(|query| query.owner.as_ref() != Some(&name)).unwrap_or_else(|| {
            // The family is all on that node, so it has to leave first.
            let other = &cluster.nodes[(victim + 1) % 3].process.name;
            client.move_query(app.name(), &queries[0].name, other).unwrap();
            &queries[0]
        });
        client.move_query(app.name(), &query.name, &name).unwrap();
    }
    send_stage();

    cluster.kill(victim);
    send_stage();
    cluster.wait_until("every query runs again", Cluster::is_running).unwrap();
    send_stage();

    let (survivors, folder) = (cluster.client().unwrap(), tempfile::tempdir().unwrap());
    let mut lines = Vec::new();
    dunlin::format::write_events(&mut lines, &dense_payments(1).take(EVENTS), |_| true);
    let [app_file, events_file] = ["app.siddhi", "events.jsonl"].map(|name| folder.path().join(name));
    std::fs::write(&events_file, lines).unwrap();
    for (app, found) in apps.iter().zip(transcripts(&apps, &survivors)) {
        // What `dunlin run` prints does not name the queries, so its engine is run here, and tied to it below.
        let expected = Transcript::of_run(app, dense_payments(1).batches(EVENTS, 777)).unwrap();
        found.must_equal(&expected).unwrap_or_else(|why| panic!("{}: {why}", app.name()));

        std::fs::write(&app_file, app.definition().text).unwrap();
        let run = ["dunlin", "run", app_file.to_str().unwrap(), "--input", events_file.to_str().unwrap()];
        let printed = |flags: &[&str]| {
            let output = testnet(&[&run, flags].concat(), "");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            output.stdout.iter().filter(|&&byte| byte == b'\n').count() as u64
        };
        assert_eq!(printed(&["--all"]), found.results(), "{}", app.name());
        assert!(printed(&[]) >= 10, "{} has too few results to tell", app.name());
    }
}

#[test]
fn whole_runs_are_timed_against_equality() {
    let arguments = "bench derived --whole-runs --queries 200 --events 5000 --repeats 1";
    let output = testnet(&arguments.split(' ').collect::<Vec<_>>(), "");
    let table = String::from_utf8_lossy(&output.stdout);
    let row: Vec<_> = table.lines().last().unwrap_or_default().split_whitespace().collect();
    assert!(output.status.success() && row.contains(&"equality"), "{table}");
    assert_eq!(row[..3], ["derived", "200", "5,000"]);
    assert!((10..100).contains(&row[3].parse().unwrap()), "{table}");
}
