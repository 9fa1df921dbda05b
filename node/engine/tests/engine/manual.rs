//! The examples in `docs/language.md`, and the functions that it lists.

use serde_json::{Value as Json, json};

use crate::harness::{Way, compile, expect, run, script};

const MANUAL: &str = include_str!("../../../../docs/language.md");

#[test]
fn every_example_gives_what_it_says() {
    let examples: Vec<_> = MANUAL.split("```sql\n").skip(1).collect();
    assert!(examples.len() >= 10);
    for example in examples {
        let blocks: Vec<_> = example.split("```").collect();
        let marked = |mark| {
            blocks[2].lines().filter_map(|line| line.strip_prefix(mark)).collect::<Vec<_>>().join("\n")
        };
        assert!(!marked('<').is_empty(), "{example}");
        expect(blocks[0], &marked('>'), &marked('<'));
    }
}

/// At noon on the leap day of 2024.
fn value_of(expression: &str) -> Json {
    let app =
        compile(&format!("define stream S (none string); from S select {expression} as x insert into Out;"));
    run(&app, &script(&app, "1709208000000 S null"), Way::Straight)[0]["event"]["x"].clone()
}

#[test]
fn functions_give_their_values_and_null_where_they_cannot() {
    let cases = json!({
        "str:charAt('héllo', 1)": "é", "str:charAt('a', 1)": null, "str:coalesce(none, 'b')": "b",
        "str:concat('a', none, 1, 2.0, true)": "a12.0true", "str:contains('abc', 'bc')": true,
        "str:startsWith('abc', 'b')": false, "str:endsWith('abc', 'c')": true, "str:equalsIgnoreCase('É', 'é')": true,
        "str:hex('Az')": "417a", "str:length('héllo')": 5, "str:length(none)": null, "str:lower('AB')": "ab",
        "str:upper('ab')": "AB", "str:regexp('abc', 'a|b')": false, "str:repeat('ab', 2)": "abab",
        "str:repeat('ab', 9000000000000000000L)": null, "str:replaceAll('a1b22', '(\\d+)', '<$1>')": "a<1>b<22>",
        "str:replaceFirst('aa', 'a', '\\$')": "$a", "str:reverse('abc')": "cba", "str:split('a,b', ',', 2)": null,
        "str:strcmp('ab', 'ad')": -2, "str:substr('héllo', 1, 3)": "éll", "str:substr('abc', 3)": "",
        "str:substr('abc', -1)": null, "str:trim(' a ')": "a",
    });
    let more = json!({
        "math:abs(-2)": 2.0, "math:ceil(1.2)": 2.0, "math:round(-1.5)": -1, "math:round(2.5)": 3, "math:log(8, 2)": 3.0,
        "math:power(2, 10)": 1024.0, "math:sqrt(-1)": "NaN", "math:signum(-0.5)": -1, "math:max(1, 2.5)": 2.5,
        "math:bin(5)": "101", "math:hex(-1)": "ffffffff", "math:parseLong('x')": null,
        "math:atan(1, 1) * 4 == math:pi()": true, "regex:find('b+', 'abbc')": true, "regex:lookingAt('b', 'ab')": false,
        "regex:matches('a|ab', 'ab')": true, "regex:group('(a)(b)?', 'a', 2)": null, "regex:group('.(b)', 'ab', 1)": "b",
        "maximum(-3.0, -2.0)": -2.0, "cast(1, 'string')": null, "str:length(UUID())": 36, "UUID() == UUID()": false,
    });
    let times = json!({
        "time:currentTimestamp()": "2024-02-29 12:00:00", "time:timestampInMilliseconds()": 1709208000000i64,
        "time:timestampInMilliseconds('1970-01-01 01:00 +0100', 'yyyy-MM-dd HH:mm Z')": 0,
        "time:date('2024-02-29 12:00:00.000')": "2024-02-29", "time:date('2023-02-29', 'yyyy-MM-dd')": null,
        "time:dateAdd('2024-02-29', 1, 'year', 'yyyy-MM-dd')": "2025-02-28", "time:dateSub(5000L, 2, 'second')": "3000",
        "time:dateAdd(0L, 9000000000000000000L, 'month')": null,
        "time:dateDiff('2024-03-01', '01/02/24', 'yyyy-MM-dd', 'dd/MM/yy')": 29,
        "time:dateFormat(1709208000123L, \"d MMM yyyy 'at' h a, SSS%\")": "29 Feb 2024 at 12 PM, 123%",
        "time:dateFormat(0L, 'Q')": null, "time:extract('hour', '13:05', 'HH:mm')": 13,
        "time:extract(1709208000000L, 'quarter')": 1,
    });
    let zoned = json!({
        "time:extract(1719828000000L, 'hour', 'Europe/Berlin')": 12, "time:extract(0L, 'hour', 'Europe/Berlinn')": null,
        "time:extract(0L, 'year', 'en_US')": 1970, "time:date(0L, 'yyyy')": "1970-01-01",
        "time:dayOfWeek(0L, 'America/New_York')": "Wednesday", "time:currentTimestamp('+05:30')": "2024-02-29 17:30:00",
        "time:timestampInMilliseconds('2024-03-01T12:00:00Z', \"yyyy-MM-dd'T'HH:mm:ssXXX\")": 1709294400000i64,
        "time:timestampInMilliseconds('00:00:01.234567', 'HH:mm:ss.SSSSSS')": 1234,
        "time:timestampInMilliseconds('2024-12-30', 'YYYY-MM-dd')": 1735516800000i64,
        "time:timestampInMilliseconds('12:00+02:00', 'HH:mm')": null,
        "time:dateAdd(1711800000000L, 1, 'day', 'Europe/Berlin')": "1711882800000",
        "time:dateDiff('2024-04-01', '2024-03-31', 'yyyy-MM-dd', 'yyyy-MM-dd', 'Europe/Berlin')": 1,
        "time:timezoneConvert('2024-07-01 12:00', 'yyyy-MM-dd HH:mm', 'Asia/Tokyo', 'Europe/Berlin')": "2024-07-01 19:00",
    });
    let for_rules = json!({
        "2 in (1, 2.0)": true, "'a' in ('b')": false, "none in ('a')": false, "str:like('C:\\a\\b.exe', 'C:\\*.ex?')": true,
        "str:like('Ab', 'a*')": false, "str:likeIgnoreCase('É(b', 'é(*')": true, "regex:find('a', 'éab', 2)": false,
        "str:substr('a@b.org', '@(.*)', 1)": "b.org", "str:substr('a12', '\\d+')": "12", "str:unhex('417a')": "Az",
        "str:charFrequency('banana', 'a')": 3, "str:fillTemplate('{{2}} {{{1}}} {{x}}', '{{2}}', 5)": "5 {{{2}}} {{x}}",
        "str:replaceAll('ab', '(?<x>a)', '${x}$10')": "aa0b", "math:conv('-ff', 16, 2)": "-11111111", "math:getExponent(9)": 3,
        "ip:inRange('10.1.2.3', '192.168.0.0/16', '10.9.9.9/8')": true, "ip:inRange('::ffff:10.0.0.1', '10.0.0.1')": true,
        "ip:inRange('2001:DB8:0::1', '2001:db8::/48')": true, "ip:inRange('10.0.0.1', '::/0', '2001:db8::/48')": false,
        "ip:inRange('11.0.0.1', str:concat('10.0.0.0', '/7'))": true, "ip:inRange('host', '0.0.0.0/0')": false,
        "ip:network('10.1.2.3', 24)": "10.1.2.0/24", "math:round(geo:distance(0, 179, 0, -179))": 222390,
        "geo:distance(91, 0, 0, 0)": null,
    });
    for (expression, expected) in
        [cases, more, times, zoned, for_rules].iter().flat_map(|cases| cases.as_object().unwrap())
    {
        assert_eq!(value_of(expression), *expected, "{expression}");
    }
}
