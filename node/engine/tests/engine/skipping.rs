//! `after match skip past last row`: one match, and then afresh, for each key.

use crate::harness::expect;

const STREAM: &str = "define stream L (user string, ok bool);";
const SKIP: &str = "within 1 min after match skip past last row";

#[test]
fn one_attack_gives_one_alert_and_hides_no_other_users() {
    let attempts = ["a", "b", "a", "b", "a", "A", "a", "b", "B", "A", "a", "A"];
    let line = |(ts, user): (i32, &str)| format!(r#"{ts} L "{}", {};"#, user.to_lowercase(), user < "a");
    let input: String = (1..).zip(attempts).map(line).collect();
    for pattern in [
        format!(
            "from every f=L[not ok] -> g=L[not ok and user == f.user]<1:> -> s=L[ok and user == f.user] {SKIP}"
        ),
        format!(
            "from every f=L[not ok] -> g=L[not ok and user == f.user] -> s=L[ok and user == g.user] {SKIP}"
        ),
        format!(
            "pattern seq(L[not ok] f, L[not ok]+ g, L[ok] s) where f.user == s.user and g.user == s.user {SKIP}"
        ),
    ] {
        let query = format!("{STREAM} {pattern} select s.user, eventTimestamp(f) as since insert into O;");
        expect(&query, &input, r#"6 O "a", 1; 9 O "b", 2; 12 O "a", 7"#);
    }
}

#[test]
fn the_last_event_of_a_match_begins_no_other() {
    for pattern in ["from every a=L -> b=L", "from every a=L, b=L", "pattern seq(L a, L b)"] {
        let query = format!("{STREAM} {pattern} {SKIP} select eventTimestamp(a) as a insert into O;");
        expect(&query, &(1..6).map(|ts| format!(r#"{ts} L "a", true;"#)).collect::<String>(), "2 O 1; 4 O 3");
    }
}

#[test]
fn a_match_that_ends_in_an_absence_lasts_until_that_ends() {
    for pattern in [
        "from every a=L[ok] -> not L[not ok] for 101 millisec",
        "pattern seq(L[ok] a, not(L[not ok] b)) within 100 millisec",
    ] {
        let query = format!("{STREAM} {pattern} after match skip past last row select a.user insert into O;");
        let input = r#"1 L "a", true; 51 L "b", true; 300 L "c", true; 900 L "d", false"#;
        expect(&query, input, r#"102 O "a"; 401 O "c""#);
    }
}
