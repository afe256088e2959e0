import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.*;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.serialization.*;

/**
 * Writes and reads the topics that Go code shares. It prints each record that it reads as a line, after a label and a tab.
 *
 * <p>Arguments: "transact ADDRESS TOPIC RECORDS", "dump ADDRESS TOPIC...", or "offered ADDRESS TOPIC MILLIS OFFSET".
 */
public class Bridge {
  public static void main(String[] args) throws Exception {
    // On a busy machine the default of a minute may not do.
    Map<String, Object> config = Map.of("bootstrap.servers", args[1], "default.api.timeout.ms", "180000", "max.block.ms", "180000");
    switch (args[0]) {
      case "transact" -> transact(config, args[2], Integer.parseInt(args[3]));
      case "dump" -> dump(config, List.of(args).subList(2, args.length));
      case "offered" -> offered(config, args[2], Long.parseLong(args[3]), Long.parseLong(args[4]));
      default -> throw new IllegalArgumentException(args[0]);
    }
  }

  /** Aborts one transaction and commits another in each codec. This client frames some codecs as no Go client does. */
  static void transact(Map<String, Object> config, String topic, int records) {
    for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
      var settings = Clients.with(config, "compression.type", codec, "transactional.id", "java-" + codec, "transaction.timeout.ms", "3600000");
      try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
        producer.initTransactions();
        for (String fate : List.of("aborted", "committed")) {
          producer.beginTransaction();
          for (int i = 0; i < records; i++) {
            var record = new ProducerRecord<>(topic, "key" + i, fate + " " + codec + ".".repeat(200));
            record.headers().add("codec", codec.getBytes(UTF_8));
            producer.send(record);
          }
          producer.flush(); // an abort drops what has not been sent
          if (fate.equals("aborted")) {
            producer.abortTransaction();
          } else {
            producer.commitTransaction();
          }
        }
      }
    }
  }

  /** Prints what is committed in some topics, labelled by partition. */
  static void dump(Map<String, Object> config, List<String> topics) {
    try (var consumer = consumer(Clients.with(config, "isolation.level", "read_committed"))) {
      List<TopicPartition> all = new ArrayList<>();
      for (String topic : topics) {
        consumer.partitionsFor(topic).forEach(p -> all.add(new TopicPartition(topic, p.partition())));
      }
      consumer.assign(all);
      readToEnd(consumer, all, null);
    }
  }

  /** Reads a stream in a group, then from a time, and then from an offset. At last it tries to produce. */
  static void offered(Map<String, Object> config, String topic, long millis, long offset) throws Exception {
    var first = new TopicPartition(topic, 0);
    try (var consumer = consumer(Clients.with(config, "group.id", "java", "enable.auto.commit", "false"))) {
      consumer.subscribe(List.of(topic));
      readToEnd(consumer, List.of(first), "group");
      consumer.commitSync();
      consumer.seek(first, consumer.offsetsForTimes(Map.of(first, millis)).get(first).offset());
      readToEnd(consumer, List.of(first), "time");
      consumer.seek(first, offset);
      readToEnd(consumer, List.of(first), "offset");
    }
    // A refusal that the client retried would end as a timeout.
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      producer.send(new ProducerRecord<>(topic, "refused")).get();
      throw new AssertionError("a produce was accepted");
    } catch (ExecutionException e) {
      Clients.equal("the refusal", e.getCause().getClass(), TopicAuthorizationException.class);
    }
  }

  static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> config) {
    return new KafkaConsumer<>(Clients.with(config, "auto.offset.reset", "earliest"), new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  /** Polls until the consumer's own position is at each partition's end. With no label, a record's is its partition. */
  static void readToEnd(KafkaConsumer<byte[], byte[]> consumer, List<TopicPartition> partitions, String label) {
    Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
    while (!consumer.assignment().containsAll(partitions) || partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
      for (var r : consumer.poll(Duration.ofMillis(100))) {
        StringJoiner headers = new StringJoiner(",");
        r.headers().forEach(h -> headers.add(h.key() + "=" + (h.value() == null ? "NULL" : new String(h.value(), UTF_8))));
        String under = label != null ? label : r.topic() + "-" + r.partition();
        System.out.println(under + "\t" + r.offset() + " " + r.timestamp() + " " + sized(r.key()) + " " + sized(r.value()) + " [" + headers + "]");
      }
    }
  }

  static String sized(byte[] bytes) {
    return bytes == null ? "-1:" : bytes.length + ":" + new String(bytes, UTF_8);
  }
}
