//! The filter index gives what plain evaluation gives, for filters of any form, while they come and go.

use dunlin_engine::{Arrival, Engine};
use dunlin_protocol::UnitId;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{Way, compile, engine_with, events, lines, ordered, pick, run};

const STREAM: &str = "define stream S (id int, s string, t string, i int, d double, b bool);";
/// With letters whose other case has another length, lies in ASCII, or depends on what follows.
const PIECES: [&str; 16] = [
    "a",
    "B",
    "ab",
    "Ab",
    "k",
    "\u{212a}",
    "ß",
    "SS",
    "İ",
    "i",
    "Σ",
    "ς",
    "é",
    " ",
    "cmd.EXE",
    "/usr/local/",
];

fn text(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pick(random, &PIECES)).collect()
}

fn text_test(random: &mut Rng) -> String {
    let (term, literal) = (pick(random, &["s", "s", "t", "str:concat(s, t)"]), text(random, 2));
    let (term, literal) = match random.u8(..7) {
        0..=2 => (format!("str:lower({term})"), literal.to_lowercase()),
        3 => (format!("str:upper({term})"), literal.to_uppercase()),
        4 => (format!("str:lower({term})"), literal),
        _ => (term.to_owned(), literal),
    };
    let (flags, gap) = (pick(random, &["", "(?i)"]), pick(random, &[r"\w+", ".*", "|", "(a|é)", r"\s?"]));
    let regex = format!("{flags}{literal}{gap}{}", text(random, 2));
    match random.u8(..10) {
        0..=2 => format!("str:contains({term}, '{literal}')"),
        3 => format!("str:startsWith({term}, '{literal}')"),
        4 => format!("str:endsWith({term}, '{literal}') == {}", random.bool()),
        5 => format!("str:equalsIgnoreCase('{literal}', {term})"),
        6 => format!("{term} {} '{literal}'", pick(random, &["==", "==", "!="])),
        7 => format!("str:regexp({term}, '{regex}')"),
        _ => format!("regex:{}('{regex}', {term})", pick(random, &["find", "find", "matches", "lookingAt"])),
    }
}

fn condition(random: &mut Rng, depth: u8) -> String {
    let (whole, comparison) = (random.i32(0..6), pick(random, &["<", "<=", ">", ">=", "==", "!="]));
    match random.u8(..if depth == 0 { 8 } else { 20 }) {
        0..=3 => text_test(random),
        4 => format!("{} {comparison} {whole}", pick(random, &["i", "i % 3", "i + id % 2"])),
        5 => format!("d {comparison} {whole}.5"),
        6 => format!("i == {}", pick(random, &["2L", "4294967298L"])),
        7 => pick(random, &["b", "b == false", "d is null", "i < d", "(i > 2) == false"]).to_owned(),
        8..=10 => format!("not ({})", condition(random, depth - 1)),
        11..=14 => format!("({} or {})", condition(random, depth - 1), condition(random, depth - 1)),
        _ => format!("({} and {})", condition(random, depth - 1), condition(random, depth - 1)),
    }
}

fn event(random: &mut Rng, id: i64) -> Json {
    let (most, real) = (pick(random, &[2, 5, 20, 80]), json!(f64::from(random.u8(..14)) / 2.0));
    let mut s = text(random, most);
    if random.bool() {
        s.retain(|character| character.is_ascii());
    }
    let d = if random.u8(..10) == 0 { json!("NaN") } else { real };
    let mut event =
        json!({"id": id, "s": s, "t": text(random, 2), "i": random.i32(-1..6), "d": d, "b": random.bool()});
    event[pick(random, &["s", "t", "i", "d", "b", "none", "none", "none"])] = Json::Null;
    json!({"stream": "S", "ts": id, "event": event})
}

fn app_of(filters: &[String]) -> dunlin_query::App {
    let query = |(at, filter)| format!("from S[{filter}] select id insert into Out{at};");
    compile(&format!("{STREAM} {}", filters.iter().enumerate().map(query).collect::<String>()))
}

/// For each event, whether it passes each filter. As columns of a `select`, they meet no index.
fn verdicts(filters: &[String], input: &[Json]) -> Vec<Vec<bool>> {
    let mut verdicts = vec![Vec::new(); input.len()];
    for filters in filters.chunks(40) {
        let column = |(at, filter)| format!("not (not ({filter})) as c{at}");
        let columns: Vec<_> = filters.iter().enumerate().map(column).collect();
        let app = compile(&format!("{STREAM} from S select {} insert into Out;", columns.join(", ")));
        for (verdicts, line) in verdicts.iter_mut().zip(run(&app, input, Way::Straight)) {
            verdicts.extend((0..filters.len()).map(|at| line["event"][format!("c{at}")] == true));
        }
    }
    verdicts
}

