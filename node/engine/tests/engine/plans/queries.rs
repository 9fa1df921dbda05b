//! Random queries over windows and joins. Each lacks only the target after its `into`.

use super::draw::Draw;

/// Three streams with the attributes of the input.
pub type Streams<'a> = [&'a str; 3];
pub type Query = fn(&mut Draw, Streams<'_>) -> String;

const SLIDING: [&str; 6] =
    ["length(N)", "length(N)", "time(N)", "time(N)", "timeLength(N, M)", "externalTime(t, N)"];
const TUMBLING: [&str; 4] = ["lengthBatch(N)", "timeBatch(N)", "timeBatch(N, 3)", "timeBatch(N, '+05:30')"];
const OTHERS: [&str; 31] = [
    "hopping(20, N)",
    "hopping(9, M)",
    "unique:ever(k)",
    "unique:first(k, i)",
    "unique:length(i, M)",
    "unique:time(k, N)",
    "unique:time(i % M, N)",
    "unique:deduplicate(k, N)",
    "unique:lengthBatch(i, M)",
    "unique:firstTimeBatch(k, N)",
    "unique:timeBatch(k, N, 3)",
    "unique:externalTimeBatch(k, t, N, 0, M millisec)",
    "delay(N)",
    "sort(M, d)",
    "sort(M, i, 'desc', k, 'asc')",
    "session(M millisec)",
    "session(M millisec, k)",
    "session(9 millisec, k, 2 millisec)",
    "lengthBatch(M, true)",
    "timeBatch(N, true)",
    "externalTimeBatch(t, N)",
    "externalTimeBatch(t, N, 0, M millisec)",
    "batch()",
    "batch(2)",
    "length(0)",
    "lengthBatch(0)",
    "frequent(2, k)",
    "lossyFrequent(0.3, 0.1, i)",
    "expression('count() <= M')",
    "expression('sum(i) < N and last.id - first.id < 20')",
    "expressionBatch('count() <= M')",
];

impl Draw {
    fn window_of(&mut self, kinds: &[&str], extents: &[&str]) -> String {
        let (size, length) = (self.extent(extents), self.extent(&["1", "3", "5"]));
        self.pick(kinds).replace('N', size).replace('M', length)
    }

    pub fn any_window(&mut self) -> String {
        let kinds = self.pick(&[&SLIDING[..], &SLIDING, &TUMBLING, &OTHERS, &OTHERS]);
        self.window_of(kinds, &["1", "2", "4", "9", "20"])
    }

    pub fn stream<'a>(&mut self, streams: Streams<'a>) -> &'a str {
        streams[self.pick(&[0, 0, 0, 1, 1, 2])]
    }

    /// From `select` to `having`. `columns` are selected too, and `of` names the events that may be read.
    pub fn aggregates(&mut self, columns: &str, of: &[&str]) -> String {
        let [x, y] = [(); 2].map(|()| {
            let of = self.pick(of);
            self.aggregate(of)
        });
        let groups = ["", "", "@k", "@k", "@k", "@d", "@k, @b", "@i", "@id / 4"];
        let group = self.pick(&groups).replace('@', self.pick(of));
        let group = if group.is_empty() { group } else { format!("group by {group}") };
        self.in_tail(|draw| {
            let more = draw.pick(&["", "", ", 7 as c", ", @d * 2 as e"]).replace('@', of[0]);
            let (count, number, comparison) =
                (draw.constant(&[0, 1, 2, 3, 5]), draw.number(), draw.comparison());
            let having = match draw.below(11) {
                0 => String::new(),
                1 | 2 => format!("having n {comparison} {count}"),
                3..=5 => format!("having x {comparison} {number}"),
                6 => format!("having {number} {comparison} y and n > {count}"),
                7 => format!("having x {comparison} {number} and {}", draw.condition(of[0], 0)),
                8 => format!("having x {comparison} y or n == {count}"),
                9 => format!("having {}d {comparison} x + y * {:?}", of[0], draw.constant(&[0.5, 1.0, 2.0])),
                _ => format!("having x * {number} {comparison} {}", draw.term(of[0])),
            };
            format!("select {columns}, {x} as x, {y} as y, count() as n{more} {group} {having}")
        })
    }

    /// From `select` to `having`, without aggregates.
    pub fn columns(&mut self, columns: &str, of: &[&str]) -> String {
        self.in_tail(|draw| {
            let of = draw.pick(of);
            let x = draw.term(of);
            let more =
                draw.pick(&["", "", ", 'c' as c", ", @k as s, @b as flag", ", eventTimestamp() as at"]);
            let having = match draw.below(6) {
                0 | 1 => format!("having x {} {}", draw.comparison(), draw.number()),
                2 => format!("having {}", draw.condition(of, 1)),
                _ => String::new(),
            };
            format!("select {columns}, {x} as x{} {having}", more.replace('@', of))
        })
    }

    /// What follows `having`, up to `insert`. It is mostly nothing.
    pub fn limit_and_rate(&mut self, may_snapshot: bool) -> String {
        self.in_tail(|draw| {
            let limits = ["order by x", "order by x desc limit 2", "limit 1", "order by x limit 2 offset 1"];
            let limit = if draw.one_in(5) { draw.pick(&limits) } else { "" };
            let (keep, every) = (draw.pick(&["all", "first", "last"]), draw.constant(&[2, 3, 10]));
            match draw.below(14) {
                0 => format!("{limit} output {keep} every {every} events"),
                1 | 2 => format!("{limit} output {keep} every {every} millisec"),
                3 if may_snapshot => format!("output snapshot every {} millisec", 5 * every),
                _ => limit.to_owned(),
            }
        })
    }

    /// Stream functions, or mostly none. The columns that they add are named with it.
    fn stream_functions(&mut self) -> (&'static str, &'static str) {
        let all = [
            ("#str:tokenize(k, ' ')[token != 'is']", ", token"),
            ("#list:tokenize(list:create(i, l))#log()[value > 0]", ", index, value"),
            ("#str:tokenize(k, 'i')#str:tokenize(token, ' ', true)", ", token2"),
        ];
        if self.one_in(6) { self.pick(&all) } else { ("", "") }
    }

    fn emit(&mut self) -> &'static str {
        self.pick(&["", "", "", "all events", "expired events"])
    }
}

