//! Avro and Protobuf without a broker. The bytes are spelled out from the two specifications.

use std::sync::Arc;

use dunlin::connect::read_options;
use dunlin::format::{AvroSchema, Datum, Destination, MessageReader, ProtobufSchema, Streams, write_events};
use serde_json::{Value, json};

use crate::support::Desk;

/// The event with its time as `_ts`, or the error as a string.
fn read(map: &str, attributes: &str, datum: Datum<'_>) -> Value {
    let map = format!("@map(schema.registry='http://h', {map})");
    let text = format!("@source(type='mqtt', url='h', topic='t', {map}) define stream S ({attributes});");
    let app = dunlin_query::compile(&text, &Default::default()).unwrap();
    let connector = app.connectors().next().unwrap();
    let destination = Destination {
        streams: Arc::new(Streams::new([&connector.stream])),
        named: Some(connector.stream.clone()),
    };
    let (mut reader, mut line) =
        (MessageReader::new(destination, read_options(connector).unwrap()), Vec::new());
    if let Err(cause) = reader.read(datum, None) {
        return cause.into();
    }
    write_events(&mut line, &reader.builder().finish(), |_| true);
    let Value::Object(mut line) = serde_json::from_slice(&line).unwrap() else { panic!() };
    let mut event = line["event"].take();
    line.remove("ts").into_iter().for_each(|ts| event["_ts"] = ts);
    event
}

#[track_caller]
fn assert_fails(outcome: Value, cause: &str) {
    assert!(outcome.as_str().is_some_and(|found| found.contains(cause)), "{outcome}");
}

fn avro(fields: Value) -> AvroSchema {
    AvroSchema::parse(
        &json!({"type": "record", "name": "R", "namespace": "n", "fields": fields}).to_string(),
        [],
    )
    .unwrap()
}

fn written<'a>(bytes: &'a [u8], schema: &'a AvroSchema) -> Datum<'a> {
    Datum::Avro { bytes, written_with: schema, expected: None }
}

#[test]
fn avro_is_read_and_written_with_its_nesting_and_its_logical_types() {
    let schema = avro(json!([
        {"name": "symbol", "type": ["null", "string"]},
        {"name": "side", "type": {"type": "enum", "name": "Side", "symbols": ["BUY", "SELL"]}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "legs", "type": {"type": "array", "items": {"type": "record", "name": "Leg", "fields": [
            {"name": "size", "type": "float"}, {"name": "next", "type": ["null", "Leg"], "default": null}]}}},
    ]));
    let bytes = b"\x02\x02A\x02\x04\xfb\x2e\xa0\x1f\x02\x00\x00\xc0\x3f\x02\x00\x00\x00\x40\x00\x00";
    let map =
        "type='avro', time='at', @attributes(size='$.legs[0].next.size', none='legs[0].next.next.size')";
    let attributes = "symbol string, side string, price double, at long, size double, none int, legs string";
    let legs = r#"[{"next":{"next":null,"size":2.0},"size":1.5}]"#;
    assert_eq!(
        read(map, attributes, written(bytes, &schema)),
        json!({"symbol": "A", "side": "SELL", "price": -12.34, "at": 2000, "size": 2.0, "none": null, "legs": legs, "_ts": 2})
    );
    assert_fails(read("type='avro'", "price int", written(bytes, &schema)), "not a whole number");
    assert_fails(read(map, attributes, written(&[bytes, &b"\0"[..]].concat(), &schema)), "left over");
    for end in 0..bytes.len() {
        assert_fails(read(map, attributes, written(&bytes[..end], &schema)), "does not fit its Avro schema");
    }

    let (event, mut out) =
        (json!({"symbol": "A", "side": "SELL", "price": -12.34, "at": 2000, "legs": legs}), Vec::new());
    schema.write(&event, &mut out).unwrap();
    assert_eq!(out, bytes);
    for (field, value) in
        [("side", json!("HOLD")), ("price", json!(1.234)), ("price", json!(12345.6)), ("at", Value::Null)]
    {
        let mut event = event.clone();
        event[field] = value;
        assert!(schema.write(&event, &mut out).unwrap_err().starts_with(field));
    }
}

#[test]
fn avro_that_stands_for_too_much_is_refused() {
    let schema = avro(json!([{"name": "a", "type": {"type": "array", "items": "null"}}]));
    assert_fails(
        read("type='avro'", "a string", written(b"\xfe\xff\xff\xff\x0f\x00", &schema)),
        "does not fit",
    );
    let schema = avro(json!([{"name": "a", "type": ["null", "R"]}]));
    assert_fails(read("type='avro'", "a string", written(&[2; 100_000], &schema)), "does not fit");
}

