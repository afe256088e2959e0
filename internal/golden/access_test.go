package golden

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
)

// withPolicy is a store of format 1 with permissions on, the rules of storedRules, and the user ann.
const withPolicy = "testdata/format-1-policy.zip"

// storedRules has every kind, operation and field.
var storedRules = []access.Rule{
	{User: "ann", Operation: access.All, Kind: access.Topic, Name: "shop.", Prefix: true},
	{User: "ann", Deny: true, Operation: access.Write, Kind: access.Topic, Name: "shop.audit"},
	{User: access.Any, Operation: access.Read, Kind: access.Group, Name: access.Any},
	{User: "ann", Operation: access.Write, Kind: access.Transaction, Name: "x", Host: "10.0.0.1"},
	{User: "ann", Operation: access.Write, Kind: access.Transaction, Name: "y", Host: "10.0.0.2"},
	{User: "ann", Operation: access.Create, Kind: access.PulsarTopic, Name: "a/b/", Prefix: true},
	{User: "ann", Operation: access.Delete, Kind: access.Stream, Name: "s"},
	{User: "bob", Operation: access.Alter, Kind: access.Cluster, Name: access.ClusterName},
	{User: "bob", Operation: access.Describe, Kind: access.Cluster, Name: access.ClusterName},
	{User: "bob", Operation: access.DescribeConfigs, Kind: access.Cluster, Name: access.ClusterName},
	{User: "bob", Operation: access.AlterConfigs, Kind: access.Cluster, Name: access.ClusterName},
	{User: "bob", Operation: access.IdempotentWrite, Kind: access.Cluster, Name: access.ClusterName},
	{User: "bob", Operation: access.ClusterAction, Kind: access.Cluster, Name: access.ClusterName},
}

func TestWriteAStoreWithAPolicy(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			check.OK(t, access.Update(w.ctx, w.store, func(p *access.Policy) error {
				p.On, p.Rules = true, storedRules
				return p.SetPassword("ann", "ann's secret")
			}))
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

func TestAStoredPolicyIsEnforced(t *testing.T) {
	dir := unpack(t, withPolicy)
	at(t, written, func(t *testing.T) {
		h := open(t, filepath.Join(dir, "store"))
		policy := check.Must(access.Load(h.ctx, h.store))(t)
		check.Equal(t, policy.Rules, storedRules)
		check.Equal(t, len(policy.Users["ann"].Verifiers), 2)

		gate := access.NewGate(h.store, "kafka", nil, access.Options{})
		defer gate.Close()
		check.OK(t, gate.Ready(h.ctx))
		check.True(t, gate.Enforces())
		login := access.Credentials{Client: access.ClientAt("10.0.0.1:1", nil), User: "ann", Password: "ann's secret"}
		ann := check.Must(gate.LogIn(h.ctx, login))(t)
		check.True(t, ann.May(access.Write, access.Topic, "shop.orders"))
		check.False(t, ann.May(access.Write, access.Topic, "shop.audit"))
		check.True(t, ann.May(access.Read, access.Group, "any"))
		check.True(t, ann.May(access.Write, access.Transaction, "x"))
		check.False(t, ann.May(access.Write, access.Transaction, "y"))
		check.False(t, ann.May(access.Alter, access.Cluster, access.ClusterName))

		// A password is checked against the first verifier that there is, so this login uses the other.
		check.OK(t, gate.Update(h.ctx, func(p *access.Policy) error {
			delete(p.Users["ann"].Verifiers, access.SCRAM256)
			return nil
		}))
		check.OK(t, check.ErrOf(gate.LogIn(h.ctx, login)))
	})
}