pub fn projection(draw: &mut Draw, streams: Streams<'_>) -> String {
    let (stream, condition) = (draw.stream(streams), draw.condition("", 2));
    format!("from {stream}[{condition}] {} insert into", draw.columns("id", &[""]))
}

pub fn sliding(draw: &mut Draw, streams: Streams<'_>) -> String {
    let (stream, filter) = (draw.stream(streams), draw.filter());
    let window = draw.window_of(&SLIDING, &["1", "2", "3", "7", "12", "40", "150"]);
    let after = if window.starts_with("time(") { draw.filter() } else { String::new() };
    let (select, rest) = (draw.aggregates("id, k", &[""]), draw.limit_and_rate(false));
    format!("from {stream}{filter}#window.{window}{after} {select} {rest} insert into")
}

pub fn tumbling(draw: &mut Draw, streams: Streams<'_>) -> String {
    let (stream, filter) = (draw.stream(streams), draw.filter());
    let window = draw.window_of(&TUMBLING, &["1", "2", "3", "7", "20", "64"]);
    let select = match draw.one_in(3) {
        true => format!("select id, k, {} as x, count() as n", draw.aggregate("")),
        false => draw.aggregates("id, k", &[""]),
    };
    format!("from {stream}{filter}#window.{window} {select} {} insert into", draw.limit_and_rate(false))
}

/// Any window or none, with any clauses.
pub fn windowed(draw: &mut Draw, streams: Streams<'_>) -> String {
    let (stream, filter) = (draw.stream(streams), draw.filter());
    let after = if draw.one_in(3) { draw.filter() } else { String::new() };
    let (window, emit) = match draw.one_in(6) {
        true => (String::new(), ""),
        false => (format!("#window.{}{after}", draw.any_window()), draw.emit()),
    };
    let (functions, added) = draw.stream_functions();
    let select = match draw.below(6) {
        0 | 1 => draw.columns(&format!("id{added}"), &[""]),
        2 => {
            let columns = format!("id, {} as all{added}", draw.collection(""));
            draw.aggregates(&columns, &[""])
        }
        _ => draw.aggregates(&format!("id, k{added}"), &[""]),
    };
    let rest = draw.limit_and_rate(emit.is_empty());
    format!("from {stream}{filter}{functions}{window} {select} {rest} insert {emit} into")
}

pub fn join(draw: &mut Draw, streams: Streams<'_>) -> String {
    let [left, right] = [(); 2].map(|()| {
        let (stream, filter) = (draw.stream(streams), draw.filter());
        let filter = filter + if draw.one_in(2) { draw.stream_functions().0 } else { "" };
        let window = match draw.below(8) {
            0 | 1 => return format!("{stream}{filter}"),
            2 => draw.any_window(),
            _ => draw.window_of(&SLIDING[..5], &["1", "3", "8", "20"]),
        };
        format!("{stream}{filter}#window.{window}")
    });
    let kind = if draw.one_in(4) { draw.pick(&["left outer", "right outer", "full outer"]) } else { "" };
    let (first, second) = match draw.one_in(4) {
        true => draw.pick(&[("unidirectional", ""), ("", "unidirectional")]),
        false => ("", ""),
    };
    let of = draw.pick(&["p.", "q."]);
    let on = match draw.below(8) {
        0 => String::new(),
        1 | 2 => format!("on {} and {}", draw.relation("p.", "q."), draw.condition(of, 0)),
        _ => format!("on {}", draw.relation("p.", "q.")),
    };
    let times = if draw.one_in(6) { ", eventTimestamp(p) as pts, eventTimestamp(q) as qts" } else { "" };
    let (ids, of) = (&format!("p.id as pid, q.id as qid{times}"), ["p.", "q."]);
    let select = if draw.one_in(4) { draw.aggregates(ids, &of) } else { draw.columns(ids, &of) };
    let emit = if draw.one_in(2) { draw.emit() } else { "" };
    let rest = draw.limit_and_rate(emit.is_empty());
    format!(
        "from {left} as p {first} {kind} join {right} as q {second} {on} {select} {rest} insert {emit} into"
    )
}
