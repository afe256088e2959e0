package integration

import (
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
)

func TestNoObjectOnS3KeepsWhatWasErased(t *testing.T) {
	objects := check.Must(objectsIn(t, client(endpoint(t), "testsecret"), newBucket(t), ""))(t)
	bucket := &storetest.World{TB: t, Set: provider.Set{Objects: objects}}
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, func(o *headwater.Options) { o.Objects = objects })
	planted := n.PlantSecrets(storetest.Profiles...)
	n.MustCollect()
	check.True(t, bucket.RemainsInStorage(storetest.Secret) != nil, "GC alone leaves some")
	n.MustClose()

	n = storetest.OpenDir(t, dir, storetest.Background, func(o *headwater.Options) { o.Objects = objects })
	stop := n.KeepBusy(storetest.Profiles...)
	_, err := n.Erase(t.Context(), erase.PassOptions{})
	stop()
	check.OK(t, err)
	check.Equal(t, bucket.RemainsInStorage(storetest.Secret), nil)
	check.Equal(t, remains.InDir(t, dir, storetest.Secret), nil)
	planted.Check(n)
}
