//go:build linux || darwin || freebsd

package live

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// hold opens a directory and serves it.
func hold(t *testing.T, dir string, options ...storetest.Option) (*storetest.Node, *Client) {
	t.Helper()
	host := storetest.OpenDir(t, dir, options...)
	check.OK(t, Serve(Local{Store: host.Store}, Resident))
	c := check.Must(Dial(t.Context(), dir))(t)
	check.True(t, c != nil, "there is a holder")
	return host, c
}

// impersonate answers on a directory's socket with a handler.
func impersonate(t *testing.T, dir string, handler http.Handler) {
	web := &http.Server{Handler: handler}
	listener := check.Must(listen(dir))(t)
	go func() { _ = web.Serve(listener) }()
	t.Cleanup(func() { _ = web.Close() })
}

func checkNobodyServes(t *testing.T, dir string) {
	t.Helper()
	check.True(t, check.Must(Dial(t.Context(), dir))(t) == nil, "there is no holder")
}

func TestTheSocketIsItsOwnersWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	dir := t.TempDir()
	check.OK(t, os.Chmod(dir, 0o777))
	host, c := hold(t, dir)
	check.Equal(t, c.Holder.PID, os.Getpid())
	check.Equal(t, check.Must(os.Stat(socketDir(dir)))(t).Mode().Perm(), 0o700)
	check.Equal(t, check.Must(os.Stat(filepath.Join(socketDir(dir), socketName)))(t).Mode().Perm(), 0o600)

	check.Refused(t, Serve(Local{Store: host.Store}, Resident), outcome.Exists)
	check.OK(t, check.ErrOf(c.Health(t.Context())), "after a second Serve")
	host.MustClose()
	check.Equal(t, len(check.Must(os.ReadDir(filepath.Join(dir, "tmp")))(t)), 0, "what Close has left")
	check.Refused(t, Serve(Local{Store: host.Store}, Resident), outcome.Closed)
}

func TestOnlyADirectoryIsServed(t *testing.T) {
	store := check.Must(headwater.New(t.Context(), memory.New(), headwater.Options{}))(t)
	check.Refused(t, Serve(Local{Store: store}, Resident), outcome.Unsupported)
	check.OK(t, store.Close(t.Context()))
	check.Refused(t, Serve(Local{}, Resident), outcome.Invalid)
}

func TestNeitherEndTalksToAnotherUser(t *testing.T) {
	if os.Geteuid() != rootUser {
		t.Skip("only root can act as another user")
	}
	const nobody = 65534
	asNobody := func(do func()) {
		check.OK(t, syscall.Seteuid(nobody))
		defer func() { check.OK(t, syscall.Seteuid(rootUser)) }()
		do()
	}
	served, planted := t.TempDir(), t.TempDir()
	hold(t, served)
	for _, path := range []string{filepath.Dir(served), planted, served, filepath.Join(served, "tmp"), socketDir(served), filepath.Join(socketDir(served), socketName)} {
		check.OK(t, os.Chmod(path, 0o777))
	}
	asNobody(func() {
		conn := check.Must(connect(t.Context(), served, rootUser))(t)
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n") // it may be closed already
		answer, _ := io.ReadAll(conn)
		check.Equal(t, string(answer), "", "what a stranger is told, though the modes let it in")

		impersonate(t, planted, http.NotFoundHandler())
	})
	check.Refused(t, check.ErrOf(Dial(t.Context(), planted)), outcome.Denied)

	check.OK(t, os.Chown(planted, nobody, nobody))
	check.Refused(t, check.ErrOf(Dial(t.Context(), planted)), outcome.Unsupported, "the directory's owner is asked")
}

func TestAPathLongerThanASocketsAddress(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50), strings.Repeat("path", 50))
	host, _ := hold(t, dir)

	path, done, err := linkedPath(socketDir(dir))
	check.OK(t, err)
	check.OK(t, check.Must(new(net.Dialer).DialContext(t.Context(), "unix", path))(t).Close(), "without /proc")
	done()
	check.True(t, errors.Is(check.ErrOf(os.Lstat(filepath.Dir(path))), os.ErrNotExist), "the link has gone")

	check.True(t, check.Must(Dial(t.Context(), dir))(t) != nil, "the socket has not")
	host.MustClose()
	checkNobodyServes(t, dir)
}

func TestAStaleSocketIsIgnoredAndReplaced(t *testing.T) {
	dir := t.TempDir()
	checkNobodyServes(t, filepath.Join(dir, "missing"))
	storetest.OpenDir(t, dir).MustClose()
	check.OK(t, check.Must(listen(dir))(t).Close()) // its file stays, as after a kill
	check.OK(t, check.ErrOf(os.Stat(filepath.Join(socketDir(dir), socketName))))
	checkNobodyServes(t, dir)
	hold(t, dir)
}

func TestCloseSparesTheSocketOfAStoreThatHasTakenItsPlace(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	moved, _ := hold(t, dir)
	check.OK(t, os.Rename(dir, dir+"-moved"))
	hold(t, dir)
	check.Class(t, moved.Close(t.Context()), outcome.Stopped)
	check.True(t, check.Must(Dial(t.Context(), dir))(t) != nil, "there is a holder")
}

func TestALinkToAnotherStoresSocketIsRefused(t *testing.T) {
	served, other := t.TempDir(), t.TempDir()
	hold(t, served)
	check.OK(t, os.Symlink(filepath.Join(served, "tmp"), filepath.Join(other, "tmp")))
	check.Refused(t, check.ErrOf(Dial(t.Context(), other)), outcome.WrongStore)

	alias := filepath.Join(other, "alias")
	check.OK(t, os.Symlink(served, alias))
	check.True(t, check.Must(Dial(t.Context(), alias))(t) != nil, "a link to the whole store leads to its holder")
}

func TestAHolderOfAnotherVersionIsNamedAndIgnoresNothing(t *testing.T) {
	dir := t.TempDir()
	impersonate(t, dir, simple(func(context.Context, none) (Holder, error) {
		return Holder{Protocol: version + 1, Version: "v9.0.0"}, nil
	}))
	refusal := check.Refused(t, check.ErrOf(Dial(t.Context(), dir)), outcome.Unsupported)
	check.True(t, strings.Contains(refusal.Detail, "v9.0.0"), refusal.Detail)

	_, c := hold(t, t.TempDir())
	check.Refused(t, check.ErrOf(tell[none](t.Context(), c, "a-later-call", none{})), outcome.Unsupported)
	check.Refused(t, check.ErrOf(tell[*struct{}](t.Context(), c, "collect", struct{ LaterOption bool }{true})), outcome.Unsupported)
}

func TestRootLeavesNothingThatLocksTheOwnerOut(t *testing.T) {
	if os.Geteuid() != rootUser {
		t.Skip("only root can make files in another user's directory")
	}
	const nobody = 65534
	dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	check.OK(t, os.Chown(dir, nobody, nobody))
	host, c := hold(t, dir)
	host.Stream("s", stream.Config{}).Add("a")
	host.MustMaterialize()
	var roots []string
	check.OK(t, filepath.WalkDir(host.Dir(), func(path string, _ os.DirEntry, _ error) error {
		if user, _, err := identify(path); err == nil && user != nobody { // the store may have removed it since
			roots = append(roots, path)
		}
		return nil
	}))
	check.Equal(t, roots, []string{filepath.Join(socketDir(host.Dir()), socketName)})

	check.OK(t, c.Backup(t.Context(), outside))
	user, _, err := identify(filepath.Join(outside, storeLabel))
	check.OK(t, err)
	check.Equal(t, user, rootUser, "outside the directory")
}
