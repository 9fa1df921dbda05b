//! The console in a headless browser.

mod browser;
mod editing;
mod operating;
mod partition;
mod streams;

use serde_json::json;

use crate::peer::Peer;
use crate::support::APP;
use browser::Browser;

const TOKEN: &str = "a-token-for-this-test";
const MARKUP: &str = "<img src=x id=injected>";

#[track_caller]
fn submit(peer: &Peer, app: &str, text: &str) {
    peer.http(&format!("PUT /v1/apps/{app}"), &[], text).json(200);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_user_submits_a_query_sends_an_event_sees_its_result_and_sees_a_peer_die() {
    let n1 = Peer::node("n1", &format!("--token {TOKEN}"));
    let n2 = Peer::node("n2", &n1.as_seed());
    let browser = Browser::open();
    browser.post("/url", json!({"url": format!("http://{}/", n1.process.address)})).unwrap();
    browser.enter("#token", TOKEN);
    browser.click("#login button");
    browser.sees("#peers", "n2");

    browser.click("nav a[href='#apps']");
    browser.enter("#app-name", MARKUP);
    browser.enter("#app-text", &APP.replace("[price", "[prize"));
    browser.sees("#findings", "did you mean `price`?");
    assert_eq!(browser.text_of("#marks mark").unwrap(), "prize");
    browser.enter("#app-text", APP);
    browser.click("#submit");
    browser.sees("#findings", "started: 1");
    browser.sees("#app-list", MARKUP);

    browser.click("nav a[href='#queries']");
    browser.enter("#search", "dear");
    browser.sees("#query-list", "running");
    browser.click("#query-list a[href$='/dear']");
    browser.click("#view-query summary");
    browser.sees("#why", "reads Trades");
    browser.sees("#last-results", "None yet");

    browser.click("nav a[href='#streams']");
    browser.click("#stream-list a[href$='Trades']");
    browser.sees("#tail", "Waiting");
    browser.enter("#rows", &json!({"symbol": MARKUP, "price": 101.5}).to_string());
    browser.click("#send");
    browser.sees("#sent", "1 committed");
    browser.click("#stream-list a[href$='Dear']");
    browser.sees("#tail", &format!("{MARKUP}\t101.5\tdear"));
    assert_eq!(browser.text_of("#injected"), None);

    browser.post("/back", json!({})).unwrap();
    browser.enter("#rows", r#"{"symbol":"cheap","price":1}"#);
    browser.click("#send");
    browser.sees("#tail", "cheap");
    browser.run("location.hash = `queries/${encodeURIComponent(arguments[0])}/dear`", MARKUP);
    for stage in ["Events of Trades\n2", "Let through by the index\n1", "Results\n1"] {
        browser.sees("#funnel", stage);
    }
    browser.sees("#last-results", &format!("{MARKUP}\t101.5\tdear"));

    browser.click("nav a[href='#cluster']");
    drop(n2);
    browser.sees("#peers", "down");
}
