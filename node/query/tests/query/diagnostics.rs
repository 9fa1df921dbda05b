use dunlin_query::{Options, compile};

use crate::{TRADES, app, try_compile};

/// Each query, and what it must be told. A `»` marks where the error must point.
const MISTAKES: &[(&str, &str)] = &[
    (
        "from Trades[»prize > 1] insert into Out",
        "`prize` is no attribute of `Trades` (did you mean `price`?)",
    ),
    ("from »Trade insert into Out", "`Trade` is not defined (did you mean `Trades`?)"),
    ("from Trades »selct price insert into Out", "did you mean `select`?"),
    ("from Trades[price »= 1] insert into Out", "did you mean `==`?"),
    ("from Trades »where price > 1 insert into Out", "a filter goes in brackets"),
    ("from Trades select price, »insert into Out", "expected an attribute to select"),
    ("from Trades[»volume] insert into Out", "expected a condition, but this is of type int"),
    ("from Trades[symbol in ('A', »1)] insert into Out", "cannot compare string with int"),
    ("from Trades[symbol »not in ('A')] insert into Out", "expected an operator"),
    ("from Trades[not »symbol in ('A')] insert into Out", "write `not (a > b)`"),
    ("from Trades[symbol »like 'A%'] insert into Out", "write `str:like"),
    ("from Trades[price »between 1 and 2] insert into Out", "write `a >= low and"),
    ("from Trades['A' in »Trades.symbol] insert into Out", "write `list:contains"),
    ("from Trades[list:create(1)[»*] == 1] insert into Out", "write `#list:tokenize"),
    ("from Trades[math:rand(»volume) > 0.5] insert into Out", "a seed is a constant whole number"),
    ("from Trades[»UUID() in ('A', 'B')] insert into Out", "drawn afresh"),
    ("from Trades[ip:inRange(symbol, »'10.0.0.0/33')] insert into Out", "no range of IP addresses"),
    ("from Trades#window.cron(»'0 0 9 * * ? Berlin') insert into Out", "`Berlin` is no time zone"),
    ("from Trades#window.cron(»'0 0 24 * * ?') insert into Out", "`24` is no hour"),
    ("from Trades[»symbol > 'A'] insert into Out", "values of type string have no order"),
    ("from Trades[»symbol == 1] insert into Out", "cannot compare string with int"),
    ("from Trades[symbol == »null] insert into Out", "test with `a is null`"),
    ("from Trades[symbol == »'IBM] insert into Out", "this quote is not closed"),
    ("from Trades[volume > »3000000000] insert into Out", "write `3000000000L` for a long"),
    ("from Trades[»sum(price) > 1] insert into Out", "aggregates belong in `select`"),
    ("from Trades select max(»sum(price)) as m insert into Out", "do not nest"),
    ("from Trades select »price * 2 insert into Out", "add `as` and a name"),
    (
        "from Trades select »(price > 1) * 2 as x insert into Out",
        "expected a number, but this is of type bool",
    ),
    ("from Trades select »stddev(price) as s insert into Out", "did you mean `stdDev`?"),
    ("from Trades select price, volume as »price insert into Out", "two attributes are named `price`"),
    ("from Trades select price order by »volume insert into Out", "only what is selected can be ordered by"),
    ("from Trades select convert(price, »'integer') as p insert into Out", "expected the name of a type"),
    ("from Trades#window.»lenght(3) insert into Out", "did you mean `length`?"),
    ("from Trades#window.»length(3, 4) insert into Out", "`length` takes 1 argument, not 2"),
    ("from Trades#window.timeBatch(»0) insert into Out", "a time above zero"),
    ("from Trades#window.externalTime(»price, 1 sec) insert into Out", "an attribute of type long"),
    ("from Trades#window.cron(»'often') insert into Out", "no valid cron expression"),
    ("from Trades#window.expression('sum(»prise) < 9') insert into Out", "did you mean `price`?"),
    ("from Trades select price insert into Out »x", "expected `;`"),
    ("from Trades select »price insert into Trades", "where `Trades` has `symbol string`"),
    ("define stream »Trades (a int)", "`Trades` is already defined"),
    ("@feed('f', key='a', »shards='1') define stream S (a int)", "from 2 to 16"),
    ("@dist(»parallel='2') from Trades insert into Out", "only a partition can run as shards"),
    (
        "define table T (symbol string); »@dist(parallel='2') partition with (symbol of Trades) begin from Trades select symbol insert into T; end",
        "shards cannot use the table `T`",
    ),
    (
        "»@dist(execGroup='a') from Trades insert into A; @dist(execGroup='b') from A insert into B; @dist(execGroup='a') from B insert into C",
        "to another, and back",
    ),
    ("@feed(»'../x') define stream S (a int)", "a feed's name has"),
    ("@feed('f', »key='a') define stream S (a int)", "`key` and `shards` go together"),
    (
        "@feed('f') define stream S (a int); »from Trades -> s=S select s.a insert into Out",
        "`Trades` is on feed 'main', and `S` is on feed 'f' (give both streams the same `@feed`",
    ),
    (
        "@feed('f', key='a', shards='2') define stream S (a int, b int); »from S select sum(b) as n insert into Out",
        "put it into `partition with (a of S)`",
    ),
    (
        "@feed('f', key='a', shards='2') define stream S (a int, b int); »partition with (b of S) begin from S insert into Out; end",
        "works across keys",
    ),
    (
        "@feed('f', key='a', shards='2') define stream S (a int); »from Trades select volume as a insert into S",
        "which is spread over feeds",
    ),
    ("define stream S (a »strng)", "did you mean `string`?"),
    ("@»source(type='kafka', topic='t') define stream S (a int)", "needs bootstrap.servers="),
    ("@source(»type='kafak') define stream S (a int)", "did you mean `kafka`?"),
    (
        "@source(type='nats', server.urls='h', destination='a', »password='p') define stream S (a int)",
        "--credential",
    ),
    (
        "@sink(type='nats', server.urls='h', »destination='$JS.API.STREAM.DELETE.s') define stream S (a int)",
        "expected a subject",
    ),
    (
        "@sink(type='mqtt', url='h', »topic='a/#') define stream S (a int)",
        "only a source's may have wildcards",
    ),
    (
        "@sink(type='http', »publisher.url='http://a:b@h/') define stream S (a int)",
        "may not hold credentials",
    ),
    ("@sink(type='http', »publisher.url='http://h#.other/') define stream S (a int)", "HOST:PORT"),
    ("@sink(type='file', »file.uri='/in/../out') define stream S (a int)", "without `..`"),
    ("@sink(type='log', »prefx='a') define stream S (a int)", "did you mean `prefix`?"),
    ("@sink(type='log', name='a') @»sink(type='log', name='a') define stream S (a int)", "tell them apart"),
    ("@sink(type='log', @map(»type='binary')) define stream S (a int)", "'binary' is not supported"),
    (
        "@sink(type='log', @map(type='json', @payload(»'{\"a\": {{b}}}'))) define stream S (a int)",
        "has no attribute `b`",
    ),
    ("@sink(type='log', @map(type='json', @payload(»'{a: {{a}}}'))) define stream S (a int)", "is not JSON"),
    ("@sink(type='log', @map(type='json', @payload(»'\"\\{{a}}\"'))) define stream S (a int)", "is not JSON"),
    (
        "@sink(type='log', @map(type='xml', @payload(»'<a {{a}}/>'))) define stream S (a int)",
        "must stand between tags",
    ),
    (
        "@sink(type='log', @map(type='xml', @payload(»'<![CDATA[ > \"{{a}}\"]]>'))) define stream S (a int)",
        "must stand between tags",
    ),
    ("@sink(type='log', »on.error='store') define stream S (a int)", "'store' is not supported"),
    ("@sink(»type='${t}') define stream S (a int)", "cannot come from a setting"),
    (
        "@sink(type='http', url='${u}', »follow.redirect='true') define stream S (a int)",
        "`follow.redirect='true'` is not supported",
    ),
    ("@sink(type='http', url='h', »proxy.host='p') define stream S (a int)", "`proxy.host` is not supported"),
    ("@sink(type='http', url='h', »headers='{{a}}') define stream S (a int)", "with fixed names"),
    (
        "@sink(type='http', url='h', »headers='Authorization:Basic x') define stream S (a int)",
        "must name a secret",
    ),
    (
        "@sink(type='nats', server.urls='h', subject='a', »headers='Nats-Rollup:all') define stream S (a int)",
        "the connector's own",
    ),
    ("@source(type='mqtt', url='h', »topic='{{a}}') define stream S (a int)", "only a sink's address"),
    (
        "@source(type='file', dir.uri='/a', »action.after.process='delete') define stream S (a int)",
        "a source only reads",
    ),
    ("@source(type='syslog', »url='udp://host:514') define stream S (a int)", "udp://IP:PORT"),
    (
        "@sink(type='inMemory', topic='t', @map(type='text', @»payload('x'))) define stream S (a int)",
        "shape them with a query",
    ),
    ("@»store(type='rdbms') define table T (a int)", "--local-stores"),
    (
        "@source(type='file', file.uri='/a', @map(type='json', @attributes(»b='x'))) define stream S (a int)",
        "an attribute of the stream",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='json', @attributes(»a='$..x'))) define stream S (a int)",
        "path is not understood",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='json', »enclosing.element='$.x[*]')) define stream S (a int)",
        "path is not understood",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='json', @attributes(»a='trp:key'))) define stream S (a int)",
        "come with no `key`",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='json', @»attributes('x', 'y'))) define stream S (a int)",
        "expected 1 values",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='xml', @attributes(»a='sum(x)'))) define stream S (a int)",
        "XPath is not understood",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='xml', @attributes(»a='p:x'))) define stream S (a int)",
        "needs namespaces='p=URI'",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='text', regex.A='(.)', @attributes(»a='A[2]'))) define stream S (a int)",
        "from 0 to 1",
    ),
    (
        "@source(type='file', file.uri='/a', @»map(type='text', regex.A='(.)')) define stream S (a int)",
        "no group gives `a`",
    ),
    (
        "@source(type='kafka', bootstrap.servers='h', topic='t', »seq.enabled='true') define stream S (a int)",
        "`seq.enabled` is not supported",
    ),
    (
        "@»source(type='kafka', bootstrap.servers='h', topic='t', enable.offsets.commit='true') define stream S (a int)",
        "needs group.id",
    ),
    (
        "@sink(type='kafka', bootstrap.servers='h', topic='t', »partitioner='murmur2') define stream S (a int)",
        "needs a `key`",
    ),
    (
        "@sink(type='kafka', bootstrap.servers='h', topic='t', »optional.configuration='acks:1,sasl.jaas.config:x') define stream S (a int)",
        "--credential",
    ),
    (
        "@sink(type='kafka', bootstrap.servers='h', topic='t', »optional.configuration='transactional.id:x') define stream S (a int)",
        "`transactional.id` in `optional.configuration` is not supported",
    ),
    ("@sink(type='log', @map(»type='avro')) define stream S (a int)", "needs a message for each event"),
    (
        "@sink(type='mqtt', url='h', topic='t', @map(»type='protobuf')) define stream S (a int)",
        "needs a schema.file",
    ),
    (
        "@sink(type='mqtt', url='h', topic='t', @»map(type='avro', schema.registry='h')) define stream S (a int)",
        "needs schema.subject",
    ),
    (
        "@source(type='file', file.uri='/a', @map(type='csv', @attributes(»a='trp:file.name'))) define stream S (a int)",
        "does not fit in int",
    ),
    ("@feed('f', key='a', shards='2') @»sink(type='log') define stream S (a int)", "must be on one feed"),
    ("@»sink(type='log') define table T (a int)", "belongs before `define stream`"),
    ("@»sinc(type='log') define stream S (a int)", "did you mean `sink`?"),
    (
        "@info(name='q') from Trades insert into A; @info(»name='q') from Trades insert into B",
        "another query",
    ),
    ("define table T (a int); from »T insert into Out", "the table `T` gives no events"),
    ("@PrimaryKey(»'b') define table T (a int)", "the table has no `b`"),
    ("@»PrimaryKey('a') define stream S (a int)", "belongs before `define table`"),
    ("from Trades[price > 1 in »Trades] insert into Out", "`in` needs a table"),
    ("from Trades delete »Trades on true", "only a table can be changed"),
    ("from Trades join »Trades insert into Out", "tell them apart with `as`"),
    ("from Trades as a join Trades as b select »price insert into Out", "write `a.price` or `b.price`"),
    ("from Trades as a join Trades as b per »'days' insert into Out", "are for aggregations"),
    ("from a=Trades -> »a=Trades insert into Out", "two events are named `a`"),
    ("from a=Trades -> »not Trades select a.price insert into Out", "how long this absence lasts"),
    ("from »every a=Trades<0:2> -> b=Trades select b.price insert into Out", "matches without any event"),
    ("from a=Trades[price > »b.price] -> b=Trades select a.price insert into Out", "nothing is named `b`"),
    ("from Trades insert into »#Inner", "only within a partition"),
    ("from »!Trades insert into Out", "put `@OnError(action='stream')` before"),
    ("from Trades[»str:contians(symbol, 'a')] insert into Out", "did you mean `str:contains`?"),
    ("from Trades[regex:find(»'a)|(b', symbol)] insert into Out", "regular expression is refused"),
    ("pattern or(Trades a, »not(Trades b)) within 1 sec insert into Out", "only within `seq` or `and`"),
    ("pattern seq(Trades a, Trades b) »select a.price insert into Out", "expected `within`"),
    (
        "pattern seq(Trades a, not(Trades b), not(Trades c)) where »b.price > c.price within 1 sec insert into Out",
        "two separate `not`s",
    ),
    (
        "@plan(»order='a, a') pattern seq(Trades a, Trades b) within 1 sec select a.price insert into Out",
        "each event that is not negated, once",
    ),
    ("define function »f[JavaScript] return int { return 1; }", "script functions"),
];

