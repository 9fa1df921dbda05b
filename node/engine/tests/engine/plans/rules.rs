//! Random rules: whole statements, of one query or of many that are tied together.

use super::draw::Draw;
use super::input::{ATTRIBUTES, STREAMS};
use super::patterns::{keyed, nested, pattern, sequence};
use super::queries::{Query, Streams, join, projection, sliding, tumbling, windowed};

pub type Rule = fn(&mut Draw) -> String;

const QUERIES: [Query; 11] =
    [projection, sliding, tumbling, windowed, windowed, join, pattern, pattern, keyed, sequence, nested];

/// One query on the input streams.
pub fn alone(draw: &mut Draw, query: Query) -> String {
    format!("{} Out{};", query(draw, STREAMS), draw.number)
}

/// Queries of any kind, some of them akin, each with a stream of its own for its results.
fn readers(draw: &mut Draw, streams: Streams<'_>, count: usize) -> String {
    let mut before = None;
    let reader = |at| {
        let mut sibling = draw.sibling(before.as_ref());
        before = Some(sibling.clone());
        format!("{} Out{}x{at};\n", sibling.pick(&QUERIES)(&mut sibling, streams), sibling.number)
    };
    (0..count).map(reader).collect()
}

/// Copies a stream with some columns changed. `through` is its window, if it has one.
fn copy(draw: &mut Draw, from: &str, through: &str, to: &str) -> String {
    let k = draw.pick(&["k", "k", "k", "str:lower(k)", "'a'", "ifThenElse(b, k, 'b')"]);
    let i = draw
        .pick(&["i", "i", "i + N", "id % 3", "convert(l, 'int')"])
        .replace('N', draw.constant(&["1", "2"]));
    let (l, d) = (draw.pick(&["l", "l", "i * 1L"]), draw.pick(&["d", "d", "d - f", "d / i"]));
    let t = draw.pick(&["t", "t", "eventTimestamp()"]);
    let having = if draw.one_in(5) { format!("having {}", draw.condition("", 0)) } else { String::new() };
    let select = format!("select id, {k} as k, {i} as i, {l} as l, f, {d} as d, b, {t} as t {having}");
    format!("from {from}{}{through} {select} insert into {to};\n", draw.filter())
}

/// Readers of streams that are derived without any state.
pub fn derived(draw: &mut Draw) -> String {
    let [first, second] = ["First", "Second"].map(|name| format!("{name}{}", draw.number));
    let (from, count) = (draw.pick(&["A", "B", &first]), draw.pick(&[1, 2, 6]));
    let copies = copy(draw, "A", "", &first) + &copy(draw, from, "", &second);
    let streams = draw.pick(&[[&*first, &second, "B"], [&second, "A", &first], [&first, &first, &second]]);
    copies + &readers(draw, streams, count)
}

/// Many readers of a stream that cannot be folded: it comes out of a window, or has two writers.
pub fn internal(draw: &mut Draw) -> String {
    let middle = format!("Middle{}", draw.number);
    let windows = ["length(3)", "lengthBatch(3)", "timeBatch(4)", "delay(2)", "delay(5)"];
    let window = format!("#window.{}", draw.pick(&windows));
    let writers = match draw.below(4) {
        0 => copy(draw, "A", "", &middle) + &copy(draw, "C", "", &middle),
        1 => copy(draw, "A", &window, &middle) + &copy(draw, "C", "", &middle),
        2 => format!(
            "partition with (k of A) begin {} end;\n",
            copy(draw, "A", "#window.lengthBatch(2)", &middle)
        ),
        _ => copy(draw, "A", &window, &middle),
    };
    let (other, count) = (draw.pick(&["A", "B", &middle]), draw.pick(&[2, 5, 7]));
    let streams = [&*middle, &middle, other];
    let queries =
        if draw.one_in(3) { partition(draw, streams, count) } else { readers(draw, streams, count) };
    writers + &queries
}

