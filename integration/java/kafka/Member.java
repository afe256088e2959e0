import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Reads a topic in the group of the same name until its input ends, and appends what it does to a journal.
 *
 * <p>Arguments: ADDRESSES TOPIC PROTOCOL NAME JOURNAL.
 */
public class Member {
  public static void main(String[] args) throws Exception {
    String topic = args[1], name = args[3];
    OutputStream journal = new FileOutputStream(args[4], true);
    Map<String, Object> config = new HashMap<>(Map.of(
        "bootstrap.servers", args[0], "group.id", topic, "group.protocol", args[2], "client.id", name,
        "auto.offset.reset", "earliest"));
    if (args[2].equals("classic")) {
      config.putAll(Map.of("heartbeat.interval.ms", 1000, "session.timeout.ms", 120000));
    }
    AtomicBoolean stop = new AtomicBoolean();
    Thread input = new Thread(() -> {
      try {
        System.in.readAllBytes();
      } catch (IOException e) {
        // It has ended too.
      }
      stop.set(true);
    });
    input.setDaemon(true);
    input.start();

    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
          partitions.forEach(p -> note(journal, name + " takes " + p.partition()));
        }

        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
          partitions.forEach(p -> note(journal, name + " yields " + p.partition()));
        }
      });
      while (!stop.get()) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          note(journal, name + " reads " + record.partition() + " " + record.value());
        }
      }
      note(journal, name + " stops");
    }
  }

  static void note(OutputStream journal, String line) {
    try {
      journal.write((line + "\n").getBytes());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
