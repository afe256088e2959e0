import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.Stores;

/**
 * Counts the values of the topic "words" into "counts", exactly once, until it is killed.
 *
 * <p>Arguments: ADDRESS STATE-DIRECTORY.
 */
public class Count {
  public static void main(String[] args) {
    Properties config = new Properties();
    config.put("application.id", "count");
    config.put("bootstrap.servers", args[0]);
    config.put("state.dir", args[1]);
    config.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);

    // Grouping by value goes through a repartition topic. With no cache, every count is written.
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream("words", Consumed.with(Serdes.String(), Serdes.String()))
        .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
        .count(Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("totals")).withCachingDisabled())
        .toStream()
        .to("counts", Produced.with(Serdes.String(), Serdes.Long()));

    KafkaStreams streams = new KafkaStreams(builder.build(), config);
    streams.setStateListener((now, before) -> System.out.println("state " + now));
    streams.setUncaughtExceptionHandler(e -> {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
      return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
    });
    streams.start();
  }
}
