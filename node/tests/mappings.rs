//! What a source's `@map` makes of messages.

use std::sync::Arc;

use dunlin::connect::read_options;
use dunlin::format::{Datum, Destination, MessageReader, Streams, write_events};
use serde_json::Value;

use crate::connectors::await_events;
use crate::peer::Peer;
use crate::support::{Desk, column};

const TRADES: &str = "symbol string, price double";

/// Gives the messages to one reader in turn. Each must yield the events that follow it, or an error with what follows `!`.
#[track_caller]
fn reads(map: &str, attributes: &str, cases: &[(&str, &str)]) {
    let text =
        format!("@source(type='mqtt', url='h', topic='t', @map({map})) define stream S ({attributes});");
    let app = dunlin_query::compile(&text, &Default::default()).unwrap();
    let connector = app.connectors().next().unwrap();
    let destination = Destination {
        streams: Arc::new(Streams::new([&connector.stream])),
        named: Some(connector.stream.clone()),
    };
    let mut reader = MessageReader::new(destination, read_options(connector).unwrap());
    let event = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let values =
            connector.stream.attributes.iter().map(|attribute| line["event"][&*attribute.name].to_string());
        let time = line["ts"].as_i64().map_or(String::new(), |ts| format!("@{ts}"));
        values.collect::<Vec<_>>().join(",").replace('"', "") + &time
    };
    // The second time, it has learnt their layouts.
    for (message, wanted) in cases.iter().chain(cases) {
        let (outcome, mut lines) = (reader.read(Datum::Text(message.as_bytes()), None), Vec::new());
        write_events(&mut lines, &reader.builder().finish(), |_| true);
        let events = String::from_utf8(lines).unwrap().lines().map(event).collect::<Vec<_>>().join(" ");
        match (wanted.strip_prefix('!'), outcome) {
            (Some(cause), Err(found)) => {
                assert!(found.contains(cause) && events.is_empty(), "{message}: {found} {events}")
            }
            (_, outcome) => assert_eq!((&*events, outcome), (*wanted, Ok(())), "{message}"),
        }
    }
}