fn partition(draw: &mut Draw, streams: Streams<'_>, count: usize) -> String {
    let keys = ["k", "k", "k", "i", "d", "id % 3", "i < 2 as 'low' or i >= 1 as 'high'"];
    let mut keyed = streams.to_vec();
    keyed.dedup();
    // A stream without a key reaches every key.
    keyed.truncate(if draw.one_in(5) { 1 } else { 3 });
    let key = draw.pick(&keys);
    let keyed: Vec<_> = keyed.iter().map(|stream| format!("{key} of {stream}")).collect();
    let purge = if draw.one_in(4) { "@purge(idle.period='6 millisec', interval='4 millisec')" } else { "" };
    let queries = match draw.one_in(4) {
        true => {
            let window = draw.pick(&["", "", "#window.lengthBatch(2)", "#window.delay(3)"]);
            copy(draw, streams[0], window, "#Inner") + &readers(draw, ["#Inner", streams[1], "#Inner"], count)
        }
        false => readers(draw, streams, count),
    };
    format!("{purge} partition with ({}) begin\n{queries}end;", keyed.join(", "))
}

pub fn partitioned(draw: &mut Draw) -> String {
    let count = draw.pick(&[1, 1, 2, 6]);
    partition(draw, STREAMS, count)
}

/// A table, the queries that change it, and some that read it.
pub fn table(draw: &mut Draw) -> String {
    let key = draw.pick(&["", "@PrimaryKey('k')", "@PrimaryKey('k', 'i')"]);
    let [finds, deletes, asks] = [(); 3].map(|()| draw.relation("T$.", ""));
    // A join waits for the keys of a table only if all that is written to it has passed a filter.
    let is_sparse = draw.one_in(2);
    let [written, deleted] =
        [(); 2].map(|()| if is_sparse { format!("[{}]", draw.condition("", 0)) } else { draw.filter() });
    let read = if is_sparse { String::new() } else { draw.filter() };
    let write = match draw.below(3) {
        0 => "[id % 2 == 0] insert into T$".to_owned(),
        1 => format!("#window.lengthBatch(2) update or insert into T$ on {finds}"),
        _ => format!(" update or insert into T$ set T$.i = T$.i + i, T$.d = d on {finds}"),
    };
    let (kind, on) = (draw.pick(&["", "left outer"]), draw.relation("p.", "q."));
    let select = draw.columns("p.id as pid, q.id as qid", &["p.", "q."]);
    let (reader, window) = (draw.stream(["A", "B", "Copy$"]), draw.pick(&["", "", "", "#window.time(5)"]));
    let mut queries = [
        format!("from A{written}{write};"),
        format!("from C{deleted} delete T$ on {deletes};"),
        format!("from {reader}{read}{window} as p {kind} join T$ as q on {on} {select} insert into Joined$;"),
        format!("from B[({asks}) in T$]#window.length(3) select id, sum(d) as x insert into Found$;"),
    ];
    queries.rotate_left(draw.below(4));
    format!("{key} define table T$ {ATTRIBUTES};\n{}{}", copy(draw, "A", "", "Copy$"), queries.join("\n"))
        .replace('$', &draw.number.to_string())
}

/// A named window with its readers, one of which a trigger asks.
pub fn named_window(draw: &mut Draw) -> String {
    let (window, output) = (draw.any_window(), draw.pick(&["all", "all", "current"]));
    let mut text = format!("define window W$ {ATTRIBUTES} {window} output {output} events;\n");
    text += &format!("define trigger Tick$ at every {} millisec;\n", draw.extent(&[4, 9]));
    text += &copy(draw, "A", "", "W$");
    for at in 0..draw.pick(&[1, 5]) {
        let (filter, emit) = (draw.filter(), draw.pick(&["", "all events"]));
        let select = if draw.one_in(2) { draw.aggregates("id", &[""]) } else { draw.columns("id", &[""]) };
        text += &format!("from W${filter} {select} insert {emit} into Out$x{at};\n");
    }
    let (window, on) = (draw.pick(&["", "#window.length(2)", "#window.time(4)"]), draw.relation("p.", "q."));
    text += &format!(
        "from B{window} as p join W$ as q on {on} select p.id as pid, q.id as qid insert into Joined$;\n"
    );
    if draw.one_in(3) {
        let (kind, on) = (draw.pick(&["", "right outer"]), draw.relation("p.", "q."));
        text += &format!(
            "from W$ as p {kind} join W$ as q on {on} select p.id as pid, q.id as qid insert into Paired$;\n"
        );
    }
    text +=
        "from Tick$ unidirectional join W$ as q select triggered_time, max(q.id) as x insert into Asked$;";
    text.replace('$', &draw.number.to_string())
}

pub fn any(draw: &mut Draw) -> String {
    let query = draw.pick(&QUERIES);
    match draw.below(12) {
        0 | 1 => derived(draw),
        2 => internal(draw),
        3 | 4 => partitioned(draw),
        _ => alone(draw, query),
    }
}