#[test]
fn filters_of_any_form_equal_plain_evaluation_while_they_come_and_go() {
    const RULES: usize = 400;
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let filters: Vec<_> = (0..RULES).map(|at| condition(&mut random, at as u8 % 4)).collect();
        let input: Vec<_> = (0..400).map(|id| event(&mut random, id)).collect();
        let (app, verdicts) = (app_of(&filters), verdicts(&filters, &input));
        let (mut engine, mut is_live) = (Engine::new(ordered()), [false; RULES]);
        let (mut by_text, mut results) = (0, 0);
        for rows in [0..100, 100..101, 101..120, 120..300, 300..310, 310..400] {
            for (at, plan) in app.units().iter().enumerate().filter(|_| random.u8(..3) == 0) {
                let id = UnitId(at as _);
                is_live[at] ^= true;
                if is_live[at] {
                    engine.add_unit(id, plan.clone(), None);
                    by_text += usize::from(engine.explain(id).unwrap().to_string().contains("text in"));
                } else {
                    assert!(engine.remove_unit(id));
                }
            }
            engine.push(&events(&app, &input[rows.clone()]), Arrival::AtTs, &[]);
            let mut got = vec![Vec::new(); RULES];
            for line in lines(&engine.take_output()) {
                let at: usize = line["stream"].as_str().unwrap()["Out".len()..].parse().unwrap();
                got[at].push(line["event"]["id"].as_u64().unwrap() as usize);
            }
            for (at, got) in got.iter().enumerate() {
                let expected: Vec<_> = rows.clone().filter(|&row| is_live[at] && verdicts[row][at]).collect();
                assert_eq!(*got, expected, "seed {seed}: {}", filters[at]);
                results += got.len();
            }
        }
        assert!(by_text > 80 && results > 5000, "{by_text} filed by text, {results} results");
    }
}

#[test]
fn each_family_is_filed_by_what_tells_its_rules_apart() {
    for (filter, way) in [
        ("str:contains(str:lower(s), 'word#') and not b", "text in `s`"),
        (r"regex:find('(?i)\d+word#\s+\w+x', t)", "text in `t`"),
        ("str:endsWith(s, '.exe') and str:contains(t, 'word#')", "text in `t`"),
        ("not (not str:equalsIgnoreCase(s, 'word#') or b)", "text in `s`"),
        (r"str:likeIgnoreCase(t, 'c:\*\word#.*')", "text in `t`"),
        ("t in ('k#', 'l#') and not b", "`t`"),
        ("ip:inRange(s, '10.#.0.0/16')", "a computed value"),
        ("s == 'login' and t == 'k#'", "`t`"),
        ("t == 'k#' and s == 'login'", "`t`"),
        ("s == 'k#' or i == #L", "`i` or `s`"),
        ("not (s != 'k#')", "`s`"),
        ("i % 1000 == #", "a computed value"),
        ("i % 1# == 0 and s == 'k#'", "`s`"),
        ("d > 499.# and not b", "a range"),
        ("not (d <= 499.#)", "a range"),
    ] {
        let filters: Vec<_> = (0..50).map(|k| filter.replace('#', &k.to_string())).collect();
        let engine = engine_with(app_of(&filters).units(), ordered());
        for id in (20..50).map(UnitId) {
            let explanation = engine.explain(id).unwrap().to_string();
            assert!(explanation.contains(&format!("indexed by {way}\n")), "{filter}: {explanation}");
        }
    }
}

#[test]
fn a_text_too_long_for_lower_case_is_null_in_the_index_too() {
    let filters = ["str:contains(str:lower(s), 'ab')", "str:contains(s, 'ab')", "regex:find('(?i)AB', s)"];
    let app = app_of(&[filters; 3].concat().into_iter().map(String::from).collect::<Vec<_>>());
    // Each of these letters grows by a byte in lower case.
    let line = json!({"stream": "S", "ts": 0, "event": {"id": 0, "s": "İ".repeat(400_000) + "ab"}});
    let results = run(&app, &[line], Way::Straight);
    let streams: Vec<_> = results.iter().map(|line| line["stream"].as_str().unwrap()).collect();
    assert_eq!(streams, ["Out1", "Out2", "Out4", "Out5", "Out7", "Out8"]);
}
