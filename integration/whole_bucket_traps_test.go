package integration

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// named returns a request's path and query. GCS names an upload in the query.
func named(r *http.Request) string {
	text, _ := url.QueryUnescape(r.URL.RequestURI()) // the server has parsed it
	return text
}

func uploads(r *http.Request) bool { return r.Method == http.MethodPut || r.Method == http.MethodPost }

func putsLogObject(r *http.Request) bool { return uploads(r) && strings.Contains(named(r), "/log/") }

func getsLogObject(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/log/")
}

// trapWhen sets a trap for the requests that match, and returns their count.
func (b *testBucket) trapWhen(matches func(*http.Request) bool, trap bucketTrap) *atomic.Int64 {
	sprung := new(atomic.Int64)
	b.setTrap(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if matches(r) {
			sprung.Add(1)
			trap(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	return sprung
}

// onlyOnce matches the first of the requests that match.
func onlyOnce(matches func(*http.Request) bool) func(*http.Request) bool {
	var done atomic.Bool
	return func(r *http.Request) bool { return matches(r) && !done.Swap(true) }
}

// answerAs answers with an error in a cloud's own form. Those of GCS have no code.
func answerAs(cloud string, status int, s3Code, azureCode string) bucketTrap {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch cloud {
		case "s3":
			http.Error(w, "<Error><Code>"+s3Code+"</Code></Error>", status)
		case "azure":
			w.Header().Set("X-Ms-Error-Code", azureCode)
			w.WriteHeader(status)
		default:
			w.WriteHeader(status)
		}
	}
}

// swap changes the value of one record, if that is as expected. An empty one is none.
func swap(t *testing.T, meta provider.Meta, from, to string) error {
	txn := provider.Txn{If: []provider.KV{{Key: "key"}}, Then: []provider.KV{{Key: "key", Value: []byte(to)}}}
	if from != "" {
		txn.If[0].Value = []byte(from)
	}
	return meta.Commit(t.Context(), []provider.Txn{txn})[0]
}

func swapped(t *testing.T, meta provider.Meta) (string, error) {
	values, err := meta.Get(t.Context(), "key")
	if err != nil {
		return "", err
	}
	return string(values[0]), nil
}

func (b *testBucket) meta(t *testing.T) provider.Meta {
	return b.log(t, bucketlog.Options{}).Set().Meta
}

func wholeSpoiltPuts(t *testing.T, b *testBucket) {
	trapped := b.proxied(t)
	meta, value := trapped.meta(t), "first"
	check.OK(t, swap(t, meta, "", value))
	conflict := answerAs(b.server.cloud, http.StatusConflict, "ConditionalRequestConflict", "PendingCopyOperation")
	for name, trap := range map[string]bucketTrap{
		"a 409": conflict,
		"a 500 for a PUT that has landed": func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusInternalServerError)
		},
	} {
		before, sprung := meta.Info().Sequence(), trapped.trapWhen(onlyOnce(putsLogObject), trap)
		check.OK(t, swap(t, meta, value, name), name) // a second go at it would fail its condition
		check.Equal(t, sprung.Load(), 1, name)
		value = name
		other := b.meta(t)
		check.Equal(t, check.Must(swapped(t, other))(t), value)
		check.Equal(t, other.Info().Sequence(), before+1, "the objects of the log after "+name)
	}

	trapped.trapWhen(putsLogObject, conflict)
	err := swap(t, meta, value, "never")
	check.True(t, err != nil && !errors.Is(err, outcome.Conflict), "a 409 that lasts is neither a commit nor a failed condition")
	check.Equal(t, check.Must(swapped(t, b.meta(t)))(t), value)
}

// wholeFalseEnds hides a write of another process's from the last writer, which looks only for the next object, and from a follower.
func wholeFalseEnds(t *testing.T, b *testBucket) {
	cloud, trapped := b.server.cloud, b.proxied(t)
	bare := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusNotFound) }
	forbid := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { b.server.refuse(w, http.StatusForbidden) }
	holder, follower, other, value := trapped.meta(t), trapped.meta(t), b.meta(t), ""
	for _, c := range []struct {
		name    string
		matches func(*http.Request) bool
		trap    bucketTrap
		// class is that of a read's error, unless the trap passes for the end of the log.
		class  outcome.Class
		passes bool
	}{
		{"a 403", getsLogObject, forbid, outcome.Denied, false},
		{"a missing bucket", anyRequest, answerAs(cloud, http.StatusNotFound, "NoSuchBucket", "ContainerNotFound"), outcome.Unavailable, false},
		{"a bare 404 for everything", anyRequest, bare, outcome.Unavailable, false},
		// GCS's SDK says no more of its own 404 than of this one.
		{"a bare 404 for the next object", getsLogObject, bare, outcome.Unavailable, cloud == "gcs"},
	} {
		stale := "before " + c.name
		check.OK(t, swap(t, holder, value, stale), c.name)
		check.Equal(t, check.Must(swapped(t, follower))(t), stale)
		value = c.name
		check.OK(t, swap(t, other, stale, value), c.name)

		trapped.trapWhen(c.matches, c.trap)
		for _, meta := range []provider.Meta{holder, follower} {
			if got, err := swapped(t, meta); c.passes {
				check.Equal(t, got, stale, c.name)
				check.Class(t, swap(t, meta, stale, "lost update"), outcome.Unavailable, c.name)
			} else {
				check.Class(t, err, c.class, c.name)
			}
		}
		trapped.setTrap(nil)
		for _, meta := range []provider.Meta{holder, follower} {
			check.Equal(t, check.Must(swapped(t, meta))(t), value)
		}
	}
}

