import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The families of rules in Esper's language, with the constants that the generated app has. */
final class EsperFamily {
    private static final Pattern NAME = Pattern.compile("@app:name\\('(.*)'\\)");
    private static final Pattern CONSTANT = Pattern.compile("'([^']*)'|(?<![\\w.])\\d+");
    private static final Pattern PLACE = Pattern.compile("\\$(\\d)");

    /**
     * `$0` is the first constant of a rule, and so on. Two things keep the results equal to Dunlin's. A grouped
     * window also selects `shop`, for otherwise Esper gives a result when a row leaves as well. And a time limit
     * is a millisecond longer, since Siddhi's `within` includes its end.
     */
    private static final Map<String, String> RULES = Map.ofEntries(
            Map.entry("equality", "select card from Tx(shop = $0, amount > $1)"),
            Map.entry("list", "select card from Tx(shop in ($0, $1, $2, $3, $4, $5, $6, $7), amount > $8)"),
            Map.entry("contains", "select card from Tx(ok = false, note.toLowerCase().contains($0))"),
            Map.entry("regex", "select card from Tx(note regexp $0)"),
            Map.entry("same-window", """
                    select card, shop, sum(amount) as total from Tx#time($0 sec)
                    group by card having sum(amount) > $1"""),
            Map.entry("many-lengths", """
                    select card, shop, count(*) as n from Tx(ok = false)#time($0 sec)
                    group by card having count(*) > $1"""),
            Map.entry("distinct", """
                    select card, shop, count(distinct country) as n from Tx#time($0 sec)
                    group by card having count(distinct country) > $1"""),
            // Esper's deviation is that of a sample.
            Map.entry("own-key-window", """
                    select shop, stddev(amount) * Math.sqrt(1 - 1 / count(*)) as s
                    from Tx(shop = $0)#ext_timed(`at`, $1 sec)
                    having stddev(amount) * Math.sqrt(1 - 1 / count(*)) > $2"""),
            Map.entry("chained", """
                    insert into M select card, amount from Tx(shop = $0);
                    select avg(amount) as a from M#length($1) having avg(amount) > $2"""),
            Map.entry("derived", "select card from Gross(shop = $0, gross > $1)"),
            Map.entry("absence", """
                    select a.card from pattern [every a=Tx(shop = $0, ok = false)
                    -> (timer:interval($1 sec) and not Tx(card = a.card, ok = true))]"""),
            Map.entry("count-pattern", """
                    select a.card from pattern [every a=Tx(shop = $0)
                    -> ([2] Tx(card = a.card, ok = false) -> Tx(card = a.card, ok = true))
                    where timer:within($2 sec 1 msec)]"""),
            // The card's very next payment ends the pattern, and is tested only then.
            Map.entry("partitioned", """
                    select a.card from pattern [every a=Tx(shop = $0)
                    -> b=Tx(card = a.card) where timer:within($2 sec 1 msec)] where b.amount > a.amount * $1"""),
            Map.entry("nested", """
                    select a.card from pattern [every a=Tx(shop = $0)
                    -> (every Tx(card = a.card, ok = false) -> every Tx(card = a.card, amount > $1))
                    where timer:within($2 sec 1 msec)]"""),
            // Esper groups only where something is aggregated.
            Map.entry("suppressed", """
                    select card, count(*) from Tx(shop = $0) group by card output first every $1 min"""));

    private static final String GROSS = "@public insert into Gross select card, shop, amount * 1.1 as gross from Tx";
    /** These use their constants only to enter the filter index, when they are deployed. */
    private static final Set<String> SHARING_CLASSES = Set.of("equality", "list", "derived");

    /** Null if the app is no family. */
    static List<EsperQuery> translate(String app) {
        String family = NAME.matcher(app).results().findFirst().orElseThrow().group(1);
        String template = RULES.get(family);
        if (template == null) {
            return null;
        }
        List<List<Object>> rules = app.lines()
                .filter(line -> line.contains("insert into") && !line.contains("insert into Gross"))
                .map(line -> CONSTANT.matcher(line).results().map(EsperFamily::value).toList()).toList();
        if (family.equals("regex")) {
            // Esper would compile a parameter anew for each event. Its `regexp` must match the whole text.
            String module = rules.stream()
                    .map(rule -> template.replace("$0", "'.*?" + rule.get(0).toString().replace("\\", "\\\\") + ".*'"))
                    .collect(Collectors.joining(";\n"));
            return List.of(new EsperQuery(module, Map.of(), false));
        }
        List<EsperQuery> queries = new ArrayList<>();
        if (family.equals("derived")) {
            queries.add(new EsperQuery(GROSS, Map.of(), false));
        }
        for (List<Object> constants : rules) {
            Map<String, Object> parameters = new LinkedHashMap<>();
            String text = PLACE.matcher(template).replaceAll(place -> {
                Object value = constants.get(Integer.parseInt(place.group(1)));
                parameters.put("p" + place.group(1), value);
                return "?:p" + place.group(1) + ":" + (value instanceof String ? "string" : "integer");
            });
            queries.add(new EsperQuery(text, parameters, SHARING_CLASSES.contains(family)));
        }
        return queries;
    }

    private static Object value(MatchResult constant) {
        return constant.group(1) != null ? constant.group(1) : Integer.valueOf(constant.group());
    }
}
