import java.text.SimpleDateFormat;
import java.util.*;
import java.util.function.Supplier;
import java.util.regex.*;
import java.util.stream.*;
import org.quartz.CronExpression;

/** Prints what Java and Quartz make of random regular expressions, date formats and cron expressions. */
public class Record {
    static final Random random = new Random(1);
    /** Whether the present expression repeats a part that can match no characters. */
    static boolean repeatsEmpty;

    public static void main(String[] arguments) throws Exception {
        int count = Integer.parseInt(arguments[1]);
        for (int at = 0; at < count; at++) {
            switch (arguments[0]) {
                case "regex" -> regex();
                case "dates" -> date();
                default -> cron();
            }
        }
    }

    static String pick(String choices) {
        String[] all = choices.split(" ");
        return all[random.nextInt(all.length)];
    }

    static String expression(int depth) {
        if (depth == 0 || random.nextInt(8) == 0) {
            return pick("a b k K ab é É . . \\w \\W \\d \\s \\S \\b \\B \\< ^ $ $ $ \\Z \\z \\A \\n \\r \\R \\h \\v [a-k] [^K] "
                + "[\\W\\d] [\\w-.] [a-z&&[^b]] [a[é-ü]] [^a[b]] []a] \\x4b \\0141 \\cJ \\Qa.\\E \\p{L} \\P{L} \\p{Lu} \\p{Alpha} "
                + "\\p{IsLatin} [\\p{Nd}-] a++ \\d*+ [ab]?+ (?i) (?iu) (?m) (?s)");
        }
        return switch (random.nextInt(7)) {
            case 0 -> "(" + expression(depth - 1) + "|" + expression(depth - 1) + ")";
            case 1 -> repetition(expression(depth - 1));
            case 2 -> "(?i:" + expression(depth - 1) + ")";
            default -> expression(depth - 1) + expression(depth - 1);
        };
    }

    static String repetition(String inner) {
        String count = pick("* + ? +? {2} {1,2}"), probe = "aa  \n";
        Matcher matcher = Pattern.compile(inner).matcher(probe).useTransparentBounds(true).useAnchoringBounds(false);
        boolean canBeEmpty = IntStream.rangeClosed(0, probe.length()).anyMatch(at -> matcher.region(at, at).matches());
        repeatsEmpty |= canBeEmpty && !count.equals("?");
        return "(?:" + inner + ")" + count;
    }

    static void regex() {
        repeatsEmpty = false;
        String source = expression(3);
        Pattern pattern = Pattern.compile(source);
        List<Object> cases = new ArrayList<>();
        for (int at = 0; at < 4; at++) {
            StringBuilder letters = new StringBuilder();
            for (int length = random.nextInt(6); length > 0; length--) {
                letters.append("aabbAkK\u212aéÉ1٣ \u00a0\n\r_.<-".charAt(random.nextInt(20)));
            }
            String text = letters + new String[] {"", "", "", "\n", "\r\n"}[random.nextInt(5)];
            Matcher first = pattern.matcher(text);
            boolean found = first.find();
            cases.add(Arrays.asList(text, found, pattern.matcher(text).matches(), pattern.matcher(text).replaceAll("«$0»"),
                orNull(() -> first.group(1)), orNull(() -> pattern.split(text)[1])));
        }
        System.out.println(json(List.of(source, repeatsEmpty, cases)));
    }

    static long moment() {
        long year = 31_556_952_000L;
        // Half of them lie around a new year, where weeks are odd.
        long offset = (long) ((random.nextDouble() - 0.5) * (random.nextBoolean() ? year : year / 40));
        return (28 + random.nextInt(8)) * year + offset;
    }

    static void date() {
        String date = pick("yyyy-MM-dd yyyyMMdd d/M/yy dd_MMM_yyyy EEEE,_MMMM_d,_y EEE_LLL_dd_yyyy_G yyyy.DDD YYYY-'W'ww-u "
            + "yyyy-MM-W-EEE yyyy-MM-F-EEE");
        String time = pick("HH:mm:ss.SSS HHmmssSSS h:mm_a kk:m:s.S K_'o''clock'_a");
        String format = (date + pick("'T' _") + time + pick("'Z' _X XX XXX _Z _z ''")).replace('_', ' ');
        String zone = pick("UTC Europe/Berlin America/New_York America/Los_Angeles Asia/Tokyo GMT+05:30 GMT-03:00");
        SimpleDateFormat java = new SimpleDateFormat(format, Locale.US);
        java.setTimeZone(TimeZone.getTimeZone(zone));
        long moment = moment();
        String text = java.format(new Date(moment));
        System.out.println(json(List.of(format, zone, moment, text, java.parse(text, new java.text.ParsePosition(0)).getTime())));
    }

    static void cron() throws Exception {
        String day = pick("* 1 31 L L-3 LW 1W 15W 1/10 28-2 5,20 */7");
        String weekday = pick("* FRI-MON MON-FRI 1 7 6-2 L 6L MON#1 4#5 sat,sun 2/2");
        String source = String.join(" ", pick("0 * */20 50-5 7,9 15/25"), pick("0 30 */15 55-2 10-40/10"),
            pick("* 0 9-17 22-2 22-4/2 */6"), random.nextBoolean() ? day + " MONTH ?" : "? MONTH " + weekday)
            .replace("MONTH", pick("* * * FEB NOV-FEB 1/3 6,12 11-2")) + pick("! ! ! _* _2030 _1970-2040/3").replace("!", "").replace('_', ' ');
        CronExpression quartz = new CronExpression(source);
        quartz.setTimeZone(TimeZone.getTimeZone("UTC"));
        List<Long> times = new ArrayList<>(List.of(moment()));
        for (int at = 0; at < 3 && times.get(at) != null; at++) {
            Date next = quartz.getNextValidTimeAfter(new Date(times.get(at)));
            times.add(next == null ? null : next.getTime());
        }
        System.out.println(json(List.of(source, times)));
    }

    static String orNull(Supplier<String> value) {
        try {
            return value.get();
        } catch (IllegalStateException | IndexOutOfBoundsException none) {
            return null;
        }
    }

    static String json(Object value) {
        if (value instanceof List<?> items) {
            return items.stream().map(Record::json).collect(Collectors.joining(",", "[", "]"));
        }
        if (value instanceof String text) {
            return '"' + text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r") + '"';
        }
        return String.valueOf(value);
    }
}
