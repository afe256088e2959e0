import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.*;

/**
 * Uses a server through Apache Kafka's client, and ends with an exception at the first surprise.
 *
 * <p>Arguments: "tour ADDRESS RECORDS", or "login ADDRESS CERTIFICATE USER PASSWORD".
 */
public class Clients {
  public static void main(String[] args) throws Exception {
    Map<String, Object> config = Map.of("bootstrap.servers", args[1]);
    if (args[0].equals("tour")) {
      tour(config, Integer.parseInt(args[2]));
    } else {
      for (String mechanism : List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")) {
        login(config, args[2], mechanism, args[3], args[4]);
      }
    }
    System.out.println("passed");
  }

  static void tour(Map<String, Object> config, int records) throws Exception {
    String topic = "java", group = "java";
    try (Admin admin = Admin.create(config)) {
      equal("servers", admin.describeCluster().nodes().get().size(), 1);
      admin.createTopics(List.of(new NewTopic(topic, 2, (short) 1).configs(Map.of("retention.ms", "3600000")))).all().get();
      Callable<Object> partitions = () -> admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size();
      await("partitions", partitions, 2);
      admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(3))).all().get();
      await("added partitions", partitions, 3);

      ConfigResource resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
      Callable<Object> retention = () -> admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms").value();
      await("retention", retention, "3600000");
      AlterConfigOp set = new AlterConfigOp(new ConfigEntry("retention.ms", "7200000"), AlterConfigOp.OpType.SET);
      admin.incrementalAlterConfigs(Map.of(resource, List.of(set))).all().get();
      await("altered retention", retention, "7200000");

      // Each round's consumer is new, so it can start only from what the one before committed.
      for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
        Map<String, String> sent = produce(with(config, "compression.type", codec), topic, codec, records);
        try (var consumer = consumer(config, group, topic)) {
          equal(codec + " records", consume(consumer, records), sent);
          consumer.commitSync();
          ConsumerGroupDescription described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
          equal("state", described.groupState(), GroupState.STABLE);
          equal("assigned", described.members().iterator().next().assignment().topicPartitions().size(), 3);
        }
      }
      var committed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
      equal("committed", committed.values().stream().mapToLong(OffsetAndMetadata::offset).sum(), 5L * records);

      TopicPartition first = new TopicPartition(topic, 0);
      equal("low watermark", admin.deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(2))).lowWatermarks().get(first).get().lowWatermark(), 2L);
      equal("earliest", admin.listOffsets(Map.of(first, OffsetSpec.earliest())).all().get().get(first).offset(), 2L);

      Callable<Object> groups = () -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
      await("groups", groups, List.of(group));
      admin.deleteConsumerGroups(List.of(group)).all().get();
      await("groups after deleting", groups, List.of());
      admin.deleteTopics(List.of(topic)).all().get();
      await("topics after deleting", () -> admin.listTopics().names().get(), Set.of());
    }
  }

  static void login(Map<String, Object> plain, String certificate, String mechanism, String user, String password) throws Exception {
    String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
    String jaas = "org.apache.kafka.common.security." + module + " required username=\"" + user + "\" password=\"%s\";";
    Map<String, Object> config = with(plain, "security.protocol", "SASL_SSL", "sasl.mechanism", mechanism,
        "ssl.truststore.type", "PEM", "ssl.truststore.location", certificate, "sasl.jaas.config", jaas.formatted(password));
    String topic = "java-" + mechanism;
    Map<String, String> sent = produce(config, topic, mechanism, 10);
    try (var consumer = consumer(config, topic, topic)) {
      equal(mechanism + " records", consume(consumer, sent.size()), sent);
    }
    try (Admin admin = Admin.create(with(config, "sasl.jaas.config", jaas.formatted("wrongsecret")))) {
      admin.listTopics().names().get();
      throw new AssertionError(mechanism + " took a wrong password");
    } catch (ExecutionException e) {
      equal(mechanism + " with a wrong password", e.getCause().getClass(), SaslAuthenticationException.class);
    }
  }

  /** Returns each value by the place that the server gave it. */
  static Map<String, String> produce(Map<String, Object> config, String topic, String label, int records) throws Exception {
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      Map<String, Future<RecordMetadata>> pending = new HashMap<>();
      for (int i = 0; i < records; i++) {
        String value = label + " " + i;
        pending.put(value, producer.send(new ProducerRecord<>(topic, "key " + i, value)));
      }
      Map<String, String> sent = new TreeMap<>();
      for (var entry : pending.entrySet()) {
        RecordMetadata at = entry.getValue().get();
        sent.put(at.partition() + "@" + at.offset(), entry.getKey());
      }
      return sent;
    }
  }

  static KafkaConsumer<String, String> consumer(Map<String, Object> config, String group, String topic) {
    var consumer = new KafkaConsumer<>(with(config, "group.id", group, "auto.offset.reset", "earliest"), new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of(topic));
    return consumer;
  }

  static Map<String, String> consume(KafkaConsumer<String, String> consumer, int records) throws Exception {
    Map<String, String> read = new TreeMap<>();
    await("records read", () -> {
      for (var record : consumer.poll(Duration.ofMillis(100))) {
        equal("an earlier reading", read.put(record.partition() + "@" + record.offset(), record.value()), null);
      }
      return read.size() >= records;
    }, true);
    return read;
  }

  static Map<String, Object> with(Map<String, Object> config, String... pairs) {
    Map<String, Object> more = new HashMap<>(config);
    for (int i = 0; i < pairs.length; i += 2) {
      more.put(pairs[i], pairs[i + 1]);
    }
    return more;
  }

  static void equal(String what, Object got, Object want) {
    if (!Objects.equals(got, want)) {
      throw new AssertionError(what + ": got " + got + ", want " + want);
    }
  }

  /** A server may answer a change of metadata before the change shows. */
  static void await(String what, Callable<Object> get, Object want) throws Exception {
    Object got = null;
    for (long end = System.nanoTime() + 60_000_000_000L; System.nanoTime() < end; Thread.sleep(10)) {
      try {
        if (want.equals(got = get.call())) {
          return;
        }
      } catch (ExecutionException e) {
        if (!(e.getCause() instanceof UnknownTopicOrPartitionException)) {
          throw e;
        }
        got = e;
      }
    }
    equal(what, got, want);
  }
}
