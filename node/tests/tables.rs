//! Shared tables, as users meet them.

use std::time::Duration;

use dunlin::client::escape;
use dunlin::supervise::wait_until;

use crate::peer::Peer;
use crate::support::{Desk, column};

const USERS: &str = "@shared @primaryKey('id') define table Users (id int, name string);";
const LOGINS: &str = "define stream Logins (id int);";
const GREET: &str = "from Logins join Users on Logins.id == Users.id select name insert into Hello;";

/// App `greet` reads the table without defining it.
fn cluster(flags: &str) -> Peer {
    let peer = Peer::node("n1", flags);
    peer.pipe("submit - --name users", USERS).succeeds();
    peer.pipe("submit - --name greet", &format!("{LOGINS}{GREET}")).succeeds();
    peer
}

fn load(peer: &Peer, name: &str) {
    peer.pipe("load Users -", &format!("id,name\n1,{name}\n2,bob")).exits(0, "Users has 2 rows");
}

fn log_in(peer: &Peer) {
    peer.pipe("send Logins=- --no-spool", "id\n1").succeeds();
}

fn greeted(peer: &Peer, app: &str) -> String {
    column(&peer.run(&format!("tail {app}/Hello --no-follow")).succeeds(), "/event/name")
}

#[test]
fn each_event_meets_the_rows_of_its_offset_when_paused_from_the_start_in_a_diff_and_in_a_replay() {
    let peer = cluster("");
    log_in(&peer);
    load(&peer, "ann");
    log_in(&peer);
    peer.run("pause greet").succeeds();
    for name in ["anna", "anne"] {
        log_in(&peer);
        load(&peer, name);
    }
    log_in(&peer);
    peer.run("resume greet").succeeds();
    assert_eq!(greeted(&peer, "greet"), "ann ann anna anne");
    peer.pipe("submit - --name late --from start", GREET).succeeds();
    assert_eq!(greeted(&peer, "late"), "ann ann anna anne");

    peer.run("export feed").succeeds();
    assert_eq!(
        column(&peer.run("run --replay feed").succeeds(), "/event/name"),
        "ann ann anna anne ann ann anna anne"
    );
    let third = column(&peer.run("tail Logins --no-follow").succeeds(), "/offset")
        .split(' ')
        .nth(2)
        .unwrap()
        .to_owned();
    let edited = format!("{LOGINS}{}", GREET.replace("Users.id", "Users.id and name != 'ann'"));
    let diff = peer.pipe(&format!("diff - --name greet --json --from {third}"), &edited).succeeds();
    assert_eq!(
        ["before", "after", "removed"].map(|it| column(&diff, &format!("/streams/0/{it}"))),
        ["3", "2", "1"]
    );
    let found =
        peer.get(&format!("/v1/apps/greet/rows?query={}", escape("from Users on id == 1 select name")));
    assert_eq!(found.body, "{\"stream\":\"Users\",\"event\":{\"name\":\"anne\"}}\n");
}

#[test]
fn single_queries_borrow_a_table_and_keep_it_through_later_edits_and_a_rollback() {
    let peer = cluster("");
    load(&peer, "ann");
    let put = |query: &str, text: &str| {
        peer.http(&format!("PUT /v1/apps/alerts/queries/{query}"), &[], text).json(200)
    };
    put("plain", "from Logins insert into Seen");
    put("first", GREET);
    put("second", &GREET.replace("select name", "select str:upper(name) as name"));
    put("plain", "from Logins[id > 0] insert into Seen");
    log_in(&peer);
    peer.run("remove alerts/first").succeeds();
    peer.run("lookup alerts from`Users`").succeeds();
    peer.run("rollback alerts").succeeds();
    log_in(&peer);
    let mut names: Vec<_> = greeted(&peer, "alerts").split(' ').map(String::from).collect();
    names.sort();
    assert_eq!(names, ["ANN", "ANN", "ann", "ann"]);
    peer.pipe("diff - --name alerts", GREET).exits(0, "would vanish");
}

/// Each is a query, its new `having` or columns, and whether the edit must keep its state.
const EDITS: [(&str, &str, bool); 6] = [
    (
        "Logins#window.length(3) join Users on Logins.id == Users.id select count() as n having n > 9",
        "having n > 0",
        true,
    ),
    (
        "Logins#window.length(3) join Users on Logins.id == Users.id select count() as n",
        "distinctCount(name) as n",
        false,
    ),
    (
        "Logins[Users.id == id in Users]#window.length(3) select sum(id) as n having n > 9",
        "having n > 0",
        true,
    ),
    ("Logins#window.length(3) select id, sum(id) as n having n > 9", "having Users.id == id in Users", true),
    ("Logins#window.length(3)[Users.id == id in Users] select sum(id) as n", "count() as n", false),
    (
        "every a=Logins[Users.id == id in Users] -> b=Logins[id == a.id] select a.id as n",
        "a.id + 1 as n",
        true,
    ),
];

