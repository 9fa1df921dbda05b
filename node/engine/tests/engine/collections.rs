//! Lists and maps, their functions, and the aggregates and windows that go with them.

use crate::harness::expect;

const STREAM: &str = "define stream S (o object, s string);";
const ROW: &str =
    r#"1 S {"a":{"b":[1,2.5,"x"]},"n":7,"u":[{"k":"p"},{"k":"q"}]}, "{\"n\":\"12\",\"t\":[true]}""#;

/// Each line is an expression over [`ROW`], and its value as JSON.
#[track_caller]
fn expect_values(cases: &str) {
    for (expression, value) in cases.lines().filter_map(|line| line.split_once(" => ")) {
        let expression =
            expression.replace("$L", "list:create(3, 1, 2, 1)").replace("$M", "map:create('b', 1, 'a', 2)");
        expect(
            &format!("{STREAM} from S select {expression} as x insert into O;"),
            ROW,
            &format!("1 O {value}"),
        );
    }
}

#[test]
fn a_path_leads_into_an_object_and_its_value_is_taken_as_the_type_beside_it() {
    expect_values(
        r#"o.a.b => [1,2.5,"x"]
        S.o.a['b'][2] => "x"
        o.u[last].k => "q"
        o.a.b[list:size(o.u)] => "x"
        o.a.b[-1] == 'x' and o.n == 7 and o.a.b[1] > 2 and o.n != 'x' => true
        o.a.b[1] == 2 or o.none.deeper > 0 => false
        o.n == list:get(list:create(7.0), 0) => true
        o.n * 2 => 14.0
        str:upper(o.u[0].k) => "P"
        cast(o.n, 'int') + 1 => 8
        coalesce(o.none, 'nobody') => "nobody"
        cast(o.a, 'string') => "{\"b\":[1,2.5,\"x\"]}""#,
    );
}

/// But for `list:sort` without an order and the order of keys, these are what Siddhi's extensions give.
#[test]
fn list_and_map_functions() {
    expect_values(
        r#"list:add($L, 9, 1) => [3,9,1,2,1]
        list:add($L, 9, 7) => null
        list:addAll($L, list:create(1, 5, 5), true) => [3,1,2,1,5]
        list:contains(o.a.b, 1) and list:containsAll($L, list:create(1, 2)) and not list:isEmpty($L) => true
        list:create(list:indexOf($L, 1), list:lastIndexOf($L, 1), list:indexOf($L, 7), list:size($L)) => [1,3,-1,4]
        list:create(list:get($L, 1), list:get($L, 9), list:isList(s), list:clear($L)) => [1,null,false,[]]
        list:create(list:remove($L, 1), list:removeByIndex($L, 0), list:setValue($L, 0, 'x')) => [[3,2,1],[1,2,1],["x",1,2,1]]
        list:create(list:removeAll($L, list:create(1)), list:retainAll($L, list:create(1, 2))) => [[3,2],[1,2,1]]
        list:create(list:sort($L), list:sort($L, 'desc'), list:sort($L, 'rev')) => [[1,1,2,3],[3,2,1,1],[1,2,1,3]]
        map:toJSON(map:putAll(map:put($M, 1, $L), map:create('b', 7))) => "{\"b\":7,\"a\":2,\"1\":[3,1,2,1]}"
        list:create(map:get($M, 'a'), map:get($M, 'z'), map:get($M, 'z', 5), map:size($M)) => [2,null,5,2]
        list:create(map:keys($M), map:values($M), map:containsKey($M, 'z'), map:containsValue($M, 2)) => [["b","a"],[1,2],false,true]
        map:replace(map:putIfAbsent(map:remove($M, 'b'), 'a', 9), 'z', 9) => {"a":2}
        map:replaceAll($M, map:create('z', 1, 'a', 7)) => {"b":1,"a":7}
        map:combineByKey($M, map:create('z', 1, 'a', 7)) => {"b":[1,null],"a":[2,7],"z":[null,1]}
        str:fillTemplate('{{a}} {{z}}', $M) => "2 {{z}}""#,
    );
}

