//! Scenarios with a user's own apps and events.

use tempfile::TempDir;

use crate::{testnet, timeline_of_pass};

/// `Total` depends on the order of all events, and `Copy` on none.
const APP: &str = "@app:name('my') define stream S (n int, text string);
    from S select n, text insert into Copy;
    from S select n, count() as place insert into Total;";
const EVENTS: usize = 200;

fn folder(app: &str, steps: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let rows: String = (0..EVENTS).map(|n| format!("{n},<script>{n}\n")).collect();
    let scenario = format!("apps = ['my.siddhi']\ninputs = ['S=s.csv', '--no-header']\nsteps = [{steps}]");
    let edit = "@app:name('later') from S[n == 199] select n insert into Last;";
    for (name, text) in
        [("my.siddhi", app), ("s.csv", &rows), ("s.toml", &scenario), ("an edit.siddhi", edit)]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).to_str().unwrap().into()
}

#[track_caller]
fn simulate(folder: &TempDir, flags: &[&str]) -> String {
    let output = testnet(&[&["sim", &path(folder, "s.toml")], flags].concat(), "");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The number that follows the words.
#[track_caller]
fn figure(account: &str, words: &str) -> usize {
    let (_, rest) = account.split_once(&format!("{words}: ")).unwrap_or_else(|| panic!("{account}"));
    Some(rest.split('.').next().unwrap()).filter(|&it| it != "none").map_or(0, |it| it.parse().unwrap())
}

#[track_caller]
fn assert_tells_of_a_partition(account: &str) {
    let spooled = figure(account, "waited in a spool");
    assert!(spooled > 0 && account.contains("200 events gave 400 results"), "{account}");
    let tentative = figure(account, "and committed later") + figure(account, "never committed");
    assert!(tentative > 0 && tentative <= 2 * spooled, "{account}");
    assert!(figure(account, "a second late") > 0, "{account}");
    let (missing, extra) = (figure(account, "joined the log late"), figure(account, "the same reason"));
    assert!(missing > 0 && missing == extra, "{account}");
    let (_, differences) = account.split_once("Missing").unwrap();
    assert!(differences.contains("my/Total") && !differences.contains("my/Copy"), "{account}");
}

#[test]
fn without_a_fault_nothing_differs_and_an_edit_takes_effect() {
    let account = simulate(&folder(APP, "'links 20ms 0%', 'submit an edit.siddhi via n2', 'wait 4s'"), &[]);
    assert!(account.contains("200 events gave 401 results. Events that waited in a spool: 0."), "{account}");
    assert_eq!(account.matches(": none.").count(), 5, "{account}");
}

#[test]
fn a_simulated_partition_is_told_in_the_users_terms_and_as_a_page() {
    let folder = folder(APP, "'wait 1s', 'partition n3', 'wait 12s', 'heal', 'wait 1s'");
    let page = path(&folder, "page.html");
    let account = simulate(&folder, &["--report", &page]);
    assert_tells_of_a_partition(&account);
    assert!(account.contains("The client waited up to"), "{account}");
    assert_eq!(account, simulate(&folder, &[]));
    let page = std::fs::read_to_string(page).unwrap();
    for part in ["<li>partition n3 at", "<rect class=\"cut\"", "<rect class=\"late\"", "&lt;script&gt;"] {
        assert!(page.contains(part), "{part} is missing from {page}");
    }
    assert!(!page.contains("<script>"));
}

#[test]
fn a_real_partition_is_told_in_the_same_terms() {
    let steps =
        "'links 10ms 1%', 'wait 1s', 'partition n3', 'wait 1s', 'await tentative n3', 'wait 2s', 'heal'";
    // A stream that is spread over feeds is read from each of them.
    let folder =
        folder(&format!("{APP} @feed('wide', key='k', shards='2') define stream Wide (k int);"), steps);
    // So slowly that events are left, however long the peer takes to give up on the others.
    let scenario = path(&folder, "s.toml");
    std::fs::write(&scenario, format!("rate = 6\n{}", std::fs::read_to_string(&scenario).unwrap())).unwrap();
    assert_tells_of_a_partition(&timeline_of_pass(&testnet(&["run", &scenario], "")));
}

#[test]
fn random_faults_lose_no_event_on_any_feed() {
    for home in ["", "@feed('wide', key='n', shards='2')"] {
        let app = format!("{home} define stream S (n int, text string); from S select n insert into Copy;");
        let accounts = simulate(&folder(&app, "'random 15s'"), &["--runs", "6"]);
        assert_eq!(accounts.matches("200 events gave 200 results").count(), 6, "{accounts}");
        assert_eq!(accounts.matches("joined the log late: none").count(), 6, "{accounts}");
    }
}

#[test]
fn a_stream_may_gain_an_attribute_while_its_events_flow() {
    let folder = folder(APP, "'wait 1s', 'submit an edit.siddhi', 'wait 1s'");
    std::fs::write(path(&folder, "an edit.siddhi"), APP.replace("text string", "text string, more int"))
        .unwrap();
    let real = timeline_of_pass(&testnet(&["run", &path(&folder, "s.toml")], ""));
    for account in [simulate(&folder, &[]), real] {
        assert!(account.contains("200 events gave 400 results"), "{account}");
    }
}

#[test]
fn an_outage_makes_results_late_and_a_wiped_spool_is_called_lost() {
    let account = simulate(&folder(APP, "'wait 1s', 'kill all', 'wait 5s', 'restart all', 'wait 2s'"), &[]);
    assert!(figure(&account, "a second late") > 0 && !account.contains("Lost"), "{account}");
    let account = simulate(&folder(APP, "'wait 1s', 'partition n3', 'wait 9s', 'wipe n3', 'wait 1s'"), &[]);
    let lost = figure(&account, "left out below");
    assert!(lost > 0 && account.contains(&format!("gave {} results", 2 * (EVENTS - lost))), "{account}");
}

#[test]
fn the_example_of_the_manual_runs() {
    let output = testnet(&["sim", "scenarios/guard/partition.toml"], "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("\n120 events gave "), "{output:?}");
}

#[test]
fn a_wrong_file_stops_a_run_before_it_starts() {
    let sink = "@sink(type='file', file.uri='/nowhere/out.jsonl') define stream S (n int, text string);";
    for (app, steps, gone, cause) in [
        (APP, "", "my.siddhi", "my.siddhi"),
        (APP, "", "s.csv", "s.csv"),
        (APP, "'submit none.siddhi'", "an edit.siddhi", "none.siddhi"),
        ("define stream S (n int, text int);", "", "an edit.siddhi", "200 of the rows cannot be read"),
        (sink, "", "an edit.siddhi", "must not reach real systems"),
    ] {
        let folder = folder(app, steps);
        std::fs::remove_file(path(&folder, gone)).unwrap();
        for command in ["run", "sim"] {
            let output = testnet(&[command, &path(&folder, "s.toml")], "");
            let is_refused = output.status.code() == Some(1) && output.stdout.is_empty();
            assert!(is_refused && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        }
    }
}

#[test]
fn a_base_port_that_is_taken_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let errors = String::from_utf8(testnet(&["up", "--base-port", &port], "").stderr).unwrap();
    assert!(errors.contains(&format!("n1 cannot have port {port}")), "{errors}");
}