#[test]
fn a_reader_whose_state_is_kept_or_warmed_goes_on_as_if_it_had_always_had_the_new_text() {
    let peer = cluster("");
    let text = |is_new: bool| -> String {
        let query = |(number, (old, ending, _)): (usize, &(&str, &str, bool))| {
            let start = old.rfind(if ending.starts_with("having") { "having" } else { "select" }).unwrap();
            let select = if ending.starts_with("having") { "" } else { "select " };
            let query = if is_new { format!("{}{select}{ending}", &old[..start]) } else { old.to_string() };
            format!("@info(name='q{number}') from {query} insert into Out{number};")
        };
        EDITS.iter().enumerate().map(query).collect()
    };
    let put = |path: &str, is_new| peer.http(&format!("PUT /v1/apps/{path}"), &[], text(is_new)).json(200);
    let traffic = |rounds: std::ops::Range<u32>| {
        for round in rounds {
            let rows = format!("id,name\n{},a{round}\n{},b", round % 3, 3 + round % 2);
            peer.http("PUT /v1/tables/Users/rows", &[], rows).json(200);
            peer.http("POST /v1/streams/Logins/events", &[], "id\n0\n3\n1\n4\n2").json(200);
        }
    };
    for (app, is_new) in [("always", true), ("edited", false), ("warmed", false)] {
        put(app, is_new);
    }
    traffic(0..4);
    let settle = |app| peer.get(&format!("/v1/streams/Out0/events?app={app}&from=end")).headers;
    let [.., last] = ["always", "edited", "warmed"].map(settle);
    let end = last["dunlin-from"].to_str().unwrap();
    let answer = put("edited", true);
    put("warmed?warm=true", true);
    peer.http("POST /v1/streams/Logins/events", &[], "id\n0\n4").json(200);
    traffic(4..7);
    for (number, (old, _, is_kept)) in EDITS.into_iter().enumerate() {
        let results = |app| {
            column(&peer.get(&format!("/v1/streams/Out{number}/events?app={app}&from={end}")).body, "/event")
        };
        let is_reset = answer["reset_queries"].as_array().unwrap().contains(&format!("q{number}").into());
        assert!(!is_kept || !is_reset, "{old}");
        assert!(!results("always").is_empty(), "{old}");
        assert!(
            is_reset || results("edited") == results("always"),
            "{old}: {}\n{}",
            results("edited"),
            results("always")
        );
        assert_eq!(results("warmed"), results("always"), "{old}");
    }
}

