import com.espertech.esper.common.client.EPCompiled;
import com.espertech.esper.common.client.EventSender;
import com.espertech.esper.common.client.configuration.Configuration;
import com.espertech.esper.common.client.meta.EventTypeTypeClass;
import com.espertech.esper.common.client.util.EventUnderlyingType;
import com.espertech.esper.common.internal.context.util.ByteArrayProvidingClassLoader;
import com.espertech.esper.compiler.client.CompilerArguments;
import com.espertech.esper.compiler.client.EPCompilerProvider;
import com.espertech.esper.runtime.client.DeploymentOptions;
import com.espertech.esper.runtime.client.EPEventService;
import com.espertech.esper.runtime.client.EPRuntime;
import com.espertech.esper.runtime.client.EPRuntimeProvider;
import com.espertech.esper.runtime.client.UpdateListener;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/** Esper, tuned for one thread: no locks, no timer thread, array events, and one compilation for each shape. */
public final class Esper implements Bench.Engine {
    private static final Map<String, Class<?>> TYPES = Map.of(
            "int", Integer.class, "long", Long.class, "double", Double.class, "bool", Boolean.class,
            "string", String.class);

    private final EPEventService events;
    private final EventSender[] senders;
    /** Where the events have the attribute `at`, which must follow their time from pass to pass; or -1. */
    private final int timeColumn;
    private long now;
    private long results;

    public static void main(String[] arguments) throws Exception {
        Bench.run(arguments[0], 150, Esper::new);
    }

    private Esper(Bench.Workload workload) throws Exception {
        if (EsperQuery.isRowPattern(workload.app())) {
            addTimeColumn(workload);
        }
        timeColumn = Arrays.asList(workload.streams().get(0).attributes()).indexOf("at");
        Configuration configuration = configuration(workload);
        EPRuntime runtime = EPRuntimeProvider.getDefaultRuntime(configuration);
        events = runtime.getEventService();
        now = workload.events()[0].ts();
        events.advanceTime(now);

        Map<String, EPCompiled> shapes = new HashMap<>();
        // Else each deployment loads its classes anew, and the JIT sees thousands of cold copies.
        Map<String, ClassLoader> loaders = new HashMap<>();
        UpdateListener counter = (added, removed, statement, source) -> results += added == null ? 0 : added.length;
        for (EsperQuery query : EsperQuery.translate(workload.app())) {
            if (!shapes.containsKey(query.text())) {
                var arguments = new CompilerArguments(configuration);
                arguments.getPath().add(runtime.getRuntimePath());
                EPCompiled compiled = EPCompilerProvider.getCompiler().compile(query.text(), arguments);
                shapes.put(query.text(), compiled);
                loaders.put(query.text(),
                        new ByteArrayProvidingClassLoader(compiled.getClasses(), Esper.class.getClassLoader()));
            }
            var options = new DeploymentOptions().setStatementSubstitutionParameter(statement -> {
                if (statement.getSubstitutionParameterNames() != null) {
                    statement.getSubstitutionParameterNames().keySet()
                            .forEach(name -> statement.setObject(name, query.parameters().get(name)));
                }
            });
            if (query.sharesClasses()) {
                options.setDeploymentClassLoaderOption(context -> loaders.get(query.text()));
            }
            var deployment = runtime.getDeploymentService().deploy(shapes.get(query.text()), options);
            for (var statement : deployment.getStatements()) {
                // What only passes between statements is no result.
                if (statement.getEventType().getMetadata().getTypeClass() != EventTypeTypeClass.STREAM) {
                    statement.addListener(counter);
                }
            }
        }
        senders = workload.streams().stream().map(stream -> events.getEventSender(stream.name()))
                .toArray(EventSender[]::new);
    }

    private static void addTimeColumn(Bench.Workload workload) {
        workload.streams().replaceAll(stream ->
                new Bench.Stream(stream.name(), with(stream.attributes(), "at"), with(stream.types(), "long")));
        Bench.Event[] all = workload.events();
        Arrays.setAll(all, at -> new Bench.Event(all[at].stream(), all[at].ts(), with(all[at].values(), all[at].ts())));
    }

    private static <T> T[] with(T[] items, T last) {
        T[] longer = Arrays.copyOf(items, items.length + 1);
        longer[items.length] = last;
        return longer;
    }

    private static Configuration configuration(Bench.Workload workload) {
        Configuration configuration = new Configuration();
        for (Bench.Stream stream : workload.streams()) {
            Object[] types = Arrays.stream(stream.types()).map(TYPES::get).toArray();
            configuration.getCommon().addEventType(stream.name(), stream.attributes(), types);
        }
        // Otherwise every result is a hash map.
        configuration.getCommon().getEventMeta().setDefaultEventRepresentation(EventUnderlyingType.OBJECTARRAY);
        configuration.getRuntime().getExecution().setDisableLocking(true);
        var threading = configuration.getRuntime().getThreading();
        threading.setInternalTimerEnabled(false);
        threading.setListenerDispatchPreserveOrder(false);
        threading.setInsertIntoDispatchPreserveOrder(false);
        return configuration;
    }

    @Override
    public void send(Bench.Event event, long ts) {
        if (ts > now) {
            now = ts;
            events.advanceTime(ts);
        }
        if (timeColumn >= 0) {
            event.values()[timeColumn] = ts;
        }
        senders[event.stream()].sendEvent(event.values());
    }

    @Override
    public long results() {
        return results;
    }
}
