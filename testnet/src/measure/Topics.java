import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's own clients, for `dunlin-testnet measure kafka`. Its arguments are a step, a server, and the size of the topic. */
public class Topics {
    public static void main(String[] arguments) throws Exception {
        var server = arguments[1];
        int partitions = Integer.parseInt(arguments[2]), events = Integer.parseInt(arguments[3]);
        switch (arguments[0]) {
            case "fill" -> fill(server, partitions, events);
            case "read" -> {
                // The first passes warm up the JVM and the broker.
                var nanos = IntStream.range(0, 3).mapToLong(pass -> read(server, partitions, events)).min();
                System.out.println(nanos.getAsLong());
            }
            default -> {
                try (var consumer = consumer(server)) {
                    var ends = consumer.endOffsets(all("out", partitions)).values();
                    System.out.println(ends.stream().mapToLong(end -> end).sum());
                }
            }
        }
    }

    static void fill(String server, int partitions, int events) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", server))) {
            var topics = List.of(new NewTopic("in", partitions, (short) 1), new NewTopic("out", partitions, (short) 1));
            admin.createTopics(topics).all().get();
        }
        var random = new Random(1);
        Map<String, Object> settings = Map.of("bootstrap.servers", server);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int n = 0; n < events; n++) {
                var symbol = "S" + random.nextInt(1_000);
                var value = "{\"symbol\":\"" + symbol + "\",\"price\":" + random.nextInt(100_000) / 100.0 + ",\"volume\":" + n + "}";
                producer.send(new ProducerRecord<>("in", symbol.getBytes(StandardCharsets.UTF_8), value.getBytes(StandardCharsets.UTF_8)));
            }
        }
    }

    static long read(String server, int partitions, int events) {
        try (var consumer = consumer(server)) {
            long began = System.nanoTime();
            consumer.assign(all("in", partitions));
            for (int seen = 0; seen < events; ) {
                int count = consumer.poll(Duration.ofSeconds(30)).count();
                if (count == 0) throw new IllegalStateException("the topic has only " + seen + " records");
                seen += count;
            }
            return System.nanoTime() - began;
        }
    }

    static KafkaConsumer<byte[], byte[]> consumer(String server) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", server, "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static List<TopicPartition> all(String topic, int partitions) {
        return IntStream.range(0, partitions).mapToObj(number -> new TopicPartition(topic, number)).toList();
    }
}
