package integration

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"
	"gocloud.dev/blob/gcsblob"
	"gocloud.dev/blob/s3blob"
	"google.golang.org/api/option"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/blobstore/azurebucket"
	"github.com/headwater-log/headwater/provider/blobstore/gcsbucket"
	"github.com/headwater-log/headwater/provider/blobstore/s3bucket"
)

// bucketServer stands in for one cloud. Its clients are built from explicit options, so that no credential chain runs.
type bucketServer struct {
	// cloud is a key of bucketClouds.
	cloud, address string
	create         func(ctx context.Context, driver *blob.Bucket, name string) error
	// refuse answers as the cloud does when a permission is missing.
	refuse func(w http.ResponseWriter, status int)
}

// bucketClouds has each cloud's driver and provider. They take no test, so that a child process can use them.
var bucketClouds = map[string]struct {
	open    func(context.Context, *testBucket) (*blob.Bucket, error)
	provide func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error)
}{"s3": {openS3, s3bucket.New}, "gcs": {openGCS, gcsbucket.New}, "azure": {openAzure, azurebucket.New}}

func openS3(ctx context.Context, b *testBucket) (*blob.Bucket, error) {
	return s3blob.OpenBucket(ctx, s3.New(b.s3Options()), b.name, nil)
}

func openGCS(ctx context.Context, b *testBucket) (*blob.Bucket, error) {
	c, err := storage.NewClient(ctx,
		option.WithoutAuthentication(), option.WithEndpoint("http://"+b.server.address+"/storage/v1/"), option.WithHTTPClient(b.http))
	if err != nil {
		return nil, err
	}
	return gcsblob.OpenBucket(ctx, nil, b.name, &gcsblob.Options{Client: c})
}

func azureKey(secret string) string { return base64.StdEncoding.EncodeToString([]byte(secret)) }

func openAzure(ctx context.Context, b *testBucket) (*blob.Bucket, error) {
	credential, err := container.NewSharedKeyCredential(b.user, azureKey(b.secret))
	if err != nil {
		return nil, err
	}
	c, err := container.NewClientWithSharedKeyCredential("http://"+b.server.address+"/"+b.user+"/"+b.name, credential,
		&container.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: b.http}})
	if err != nil {
		return nil, err
	}
	return azureblob.OpenBucket(ctx, c, nil)
}

const bucketAdmin, bucketUser, bucketSecret = "admin", "user", "testsecret"

// serveBuckets runs a server until the test ends, and waits for it to listen.
func serveBuckets(t *testing.T, program, address string, env []string, args ...string) {
	if program == "" {
		t.Skip("the bucket server is not installed: run this through integration/with-servers")
	}
	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check.OK(t, err)
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), logFile, logFile
	cmd.Env = append(env, "PATH="+os.Getenv("PATH")) // these servers take settings from the environment too
	check.OK(t, cmd.Start())
	var exited atomic.Bool
	gone := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		exited.Store(true)
		close(gone)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-gone
		_ = logFile.Close()
	})
	eventually(t, "the start of "+program, func() bool {
		if exited.Load() {
			text, _ := os.ReadFile(logFile.Name())
			t.Fatalf("%s has exited: %s", program, text)
		}
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func startVersitygw(t *testing.T) *bucketServer {
	address, users := unusedAddress(t), t.TempDir()
	accounts := fmt.Sprintf(`{"accessAccounts": {%q: {"access": %[1]q, "secret": %q, "role": "user"}}}`, bucketUser, bucketSecret)
	check.OK(t, os.WriteFile(filepath.Join(users, "users.json"), []byte(accounts), 0o600))
	serveBuckets(t, os.Getenv("HEADWATER_TOOL_VERSITYGW"), address, nil,
		"--port", address, "--access", bucketAdmin, "--secret", bucketSecret, "--iam-dir", users, "--quiet", "--keep-alive",
		"posix", "--versioning-dir", t.TempDir(), t.TempDir())
	return &bucketServer{
		cloud: "s3", address: address,
		create: func(ctx context.Context, driver *blob.Bucket, name string) error {
			return check.ErrOf(sdkOf[*s3.Client](driver).CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &name}))
		},
		refuse: refuseAsS3,
	}
}

func refuseAsS3(w http.ResponseWriter, status int) {
	http.Error(w, "<Error><Code>AccessDenied</Code></Error>", status)
}

