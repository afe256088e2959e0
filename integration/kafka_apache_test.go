package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// java runs a class of Apache Kafka's or from the java directory, tuned for a short life.
func java(ctx context.Context, t testing.TB, args ...string) *exec.Cmd {
	return javaFrom(ctx, t, "KAFKA", args...)
}

// javaFrom is java with the jars and classes of one directory under java, named in capitals.
func javaFrom(ctx context.Context, t testing.TB, directory string, args ...string) *exec.Cmd {
	classpath := os.Getenv("HEADWATER_CLASSPATH_" + directory)
	if classpath == "" {
		t.Skip("there are no Kafka jars: run this under integration/with-servers")
	}
	return exec.CommandContext(ctx, "java", append([]string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", classpath,
		"-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + t.TempDir(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients.NetworkClient=error", // it warns of each attempt to reconnect
	}, args...)...)
}

// With no host, a listener would bind to every interface.
const apacheConfig = `
process.roles=broker,controller
node.id=0
log.dirs=%[1]s
listeners=CLIENT://127.0.0.1:%[2]d,BROKER://127.0.0.1:%[3]d,CONTROLLER://127.0.0.1:%[4]d
listener.security.protocol.map=CLIENT:%[5]s,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=BROKER
controller.listener.names=CONTROLLER
controller.quorum.voters=0@127.0.0.1:%[4]d
metric.reporters=
group.initial.rebalance.delay.ms=0
group.consumer.assignment.interval.ms=0
group.consumer.assignor.offload.enable=false
group.consumer.session.timeout.ms=300000
group.consumer.max.session.timeout.ms=300000
transaction.max.timeout.ms=3600000
offsets.topic.num.partitions=2
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
log.cleaner.dedupe.buffer.size=2097152
`

// startApache starts a single node of Apache Kafka, held to the transaction protocol that we speak.
func startApache(t testing.TB, opts kafkaOptions) *daemon {
	if opts.port == 0 {
		opts.port = steadyPort(t)
	}
	protocol, more := "PLAINTEXT", ""
	format := []string{"kafka.tools.StorageTool", "format", "--cluster-id", "aGVhZHdhdGVyLWthZmthAA", "--feature", "transaction.version=1"}
	if opts.identity != nil {
		protocol = "SSL"
		more += "ssl.keystore.type=PEM\nssl.keystore.location=" + opts.identity.bothFile + "\n"
	}
	users := fmt.Sprintf(" user_%s=%q", kafkaUser, kafkaPassword)
	if opts.permissions {
		users += fmt.Sprintf(" user_%s=%q", kafkaGuest, kafkaPassword)
		// The node is anonymous on the listeners by which it talks to itself.
		more += "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS;User:" + kafkaUser + "\n"
	}
	if opts.sasl {
		protocol = "SASL_" + protocol
		const module = "listener.name.client.%s.sasl.jaas.config=org.apache.kafka.common.security.%s required%s;\n"
		more += "listener.name.client.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n"
		more += fmt.Sprintf(module, "plain", "plain.PlainLoginModule", users)
		for _, bits := range []string{"256", "512"} {
			more += fmt.Sprintf(module, "scram-sha-"+bits, "scram.ScramLoginModule", "")
			format = append(format, "--add-scram", fmt.Sprintf("SCRAM-SHA-%s=[name=%s,password=%s]", bits, kafkaUser, kafkaPassword))
		}
	}
	config := tempFile(t, "server.properties", fmt.Sprintf(apacheConfig, t.TempDir(), opts.port, steadyPort(t), steadyPort(t), protocol)+more)
	if out, err := java(t.Context(), t, append(format, "--config", config)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var flags []string
	if opts.longLived {
		flags = []string{"-Xmx1g", "-Xms1g", "-XX:-UseSerialGC", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:TieredStopAtLevel=4"}
	}
	d := &daemon{
		t: t, name: "Apache Kafka", address: fmt.Sprint("127.0.0.1:", opts.port),
		command: func() *exec.Cmd {
			return java(t.Context(), t, append(flags, "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info", "kafka.Kafka", config)...)
		},
		ready: regexp.MustCompile("Kafka Server started"),
	}
	d.start()
	return d
}
