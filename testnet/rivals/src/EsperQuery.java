import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A generated rule in Esper's language. This knows the shapes of the workloads, and no more of SiddhiQL.
 *
 * <p>Esper keeps parameters in static fields. So rules of one text can share their classes only if they read
 * them just once, when they are deployed.
 */
record EsperQuery(String text, Map<String, Object> parameters, boolean sharesClasses) {
    private static final Pattern QUERY = Pattern.compile("from (.*) select (.*?)( group by .*)? insert into \\w+;");
    private static final Pattern TIMED = Pattern.compile("(every .*?) -> (.*) within (\\d+) milliseconds");
    private static final Pattern ALIAS = Pattern.compile("(\\S+) as (\\w+)");
    private static final Pattern LITERAL = Pattern.compile("'(\\w+)'|(?<![\\w.])\\d+(\\.\\d+)?");

    /**
     * The `pattern` workload. Esper runs it far faster as a row pattern than as an event pattern. The time limit is
     * in the conditions, because a window makes it search the partial matches for every row that leaves.
     */
    private static final String TWO_RISES = """
            select * from StockTick match_recognize (
              partition by symbol
              measures A.symbol as symbol, A.price as p1, B.price as p2, C.price as p3
              all matches after match skip to current row
              pattern (A X* B Y* C)
              define X as X.price <= A.price and X.`at` - A.`at` <= 1000,
                     B as B.price > A.price and B.`at` - A.`at` <= 1000,
                     Y as Y.price <= B.price and Y.`at` - A.`at` <= 1000,
                     C as C.price > B.price and C.`at` - A.`at` <= 1000)""";

    static boolean isRowPattern(String app) {
        return app.startsWith("@app:name('pattern')");
    }

    static List<EsperQuery> translate(String app) {
        if (isRowPattern(app)) {
            return List.of(new EsperQuery(TWO_RISES, Map.of(), false));
        }
        List<EsperQuery> family = EsperFamily.translate(app);
        if (family != null) {
            return family;
        }
        List<String> texts = QUERY.matcher(app).results().map(EsperQuery::rewrite).toList();
        return texts.stream().map(text -> texts.size() > 1 ? prepare(text) : new EsperQuery(text, Map.of(), false))
                .toList();
    }

    private static String rewrite(MatchResult query) {
        String from = query.group(1).replace("==", "=").replace('[', '(').replace(']', ')')
                .replace("#window.", "#").replace("Batch(", "_batch(")
                .replace(" join ", ", ").replace(" on ", " where ");
        String select = query.group(2).replace("count()", "count(*)");
        String rest = query.group(3) == null ? "" : query.group(3);
        for (MatchResult named : ALIAS.matcher(select).results().toList()) {
            // Esper's `having` does not know the names that `select` gives.
            rest = rest.replace(named.group(2), named.group(1));
        }
        if (from.contains("_batch(")) {
            // As in Siddhi: one row a batch, and none for an empty one.
            select = select.replace("Symbol,", "last(Symbol) as Symbol,");
            rest = " having count(*) > 0";
        }
        Matcher timed = TIMED.matcher(from);
        if (timed.matches()) {
            // Siddhi's `within` includes its end.
            from = "pattern [%s -> ((%s)) where timer:within(%d milliseconds)]".formatted(
                    timed.group(1), timed.group(2).replace(" -> ", ") -> ("), Long.parseLong(timed.group(3)) + 1);
        }
        return "select " + select + " from " + from + rest;
    }

    private static EsperQuery prepare(String text) {
        Map<String, Object> parameters = new LinkedHashMap<>();
        String shape = LITERAL.matcher(text).replaceAll(literal -> {
            String name = "p" + parameters.size();
            if (literal.group(1) != null) {
                parameters.put(name, literal.group(1));
            } else if (literal.group(2) != null) {
                parameters.put(name, Double.valueOf(literal.group()));
            } else if (text.startsWith("Volume > ", literal.start() - "Volume > ".length())) {
                parameters.put(name, Long.valueOf(literal.group()));
            } else {
                parameters.put(name, Integer.valueOf(literal.group()));
            }
            return "?:" + name + ":" + parameters.get(name).getClass().getSimpleName().toLowerCase();
        });
        return new EsperQuery(shape, parameters, !shape.contains("#") && !shape.contains("pattern ["));
    }
}