#[test]
fn errors_name_the_cause_and_point_at_it() {
    for (marked, expected) in MISTAKES {
        let column = 1 + marked.rsplit_once('»').unwrap().0.chars().filter(|&c| c != '»').count();
        let errors = try_compile(&marked.replace('»', "")).expect_err(marked);
        let [error] = errors.iter().as_slice() else { panic!("{marked}: {errors}") };
        assert!(error.to_string().contains(expected), "{marked}: {error}");
        assert_eq!((error.line, error.column), (2, column), "{marked}: {error}");
    }
}

#[test]
fn independent_errors_are_all_reported_and_their_echoes_are_not() {
    let errors = try_compile(
        "from Trades[cost > 1] insert into Dear;
         from Dear insert into Out;
         from Trades select insert into Other;
         from Trades#window.sliding(1) insert into Third;",
    );
    assert_eq!(errors.unwrap_err().iter().map(|error| error.line).collect::<Vec<_>>(), [2, 4, 5]);
    assert_eq!(try_compile(&"from Trades[x] insert into Out;".repeat(1000)).unwrap_err().iter().count(), 20);
}

#[test]
fn rendering_shows_the_line_with_a_caret() {
    let text = format!("{TRADES}from Trades[prize > 1] insert into Out;\r\n");
    let expected = "\
error: `prize` is no attribute of `Trades`
 --> app.siddhi:2:13
  |
2 | from Trades[prize > 1] insert into Out;
  |             ^^^^^
  |
  = help: did you mean `price`?
";
    assert_eq!(compile(&text, &Options::default()).unwrap_err().render("app.siddhi", &text), expected);
}

