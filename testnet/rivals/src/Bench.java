import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Times one engine on a generated workload: on one thread, with the events parsed beforehand.
 *
 * <p>The events are sent over and over, each time later, for a warm-up and three laps. The last line of output
 * is the median lap's events a second, how many events of the first pass were sent, and their results.
 */
public final class Bench {
    /** Dunlin's results are known after each batch of this size, so a slow engine stops at a multiple. */
    static final int BATCH = 1024;
    /** The exit status of an engine that is not up to a workload, as opposed to a driver that is broken. */
    static final int GAVE_UP = 3;
    static final int LAPS = 3;
    /** The JIT goes by counts of calls, and thousands of queries each need their share of the events. */
    static final long WARM_UP_EVENTS = 2_000_000;
    static final long MIN_WARM_UP_NANOS = 3_000_000_000L;
    static final long MAX_WARM_UP_NANOS = 30_000_000_000L;
    static final long LAP_NANOS = 1_000_000_000L;
    /** The clock is read after so many events. */
    static final int STRIDE = 64;

    record Stream(String name, String[] attributes, String[] types) {}

    record Event(int stream, long ts, Object[] values) {}

    record Workload(String app, List<Stream> streams, Event[] events) {}

    interface Engine {
        void send(Event event, long ts) throws Exception;

        long results();
    }

    interface Loader {
        Engine load(Workload workload) throws Exception;
    }

    static void run(String folder, int loadLimitSeconds, Loader loader) throws Exception {
        Workload workload = read(Path.of(folder));
        Thread watchdog = new Thread(() -> {
            try {
                Thread.sleep(1000L * loadLimitSeconds);
                giveUp("did not load in " + loadLimitSeconds + " s");
            } catch (InterruptedException loaded) {
                // The engine was in time.
            }
        });
        watchdog.setDaemon(true);
        watchdog.start();
        Engine engine = loader.load(workload);
        watchdog.interrupt();
        time(engine, workload.events());
    }

    private static void time(Engine engine, Event[] events) throws Exception {
        long span = events[events.length - 1].ts() - events[0].ts() + 1;
        long shift = 0;
        long checkedResults = 0;
        int next = 0;
        int checkedEvents = 0;
        double[] rates = new double[1 + LAPS];
        for (int lap = 0; lap < rates.length; lap++) {
            long began = System.nanoTime();
            long sent = 0;
            while (checkedEvents == 0 || System.nanoTime() - began < lengthNanos(lap, sent)) {
                for (int end = Math.min(next + STRIDE, events.length); next < end; next++, sent++) {
                    engine.send(events[next], events[next].ts() + shift);
                }
                if (shift == 0 && (next % BATCH == 0 || next == events.length)) {
                    checkedEvents = next;
                    checkedResults = engine.results();
                }
                if (next == events.length) {
                    next = 0;
                    shift += span;
                }
            }
            rates[lap] = sent * 1e9 / (System.nanoTime() - began);
        }
        Arrays.sort(rates, 1, rates.length);
        report(rates[1 + LAPS / 2], checkedEvents, checkedResults);
    }

    /** Lap 0 is the warm-up. */
    private static long lengthNanos(int lap, long sent) {
        return lap > 0 ? LAP_NANOS : sent < WARM_UP_EVENTS ? MAX_WARM_UP_NANOS : MIN_WARM_UP_NANOS;
    }

    static void report(double eventsPerSecond, int events, long results) {
        System.out.println(eventsPerSecond + " " + events + " " + results);
        System.exit(0);
    }

    static void giveUp(String reason) {
        System.out.println(reason);
        System.out.flush();
        Runtime.getRuntime().halt(GAVE_UP);
    }

    static Workload read(Path folder) throws IOException {
        String app = Files.readString(folder.resolve("app.siddhi"));
        List<Stream> streams = new ArrayList<>();
        Map<String, Integer> positions = new LinkedHashMap<>();
        for (Matcher found = Pattern.compile("define stream (\\w+) \\((.*)\\);").matcher(app); found.find(); ) {
            String[] names = found.group(2).replaceAll("(\\w+) \\w+", "$1").split(", ");
            String[] types = found.group(2).replaceAll("\\w+ (\\w+)", "$1").split(", ");
            positions.put(found.group(1), streams.size());
            streams.add(new Stream(found.group(1), names, types));
        }
        try (var lines = Files.lines(folder.resolve("events.jsonl"))) {
            Event[] events = lines.map(line -> {
                JsonObject envelope = JsonParser.parseString(line).getAsJsonObject();
                int position = positions.get(envelope.get("stream").getAsString());
                Stream stream = streams.get(position);
                Object[] values = new Object[stream.types().length];
                JsonObject event = envelope.getAsJsonObject("event");
                Arrays.setAll(values, at -> value(event.get(stream.attributes()[at]), stream.types()[at]));
                return new Event(position, envelope.get("ts").getAsLong(), values);
            }).toArray(Event[]::new);
            return new Workload(app, streams, events);
        }
    }

    private static Object value(JsonElement json, String type) {
        return json.isJsonNull() ? null : switch (type) {
            case "int" -> json.getAsInt();
            case "long" -> json.getAsLong();
            case "double" -> json.getAsDouble();
            case "bool" -> json.getAsBoolean();
            default -> json.getAsString().intern();
        };
    }
}
