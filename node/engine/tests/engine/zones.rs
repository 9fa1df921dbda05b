//! An app's time zone, and those of windows and aggregations, where clocks change.

use dunlin_plan::{Zone, instant};

use crate::harness::{compile, expect, run_every_way, script};

/// Epoch milliseconds of a time in UTC such as `03-31 01:00`, in 2024.
fn at(time: &str) -> i64 {
    instant(&format!("2024-{time}:00").as_str().into(), None).unwrap()
}

#[test]
fn periods_end_by_the_clocks_of_their_zone() {
    const HOUR: i64 = 3_600_000;
    for (zone, period, start, times) in [
        ("Europe/Berlin", 24 * HOUR, None, "03-30 12:00, 03-30 23:00, 03-31 22:00, 04-01 22:00"),
        ("Europe/Berlin", 24 * HOUR, None, "10-26 12:00, 10-26 22:00, 10-27 23:00"),
        ("Europe/Berlin", HOUR, None, "10-26 23:30, 10-27 00:00, 10-27 01:00, 10-27 02:00"),
        // Half past two is skipped in March, and comes twice in October.
        ("Europe/Berlin", 24 * HOUR, Some(5 * HOUR / 2), "03-30 12:00, 03-31 01:00, 04-01 00:30"),
        ("Europe/Berlin", 24 * HOUR, Some(5 * HOUR / 2), "10-26 12:00, 10-27 00:30, 10-28 01:30"),
        ("America/Havana", 24 * HOUR, None, "11-02 12:00, 11-03 04:00, 11-04 05:00"),
        ("Asia/Kolkata", HOUR, None, "01-01 00:00, 01-01 00:30, 01-01 01:30"),
        ("Europe/Berlin", 7 * 24 * HOUR, None, "03-20 12:00, 03-24 23:00, 03-31 22:00"),
        ("Europe/Berlin", 3 * 2_630_000_000, None, "02-10 12:00, 03-31 22:00, 06-30 22:00"),
    ] {
        let times: Vec<_> = times.split(", ").map(at).collect();
        for pair in times.windows(2) {
            assert_eq!(
                Zone::named(zone).unwrap().next_boundary(start, period, pair[0]),
                pair[1],
                "{zone} {pair:?}"
            );
        }
    }
}

#[test]
fn an_apps_zone_holds_wherever_no_other_is_named() {
    let app = "@app:timeZone('Europe/Berlin') define stream S (t long); define stream Ask (day string);
        define trigger Midnight at '0 0 0 * * ?';
        define aggregation Totals from S select count() as n aggregate by t every day ... month;
        from Midnight select time:currentTime() as here, time:currentTime('Asia/Tokyo') as there insert into Times;
        from S#window.timeBatch(1 day) select count() as n insert into Days;
        from S#window.externalTimeBatch(t, 1 day, 'UTC') select count() as n insert into UtcDays;
        from Ask join Totals within day per 'days' select AGG_TIMESTAMP as start, n insert into Asked;";
    let [first, second, third, midnight, end] =
        ["03-30 23:30", "03-31 21:30", "03-31 22:30", "03-31 22:00", "03-31 23:00"].map(at);
    let input = format!(
        r#"{first} S {first}; {second} S {second}; {third} S {third}; {end} Ask "2024-03-31 **:**:**""#
    );
    let start = at("03-30 23:00");
    let output = format!(
        r#"{midnight} Times "00:00:00", "07:00:00"; {second} Days 2; {first} UtcDays 1; {end} Asked {start}, 2"#
    );
    expect(app, &input, &output);
}

#[test]
fn the_same_query_in_another_zone_is_another_unit() {
    let query = "define stream S (t long); from S select time:date(t) as day insert into O;";
    let fingerprint = |zone| compile(&format!("@app:timeZone('{zone}') {query}")).units()[0].fingerprint;
    assert_ne!(fingerprint("Asia/Tokyo"), fingerprint("Europe/Oslo"));
}

#[test]
fn a_hopping_window_of_days_holds_whole_days_where_clocks_change() {
    let day = 86_400_000;
    for (event, days) in [
        ("03-30 22:30", 1),
        ("03-30 22:30", 2),
        ("03-30 23:30", 2),
        ("10-26 22:30", 1),
        ("10-26 22:30", 2),
        ("10-26 21:30", 3),
    ] {
        let app = compile(&format!(
            "@app:playback @app:timeZone('Europe/Berlin') define stream S (v int);
             from S[v == 1]#window.hopping({days} days, 1 day) select count() as n insert into O;"
        ));
        let input = script(&app, &format!("{} S 1; {} S 0", at(event), at(event) + 9 * day));
        assert_eq!(run_every_way(&app, &input).unwrap().len(), days, "{event}");
    }
}