#[test]
fn rendering_clips_long_lines_and_escapes_control_characters() {
    let padding = " ".repeat(5000);
    let text = format!("{TRADES}from Trades{padding}\u{1b}[2J{padding}insert into Out;");
    let rendered = compile(&text, &Options::default()).unwrap_err().render("app.siddhi", &text);
    assert!(
        rendered.len() < 500 && rendered.contains("\\u{1b}[2J") && !rendered.contains('\u{1b}'),
        "{rendered}"
    );
}

#[test]
fn rendering_points_at_wide_characters_and_at_the_end_of_the_text() {
    let render = |text: &str| compile(text, &Options::default()).unwrap_err().render("app.siddhi", text);
    let wide = render(&format!("{TRADES}from Trades[symbol == '東京' and x] insert into Out;"));
    assert!(wide.contains(":2:32\n") && wide.contains(&format!("| {}^\n", " ".repeat(33))), "{wide}");
    for text in ["define stream", "define stream\n", "define stream S (a int\r\n\r\n", "\u{feff}'"] {
        assert!(render(text).contains('^'), "{}", render(text));
    }
}

#[test]
fn state_that_can_grow_without_end_is_warned_of_until_it_is_bounded() {
    let rises = "from every a=Trades -> b=Trades[price > a.price] » select a.price insert into Out";
    let totals = "from Trades » select symbol, count() as n group by symbol insert into Out";
    let keys =
        "» partition with (symbol of Trades) begin from Trades select count() as n insert into Out end";
    let table = "» define table T (symbol string); from Trades select symbol insert into T";
    for (text, warning, bound) in [
        (rises, "pile up", "within 1 sec"),
        (totals, "every group", "#window.time(1 sec)"),
        (keys, "every key", "@purge(idle.period='1 hour')"),
        (table, "only ever grows", "@PrimaryKey('symbol')"),
    ] {
        assert!(app(&text.replace('»', "")).warnings().to_string().contains(warning), "{text}");
        assert_eq!(app(&text.replace('»', bound)).warnings().to_string(), "", "{text}");
    }
}

