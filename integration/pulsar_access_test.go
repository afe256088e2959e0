package integration

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"github.com/headwater-log/headwater/internal/check"
)

func TestPulsarsClientIsRefusedGrantedAndCutOff(t *testing.T) {
	t.Parallel()
	server := startPulsar(t, "--store", t.TempDir(), "--permissions", "--super-user", "root", "--users", tempFile(t, "users", "root:root's\nann:ann's\n"))
	logIn := func(user string) pulsarUser {
		token := user + ":" + user + "'s"
		return pulsarUserWith(t, pulsar.ClientOptions{URL: server.url, Authentication: pulsar.NewAuthenticationToken(token)},
			pulsaradmin.Config{WebServiceURL: server.httpURL, Token: token})
	}
	root, ann := logIn("root"), logIn("ann")
	defer root.client.Close()
	defer ann.client.Close()
	topics, namespace := root.admin.Topics(), *check.Must(utils.GetNamespaceName(root.namespace))(t)
	refusedAll := func(ann pulsarUser) {
		t.Helper()
		ann.refused("producing", check.ErrOf(ann.client.CreateProducer(pulsar.ProducerOptions{Topic: ann.topic})), "AuthorizationError")
		ann.refused("consuming", check.ErrOf(ann.subscribe(pulsar.ConsumerOptions{})), "AuthorizationError")
	}
	refusedAll(ann)
	ann.refused("granting", ann.admin.Topics().GrantPermission(ann.name(), "ann", []utils.AuthAction{"produce"}), "code: 403")

	check.OK(t, topics.GrantPermission(ann.name(), "ann", []utils.AuthAction{"produce"}))
	var noRetries uint // or the client would go on trying to attach what has been cut off
	producer := ann.producer(pulsar.ProducerOptions{DisableBatching: true, MaxReconnectToBroker: &noRetries})
	ann.publish(producer, pulsarMessages("granted")...)
	ann.refused("consuming as a producer", check.ErrOf(ann.subscribe(pulsar.ConsumerOptions{})), "AuthorizationError")
	ann.refused("deleting the topic", ann.admin.Topics().Delete(ann.name(), true, true), "code: 403")

	check.OK(t, root.admin.Namespaces().GrantNamespacePermission(namespace, "ann", []utils.AuthAction{"consume"}))
	check.Equal(t, check.Must(topics.GetPermissions(ann.name()))(t), map[string][]utils.AuthAction{"ann": {"produce", "consume"}})
	ann.expect(ann.consumer(pulsar.ConsumerOptions{MaxReconnectToBroker: &noRetries}), "granted")

	check.OK(t, topics.RevokePermission(ann.name(), "ann"))
	check.OK(t, root.admin.Namespaces().RevokeNamespacePermission(namespace, "ann"))
	eventually(t, "the producer and the consumer are cut off", func() bool {
		stats := check.Must(topics.GetStats(ann.name()))(t)
		return len(stats.Publishers) == 0 && len(stats.Subscriptions["sub"].Consumers) == 0
	})
	again := logIn("ann")
	defer again.client.Close()
	refusedAll(again)
}
