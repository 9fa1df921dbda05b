//! A stream's page shows every row, as it was sent.

use serde_json::json;

use super::browser::Browser;
use super::submit;
use crate::peer::Peer;

const APP: &str = "define stream Notes (text string, id long);
@feed('logins') define stream Logins (user string);
@feed('ticks', key='symbol', shards='8') define stream Ticks (symbol string);
@info(name='large') from Notes[id > 1000000] select text, id insert into Large;";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn rows_are_exact_on_every_feed_and_can_be_paged_to() {
    let peer = Peer::node("n1", "");
    submit(&peer, "notes", APP);
    let send = |stream: &str, rows: String| {
        peer.http(&format!("POST /v1/streams/{stream}/events"), &[], rows).json(200);
    };
    let browser = Browser::at(&peer, "streams//Notes");
    let first_column = || {
        let script =
            "return [...document.querySelectorAll('#tail td:first-child')].map((it) => it.innerText)";
        serde_json::from_value::<Vec<String>>(browser.run(script, "")).unwrap()
    };

    browser.sees("#tail", "Waiting");
    browser.enter("#rows", r#"{"text":" a  b ","id":9007199254740993}"#);
    browser.double_click("#send");
    browser.sees("#sent", "1 committed");
    browser.sees("#tail", " a  b \t9007199254740993");
    assert_eq!(peer.get("/v1/streams/Notes/events").body.lines().count(), 1);

    let notes = |first: u32, end: u32| {
        (first..end).map(|n| format!("{}\n", json!({"text": format!("t{n}"), "id": n})))
    };
    let newest_first = |first: u32| (first..first + 50).rev().map(|n| format!("t{n}")).collect::<Vec<_>>();
    send("Notes", notes(0, 6000).collect());
    browser.sees("#tail", "t5999");
    browser.click("#hold");
    send("Notes", notes(6000, 6010).collect());
    browser.click("#older");
    browser.sees("#tail-title", "page 2");
    assert_eq!(first_column(), newest_first(5900));
    browser.click("#newer");
    assert_eq!(first_column(), newest_first(5950));
    browser.click("#hold");
    browser.sees("#tail", "t6009");
    assert_eq!(first_column(), newest_first(5960));

    // This result lies 6,000 offsets back, and keeps its columns when the query's change.
    browser.go("streams/notes/Large");
    browser.sees("#tail", " a  b \t9007199254740993\tlarge");
    submit(&peer, "notes", &APP.replace("select text, id", "select text, id as number"));
    send("Notes", json!({"text": "new", "id": 2_000_000}).to_string());
    browser.sees("#tail", "new\t2000000\t–\tlarge");
    browser.sees("#tail", " a  b \t–\t9007199254740993\tlarge");

    send("Logins", json!({"user": "ann"}).to_string());
    browser.go("streams//Logins");
    browser.sees("#tail", "ann\tsent");

    // It has more feeds than a browser has connections to a peer.
    let symbols: Vec<_> = (10..50).map(|n| format!("s{n}")).collect();
    send("Ticks", symbols.iter().map(|symbol| format!("{}\n", json!({"symbol": symbol}))).collect());
    browser.go("streams//Ticks");
    browser.until("return document.querySelectorAll('#tail tbody tr').length === 40", "");
    let mut shown = first_column();
    shown.sort();
    assert_eq!(shown, symbols);

    browser.post("/window/rect", json!({"width": 390, "height": 800})).unwrap();
    browser.until("return innerWidth < 760 && document.documentElement.scrollWidth <= innerWidth", "");
    browser.go("streams//Missing");
    browser.sees("#tail-notices", "There is no such stream");
}