#[test]
fn a_load_is_taken_whole_or_not_at_all() {
    let peer = cluster("");
    load(&peer, "ann");
    let put = |path: &str, body: &str| peer.http(&format!("PUT /v1/tables/{path}"), &[], body);
    for (body, cause) in [
        ("id,name\n1,x\ntwo,y", "line 3"),
        ("id,name\n1,x\n2,y\n1,z", "rows 1 and 3 have the same primary key"),
        ("", "it is empty"),
        ("\u{feff} \n", "it is empty"),
        ("no such file", "cannot be loaded"),
        (r#"[{"id":1,"name":"x"},"#, "line 1"),
    ] {
        put("Users/rows", body).is_problem(400, cause);
        peer.pipe("load Users -", body).exits(1, "nothing is loaded");
    }
    put("User/rows", "[]").is_problem(404, "did you mean \"Users\"");
    peer.pipe("load Logins -", "id\n1").exits(1, "no shared table");
    peer.pipe("send Users=-", "id\n1").exits(1, "no stream");
    let names = || column(&peer.get("/v1/tables/Users/rows").body, "/event/name");
    assert_eq!(names(), "ann bob");

    let retried = || {
        peer.http("PUT /v1/tables/Users/rows", &[("Dunlin-Producer", "p"), ("Dunlin-Sequence", "1")], "id\n7")
    };
    assert!(retried().json(200)["warnings"][0].as_str().unwrap().contains("name"));
    assert_eq!(put("Users/rows?column=name=who", r#"[{"id":3,"who":"=cy"}]"#).json(200)["rows"], 1);
    retried().json(200);
    assert_eq!(names(), "=cy");
    peer.pipe("load Users -", "id,name\n").exits(0, "0 rows");
    assert_eq!((names(), peer.get("/v1/tables").json(200)[0]["rows"].as_u64()), (String::new(), Some(0)));
    assert!(!peer.get("/v1/streams").body.contains("Users"));
}

#[test]
fn a_table_gains_attributes_while_it_is_read_and_keeps_its_types_and_key() {
    let peer = cluster("");
    load(&peer, "ann");
    let submit = |app: &str, text: &str| peer.pipe(&format!("submit - --name {app}"), text);
    submit("users", &USERS.replace("id int", "id long")).exits(1, "but app 'greet' has");
    let wider = USERS.replace("(id int", "(tier int, id int");
    submit(
        "tiers",
        &format!("{wider} from Logins join Users on Logins.id == Users.id select tier insert into Tiers;"),
    )
    .succeeds();
    submit("users", &format!("{USERS} ")).succeeds();
    log_in(&peer);
    peer.pipe("load Users -", "id,name,tier\n1,anna,5").succeeds();
    log_in(&peer);
    assert_eq!(greeted(&peer, "greet"), "ann anna");
    assert_eq!(column(&peer.run("tail Tiers --no-follow").succeeds(), "/event/tier"), "null 5");

    for app in ["greet", "tiers"] {
        peer.run(&format!("remove {app}")).succeeds();
    }
    let retyped = USERS.replace("id int", "id string");
    submit("users", &retyped).exits(1, "first load a file with a header and no rows");
    peer.pipe("load Users -", "[]").succeeds();
    submit("users", &retyped).succeeds();
    assert!(peer.run("tables").succeeds().contains("(id string, name string)"));
}

#[test]
fn many_rows_outlive_the_log_their_apps_a_restart_and_a_restore_on_every_feed() {
    let mut old = cluster("--retain 100kB --checkpoint-interval 100ms");
    let rows: String = (1..=100_000).map(|id| format!("{id},user number {id}\n")).collect();
    old.pipe("load Users -", &format!("id,name\n{rows}")).exits(0, "100,000 rows");
    let loaded_at = old.get("/v1/tables").json(200)[0]["offset"].as_u64();
    for app in ["greet", "users"] {
        old.run(&format!("remove {app}")).succeeds();
    }
    old.pipe("submit - --name filler", "define stream Filler (text string);").succeeds();
    wait_until("the load is trimmed", Duration::from_secs(60), || {
        old.http("POST /v1/streams/Filler/events", &[], format!("text\n{}", "x".repeat(1 << 20))).json(200);
        Ok(old.get("/v1/cluster").json(200)["feeds"][0]["start"].as_u64() > loaded_at)
    })
    .unwrap();
    old.process.kill();
    old = old.started();

    let far = format!("@feed('far') define stream Far (id int); {}", GREET.replace("Logins", "Far"));
    old.pipe("submit - --name far", &far).succeeds();
    old.pipe("submit - --name greet", GREET).succeeds();
    old.pipe("send Logins=-", "id\n99999").succeeds();
    assert_eq!(greeted(&old, "greet"), "user number 99999");
    let new = Peer::new("node", "new", "");
    wait_until("a backup is made between two trims", Duration::from_secs(60), || {
        Ok(new.run(&format!("backup saved --peer {}", old.process.address)).code == Some(0))
    })
    .unwrap();
    assert_eq!(column(&new.run("run --replay saved").succeeds(), "/event/name"), "user number 99999");
    new.run("restore saved --data new").succeeds();
    let new = new.started();
    new.pipe("send Far=- --no-spool", "id\n1").succeeds();
    load(&new, "ann");
    new.pipe("send Far=- --no-spool", "id\n1\n3").succeeds();
    assert_eq!(greeted(&new, "far"), "user number 1 ann");
}

#[test]
fn a_run_takes_the_rows_from_a_file() {
    let desk = Desk::with(&[
        ("app.siddhi", &format!("{USERS}{LOGINS}{GREET}")),
        ("users.csv", "id,who\n1,ann\n2,bob"),
        ("logins.csv", "at,id\n5,2\n6,3\n7,1"),
    ]);
    let line = "run app.siddhi --time at --column name=who --input Logins=logins.csv";
    assert_eq!(column(&desk.run(&format!("{line} Users=users.csv")).succeeds(), "/event/name"), "bob ann");
    assert_eq!(desk.run(line).exits(0, "fill it with --input Users=FILE"), "");
    let mut lookup = desk.command(&format!("{line} Users=users.csv --lookup"));
    let found = crate::support::finish(lookup.arg("from Users select count() as n"), "").succeeds();
    assert_eq!(column(&found, "/event/n"), "2");
}