#[test]
fn what_silently_matches_too_little_or_too_much_is_warned_of_until_it_is_mended() {
    let partition = |keys: &str| {
        format!(
            "define stream N (symbol string, n int); partition with ({keys}) begin from N insert into Out end"
        )
    };
    let whole = partition("n <= 9 as 'low' or n >= » as 'high' of N");
    let real = partition("symbol of N, price >= 0 and price < 9 as 'low' or price » 9 as 'high' of Trades");
    let unkeyed = partition("symbol of Trades»");
    let count = "from every a=Trades<2> within 1 sec select a».price insert into Out";
    let closure = "pattern seq(Trades+ a, Trades b) within 1 sec » select b.price insert into Out";
    let absence = "from every a=Trades -> b=Trades[price > a.price] or not Trades[price » a.price] for 1 sec
                   select a.price insert into Out";
    let time = "from Trades select time:dateFormat(eventTimestamp(), ») as day insert into Out";
    let unit = "from Trades select time:» as t insert into Out";
    for (text, warning, [wrong, right]) in [
        (unit, "'huor' is no unit", ["extract(1L, 'huor')", "extract('HOUR', '2026-01-01 10:00:00.000')"]),
        (unit, "'dya' is no unit", ["dateAdd(1L, 1, 'dya')", "dateAdd(1L, 1, 'week')"]),
        (&*whole, "`n` is 10 is dropped", ["11", "10"]),
        (&*real, "`price` is 9 is dropped", [">", ">="]),
        (&*unkeyed, "`N` has no key", ["", ", symbol of N"]),
        (count, "only the last one's `price`", ["", "[last]"]),
        (closure, "every subset", ["", "match next"]),
        (absence, "pile up", ["<", ">"]),
        (time, "'Europe/Berlinn' is no time zone", ["'d', 'Europe/Berlinn'", "'d', 'Europe/Berlin'"]),
        (time, "`T` stands for no part", ["'yyyy-MM-ddTHH'", "\"yyyy-MM-dd'T'HH\""]),
        (time, "last days of December", ["'YYYY-MM-dd'", "'YYYY-ww'"]),
    ] {
        let warnings = |choice| app(&text.replace('»', choice)).warnings().to_string();
        assert!(warnings(wrong).contains(warning), "{text}: {}", warnings(wrong));
        assert_eq!(warnings(right), "", "{text}");
    }
}

