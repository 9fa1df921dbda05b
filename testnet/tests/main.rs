//! Clusters of real processes, in one test binary because linking is slow.

mod families;
mod rehearsals;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use dunlin::client::{Operate, Producer};
use dunlin::local::Transcript;
use dunlin::peer::status::ClusterStatus;
use dunlin::supervise::wait_until;
use dunlin_testnet::real::Cluster;
use dunlin_testnet::workload::{Kind, Workload};

const PROGRAM: &str = env!("CARGO_BIN_EXE_dunlin-testnet");

fn testnet(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[track_caller]
fn timeline_of_pass(output: &Output) -> String {
    let (timeline, errors) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && timeline.contains("\nPASS: "), "{timeline}{errors}");
    timeline.into()
}

fn passes(scenario: &str) -> String {
    timeline_of_pass(&testnet(&["run", &format!("scenarios/{scenario}.toml")], ""))
}

#[test]
fn two_nodes_join_under_traffic_and_take_fair_shares() {
    passes("join");
}

#[test]
fn the_writer_is_killed() {
    passes("kill-writer");
}

#[test]
fn each_peer_is_killed_in_turn() {
    passes("kill-each");
}

#[test]
fn a_frozen_writer_returns() {
    passes("frozen-writer");
}

#[test]
fn all_peers_are_killed_at_once() {
    passes("kill-all");
}

#[test]
fn both_sides_of_a_partition_go_on() {
    let timeline = passes("partition");
    for fact in ["left is applied", "right is pending", "n4 gives tentative results"] {
        assert!(timeline.contains(fact), "{timeline}");
    }
    assert!(!timeline.contains(" 0 events as spooled"), "{timeline}");
}

#[test]
fn all_peers_restart_one_by_one() {
    passes("rolling-restart");
}

/// The older release is this one with some variables set, behind a script that notes each start.
fn timeline_of_upgrade(variables: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (older, starts) = (folder.path().join("dunlin"), folder.path().join("starts"));
    let note = format!("echo \"$1\" >> '{}'", starts.display());
    std::fs::write(&older, format!("#!/bin/sh\n{note}\n{variables} exec '{PROGRAM}' dunlin \"$@\"\n"))
        .unwrap();
    std::fs::set_permissions(&older, std::fs::Permissions::from_mode(0o755)).unwrap();
    let timeline =
        timeline_of_pass(&testnet(&["upgrade", "--pause=1s", "--from", older.to_str().unwrap()], ""));
    assert_eq!(std::fs::read_to_string(starts).unwrap(), "--version\nnode\nnode\nnode\n");
    timeline
}

#[test]
fn an_upgrade_replaces_the_program_of_each_peer_under_traffic() {
    let timeline = timeline_of_upgrade("");
    assert_eq!(timeline.matches("runs this release").count(), 3, "{timeline}");
}

#[test]
fn an_upgrade_ends_with_exact_results_even_if_the_releases_refuse_each_other() {
    let key = dunlin::net::ClusterKey::generate().unwrap();
    let timeline = timeline_of_upgrade(&format!("DUNLIN_KEY={}", key.reveal()));
    assert!(timeline.contains("n1 warns: ") && !timeline.contains(" 0 events as spooled"), "{timeline}");
}

#[test]
fn an_upgrade_starts_only_from_a_dunlin_program() {
    for (older, cause) in [("no/such/file", "cannot use no/such/file"), (PROGRAM, "not a `dunlin` program")] {
        let output = testnet(&["upgrade", "--from", older], "");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_lost_disk_is_made_up_for() {
    passes("lost-disk");
}

#[test]
fn apps_change_and_queries_move_under_faults() {
    passes("operations");
}

#[test]
fn the_prompt_takes_steps_and_survives_wrong_ones() {
    let output = testnet(&["up", "--nodes", "3"], "kil n1\nkill n9\nkill n2\nawait running\nstatus\nquit\n");
    assert!(timeline_of_pass(&output).lines().any(|line| line.starts_with("n2") && line.contains("down")));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains("did you mean kill?") && errors.contains("there is no n9"), "{errors}");
}

#[test]
fn an_overloaded_node_sheds_queries_by_itself_and_no_result_changes() {
    let workload = Workload { kind: Kind::Thesis, queries: 1_000, seed: 1 };
    let app = dunlin_query::compile(&workload.app(), &Default::default()).unwrap();
    let mut cluster = Cluster::start(Path::new(PROGRAM), 0, &["--balance-on=overload"]).unwrap();
    cluster.join(&["--cpu-limit=0.05"]).unwrap();
    let client = cluster.client().unwrap();
    client.submit(app.name(), &workload.app()).unwrap();

    let (mut producer, mut source, mut sent) =
        (Producer::new(client.clone(), false).unwrap(), workload.events(), 0);
    let mut press_until = |what, holds: &dyn Fn(&ClusterStatus) -> bool| {
        let outcome = wait_until(what, Duration::from_secs(120), || {
            let status = client.cluster()?;
            // Only as fast as n1 can follow: that keeps it full on any machine, and the backlog short.
            if status.peers.iter().all(|peer| peer.lag < 50_000) {
                sent += producer.send(&source.take(2_000))?.events;
            }
            Ok(holds(&status))
        });
        outcome.unwrap();
    };
    press_until("n1 is overloaded", &|status| status.peers[0].load > 0.9);
    (0..2).for_each(|_| cluster.join(&[]).unwrap());
    press_until("n1 has shed queries", &|status| {
        status.moves.iter().any(|moved| moved.reason.contains("overload"))
    });
    assert!(cluster.shares().unwrap()[0] < workload.queries);
    sent += producer.send(&source.take(2_000)).unwrap().events;

    let expected = Transcript::of_run(&app, workload.events().batches(sent, 777)).unwrap();
    assert!(expected.results() > sent as u64);
    Transcript::of_cluster(&app, &client).unwrap().must_equal(&expected).unwrap();
}

#[test]
fn workloads_repeat_for_a_seed_and_have_their_stated_yield() {
    for (kind, queries, yields) in [
        (Kind::Filter, 1, 0.48..0.52),
        (Kind::Window, 1, 0.23..0.27),
        (Kind::Groupby, 1, 0.0..0.1),
        (Kind::Thesis, 1_000, 2.0..3.0),
        (Kind::Alerts, 10_000, 0.1..1.5),
        (Kind::Pattern, 1, 0.3..0.9),
        (Kind::Join, 1, 0.4..0.6),
        (Kind::Rules, 200, 0.001..1.0),
        (Kind::Mixed, 50, 0.001..1.0),
        (Kind::Sensors, 100, 0.001..1.0),
        (Kind::Logins, 100, 0.001..1.0),
    ] {
        let transcript = |seed| {
            let workload = Workload { kind, queries, seed };
            let app = dunlin_query::compile(&workload.app(), &Default::default()).unwrap();
            Transcript::of_run(&app, workload.events().batches(100_000, 4_096)).unwrap()
        };
        let first = transcript(1);
        assert!(yields.contains(&(first.results() as f64 / 1e5)), "{kind}: {}", first.results());
        transcript(1).must_equal(&first).unwrap();
        assert!(transcript(2).must_equal(&first).is_err(), "{kind}");
    }
}

#[test]
fn an_experiment_ends_in_a_report_with_its_figures() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report.html");
    let output = testnet(&["experiments", "distribution", "--quick", "--out", report.to_str().unwrap()], "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let html = std::fs::read_to_string(report).unwrap();
    assert!(
        ["Real processes", "<th>1,000 on 4 nodes<td>", "<rect"].iter().all(|part| html.contains(part)),
        "{html}"
    );
}
