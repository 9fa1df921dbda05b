//! Regular expressions, date formats and cron expressions, against what Java and Quartz have made of the same.

use dunlin_plan::library::{self, MATCHERS, Matcher};
use dunlin_plan::{Datum, Schedule};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use crate::harness::to_json;

fn recorded<T: DeserializeOwned>(lines: &str) -> Vec<T> {
    assert!(lines.lines().count() >= 300);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn plain(result: Option<Datum>) -> Json {
    to_json(result.unwrap_or_default().into())
}

fn call(name: &str, arguments: &[Datum]) -> Json {
    plain(library::all().find(|entry| entry.name == name).unwrap().call(arguments))
}

#[test]
fn regular_expressions_find_cut_and_replace_as_in_java() {
    let (mut differences, mut refused) = (Vec::new(), 0);
    for (source, repeats_empty, cases) in
        recorded::<(String, bool, Vec<Vec<Json>>)>(include_str!("../java/regex.jsonl"))
    {
        let matcher = |name| Matcher::new(MATCHERS.iter().position(|it| it.name == name).unwrap(), &source);
        if let Err(cause) = matcher("regex:find") {
            assert!(cause.contains("possessive"), "{source}: {cause}");
            refused += 1;
            continue;
        }
        let functions = [
            ("regex:find", None),
            ("regex:matches", None),
            ("str:replaceAll", Some("«$0»".into())),
            ("regex:group", Some(Datum::int(1))),
            ("str:split", Some(Datum::int(1))),
        ];
        for (at, (name, more)) in functions.into_iter().enumerate() {
            let matcher = matcher(name).unwrap();
            for case in &cases {
                let arguments: Vec<_> =
                    [case[0].as_str().unwrap().into()].into_iter().chain(more.clone()).collect();
                let got = plain(matcher.call(&arguments));
                // The two differences that `docs/siddhi-compatibility.md` lists.
                let may_differ = repeats_empty && !got.is_boolean()
                    || source.contains(r"(?:\R)") && case[0].as_str().unwrap().contains("\r\n");
                if got != case[1 + at] && !may_differ {
                    differences.push(format!("{name} {source} in {}: {got}, not {}", case[0], case[1 + at]));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}\n{} in all", differences.join("\n"), differences.len());
    assert_eq!(refused, 100, "of 1,200, in which possessive quantifiers stand before anything");
}

#[test]
fn dates_are_written_and_read_as_in_java() {
    let cases = recorded::<(String, String, i64, String, i64)>(include_str!("../java/dates.jsonl"));
    for (format, zone, moment, text, read_back) in cases {
        let with = |first: Datum| [first, format.as_str().into(), zone.as_str().into()];
        assert_eq!(call("time:dateFormat", &with(Datum::Long(moment))), json!(text), "{format} in {zone}");
        let read = call("time:timestampInMilliseconds", &with(text.as_str().into()));
        assert_eq!(read, json!(read_back), "{text} as {format} in {zone}");
    }
}

#[test]
fn cron_names_the_times_that_quartz_does() {
    for (source, times) in recorded::<(String, Vec<Option<i64>>)>(include_str!("../java/cron.jsonl")) {
        let schedule = Schedule::parse(&source, None).unwrap();
        for pair in times.windows(2) {
            assert_eq!(schedule.next_after(pair[0].unwrap()), pair[1], "{source} after {:?}", pair[0]);
        }
    }
}

#[test]
fn where_clocks_change_a_daily_time_comes_once_and_an_hourly_one_keeps_its_pace() {
    let times = |source: &str, day: &str| {
        let schedule = Schedule::parse(&format!("{source} Europe/Berlin"), None).unwrap();
        let start = call("time:timestampInMilliseconds", &[day.into(), "yyyy-MM-dd".into()]).as_i64();
        let all = std::iter::successors(start, |&time| schedule.next_after(time)).skip(1).take(3);
        let text =
            |time| call("time:dateFormat", &[Datum::Long(time), "d HH:mm z".into(), "Europe/Berlin".into()]);
        all.map(text).collect::<Vec<_>>()
    };
    assert_eq!(times("0 30 2 * * ?", "2024-03-31"), ["31 03:00 CEST", "1 02:30 CEST", "2 02:30 CEST"]);
    assert_eq!(times("0 30 2 * * ?", "2024-10-27"), ["27 02:30 CEST", "28 02:30 CET", "29 02:30 CET"]);
    assert_eq!(times("0 30 * * * ?", "2024-03-31"), ["31 01:30 CET", "31 03:30 CEST", "31 04:30 CEST"]);
    assert_eq!(times("0 30 * * * ? *", "2024-10-27"), ["27 02:30 CEST", "27 02:30 CET", "27 03:30 CET"]);
}
