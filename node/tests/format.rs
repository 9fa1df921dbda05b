//! Input as people have it, and output as they get it.

use std::io::{self, Read, Write};
use std::sync::Arc;

use dunlin::format::{
    Destination, MAX_ROW_BYTES, PIECE_BYTES, ReadError, ReadOptions, Reader, Streams, write_events,
    write_in_pieces,
};
use dunlin_protocol::{Cell, EventsBuilder, Scalar, Schema, StreamName, Type, Value};

const ATTRIBUTES: [(&str, Type); 3] =
    [("symbol", Type::String), ("price", Type::Double), ("volume", Type::Int)];
const CLEAN: &str = "ts,symbol,price,volume\n1000,Zürich,1.5,10\n2000,IBM,20,3000\n";
const CLEAN_ROWS: [&str; 2] = [
    r#"{"stream":"Trades","ts":1000,"event":{"symbol":"Zürich","price":1.5,"volume":10}}"#,
    r#"{"stream":"Trades","ts":2000,"event":{"symbol":"IBM","price":20.0,"volume":3000}}"#,
];

fn destination(named: bool) -> Destination {
    let schema = Arc::new(Schema::new(StreamName::shared("Trades"), &ATTRIBUTES));
    Destination { streams: Arc::new(Streams::new([&schema])), named: named.then_some(schema) }
}

/// Gives its bytes a few at a time, like a slow pipe.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    rows: Vec<String>,
    /// Bad rows, warnings, and the error that ended the input.
    complaints: Vec<String>,
}

fn read_in_steps(input: &[u8], named: bool, options: &ReadOptions, step: usize) -> Outcome {
    let mut outcome = Outcome::default();
    let mut read = || -> Result<(), ReadError> {
        let mut reader = Reader::open(Trickle(input, step), destination(named), options.clone())?;
        while let Some(chunk) = reader.next_chunk()? {
            let mut text = Vec::new();
            write_events(&mut text, &chunk.events, |_| true);
            outcome.rows.extend(String::from_utf8(text).unwrap().lines().map(String::from));
            outcome.rows.extend(chunk.clock.map(|ts| format!("clock {ts}")));
            outcome
                .complaints
                .extend(chunk.bad_rows.iter().map(|bad| format!("{}: {}", bad.line, bad.cause)));
            outcome.complaints.extend(chunk.warnings);
        }
        Ok(())
    };
    let error = read().err();
    outcome.complaints.extend(error.map(|error| error.to_string()));
    outcome.complaints.sort();
    outcome
}

/// Also checks that the outcome does not depend on how the bytes arrive.
fn read_with(input: impl AsRef<[u8]>, named: bool, options: &ReadOptions) -> Outcome {
    let outcome = read_in_steps(input.as_ref(), named, options, usize::MAX);
    for step in [1, 7] {
        let text = String::from_utf8_lossy(input.as_ref());
        assert_eq!(read_in_steps(input.as_ref(), named, options, step), outcome, "{text:?}");
    }
    outcome
}

fn read(input: impl AsRef<[u8]>) -> Outcome {
    read_with(input, true, &ReadOptions::default())
}

fn clean() -> Outcome {
    Outcome { rows: CLEAN_ROWS.map(String::from).into(), complaints: Vec::new() }
}

#[track_caller]
fn assert_complains(outcome: &Outcome, wanted: &[&str]) {
    let fits = outcome.complaints.len() == wanted.len()
        && outcome.complaints.iter().zip(wanted).all(|(complaint, wanted)| complaint.contains(wanted));
    assert!(fits, "wanted {wanted:?}, got {outcome:#?}");
}

#[test]
fn every_spelling_of_a_table_gives_the_same_rows() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(CLEAN.as_bytes()).unwrap();
    let utf_16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}\n  \n,,,\n"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , ").replace('\n', ",\n"),
        "Volume,note, PRICE ,\"Symbol\",TS\n1e1,\"a,\n\"\"b\",\"1.5\", \"Zürich\" ,1970-01-01 00:00:01\n\
         3000.0,,2e1,IBM,1970-01-01T01:00:02+01:00"
            .into(),
    ];
    for input in texts.into_iter().map(String::into_bytes).chain([packed.finish().unwrap(), utf_16]) {
        assert_eq!(read(&input), clean(), "{:?}", String::from_utf8_lossy(&input));
    }
}