#[test]
fn maps_go_to_xml_and_back() {
    expect_values(
        r#"map:toXML(map:create('b', $M, 'f', 1.5f), 'r') => "<r><b><b>1</b><a>2</a></b><f>1.5</f></r>"
        map:toXML(map:create('s', '<&', 'l', o.u, 'n', o.none)) => "<s>&lt\u003b&amp\u003b</s><l><k>p</k></l><l><k>q</k></l><n></n>"
        list:create(map:toXML(map:create('a b', 1)), map:toXML(map:create('a x=""', 1)), map:toXML($M, '')) => [null,null,null]
        map:createFromXML('<r><a>1</a><b><c>x</c></b><d>1.5</d><e/></r>') => {"a":1,"b":{"c":"x"},"d":1.5,"e":""}
        map:createFromXML('<r><a>007</a><b>true</b><a>-0</a><c>12345678901234567890123</c></r>') => {"a":["007","-0"],"b":"true","c":"12345678901234567890123"}
        map:createFromXML('<r><z>a<!-- b --><![CDATA[<]]>&amp;</z></r>') => {"z":"a<&"}
        map:createFromXML(map:toXML(o, 'r')) => {"a":{"b":[1,2.5,"x"]},"n":7,"u":[{"k":"p"},{"k":"q"}]}
        list:create(map:createFromXML('<r>'), map:createFromXML('<!DOCTYPE r [<!ENTITY x "y">]><r><a>&x;</a></r>')) => [null,null]
        map:createFromXML(str:concat(str:repeat('<a>', 50000), str:repeat('</a>', 50000))) => null"#,
    );
}

#[test]
fn a_seeded_random_number_is_siddhis() {
    expect(
        "define stream S (n int); from S select math:rand(5) as x insert into O;",
        "1 S 0; 2 S 0; 3 S 0; 4 S 0; 5 S 0",
        "1 O 0.730519863614471; 2 O 0.08825840967622589; 3 O 0.4889045498516358; 4 O 0.461837214623537; 5 O 0.4485983912283127",
    );
}

#[test]
fn json_functions_read_objects_and_text_alike() {
    expect_values(
        r#"list:create(json:getInt(s, '$.n'), json:getBool(s, 't[0]'), json:getDouble(o, '$.n')) => [12,true,7.0]
        list:create(json:getInt(o, '$.a.b[1]'), json:getBool(o, '$.n'), json:getString(o, '$.z')) => [null,null,null]
        json:getString(o, "$['a']") => "{\"b\":[1,2.5,\"x\"]}"
        list:create(json:getObject(o, '$.u[*].k'), json:getObject(o, '$..k')) => [["p","q"],["p","q"]]
        list:create(json:isExists(s, '$.t'), json:isExists(s, '$.t[1]'), json:isExists('{', '$')) => [true,false,null]
        json:setElement(json:setElement(s, '$.t', '[1]'), '$', 5, 'm') => {"n":"12","t":[true,[1]],"m":5}
        json:setElement(json:setElement(s, '$.n', 1), '$.z.y', 1) => {"n":1,"t":[true]}
        json:toString(json:toObject(s).t, true) => "\"[true]\"""#,
    );
}

