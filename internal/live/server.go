package live

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/build"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// closeGrace is how long the requests in progress have to finish when the store is closed.
	closeGrace = 2 * time.Second
	// lastWords is how long those that are then cancelled have to say so.
	lastWords = 500 * time.Millisecond
	// patience is how long a client may take to send a request, or to take an event that the store's work waits for.
	patience = 30 * time.Second
)

// errClosing is the cause of a request's cancellation when the store is closed.
var errClosing = errors.New("the store is closing")

// Tenure is how a process holds a directory.
type Tenure string

const (
	// Resident is a server or a host's program. It may be running the protocol adapters, and be started again when it exits.
	Resident Tenure = "resident"
	// Passing is a command, which has the directory only for its own work.
	Passing Tenure = "passing"
)

// Holder is the process that has a directory open.
type Holder struct {
	Protocol int
	Version  string
	PID      int
	Program  Text
	Tenure   Tenure
	// Inode is the directory's, so that a link to another store's socket is noticed.
	Inode uint64
}

func (h Holder) String() string { return fmt.Sprintf("process %d (%q)", h.PID, h.Program) }

// server answers commands.
type server struct {
	store  Local
	holder Holder
	// working is the context of every request. following ends before it, because a follower would never finish.
	working, following         context.Context
	stopWorking, stopFollowing context.CancelCauseFunc

	// starting is held by Serve, so that a concurrent Close waits for it. It guards listener, which is nil if Serve has failed.
	starting sync.Mutex
	listener net.Listener
	web      *http.Server
	// running counts the goroutine that accepts, and each connection.
	running sync.WaitGroup
}

// Serve answers commands on a store's socket, until the store is closed.
func Serve(store Local, tenure Tenure) error {
	switch {
	case store.Store == nil:
		return outcome.New(outcome.Invalid, "there is no store to serve")
	case store.Dir() == "":
		return outcome.New(outcome.Unsupported, "only a store from headwater.Open has a directory for a socket; commands open a shared store by themselves")
	case !supported:
		return outcome.New(outcome.Unsupported, "on %s a socket cannot be kept to its owner", runtime.GOOS)
	}
	s := &server{store: store, holder: Holder{Protocol: version, Version: build.Info().Version, PID: os.Getpid(), Tenure: tenure}}
	if len(os.Args) > 0 {
		s.holder.Program = Text(filepath.Base(os.Args[0]))
	}
	s.starting.Lock()
	defer s.starting.Unlock()
	// This comes first: from here on the directory stays ours until close has returned.
	if err := store.BeforeClose(s.close); err != nil {
		return err
	}
	if err := s.start(); err != nil {
		return outcome.Wrap(outcome.ClassOf(err), err, "making a socket for commands in %s", store.Dir())
	}
	return nil
}

func (s *server) start() (err error) {
	_, s.holder.Inode, err = identify(s.store.Dir())
	if err != nil {
		return err
	}
	s.listener, err = listen(s.store.Dir())
	if err != nil {
		return err
	}
	s.working, s.stopWorking = context.WithCancelCause(context.Background())
	s.following, s.stopFollowing = context.WithCancelCause(s.working)
	s.web = &http.Server{
		Handler:           s.routes(),
		ReadHeaderTimeout: patience,
		ErrorLog:          slog.NewLogLogger(s.store.Recorder().Log().Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return s.working },
		ConnState:         s.count,
	}
	s.web.SetKeepAlivesEnabled(false)
	s.running.Go(func() { _ = s.web.Serve(s.listener) }) // it ends when the listener is closed
	return nil
}

// count is told of a new connection by the goroutine that accepts, so running is above zero then.
func (s *server) count(_ net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.running.Add(1)
	}
	if state == http.StateClosed {
		s.running.Done()
	}
}

// close returns once no request is running. It is called while the directory is still locked, so the socket that it removes is ours.
func (s *server) close(ctx context.Context) {
	s.starting.Lock()
	defer s.starting.Unlock()
	if s.listener == nil {
		return
	}
	// Neither failure matters: a socket that nobody listens on is ignored, and the next Open removes it.
	_ = s.listener.Close()
	if _, inode, err := identify(s.store.Dir()); err == nil && inode == s.holder.Inode { // another store may have been moved there
		_ = os.RemoveAll(socketDir(s.store.Dir()))
	}
	s.stopFollowing(errClosing)

	idle := make(chan struct{})
	go func() {
		s.running.Wait()
		close(idle)
	}()
	await := func(longest time.Duration) {
		select {
		case <-idle:
		case <-ctx.Done():
		case <-time.After(longest):
		}
	}
	await(closeGrace)
	s.stopWorking(errClosing)
	await(lastWords)
	_ = s.web.Close() // its only error is that of closing the listener again
	<-idle
}