#[test]
fn every_spelling_of_json_gives_the_same_rows() {
    let flat = [
        r#"{"ts":1000,"symbol":"Z\u00fcrich","price":"1.5","volume":10,"extra":{"a":["}"]}}"#,
        r#"{ "Volume" : 3e3 , "price":20, "symbol":"IBM", "ts":"1970-01-01T00:00:02Z" }"#,
    ];
    let wrapped = r#"{"event":{"symbol":"IBM","price":20,"volume":3000},"ts":2000,"offset":7}"#;
    for input in [
        CLEAN_ROWS.join("\r\n"),
        flat.join("\n"),
        format!("[{},{wrapped}]", flat[0]),
        format!("\u{feff}[\n{}\n]\n", CLEAN_ROWS.join(",").replace(',', ",\n  ")),
    ] {
        assert_eq!(read(&input), clean(), "{input}");
    }
    assert_eq!(read_with(CLEAN_ROWS.join("\n"), false, &ReadOptions::default()), clean());
}

#[test]
fn options_settle_what_the_input_cannot_say() {
    let options = ReadOptions {
        time: Some("when".into()),
        time_format: "%d/%m/%Y %H:%M:%S".parse().ok(),
        decimal_comma: true,
        encoding: "windows-1252".parse().ok(),
        ..Default::default()
    };
    let input =
        b"When;symbol;price;volume\n01/01/1970 00:00:01;Z\xfcrich;1,5;10\n01/01/1970 00:00:02;IBM;20;3000";
    assert_eq!(read_with(input, true, &options), clean());

    let without = |options| read_with(input, true, &options);
    assert_complains(&without(ReadOptions { encoding: None, ..options.clone() }), &["--encoding"]);
    assert_eq!(without(ReadOptions { decimal_comma: false, ..options.clone() }), clean());
    assert_complains(&without(ReadOptions { time_format: None, ..options.clone() }), &["--time-format"; 2]);
    assert_complains(
        &without(ReadOptions { time: Some("wen".into()), ..options }),
        &["the column \"When\"?"],
    );

    let seconds = ReadOptions { time_format: "seconds".parse().ok(), ..Default::default() };
    assert_eq!(read_with(CLEAN.replace("000,", ","), true, &seconds), clean());
    assert_complains(&read(CLEAN.replace("1000,", "1700000000,")), &["--time-format seconds"]);

    let days = ReadOptions { time: Some("day".into()), ..Default::default() };
    let dated = read_with("day,symbol,price,volume\n1970/01/02,A,−1.5,1\n46113,A,1,1", true, &days);
    assert!(dated.rows[0].contains("\"ts\":86400000,") && dated.rows[0].contains(":-1.5,"), "{dated:?}");
    assert_complains(&dated, &["46113 is read as milliseconds"]);

    let headless = ReadOptions { no_header: true, ..Default::default() };
    let rows = read_with("IBM;20;3000", true, &headless).rows;
    assert_eq!(rows, [CLEAN_ROWS[1].replace("\"ts\":2000,", "")]);
    assert_complains(&read("IBM;20;3000"), &["--no-header"]);
}

