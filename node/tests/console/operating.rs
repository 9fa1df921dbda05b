//! An operator's commands, tokens, and what the console shows when peers fail.

use dunlin::supervise::wait_until;
use rustix::process::Signal;
use serde_json::json;

use super::browser::{Browser, ENTER, ESCAPE, PATIENCE};
use super::{TOKEN, submit};
use crate::peer::Peer;
use crate::support::APP;

const READ_TOKEN: &str = "a-token-that-only-reads";
const IS_LIVE: &str = "return document.querySelector('#contact .good') !== null";
const IS_GREY: &str =
    "return getComputedStyle(document.querySelector(arguments[0])).filter === 'grayscale(1)'";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn commands_take_effect_and_nothing_stale_looks_live() {
    let mut n1 = Peer::node("n1", "--balance-on never");
    let joining = format!("--balance-on never {}", n1.as_seed());
    let others = [Peer::node("n2", &joining), Peer::node("n3", &joining)];
    submit(&n1, "shop", APP);
    let browser = Browser::at(&n1, "cluster");
    browser.until("return document.querySelector('#feeds .good')?.innerText === arguments[0]", "protected");

    browser.go("queries/shop/dear");
    browser.sees("#query-title", "running");
    browser.until("return document.querySelectorAll('#query-charts .line[d]').length === 3", "");
    browser.click("#pause");
    browser.sees("#query-title", "paused");
    browser.click("#resume");
    browser.sees("#query-title", "running");
    let target = browser.run("return document.querySelector('#move-to').value", "");
    browser.click("#move");
    browser.sees("#query-title", &format!("on {}", target.as_str().unwrap()));
    n1.http("DELETE /v1/apps/shop", &[], "").json(200);
    browser.sees("#query-title", "removed");
    assert!(!browser.is_visible("#query-body"));

    // Frozen peers are as silent as those beyond a partition.
    browser.go("cluster");
    let signal_others = |signal| others.iter().try_for_each(|peer| peer.process.signal(signal)).unwrap();
    signal_others(Signal::STOP);
    browser.sees("#warnings", "n1 cannot reach n2, n3");
    browser.sees("#contact", "cut off");
    signal_others(Signal::CONT);
    browser.until(IS_LIVE, "");

    browser.click("#peers button[data-peer='n3']");
    browser.is_asked("Drain n3?");
    browser.click("#agree");
    browser.sees("#peers", "draining");

    n1.process.signal(Signal::STOP).unwrap();
    browser.sees("#alarm", "This peer does not answer");
    browser.until(IS_GREY, "#peers");
    n1.process.signal(Signal::CONT).unwrap();
    browser.until(IS_LIVE, "");
    n1.process.kill();
    browser.sees("#contact", "not live");
    browser.until(IS_GREY, "#peers");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn over_tls_a_user_signs_out_and_sees_that_a_token_only_reads() {
    let mut peer = Peer::new("node", "n1", &format!("--token {TOKEN} --read-token {READ_TOKEN}"));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
    peer.desk.write("own.crt", made.cert.pem());
    peer.desk.write("own.key", made.signing_key.serialize_pem());
    for (flag, name) in [("--tls-cert", "own.crt"), ("--tls-key", "own.key")] {
        peer.process.arguments.extend([flag.into(), peer.desk.path().join(name).display().to_string()]);
    }
    peer.process.start().unwrap();
    let answers = || Ok(peer.run(&format!("status --ca own.crt --token {TOKEN}")).stdout.contains("n1"));
    wait_until("the peer answers", PATIENCE, answers).unwrap();

    let browser = Browser::open();
    browser.post("/url", json!({"url": format!("https://{}/#apps", peer.process.address)})).unwrap();
    let sign_in = |token: &str| browser.enter("#token", &format!("{token}{ENTER}"));
    sign_in("a-token-that-is-wrong");
    browser.sees("#login-outcome", "the token is wrong");
    sign_in(TOKEN);
    browser.until(IS_LIVE, "");
    browser.enter("#app-name", "shop");
    browser.enter("#app-text", APP);
    browser.click("#submit");
    browser.sees("#history", "present");
    assert!(!browser.is_visible("#read-only"));

    browser.click("#sign-out");
    sign_in(READ_TOKEN);
    browser.edits(APP);
    assert!(browser.is_visible("#read-only") && browser.is_visible("#app-text"));
    assert!(!browser.is_visible("#submit") && !browser.is_visible("#remove"));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_team_sees_only_its_own_apps_and_the_commands_that_it_may_give() {
    let peer = crate::teams::started();
    let browser = Browser::at(&peer, "cluster");
    browser.enter("#token", &format!("till-token-0123456789{ENTER}"));
    browser.sees("#alarm", "may not read");
    browser.click("#sign-out");
    browser.enter("#token", &format!("shop-token-0123456789{ENTER}"));
    browser.until(IS_LIVE, "");
    assert!(!browser.is_visible("#peers button") && !browser.is_visible("#read-only"));
    browser.go("apps/shop-a");
    browser.sees("#app-title", "shop-a");
    assert!(!browser.text_of("#app-list").unwrap().contains("bank"));
    browser.go("queries/shop-a/q");
    browser.click("#pause");
    browser.sees("#query-title", "paused");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_keyboard_alone_submits_pauses_and_removes_an_app() {
    let peer = Peer::node("n1", "");
    let browser = Browser::at(&peer, "cluster");
    let type_at = |selector: &str, keys: &str| {
        browser.tab_to(selector);
        browser.press(keys);
    };
    type_at("nav a[href='#apps']", ENTER);
    type_at("#app-name", "shop");
    type_at("#app-text", &APP.replace('\n', " "));
    type_at("#submit", ENTER);
    browser.sees("#findings", "started: 1");
    type_at("#app-queries", ENTER);
    type_at("#query-list a[href$='/dear']", ENTER);
    type_at("#pause", ENTER);
    browser.sees("#query-title", "paused");

    type_at("#query-title a", ENTER);
    type_at("#remove", ENTER);
    browser.is_asked("Remove shop?");
    browser.press(ESCAPE);
    browser.until("return document.querySelector('#remove').ariaDisabled === null", "");
    peer.get("/v1/apps/shop").json(200);
    type_at("#remove", ENTER);
    type_at("#agree", ENTER);
    browser.sees("#app-notices", "There is no such app");
    browser.go("streams/shop/Dear");
    browser.sees("#tail-notices", "Its app has been removed");
}