#[test]
fn a_stream_function_makes_an_event_of_each_item() {
    let check = |from: &str, output| expect(&format!("{STREAM} from {from} insert into O;"), ROW, output);
    check(
        "S#json:tokenizeAsObject(o, '$.u') select jsonElement.k as k, count() as n",
        r#"1 O "p", 1; 1 O "q", 2"#,
    );
    check(
        "S#json:tokenize(o, '$.u')[jsonElement != '{\"k\":\"p\"}'] select jsonElement",
        r#"1 O "{\"k\":\"q\"}""#,
    );
    check(
        "S#json:tokenize(o, '$.z', false)#json:tokenize(s, '$.t') select jsonElement, jsonElement2",
        r#"1 O null, "true""#,
    );
    check("S#list:tokenize(o.a.b)[value > 1] select index, value", "1 O 1, 2.5");
    check("S#map:tokenize(o.u[0]) select key, value", r#"1 O "k", "p""#);
    check(
        "S#str:tokenize(',x,x,,', ',', true)#window.lengthBatch(2) select list:collect(token) as all",
        r#"1 O ["","x"]"#,
    );
    check("S#pol2Cart(0, 2) select x, y", "1 O 2.0, 0.0");
}

#[test]
fn aggregates_that_keep_values_follow_their_window() {
    let query = "define stream S (k string, v int); from S#window.length(3)
        select list:collect(v) as a, list:collect(k, true) as b, map:collect(k, v) as c, str:groupConcat(k, '|', false, 'desc') as d,
            previous(v) as e, median(v) as f, math:percentile(v, 90.0) as g, min(k) as h
        output last every 2 events insert into O;";
    let output = r#"2 O [3,1], ["b","a"], {"a":1,"b":3}, "b|a", 3, 2.0, 3.0, "a"
        4 O [1,2,9], ["a","b"], {"a":9,"b":2}, "b|a|a", 2, 2.0, 9.0, "a""#;
    expect(query, r#"1 S "b", 3; 2 S "a", 1; 3 S "b", 2; 4 S "a", 9"#, output);
}

#[test]
fn a_match_carries_all_events_of_its_count_or_closure() {
    let select = "select list:collect(a.v) as values, list:collect(a) as events insert into O;";
    for pattern in [
        "from a=S[v > 0]<2:> -> b=S[v == 0]",
        "pattern seq(S[v > 0]+ a, S[v == 0] b) where count(a) > 2 within 1 sec",
    ] {
        let output = r#"4 O [1,2,3], [{"v":1},{"v":2},{"v":3}]"#;
        expect(&format!("define stream S (v int); {pattern} {select}"), "1 S 1; 2 S 2; 3 S 3; 4 S 0", output);
    }
}

#[test]
fn unique_windows_hold_one_row_for_each_key() {
    let input = r#"1 S "a", 1; 2 S "b", 2; 3 S "a", 3; 4 S "c", 4; 9 S "a", 5; 30"#;
    for (window, output) in [
        ("window.unique:ever(k)", "1 O [1]; 2 O [1,2]; 3 O [2,3]; 4 O [2,3,4]; 9 O [2,4,5]"),
        ("window.unique:first(k)", "1 O [1]; 2 O [1,2]; 4 O [1,2,4]"),
        ("window.unique:length(k, 2)", "1 O [1]; 2 O [1,2]; 3 O [2,3]; 4 O [3,4]; 9 O [4,5]"),
        ("window.unique:time(k, 6)", "1 O [1]; 2 O [1,2]; 3 O [2,3]; 4 O [2,3,4]; 9 O [4,5]"),
        ("window.unique:lengthBatch(k, 3)", "4 O [3,2,4]"),
        ("window.unique:firstTimeBatch(k, 5)", "4 O [1,2,4]; 9 O [5]"),
        ("unique:deduplicate(k, 8)", "1 O [1]; 2 O [1,2]; 4 O [1,2,4]; 9 O [1,2,4,5]"),
        ("window.hopping(8, 4)", "3 O [1,2,3]; 4 O [1,2,3,4]; 9 O [4,5]; 9 O [5]"),
    ] {
        let query = format!(
            "define stream S (k string, v int); from S#{window} select list:collect(v) as all insert into O;"
        );
        expect(&query, input, output);
    }
}

#[test]
fn a_list_that_feeds_itself_ends_at_the_limit_on_depth() {
    let query = "define stream S (o object, n int);
        from S[not (o is null)] select list:create(o) as o, n + 1 as n insert into S;
        from S[o is null] select n insert into O;";
    let app = crate::harness::compile(query);
    let results = crate::harness::run_every_way(&app, &crate::harness::script(&app, "1 S 0, 0")).unwrap();
    assert_eq!(results.iter().find(|line| line["stream"] == "O").unwrap()["event"]["n"], 65);
}

#[test]
fn numbers_at_a_path_are_ordered_and_grouped_by_their_values() {
    let input = r#"1 S {"k":10}; 2 S {"k":2.5}; 3 S {"k":1}; 4 S {"k":1.0}"#;
    for (query, output) in [
        (
            "from S#window.lengthBatch(4) select d.k as k order by k desc limit 2 insert into O;",
            "1 O 10; 2 O 2.5",
        ),
        ("from S[d.k < 2] select count() as n group by d.k insert into O;", "3 O 1; 4 O 2"),
        (
            "partition with (d.k of S) begin from S[d.k < 2] select count() as n insert into O; end;",
            "3 O 1; 4 O 2",
        ),
        (
            "from S#window.lengthBatch(4) select distinctCount(d.k) as n, list:collect(d.k, true) as all insert into O;",
            "4 O 3, [10,2.5,1]",
        ),
    ] {
        expect(&format!("define stream S (d object); {query}"), input, output);
    }
}