#[test]
fn a_row_that_fits_two_delimiters_is_not_guessed_at() {
    let headless = ReadOptions { no_header: true, ..Default::default() };
    assert_complains(
        &read_with("A,B;20,5;3", true, &headless),
        &["';' and between ','; choose with --delimiter"],
    );
    let decimal = ReadOptions { decimal_comma: true, ..headless.clone() };
    let rows = read_with("A,B;20,5;3", true, &decimal).rows;
    assert!(rows[0].contains(r#""symbol":"A,B","price":20.5,"volume":3"#), "{rows:?}");
    let given = ReadOptions { delimiter: ",".parse().ok(), ..headless };
    let rows = read_with("A;B;C,20,3", true, &given).rows;
    assert!(rows[0].contains(r#""symbol":"A;B;C","price":20.0,"volume":3"#), "{rows:?}");
}

#[test]
fn a_bad_table_row_costs_no_other() {
    for (row, cause) in [
        ("1,A,x,1", "price: expected double, found \"x\""),
        ("1,A,1e999,1", "out of range for double"),
        ("1,A,1,2147483648", "out of range for int"),
        ("1,A,1,1.5", "not a whole number"),
        ("1,A,1,1.000", "thousands separator"),
        ("1,A,1", "3 fields"),
        ("1,A,1,5,1", "5 fields"),
        ("1,\"A,1,1", "never closed"),
        ("1,\"A\" B,1,1", "a quote does not end its field"),
        ("03/04/2026,A,1,1", "--time-format"),
        ("1700000000000000,A,1,1", "another unit"),
        ("1,A,\u{1b}[2J,1", "\"\\u{1b}[2J\""),
    ] {
        let outcome = read(CLEAN.replace("\n2000", &format!("\n{row}\n2000")).replace('\n', "\r\n"));
        assert_eq!(outcome.rows, CLEAN_ROWS, "{row}");
        assert_complains(&outcome, &[cause]);
        assert!(outcome.complaints[0].starts_with("3: "), "{outcome:?}");
    }
}

#[test]
fn a_bad_json_row_costs_no_other() {
    let deep = format!(r#"{{"a":{}"#, "[".repeat(100));
    for (row, cause) in [
        (r#"{"stream":"trade","event":{}}"#, "did you mean \"Trades\"?"),
        (r#"{"stream":"Trades","event":{"a":1}}"#, "none of its keys"),
        (r#"{"stream":"Trades","event":{"price":1,"price":2}}"#, "price twice"),
        (r#"{"stream":"Trades","event":{"price":[1]}}"#, "expected double"),
        (r#"{"stream":"Trades","event":{"symbol":IBM}}"#, "needs quotes"),
        (r#"{"stream":"Trades","event":{"symbol":"\ud800"}}"#, "broken escape"),
        (r#"{"stream":"Trades","event":{"symbol":"IB"#, "not closed"),
        (r#"{"stream":"Trades","event":"#, "never closed"),
        (r#"{"stream":"Trades","price":1}"#, "no \"event\""),
        (r#"{"price":1}"#, "names no stream"),
        ("hello", "must be an object"),
        (&deep, "nests too deeply"),
    ] {
        let outcome =
            read_with([CLEAN_ROWS[0], row, CLEAN_ROWS[1]].join("\n"), false, &ReadOptions::default());
        assert_eq!(outcome.rows, CLEAN_ROWS, "{row}");
        assert_complains(&outcome, &[cause]);
        assert!(outcome.complaints[0].starts_with("2: "), "{outcome:?}");
    }
    let array = read(format!("[{}, 7, {{\"price\" 1}}, {}", CLEAN_ROWS[0], CLEAN_ROWS[1]));
    assert_eq!(array.rows, CLEAN_ROWS);
    assert_complains(&array, &["must be an object", "expected `:`", "array is never closed"]);
}

#[test]
fn what_is_missing_is_null_and_what_looks_like_a_slip_is_named() {
    let row = r#"{"stream":"Trades","event":{"symbol":"A","price":null,"volume":null}}"#;
    let table = read("Report\n\nsymbol,prise,volume\nA,1,\n");
    assert_eq!(table.rows, [row]);
    assert_complains(&table, &["is it the column \"prise\"?", "the header is on line 3"]);

    let json = read("{\"symbol\":\"A\",\"prise\":1}\n{\"ts\":5}\n{\"symbol\":\"A\",\"prise\":2}");
    assert_eq!(json.rows, [row, "clock 5", row]);
    assert_complains(&json, &["no row has volume", "\"prise\" is ignored"]);

    assert_complains(&read("a,b\n1,2\n"), &["no column is an attribute of Trades"]);
    assert_complains(&read_with(CLEAN, false, &ReadOptions::default()), &["STREAM=FILE"]);
    assert_eq!(read(""), Outcome::default());
}

#[test]
fn attributes_are_found_under_other_names_and_by_path() {
    let columns = ["price=legs.1.Bid", "volume=size"].map(|text| text.parse().unwrap()).into();
    let options = ReadOptions { columns, time: Some("meta.at".into()), ..Default::default() };
    let json = r#"{"meta":{"at":2000},"symbol":"IBM","size":3000,"legs":[{"bid":"]"},{"bid":20}]}"#;
    for input in [json, "meta.at,symbol,volume,Size,legs.1.bid\n2000,IBM,7,3000,20"] {
        let outcome = read_with(input, true, &options);
        assert_eq!((outcome.rows, outcome.complaints), (vec![CLEAN_ROWS[1].into()], vec![]));
    }
    assert_complains(
        &read(r#"{"symbol":"A","quote":{"price":1}}"#),
        &["no row has volume", "--column \"price=quote.price\""],
    );
}

#[test]
fn infer_does_not_take_thousands_for_decimals() {
    let inferred = dunlin::format::infer(&b"a;b\n1,200;1,5\n15,000;2,250\n"[..], "S", None).unwrap();
    assert!(inferred.ends_with("(a string, b double);\n"), "{inferred}");
}

#[test]
fn sizes_are_bounded() {
    let huge = format!("{{\"symbol\":\"{}\"}}", "x".repeat(2 * MAX_ROW_BYTES));
    let input = [CLEAN_ROWS[0], &huge, CLEAN_ROWS[1]].join("\n");
    let outcome = read_in_steps(input.as_bytes(), true, &ReadOptions::default(), usize::MAX);
    assert_eq!(outcome.rows, CLEAN_ROWS);
    assert_complains(&outcome, &["2: the row is not closed within"]);

    let whole = Reader::read_all(input.as_bytes(), destination(true), ReadOptions::default(), 1 << 20);
    assert!(matches!(whole, Err(ReadError::TooLarge(_))));
}

#[test]
fn what_comes_before_the_first_row_counts_against_the_limit() {
    let endless = Reader::read_all(io::repeat(b'\n'), destination(true), ReadOptions::default(), 1 << 16);
    assert!(matches!(endless, Err(ReadError::TooLarge(_))));
}

#[test]
fn a_string_that_many_rows_share_is_written_in_bounded_pieces() {
    let (schema, text) = (destination(true).named.unwrap(), "x".repeat(PIECE_BYTES / 8));
    let mut builder = EventsBuilder::default();
    for ts in 0..50 {
        builder.push(&schema, ts, &[Cell::Text(&text), Value::Null.into(), Value::Null.into()]).unwrap();
    }
    let (events, mut whole, mut pieces) = (builder.finish(), Vec::new(), Vec::new());
    write_events(&mut whole, &events, |_| true);
    let keep = |piece: &[u8]| {
        assert!(piece.len() < 2 * PIECE_BYTES && piece.ends_with(b"\n"));
        pieces.write_all(piece)
    };
    write_in_pieces(&events, |_| true, |_| None, keep).unwrap();
    assert!(pieces == whole);
}

#[test]
fn damaged_input_reads_the_same_however_it_arrives() {
    let mut rng = fastrand::Rng::with_seed(1);
    // Rows that repeat take the fast way when they arrive whole, and the full one when they trickle.
    let flat = "{\"ts\": 1000, \"note\": null, \"symbol\": \"A\", \"price\": -1.5, \"volume\": \"10\"}\n";
    let samples = [
        flat.repeat(4),
        (CLEAN_ROWS.join("\n") + "\n").repeat(2),
        CLEAN.to_string(),
        CLEAN_ROWS.join("\n"),
        format!("[{}]", CLEAN_ROWS.join(",")),
    ];
    for _ in 0..3_000 {
        let mut input = samples[rng.usize(..samples.len())].clone().into_bytes();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(3..input.len());
            input[at] = *rng.choice(b"\"\\{}[],:; \t\r\n0e.-\xff\xc3").unwrap();
        }
        read_with(&input, rng.bool(), &ReadOptions::default());
    }
}

#[test]
fn every_value_is_written_as_json() {
    let set = Value::Set([Scalar::Int(1), Scalar::String("a".into())].into());
    let cases = [
        (Type::Float, Value::Float(0.1), "0.1"),
        (Type::Double, Value::Double(0.1f32.into()), "0.10000000149011612"),
        (Type::Double, Value::Double(f64::NAN), "\"NaN\""),
        (Type::Float, Value::Float(f32::NEG_INFINITY), "\"-Infinity\""),
        (Type::Long, Value::Long(i64::MIN), "-9223372036854775808"),
        (Type::Bool, Value::Bool(true), "true"),
        (Type::String, "é\"\\\n\u{1b}\u{9b}".into(), r#""é\"\\\n\u001b\u009b""#),
        (Type::String, Value::Null, "null"),
        (Type::Object, set, "[1,\"a\"]"),
    ];
    for (ty, value, json) in cases {
        let schema = Arc::new(Schema::new(StreamName::of_app("app", "Out"), &[("v", ty)]));
        let (mut builder, mut text) = (EventsBuilder::default(), Vec::new());
        builder.push(&schema, 5, &[Cell::Value(value)]).unwrap();
        write_events(&mut text, &builder.finish(), |_| true);
        let wanted = format!("{{\"stream\":\"Out\",\"ts\":5,\"event\":{{\"v\":{json}}}}}\n");
        assert_eq!(String::from_utf8(text).unwrap(), wanted);
    }
}