var probeKey = regexp.MustCompile(`headwater\.probe-\w+`)

func wholeIgnoredConditions(t *testing.T, b *testBucket) {
	first := b.log(t, bucketlog.Options{})
	check.OK(t, swap(t, first.Set().Meta, "", "kept"))
	first.Close(t.Context())
	before, trapped, driver := b.keys(t), b.proxied(t), b.driver(t)
	refused := func(what string, class outcome.Class) {
		t.Helper()
		check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), trapped.objects(t), bucketlog.Options{})), class, what)
		late := trapped.log(t, bucketlog.Options{ProbeLate: true}).Set().Meta
		check.Refused(t, swap(t, late, "kept", "changed"), class, what)
		check.Equal(t, b.keys(t), before, what)
	}

	trapped.trapWhen(uploads, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "ifGenerationMatch=0", "", 1)
		server.ServeHTTP(w, r)
	})
	if b.server.cloud == "gcs" {
		refused("a proxy that strips the condition", outcome.Unsupported)
	} else {
		refused("a proxy that strips the condition, which was signed", outcome.Denied)
	}

	trapped.trapWhen(uploads, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		_ = driver.Delete(r.Context(), probeKey.FindString(named(r))) // at first there is none
		server.ServeHTTP(w, r)
	})
	refused("a server that replaces an object", outcome.Unsupported)
}

func wholeReader(t *testing.T, b *testBucket) {
	reader := b.proxied(t)
	writes := reader.trapWhen(
		func(r *http.Request) bool { return r.Method != http.MethodGet && r.Method != http.MethodHead },
		func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			_, _ = io.Copy(io.Discard, r.Body)
			b.server.refuse(w, http.StatusForbidden)
		})
	readsBeside(t, b, reader)
	check.Equal(t, writes.Load(), 0, "the reader's tries to write")
	check.Refused(t, check.ErrOf(bucketlog.Open(t.Context(), reader.objects(t), bucketlog.Options{})), outcome.Denied, "without ProbeLate")
}

// wholeUnderThePolicy has the server itself keep a user to the manual's policy, and then to the part of it that reads.
func wholeUnderThePolicy(t *testing.T, admin *testBucket) {
	log := admin.grant(t).log(t, bucketlog.Options{})
	store := openOn(t, log.Set(), headwater.Options{})
	check.Must(store.Create(t.Context(), "the user's", stream.Config{}))(t)
	check.OK(t, log.Set().Meta.Info().Shrink(t.Context()))
	check.OK(t, store.Close(t.Context()))
	log.Close(t.Context())
	readsBeside(t, admin, admin.grant(t, "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"))
}

// readsBeside has a reader see each append of a writer's, across a trim of the log.
func readsBeside(t *testing.T, writing, reading *testBucket) {
	ctx, set := t.Context(), writing.log(t, bucketlog.Options{}).Set()
	written := check.Must(openOn(t, set, headwater.Options{}).Create(ctx, "s", stream.Config{}))(t)
	log := reading.log(t, bucketlog.Options{ProbeLate: true})
	reader := openOn(t, log.Set(), headwater.Options{Roles: headwater.RoleReader})
	s, want := check.Must(reader.Open(ctx, "s"))(t), ""
	for _, value := range []string{"a", "b"} {
		check.Must(written.Append(ctx, stream.Entry{Value: []byte(value)}))(t)
		check.OK(t, set.Meta.Info().Shrink(ctx))
		want += value
		check.Equal(t, valuesIn(t, s), want)
	}
	check.Must(reader.Verify(ctx, read.VerifyOptions{}))(t)
	check.OK(t, reader.Close(ctx))
	log.Close(ctx)
}

func valuesIn(t *testing.T, s *headwater.Stream) (values string) {
	for entry, err := range s.Entries(t.Context(), 0) {
		check.OK(t, err)
		values += string(entry.Value)
	}
	return values
}