#[test]
fn an_older_avro_message_gets_the_aliases_and_defaults_of_the_expected_schema() {
    let old = avro(json!([{"name": "dropped", "type": "boolean"}, {"name": "qty", "type": "int"}]));
    let new = avro(json!([
        {"name": "volume", "type": "long", "aliases": ["qty"]}, {"name": "venue", "type": "string", "default": "XNYS"},
    ]));
    let datum = Datum::Avro { bytes: b"\x01\x0e", written_with: &old, expected: Some(&new) };
    assert_eq!(
        read("type='avro'", "volume long, venue string", datum),
        json!({"volume": 7, "venue": "XNYS"})
    );
    assert_fails(
        read("type='avro'", "qty long, venue string", written(b"\x01\x0e", &old)),
        "no value for venue",
    );
    let lenient = "type='avro', fail.on.missing.attribute='false'";
    assert_eq!(
        read(lenient, "qty long, venue string", written(b"\x01\x0e", &old)),
        json!({"qty": 7, "venue": null})
    );
}

#[test]
fn protobuf_is_read_and_written_with_its_nesting_and_its_well_known_types() {
    let text = r#"syntax = "proto3"; package p;
        import "google/protobuf/timestamp.proto"; import "side.proto";
        message Other {}
        message Book { map<string, int32> ignored = 1;
            message Trade { string ticker_symbol = 1; Side side = 2; optional sint32 size = 3; uint64 id = 4;
                google.protobuf.Timestamp at = 5; map<string, bytes> tags = 6; repeated int32 lots = 7; } }"#;
    let import = |name: &str| {
        (name == "side.proto").then(|| "syntax = 'proto3'; enum Side { BUY = 0; SELL = 1; }".into())
    };
    assert!(format!("{:#}", ProtobufSchema::parse(text, |_| None).err().unwrap()).contains("side.proto"));
    let schema = ProtobufSchema::parse(text, import).unwrap();
    let ty = schema.message(Some("Book.Trade")).unwrap();
    assert_eq!((ty.indexes(), schema.message_at(&[1, 0]).unwrap().name()), (vec![1, 0], "Trade"));

    let bytes =
        b"\x0a\x01A\x10\x01\x2a\x07\x08\x02\x10\xc0\x8d\xb7\x01\x32\x06\x0a\x01k\x12\x01\xff\x3a\x02\x05\x06";
    let map = "type='protobuf', time='at', @attributes(tag='tags.k', lot='lots[1]')";
    let attributes =
        "tickerSymbol string, side string, size int, id long, at long, tag string, lot int, lots string";
    let read = |bytes: &[u8]| read(map, attributes, Datum::Protobuf { bytes, ty: ty.clone() });
    let wanted = json!({"tickerSymbol": "A", "side": "SELL", "size": null, "id": 0, "at": 2003, "tag": "base64:/w==",
        "lot": 6, "lots": "[5,6]", "_ts": 2003});
    assert_eq!(read(bytes), wanted);
    assert_eq!(read(&[bytes, &b"\x78\x01"[..]].concat()), wanted, "a field of a later schema");
    assert_fails(
        read(&[bytes, &b"\x20\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"[..]].concat()),
        "out of range for long",
    );
    assert_fails(read(b"\x78\x01"), "only fields that Trade does not have");
    assert_fails(read(&bytes[..8]), "failed to decode");

    let mut out = Vec::new();
    let event = json!({"tickerSymbol": "A", "side": "SELL", "size": null, "at": 2003, "tags": r#"{"k":"/w=="}"#, "lots": "[5,6]"});
    ty.write(&event, &mut out).unwrap();
    assert_eq!(out, bytes);
    assert!(ty.write(&json!({"id": -1}), &mut out).unwrap_err().contains("does not fit Trade"));
}

#[test]
fn a_schema_in_the_app_is_checked_with_it() {
    let with_option = |option: String| {
        format!(
            r#"syntax = "proto2"; import "google/protobuf/descriptor.proto"; message M {{ optional M m = 1; }}
            extend google.protobuf.FileOptions {{ optional M o = 50000; }} option (o){option};"#
        )
    };
    let deep = with_option(format!(" = {{ {} {} }}", "m { ".repeat(50_000), "} ".repeat(50_000)));
    let long = with_option(format!("{} = {{}}", ".m".repeat(50_000)));
    let schemas =
        ["message {", &deep, &long, &"message M { ".repeat(50_000)].map(|text| ("protobuf", text.to_owned()));
    for (format, schema) in schemas.into_iter().chain([("avro", r#"{"type":"recrod"}"#.into())]) {
        let sink =
            format!("@sink(type='mqtt', url='h', topic='t', @map(type='{format}', schema.def='{schema}'))");
        let desk =
            Desk::with(&[("a.siddhi", &format!("{sink} define stream S (n int);").replace('\n', " "))]);
        desk.run("check a.siddhi").exits(1, "schema.def cannot be used");
    }
}
