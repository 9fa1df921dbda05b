//! File sources through rotations and over patterns, and file sinks whose path varies.

use std::io::Write;

use rustix::process::Signal;

use crate::connectors::{allowing, append, await_events, await_state, eventually, read, status};
use crate::peer::Peer;
use crate::support::{Desk, column};

fn reading(desk: &Desk, elements: &str) -> Peer {
    let (peer, elements) =
        (Peer::node("n1", &allowing(desk)), elements.replace('~', &desk.path().display().to_string()));
    let app = format!("@source(type='file', {elements}) define stream In (n int, file string);");
    peer.pipe("submit - --name a", &app).succeeds();
    peer
}

fn rename(desk: &Desk, from: &str, to: &str) {
    std::fs::rename(desk.path().join(from), desk.path().join(to)).unwrap();
}

/// Files that a test makes in a row may get the same time.
fn date(desk: &Desk, name: &str, minutes_ago: u64) {
    let time = std::time::SystemTime::now() - std::time::Duration::from_secs(60 * minutes_ago);
    std::fs::File::open(desk.path().join(name)).unwrap().set_modified(time).unwrap();
}

#[track_caller]
fn has(peer: &Peer, numbers: &str) {
    assert_eq!(column(&await_events(peer, "In", numbers.split(' ').count()), "/event/n"), numbers);
}

#[test]
fn rotations_while_the_node_is_down_lose_no_row() {
    let desk = Desk::with(&[
        ("app.log", "{\"n\":1}\n"),
        ("app.log.3", "{\"n\":0}\n"),
        ("app2.log.1", "{\"n\":0}\n"),
    ]);
    date(&desk, "app.log.3", 30);
    let mut peer = reading(&desk, "file.uri='~/app.log'");
    has(&peer, "1");
    peer.process.kill();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(b"{\"n\":1}\n{\"n\":2}\n").unwrap();
    desk.write("app.log.2.gz", packed.finish().unwrap());
    desk.write("app.log.1", "{\"n\":3}\n{\"n\":4}");
    desk.write("next", "{\"n\":5}\n");
    rename(&desk, "next", "app.log");
    [("app.log.2.gz", 20), ("app.log.1", 10)].into_iter().for_each(|(name, age)| date(&desk, name, age));
    let mut peer = peer.started();
    has(&peer, "1 2 3 4 5");

    peer.process.kill();
    append(&desk, "app.log", "{\"n\":6}\n");
    rename(&desk, "app.log", "elsewhere");
    let mut peer = peer.started();
    has(&peer, "1 2 3 4 5 6");
    append(&desk, "elsewhere", "{\"n\":7}\n");
    desk.write("app.log", "{\"n\":8}\n");
    has(&peer, "1 2 3 4 5 6 7 8");
    assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");

    peer.process.kill();
    desk.write("app.log", "{\"n\":9}\n");
    let peer = peer.started();
    has(&peer, "1 2 3 4 5 6 7 8 9");
    assert!(await_events(&peer, "!In", 1).contains("whatever it held after row 1 is unread"));
}

#[test]
fn a_table_that_is_copied_and_cut_short_goes_on_under_its_header() {
    let desk = Desk::with(&[("in.csv", "file;n\na;1\n")]);
    let mut peer = reading(&desk, "file.uri='~/in.csv', @map(type='csv')");
    has(&peer, "1");
    desk.write("in.csv.1", "file;n\na;1\nb;2\n");
    desk.write("in.csv", "c;3\n");
    has(&peer, "1 2 3");
    peer.process.kill();
    append(&desk, "in.csv", "d;4\n");
    let mut peer = peer.started();
    has(&peer, "1 2 3 4");

    peer.process.kill();
    desk.write("in.csv.1", "c;3\nd;4\ne;5\n");
    desk.write("in.csv", "f;6\n");
    let peer = peer.started();
    has(&peer, "1 2 3 4 5 6");
    desk.write("in.csv", "n;file\n7;g\n");
    has(&peer, "1 2 3 4 5 6 7");
    assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");
}

