import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's own clients, for the tests to command: a line of JSON in, and a line of JSON out. Each character of a key, a
 * value or a header stands for one byte.
 */
public class Driver {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<String, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();
    static String servers;
    static Admin admin;

    public static void main(String[] arguments) throws Exception {
        servers = arguments[0];
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Collections.singletonMap("ok", obey(JSON.readTree(line)));
            } catch (Exception failure) {
                answer = Map.of("error", failure.toString());
            }
            System.out.write(JSON.writeValueAsBytes(answer));
            System.out.println();
        }
        Runtime.getRuntime().halt(0);
    }

    static Object obey(JsonNode command) throws Exception {
        var topic = command.path("topic").asText();
        var first = new TopicPartition(topic, 0);
        switch (command.get("do").asText()) {
            case "format":
                return kafka.tools.StorageTool.execute(JSON.convertValue(command.get("with"), String[].class), System.err);
            case "brokers":
                return admin().describeCluster().nodes().get().size();
            case "topics":
                return admin().listTopics().names().get();
            case "create":
                var created = new NewTopic(topic, command.get("partitions").asInt(), (short) command.path("replicas").asInt(1));
                return admin().createTopics(List.of(created.configs(settings(command)))).all().get();
            case "grow":
                return admin().createPartitions(Map.of(topic, NewPartitions.increaseTo(command.get("to").asInt()))).all().get();
            case "delete":
                return admin().deleteTopics(List.of(topic)).all().get();
            case "prune":
                return admin().deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(command.get("before").asLong()))).all().get();
            case "quota":
                var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, command.get("client").asText()));
                var limit = new ClientQuotaAlteration.Op(command.get("of").asText(), command.get("rate").asDouble());
                return admin().alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(limit)))).all().get();
            case "group":
                var offsets = new TreeMap<String, Long>();
                admin().listConsumerGroupOffsets(command.get("id").asText()).partitionsToOffsetAndMetadata().get()
                    .forEach((partition, offset) -> offsets.put(partition.toString(), offset.offset()));
                return offsets;
            case "lead":
                var replicas = new NewPartitionReassignment(List.of(JSON.convertValue(command.get("by"), Integer[].class)));
                admin().alterPartitionReassignments(Map.of(first, Optional.of(replicas))).all().get();
                admin().electLeaders(ElectionType.PREFERRED, Set.of(first)).partitions().get();
                return admin().describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().get(0).leader().id();
            case "produce":
                return produce(topic, command);
            case "consume":
                return consume(topic);
            default:
                throw new IllegalArgumentException(command.toString());
        }
    }

    static Admin admin() {
        return admin = admin != null ? admin : Admin.create(Map.of("bootstrap.servers", servers));
    }

    static Map<String, String> settings(JsonNode command) {
        var settings = new HashMap<String, String>();
        command.path("settings").properties().forEach(it -> settings.put(it.getKey(), it.getValue().asText()));
        return settings;
    }

    static byte[] bytes(JsonNode text) {
        return text.isTextual() ? text.asText().getBytes(StandardCharsets.ISO_8859_1) : null;
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.ISO_8859_1);
    }

    /** Returns the partition of each record. `steps` may hold begin, and commit or abort. */
    static List<Integer> produce(String topic, JsonNode command) throws Exception {
        var producer = producers.computeIfAbsent(command.path("settings").toString(), key -> {
            var settings = new HashMap<String, Object>(settings(command));
            settings.put("bootstrap.servers", servers);
            var made = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            if (settings.containsKey("transactional.id")) made.initTransactions();
            return made;
        });
        var steps = command.path("steps").asText();
        if (steps.contains("begin")) producer.beginTransaction();
        var sent = new ArrayList<Future<org.apache.kafka.clients.producer.RecordMetadata>>();
        for (var given : command.get("records")) {
            Integer partition = given.has("partition") ? given.get("partition").asInt() : null;
            Long ts = given.has("ts") ? given.get("ts").asLong() : null;
            var record = new ProducerRecord<>(topic, partition, ts, bytes(given.path("key")), bytes(given.path("value")));
            given.path("headers").forEach(header -> record.headers().add(header.get(0).asText(), bytes(header.get(1))));
            sent.add(producer.send(record));
        }
        producer.flush();
        var partitions = new ArrayList<Integer>();
        for (var receipt : sent) partitions.add(receipt.get().partition());
        if (steps.contains("commit")) producer.commitTransaction();
        if (steps.contains("abort")) producer.abortTransaction();
        return partitions;
    }

    /** All that the topic holds. */
    static List<Map<String, Object>> consume(String topic) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers, "allow.auto.create.topics", false, "fetch.max.wait.ms", 10, "enable.metrics.push", false);
        var found = new ArrayList<Map<String, Object>>();
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var fields = new HashMap<String, Object>();
                    var headers = new HashMap<String, String>();
                    record.headers().forEach(header -> headers.put(header.key(), text(header.value())));
                    fields.putAll(Map.of("partition", record.partition(), "offset", record.offset(), "headers", headers));
                    fields.put("key", text(record.key()));
                    fields.put("value", text(record.value()));
                    found.add(fields);
                }
            }
        }
        return found;
    }
}