#[test]
fn a_batch_window_in_a_join_and_a_sliding_union_are_bounded() {
    let text = "from Trades#window.lengthBatch(2) as a join Trades as b select a.price insert into Pairs;
                from Trades#window.length(2) select unionSet(createSet(symbol)) as seen insert into Sets";
    assert_eq!(app(text).warnings().to_string(), "");
}

#[test]
fn a_query_that_ties_many_together_is_warned_of() {
    let readers = "from Dear insert into Out;".repeat(60);
    let warnings =
        |before: &str| app(&format!("{before} insert into Dear; {readers}")).warnings().to_string();
    let tied = warnings("from Trades#window.length(2)");
    assert!(tied.starts_with("line 2, column 1: this query is tied to 60 others"), "{tied}");
    assert_eq!(warnings("from Trades[price > 1]"), "");
    let behind = warnings("from Trades insert into All;\nfrom All#window.length(2)");
    assert!(behind.starts_with("line 3, column 1: this query is tied to 60 others"), "{behind}");
}

#[test]
fn ignored_annotations_are_warned_of() {
    let app = app("@async(buffer.size='64') @owner('ops') define stream S (a int);");
    let warnings: Vec<_> = app.warnings().iter().map(|warning| warning.message.as_str()).collect();
    assert!(
        matches!(warnings[..], [one, two] if one.contains("`@async` is ignored") && two.contains("`@owner`"))
    );
}