#[test]
fn a_message_is_taken_whole_or_not_at_all_and_leaves_nothing_to_the_next() {
    let cases = [
        (r#"{"symbol":"A","price":1}"#, "A,1.0"),
        (r#"[{"symbol":"B","price":2},{"symbol":"C","price":"much"}]"#, "!expected double"),
        (r#"[{"symbol":"B","price":2}"#, "!never closed"),
        (r#"{"symbol":"D","#, "!never closed"),
        (
            "\u{feff}[{\"event\":{\"price\":3}},\n{\"ts\":5,\"event\":{\"symbol\":\"E\"}}]",
            "null,3.0 E,null@5",
        ),
        ("", "!it holds no event"),
        (r#"{"stream":"Other","ts":7,"offset":3,"event":{"symbol":"F","price":4},"id":"a/b/3"}"#, "F,4.0@7"),
        (r#"{"stream":"Other","ts":7,"offset":3,"event":{"symbol":"F","price":4}}"#, "!it is for the stream"),
    ];
    reads("type='json'", TRADES, &cases);
    let cases =
        [("A,1", "A,1.0"), ("B;2\nC,c;3", "B,2.0 C,c,3.0"), ("D;4\nE", "!line 2"), ("\"F;\",5", "F;,5.0")];
    reads("type='csv'", TRADES, &cases);
    let cases =
        [("price,symbol\n1,A", "A,1.0"), ("price,symbol\n2,B", "B,2.0"), ("symbol,price\n3,4", "3,4.0")];
    reads("type='csv', header='true'", TRADES, &cases);
}

#[test]
fn json_is_read_by_siddhis_paths_and_options() {
    let cases =
        [(r#"{"a.b":{"c d":["A"]},"event":{"bid":1}}"#, "A,1.0"), (r#"{"event":{"bid":2}}"#, "null,2.0")];
    reads(r#"type='json', @attributes("$['a.b']['c d'][0]", '$.event.bid')"#, TRADES, &cases);
    let cases = [(r#"{"p":1}"#, r"{\p\:1},1.0"), (r#"{"p":2}"#, r"{\p\:2},2.0")];
    reads("type='json', @attributes(symbol='$', price='p')", TRADES, &cases);
    let cases = [
        (r#"{"book":[{"s":{"name":"A"},"price":1},{"s":{"name":"B"},"price":null}]}"#, "A,1.0 B,null"),
        (r#"{"book":{"s":{"name":"C"},"price":3}}"#, "C,3.0"),
        (r#"{"book":[]}"#, ""),
        (r#"{"book":[{"s":{"name":"A"},"price":1},{"price":2}]}"#, "!it has no value for symbol"),
        (r#"{"book":[1]}"#, "!expected an object"),
        (r#"{"s":{"name":"C"},"price":3}"#, "!it has no book"),
    ];
    let map = "type='json', enclosing.element='$.book', fail.on.missing.attribute='true', @attributes(symbol='s.name')";
    reads(map, TRADES, &cases);
}

#[test]
fn columns_are_read_by_number() {
    let map = "type='csv', time='3', @attributes(symbol='2', price='0')";
    reads(map, TRADES, &[("1,x,A,9,more", "A,1.0@9"), ("1,x,A", "!it has 3 fields")]);
    let map = "type='csv', header.present='true', delimiter='-', fail.on.unknown.attribute='false', @attributes('1', '0')";
    reads(map, TRADES, &[("p-s\n1-A\n2", "A,1.0 null,2.0"), ("-0-1\n7-3-B", "B,3.0")]);
    reads("type='csv', header='true', @attributes(price='2024')", TRADES, &[("2024,symbol\n1,A", "A,1.0")]);
}

#[test]
fn text_is_read_by_names_or_by_groups() {
    let cases = [
        ("symbol:\"A\",\r\nprice:1", "A,1.0"),
        ("price: 2, symbol:'it's, so'\n~~~~~~~~~~\nsymbol:B,\nprice:null\n", "it's, so,2.0 B,null"),
        (r#"symbol:"\u0041\\",price:1"#, r"A\\,1.0"),
        (r#"symbol:"C:\x",price:1"#, r"C:\\x,1.0"),
        ("symbol:\"A\"", "!it has no value for price"),
        ("symbol:\"A,price:1", "!never closed"),
        ("symbol:A,price:1,price:2", "!given twice"),
        ("symbol:A,price:1,5", "!expected NAME:VALUE"),
    ];
    reads("type='text', event.grouping.enabled='true'", TRADES, &cases);
    let map = r"type='text', regex.A='(\w+) at (\S+)', regex.When='on (\S+)', time='When',
        fail.on.missing.attribute='false', @attributes(price='A[2]', symbol='A[1]')";
    let cases = [
        ("sold B at 2.5 on 1970-01-02", "B,2.5@86400000"),
        ("B at 2.5", "!it has no time"),
        ("on 1970-01-02", "!none of the attributes"),
    ];
    reads(map, TRADES, &cases);
}

#[test]
fn xml_is_read_in_its_default_form_or_by_paths() {
    let nil = "<price xmlns:i='http://www.w3.org/2001/XMLSchema-instance' i:nil='true'/>";
    let two = format!(
        "<?xml version='1.0'?><events> <event><symbol>A&amp;<![CDATA[<]]></symbol><price> 1 </price></event>
        <event>{nil}<symbol/></event></events>"
    );
    let deep = "<a>".repeat(100_000) + &"</a>".repeat(100_000);
    let cases = [
        (&*two, "A&<,1.0 ,null"),
        ("<event><symbol>B</symbol><price>2</price></event>", "B,2.0"),
        ("<event><symbol>B</symbol></event>", "!it has no value for price"),
        ("<event><symbol>B</symbol><price>1</price><price>2</price></event>", "!leads to 2 values"),
        ("<event><symbol><b>B</b></symbol><price>2</price></event>", "!holds elements"),
        ("<!DOCTYPE e [<!ENTITY x 'B'>]><e><symbol>&x;</symbol><price>2</price></e>", "!DTD"),
        ("<event>", "!malformed XML"),
        (&deep, "!none of the attributes"),
    ];
    reads("type='xml'", TRADES, &cases);
    let map = r#"type='xml', namespaces='q=urn:quotes', enclosing.element='//book', time='../@at',
        @attributes(symbol='//name/text()', price="q:price[@side='bid']")"#;
    let book = "<all xmlns:p='urn:quotes'><book at='5'>
        <s><of><name>A</name></of><price side='bid'>9</price><p:price side='ask'>8</p:price><p:price side='bid'>1</p:price></s>
        <s><name>B</name><p:price side='bid'>2</p:price></s></book></all>";
    reads(map, TRADES, &[(book, "A,1.0@5 B,2.0@5"), ("<all/>", "!it has no enclosing.element")]);
    let map = "type='xml', @attributes(symbol='/t/@id', price='p[2]')";
    reads(map, TRADES, &[("<t id='A'><p>1</p><p>2</p></t>", "A,2.0")]);
}

#[test]
fn a_files_lines_are_messages_and_its_sink_feeds_another_stream() {
    let desk = Desk::with(&[("access.log", "GET /a 200\r\n\nnonsense\nPUT /b 404\n"), ("table", "7,x\n")]);
    let mut peer = Peer::node("n1", &format!("--allow-read {0} --allow-write {0}", desk.path().display()));
    let app = format!(
        r"@source(type='file', file.uri='{0}/access.log',
            @map(type='text', regex.A='(/\S*) (\d+)', @attributes('A[1]', 'trp:file.name', 'A[2]')))
        @sink(type='file', file.uri='{0}/out') define stream Hits (path string, file string, code int);
        @source(type='file', file.uri='{0}/out') define stream Again (code long, path string);
        @source(type='file', file.uri='{0}/table', @map(type='csv', header='false', @attributes(file='trp:file.path')))
        define stream Rows (n int, file string, s string);",
        desk.path().display()
    );
    peer.pipe("submit - --name a", &app).succeeds();
    assert_eq!(column(&await_events(&peer, "Hits", 2), "/event/file"), "access.log access.log");
    assert_eq!(column(&await_events(&peer, "!Hits", 1), "/event/_bytes"), "nonsense");
    assert_eq!(column(&await_events(&peer, "Again", 2), "/event/code"), "200 404");
    let rows = await_events(&peer, "Rows", 1);
    assert_eq!(column(&rows, "/event/file"), format!("{}/table", desk.path().display()));
    assert_eq!(column(&rows, "/event/s"), "x");

    peer.process.kill();
    desk.write("access.log", "GET /a 200\r\n\nnonsense\nPUT /b 404\nGET /c 500\n");
    assert_eq!(column(&await_events(&peer.started(), "Hits", 3), "/event/path"), "/a /b /c");
}

#[test]
fn an_app_that_an_earlier_release_has_admitted_is_not_refused_for_its_paths() {
    let text = "@source(type='mqtt', url='h', topic='t', @map(type='json', @attributes(a='$..x', b='trp:y')))
        define stream S (a int, b int, c int);";
    assert!(dunlin_query::compile(text, &Default::default()).is_err());
    assert!(dunlin_query::Prelude::parse("a", text).is_ok());
}

#[test]
fn a_time_takes_its_zone_and_year_from_the_mapping() {
    let map = "type='json', time='at', time.format='%b %d %H:%M', zone='Europe/Berlin', year='2026'";
    reads(map, "n int", &[(r#"{"n":1,"at":"Mar 04 11:00"}"#, "1@1772618400000")]);
}