func startFakeGCS(t *testing.T) *bucketServer {
	address := unusedAddress(t)
	host, port, err := net.SplitHostPort(address)
	check.OK(t, err)
	serveBuckets(t, os.Getenv("HEADWATER_TOOL_GCS"), address, nil,
		"-host", host, "-port", port, "-scheme", "http", "-backend", "memory", "-log-level", "error",
		"-public-host", address, "-external-url", "http://"+address)
	return &bucketServer{
		cloud: "gcs", address: address,
		create: func(ctx context.Context, driver *blob.Bucket, name string) error {
			return sdkOf[*storage.Client](driver).Bucket(name).Create(ctx, "project", nil)
		},
		refuse: func(w http.ResponseWriter, status int) {
			http.Error(w, fmt.Sprintf(`{"error": {"code": %d, "message": "no access"}}`, status), status)
		},
	}
}

func startAzurite(t *testing.T) *bucketServer {
	address := unusedAddress(t)
	host, port, err := net.SplitHostPort(address)
	check.OK(t, err)
	program, _ := exec.LookPath("azurite-blob") // empty if it is missing
	serveBuckets(t, program, address, []string{"AZURITE_ACCOUNTS=" + bucketAdmin + ":" + azureKey(bucketSecret)},
		"--blobHost", host, "--blobPort", port, "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent")
	return &bucketServer{
		cloud: "azure", address: address,
		create: func(ctx context.Context, driver *blob.Bucket, _ string) error {
			return check.ErrOf(sdkOf[*container.Client](driver).Create(ctx, nil))
		},
		refuse: func(w http.ResponseWriter, status int) {
			w.Header().Set("X-Ms-Error-Code", "AuthorizationPermissionMismatch")
			w.WriteHeader(status)
		},
	}
}

// sdkOf returns the client beneath a driver.
func sdkOf[Client any](driver *blob.Bucket) (c Client) {
	driver.As(&c)
	return c
}

// bucketTrap handles a request in the server's place. It may pass the request on.
type bucketTrap func(w http.ResponseWriter, r *http.Request, server http.Handler)

// testBucket is a bucket as one user reaches it. Whatever its URL, each request goes to a proxy in front of the server.
type testBucket struct {
	server                     *bucketServer
	name, prefix, user, secret string
	http                       *http.Client
	trap                       *atomic.Pointer[bucketTrap]
}

func (s *bucketServer) newBucket(t *testing.T) *testBucket {
	b := (&testBucket{server: s, name: fresh(), prefix: bucketPrefix, user: bucketAdmin, secret: bucketSecret}).proxied(t)
	check.OK(t, s.create(t.Context(), b.driver(t), b.name))
	return b
}

// proxied returns the bucket behind a proxy, and so a trap, of its own.
func (b *testBucket) proxied(t *testing.T) *testBucket {
	b = new(*b)
	b.trap = new(atomic.Pointer[bucketTrap])
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.server.address})
	// A connection for each request, because one that the server closes while idle would be answered with a 502.
	server.Transport, server.ErrorLog = &http.Transport{DisableKeepAlives: true}, log.New(io.Discard, "", 0)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if trap := b.trap.Load(); trap != nil && *trap != nil {
			(*trap)(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	b.http = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, front.Listener.Addr().String())
	}}}
	return b
}

// setTrap puts a trap before the server. Nil removes it.
func (b *testBucket) setTrap(trap bucketTrap) { b.trap.Store(&trap) }

// as returns the bucket under other credentials. An empty secret is the right one.
func (b *testBucket) as(user, secret string) *testBucket {
	other := *b
	other.user, other.secret = user, cmp.Or(secret, bucketSecret)
	return &other
}

func (b *testBucket) s3Options() s3.Options {
	return s3.Options{
		BaseEndpoint: new("http://" + b.server.address), Region: "us-east-1", UsePathStyle: true, HTTPClient: b.http,
		Credentials: credentials.NewStaticCredentialsProvider(b.user, b.secret, ""),
	}
}

// bucketPrefix is where the tests' stores lie in their buckets.
const bucketPrefix = "app/"

func (b *testBucket) driver(t *testing.T) *blob.Bucket {
	driver := blob.PrefixedBucket(check.Must(bucketClouds[b.server.cloud].open(t.Context(), b))(t), b.prefix)
	t.Cleanup(func() { _ = driver.Close() })
	return driver
}

func (b *testBucket) provide(t *testing.T, opts blobstore.Options) (provider.Objects, error) {
	return bucketClouds[b.server.cloud].provide(t.Context(), b.driver(t), opts)
}

func (b *testBucket) objects(t *testing.T) provider.Objects {
	objects, err := b.provide(t, blobstore.Options{})
	check.OK(t, err)
	return objects
}

// keys returns all that the store's prefix holds.
func (b *testBucket) keys(t *testing.T) (keys []string) {
	driver := b.driver(t)
	for token := blob.FirstPageToken; len(token) > 0; {
		page, next, err := driver.ListPage(t.Context(), token, 1000, nil)
		check.OK(t, err)
		for _, object := range page {
			keys = append(keys, object.Key)
		}
		token = next
	}
	return keys
}
