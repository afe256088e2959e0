package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/headwater-log/headwater/internal/check"
)

func TestKafkasToolsManageRulesAndUsers(t *testing.T) {
	t.Parallel()
	const topic, acls, configs = "shop.orders", "org.apache.kafka.tools.AclCommand", "org.apache.kafka.tools.ConfigCommand"
	address, ctx := startKafka(t, kafkaOptions{sasl: true, permissions: true}).address, patiently(t)
	settings := tempFile(t, "admin.properties", fmt.Sprintf(`
security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=%q password=%q;
request.timeout.ms=120000
default.api.timeout.ms=180000
`, kafkaUser, kafkaPassword))
	tool := func(class, args string) string {
		return stdoutOf(t, java(ctx, t, append([]string{class, "--bootstrap-server", address, "--command-config", settings}, strings.Fields(args)...)...))
	}
	asCy := func(password string, opts ...kgo.Opt) *kgo.Client {
		return franz(t, address, append(opts, kgo.SASL(scram.Auth{User: "cy", Pass: password}.AsSha512Mechanism()))...)
	}
	// Each attempt has a client of its own, which has heard of no earlier refusal.
	produces := func(want error) {
		t.Helper()
		eventually(t, fmt.Sprint("producing ends with ", want), func() bool {
			cl := asCy("secret")
			defer cl.Close()
			return errors.Is(cl.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("an order")}).FirstErr(), want)
		})
	}
	logsIn := func(password string) bool {
		cl := asCy(password, kgo.RequestRetries(0))
		defer cl.Close()
		return cl.Ping(ctx) == nil
	}
	createServed(ctx, t, franz(t, address, kgo.SASL(plain.Auth{User: kafkaUser, Pass: kafkaPassword}.AsMechanism())), topic, 1, nil)
	check.False(t, logsIn("secret"))

	tool(configs, "--alter --entity-type users --entity-name cy --add-config SCRAM-SHA-512=[iterations=8192,password=secret]")
	eventually(t, "the user is let in", func() bool { return logsIn("secret") })
	check.False(t, logsIn("wrong"))
	users := tool(configs, "--describe --entity-type users")
	check.True(t, strings.Contains(users, "'cy'") && strings.Contains(users, "SCRAM-SHA-512=iterations=8192"), users)
	produces(kerr.TopicAuthorizationFailed)

	tool(acls, "--add --allow-principal User:cy --producer --consumer --topic shop. --group shop. --resource-pattern-type prefixed")
	produces(nil)
	consumer := asCy("secret", kgo.ConsumeTopics(topic), kgo.ConsumerGroup("shop.billing"))
	check.Equal(t, string(franzConsume(ctx, t, consumer, 1)[0].Value), "an order")
	consumer.Close()
	listed := tool(acls, "--list --topic "+topic+" --resource-pattern-type match")
	check.True(t, strings.Contains(listed, "principal=User:cy, host=*, operation=WRITE, permissionType=ALLOW"), listed)

	tool(acls, "--remove --force --topic shop. --resource-pattern-type prefixed")
	produces(kerr.TopicAuthorizationFailed)
	tool(configs, "--alter --entity-type users --entity-name cy --delete-config SCRAM-SHA-512")
	eventually(t, "the user is refused", func() bool { return !logsIn("secret") })
}
