//! The editor loses no one's work, and copes with large apps.

use serde_json::json;

use super::browser::Browser;
use super::submit;
use crate::peer::Peer;
use crate::support::APP;

fn totals(length: u32) -> String {
    format!(
        "{APP}\n@info(name='total') from Trades#window.length({length}) select sum(price) as total insert into Totals;"
    )
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn no_text_is_lost_or_replaced_unasked() {
    let peer = Peer::node("n1", "");
    let text_of = |app: &str| peer.get(&format!("/v1/apps/{app}")).json(200)["text"].clone();
    submit(&peer, "taken", APP);
    let browser = Browser::at(&peer, "apps");

    browser.enter("#app-text", &APP.replace("[price", "[prize"));
    browser.sees("#findings", "did you mean `price`?");
    browser.click("#findings button");
    let selected =
        "const it = document.activeElement; return it.value.slice(it.selectionStart, it.selectionEnd)";
    assert_eq!(browser.run(selected, ""), "prize");
    assert_eq!(browser.text_of("#line-numbers").unwrap(), "1\n2");
    assert_eq!(browser.text_of("#colours .keyword").unwrap(), "define");

    // A new app replaces none, and a double click submits it once.
    browser.enter("#app-name", "taken");
    browser.enter("#app-text", &totals(5));
    browser.click("#submit");
    browser.sees("#findings", "Nothing was changed: app 'taken' exists");
    assert_eq!(text_of("taken"), APP);
    browser.enter("#app-name", "shop");
    browser.double_click("#submit");
    browser.sees("#findings", "started: 2");
    browser.sees("#history", "present");
    assert!(!browser.is_visible("#dialog"));
    let versions = peer.get("/v1/apps/shop/versions").json(200);
    assert_eq!(versions.as_array().unwrap().len(), 1);

    // A draft outlives another tab, another app and a reload.
    browser.enter("#app-text", &totals(6));
    browser.click("nav a[href='#cluster']");
    browser.go("apps/taken");
    browser.edits(APP);
    browser.post("/refresh", json!({})).unwrap();
    browser.go("apps/shop");
    browser.edits(&totals(6));

    // A colleague's change is named, and one that comes during the review stops the edit.
    submit(&peer, "shop", &totals(3));
    browser.sees("#app-notices", "Someone else has changed this");
    browser.click("#submit");
    for wanted in ["would undo their change", "Reset, and lose state: total", "Kept: dear"] {
        browser.is_asked(wanted);
    }
    browser.sees("#dialog del", "length(3)");
    browser.sees("#dialog ins", "length(6)");
    browser.click("#compare");
    browser.sees("#comparison", "Totals");
    submit(&peer, "shop", &totals(4));
    browser.click("#agree");
    browser.sees("#findings", "Nothing was changed");
    assert_eq!(text_of("shop"), totals(4));
    browser.click("#submit");
    browser.is_asked("length(4)");
    browser.click("#agree");
    browser.sees("#findings", "Done");
    assert_eq!(text_of("shop"), totals(6));

    browser.click(&format!("#history button[data-version='{}']", versions[0]["version"]));
    browser.is_asked("length(5)");
    browser.click("#agree");
    browser.edits(&totals(5));
    assert_eq!(text_of("shop"), totals(5));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn one_query_of_a_large_app_is_found_and_edited() {
    let peer = Peer::node("n1", "");
    let query =
        |n: u32| format!("@info(name='q{n}') from Trades[price > {n}] select symbol insert into Out{n};");
    let padding = "-- It's a comment; it ends no statement.\n".repeat(530);
    let queries: String = (0..600).map(|n| format!("{padding}{}\n", query(n))).collect();
    assert!(queries.len() > 13_000_000);
    submit(&peer, "large", &format!("{APP}\n{queries}"));

    let browser = Browser::at(&peer, "streams");
    browser.sees("#view-streams .pager", "1–50 of 602");
    browser.click("#view-streams .next");
    browser.sees("#view-streams .pager", "51–100 of 602");
    browser.enter("#stream-search", "Out599");
    browser.sees("#stream-list", "Out599");

    // The whole text would hang the tab, so it never reaches the editor.
    browser.go("apps/large");
    browser.sees("#app-notices", "Edit its queries one at a time");
    browser.edits("");
    browser.click("#app-queries");
    browser.enter("#search", "large/q599");
    browser.sees("#view-queries .pager", "1–1 of 1");
    browser.click("#query-list a[href$='/q599']");
    browser.sees("#query-text", &query(599));
    browser.click("#query-edit a");
    browser.edits(&query(599));
    browser.enter("#app-text", &query(599).replace("> 599", "< 599"));
    browser.click("#submit");
    browser.is_asked("Change large/q599?");
    browser.click("#agree");
    browser.sees("#findings", "Done");
    browser.go("queries/large/q599");
    browser.sees("#query-text", "price < 599");
    assert_eq!(peer.get("/v1/apps").json(200)[0]["queries"], 601);
}
