package integration

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider/bucketlog"
)

// seaweed has the one bucket that these tests share on SeaweedFS, where each bucket takes several of a fixed number of volumes.
var seaweed struct {
	sync.Mutex
	bucket string
}

// onSeaweedFS returns an empty prefix of that bucket.
func onSeaweedFS(t testing.TB) *testBucket {
	seaweed.Lock()
	defer seaweed.Unlock()
	if seaweed.bucket == "" {
		seaweed.bucket = newBucket(t)
	}
	server := &bucketServer{cloud: "s3", address: strings.TrimPrefix(endpoint(t), "http://"), refuse: refuseAsS3}
	return (&testBucket{server: server, name: seaweed.bucket, prefix: fresh() + "/", user: "test", secret: bucketSecret}).direct(t)
}

// emptyBucket returns a place for a store, which is reached without a proxy.
type emptyBucket func(*testing.T) *testBucket

func (s *bucketServer) emptyBucket(t *testing.T) *testBucket { return s.newBucket(t).direct(t) }

// direct returns the bucket without its proxy, whose connection for each request is slow.
func (b *testBucket) direct(t testing.TB) *testBucket {
	b = new(*b)
	b.http, b.trap = directClient(), nil
	t.Cleanup(b.http.CloseIdleConnections)
	return b
}

func directClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
}

// url names a place on an S3 server that is reached at some address.
func (b *testBucket) url(address string) string {
	return fmt.Sprintf("s3://%s?endpoint=http://%s&use_path_style=true&region=us-east-1&prefix=%s", b.name, address, b.prefix)
}

// log opens the bucket's log, as one more process would, until the test ends.
func (b *testBucket) log(t *testing.T, opts bucketlog.Options) *bucketlog.Provider {
	log := check.Must(bucketlog.Open(t.Context(), b.objects(t), opts))(t)
	t.Cleanup(func() { log.Close(context.Background()) })
	return log
}