#[test]
fn a_file_that_is_written_over_in_place_is_read_anew_however_alike_it_begins_and_ends() {
    let pad = "x".repeat(5_000);
    let text = |n| format!("{{\"n\":1,\"file\":\"{pad}\"}}\n{{\"n\":{n}}}\n{{\"n\":9,\"file\":\"{pad}\"}}\n");
    let desk = Desk::with(&[("in", &text(2))]);
    date(&desk, "in", 1);
    let peer = reading(&desk, "file.uri='~/in'");
    has(&peer, "1 2 9");
    let mut file = std::fs::File::options().write(true).open(desk.path().join("in")).unwrap();
    file.write_all((text(3) + "{\"n\":4}\n").as_bytes()).unwrap();
    has(&peer, "1 2 9 1 3 9 4");
}

#[test]
fn a_pattern_is_followed_over_many_files_each_row_once() {
    let desk = Desk::with(&[("skipped.txt", "n\n0\n")]);
    std::fs::create_dir(desk.path().join("d")).unwrap();
    (0..100).for_each(|n| desk.write(&format!("d/{n}.csv"), format!("n\n{n}\n")));
    desk.write("d/other.csv", "x\n".repeat(30));
    let mut peer =
        reading(&desk, "file.uri='~/*/*.csv', @map(type='csv', @attributes(file='trp:file.name'))");
    let has_all = |peer: &Peer, count: usize| {
        let events = await_events(peer, "In", count);
        let mut numbers: Vec<usize> =
            column(&events, "/event/n").split(' ').map(|n| n.parse().unwrap()).collect();
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(0..count));
        events
    };
    assert!(has_all(&peer, 100).contains(r#"{"n":7,"file":"7.csv"}"#));
    assert!(await_events(&peer, "!In", 1).contains("other.csv: no column is an attribute"));
    (0..100).for_each(|n| append(&desk, &format!("d/{n}.csv"), &format!("{}\n", 100 + n)));
    has_all(&peer, 200);
    rename(&desk, "d/1.csv", "d/1-old.csv");
    desk.write("d/1.csv", "n\n200\n");
    has_all(&peer, 201);

    peer.process.kill();
    std::fs::remove_file(desk.path().join("d/2.csv")).unwrap();
    rename(&desk, "d/3.csv", "d/3.csv.1");
    append(&desk, "d/3.csv.1", "201\n");
    desk.write("d/3.csv", "n\n202\n");
    desk.write("d/new.csv", "n\n203\n");
    let peer = peer.started();
    has_all(&peer, 204);
    assert!(!await_events(&peer, "!In", 1).contains("unread"));
}

#[test]
fn a_folders_files_are_taken_whole_once_they_are_complete() {
    let desk = Desk::with(&[
        ("a.xml", "<events>\n<event><n>1</n><file>a</file></event>\n</events>"),
        (".hidden", "x"),
    ]);
    let mut peer =
        reading(&desk, "dir.uri='file:~', mode='text.full', action.after.process='none', @map(type='xml')");
    has(&peer, "1");
    peer.process.kill();
    desk.write("b.xml", "<events><event><n>2</n><file>b</file></event></events>");
    let peer = peer.started();
    has(&peer, "1 2");
    assert_eq!(peer.run("tail !In --no-follow").succeeds(), "");
}

#[test]
fn a_source_that_the_log_has_no_room_for_shows_what_it_has_yet_to_read() {
    let desk = Desk::with(&[("in", "")]);
    let peer = Peer::node("n1", &format!("{} --retain 1MiB --max-log 4MiB", allowing(&desk)));
    let app = format!(
        "@source(type='file', file.uri='{}/in') define stream In (text string); @info(name='q') from In insert into Out;",
        desk.path().display()
    );
    peer.pipe("submit - --name a", &app).succeeds();
    peer.run("pause a/q").succeeds();
    let mut random = fastrand::Rng::with_seed(1);
    let row =
        |_| format!("{{\"text\":\"{}\"}}\n", String::from_iter((0..1_000).map(|_| random.alphanumeric())));
    desk.write("in", String::from_iter((0..20_000).map(row)));
    await_state(&peer, "In.source", "retrying", "no room");
    eventually(
        || status(&peer, "In.source")["lag"].to_string(),
        |lag| lag.parse::<u64>().unwrap() > 1_000_000,
    );
}

#[test]
fn a_value_in_a_sinks_path_stays_one_name_and_in_a_line_stays_on_it() {
    let desk = Desk::with(&[]);
    let peer = Peer::node("n1", &allowing(&desk));
    let app = format!(
        "@sink(type='file', file.uri='{}/by/{{{{user}}}}/log', on.error='stream', @map(type='text', @payload('said {{{{text}}}}')))
        define stream Said (user string, text string);",
        desk.path().display()
    );
    peer.pipe("submit - --name a", &app).succeeds();
    let events = r#"{"user":"ann","text":"a\nsaid b"} {"user":"../x","text":"c"} {"text":"d"} {"user":"..","text":"e"}"#;
    peer.pipe("send Said=-", &events.replace("} {", "}\n{")).succeeds();
    eventually(|| read(&desk, "by/%2E%2E/log"), |text| text == "said e\n");
    assert_eq!([read(&desk, "by/ann/log"), read(&desk, "by/..%2Fx/log")], ["said a\\nsaid b\n", "said c\n"]);
    assert_eq!(column(&await_events(&peer, "!Said", 1), "/event/_bytes"), "said d");
}

fn pack(desk: &Desk, name: &str) {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(read(desk, name).as_bytes()).unwrap();
    desk.write(&format!("{name}.gz"), packed.finish().unwrap());
    std::fs::remove_file(desk.path().join(name)).unwrap();
}

#[test]
fn rotations_that_pack_neither_lose_nor_repeat_a_row_even_if_they_pass_unseen() {
    for path in ["file.uri='~/app.log'", "dir.uri='~'"] {
        let desk = Desk::with(&[("app.log", "{\"n\":0}\n")]);
        let (peer, mut count) = (reading(&desk, path), 1);
        let mut rotate = || {
            (1..count).rev().for_each(|old| {
                rename(&desk, &format!("app.log.{old}.gz"), &format!("app.log.{}.gz", old + 1))
            });
            rename(&desk, "app.log", "app.log.1");
            pack(&desk, "app.log.1");
            desk.write("app.log", format!("{{\"n\":{count}}}\n"));
            count += 1;
        };
        let has_all = |count: usize| {
            let events = eventually(
                || await_events(&peer, "In", count),
                |it| it.contains(&format!("\"n\":{},", count - 1)),
            );
            let mut numbers =
                Vec::from_iter(column(&events, "/event/n").split(' ').map(|n| n.parse::<usize>().unwrap()));
            numbers.sort();
            assert_eq!(numbers, Vec::from_iter(0..count), "{path}");
        };
        has_all(1);
        rotate();
        has_all(2);
        peer.process.signal(Signal::STOP).unwrap();
        (0..3).for_each(|_| rotate());
        peer.process.signal(Signal::CONT).unwrap();
        has_all(5);
        rotate();
        has_all(6);
    }
}

#[test]
fn a_writer_that_is_slow_to_leave_the_old_file_loses_no_row() {
    let desk = Desk::with(&[("app.log", "{\"n\":1}\n")]);
    let peer = reading(&desk, "file.uri='~/app.log'");
    has(&peer, "1");
    rename(&desk, "app.log", "app.log.1");
    desk.write("app.log", "{\"n\":2}\n");
    has(&peer, "1 2");
    append(&desk, "app.log.1", "{\"n\":3}\n");
    has(&peer, "1 2 3");
}

#[test]
fn what_keeps_a_small_table_from_being_read_is_named() {
    let desk = Desk::with(&[
        ("bare", "1,a\n2,b\n"),
        ("open", "n,file\n1,a\n2,\"5 inch\n3,c\n"),
        ("cut.csv", "file,n\na,12"),
    ]);
    await_state(
        &reading(&desk, "file.uri='~/bare', @map(type='csv')"),
        "In.source",
        "retrying",
        "no column is an attribute",
    );
    let peer = reading(&desk, "file.uri='~/open', @map(type='csv')");
    eventually(
        || peer.run("why a/In.source").stdout,
        |why| why.contains("in row 3 of") && why.contains("is not closed"),
    );
    let peer = reading(&desk, "file.uri='~/*.csv', tailing='false', @map(type='csv')");
    has(&peer, "12");
    append(&desk, "cut.csv", "34\nb,5\n");
    has(&peer, "12 5");
    assert!(await_events(&peer, "!In", 1).contains("row 2 was taken for the file's last"));
}
