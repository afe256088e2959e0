package peers

import (
	"database/sql"
	"errors"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	_ "modernc.org/sqlite" // the driver

	"github.com/headwater-log/headwater/internal/check"
)

// The cache is as large as Headwater's for blocks and indexes together. One connection holds
// the file, which spares it the locks, and it checkpoints a tenth as often as by default.
const sqliteSchema = `
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 10000;
PRAGMA cache_size = -196608;
PRAGMA mmap_size = 2147418112;
CREATE TABLE IF NOT EXISTS events (position INTEGER PRIMARY KEY, key TEXT NOT NULL, version INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS events_by_key ON events (key, version);`

// sqliteEvents is an events table, with a transaction for each append. A version counts a key's events, and the unique index is the condition.
type sqliteEvents struct {
	db                                     *sql.DB
	insert, query, begin, commit, rollback *sql.Stmt
}

func openSQLite(t testing.TB, dir string) *sqliteEvents {
	db := check.Must(sql.Open("sqlite", filepath.Join(dir, "events.db")))(t)
	db.SetMaxOpenConns(1)
	check.OK(t, check.ErrOf(db.Exec(sqliteSchema)))
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "mmap_size": "2147418112"} {
		var got string
		check.OK(t, db.QueryRow("PRAGMA "+pragma).Scan(&got))
		check.Equal(t, got, want, pragma)
	}
	prepare := func(query string) *sql.Stmt { return check.Must(db.Prepare(query))(t) }
	return &sqliteEvents{
		db:     db,
		insert: prepare("INSERT INTO events (key, version, data) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"),
		query:  prepare("SELECT data FROM events WHERE key = ? ORDER BY version"),
		begin:  prepare("BEGIN IMMEDIATE"), commit: prepare("COMMIT"), rollback: prepare("ROLLBACK"),
	}
}

func fillSQLite(t testing.TB, dir string, h history) []version {
	s, versions := openSQLite(t, dir), make([]version, h.keys)
	check.OK(t, s.transact(func() (err error) {
		for key, event := range h.events() {
			versions[key], err = s.append(keyName(key), versions[key], event)
			if err != nil {
				return err
			}
		}
		return nil
	}))
	check.OK(t, s.close())
	return versions
}

// transact needs the connection to itself.
func (s *sqliteEvents) transact(do func() error) error {
	if _, err := s.begin.Exec(); err != nil {
		return err
	}
	if err := do(); err != nil {
		return errors.Join(err, check.ErrOf(s.rollback.Exec()))
	}
	return check.ErrOf(s.commit.Exec())
}

func (s *sqliteEvents) append(key string, expected version, event []byte) (version, error) {
	res, err := s.insert.Exec(key, int64(expected+1), event)
	if err != nil {
		return 0, err
	}
	inserted, err := res.RowsAffected()
	if err == nil && inserted == 0 {
		err = errConflict
	}
	return expected + 1, err
}

func (s *sqliteEvents) load(key string, visit func([]byte)) (at version, err error) {
	rows, err := s.query.Query(key)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	var event sql.RawBytes
	for ; rows.Next(); at++ {
		if err := rows.Scan(&event); err != nil {
			return 0, err
		}
		visit(event)
	}
	return at, rows.Err()
}

func (s *sqliteEvents) close() error { return s.db.Close() }

// groupedSQLite puts group commit in front: one goroutine makes a transaction of all the appends that are waiting.
type groupedSQLite struct {
	*sqliteEvents
	waiting chan *sqliteAppend
	wg      sync.WaitGroup
}

type sqliteAppend struct {
	key      string
	expected version
	event    []byte
	conflict error
	done     chan error
}

func openGroupedSQLite(t testing.TB, dir string) eventStore {
	s := &groupedSQLite{sqliteEvents: openSQLite(t, dir), waiting: make(chan *sqliteAppend, 1024)}
	s.wg.Go(func() {
		for first := range s.waiting {
			runtime.Gosched() // those whom the last flush woke can join
			s.commitGroup([]*sqliteAppend{first})
		}
	})
	return s
}

// commitGroup also takes in the appends that arrive before it commits.
func (s *groupedSQLite) commitGroup(group []*sqliteAppend) {
	err := s.transact(func() error {
		for i := 0; i < len(group); i++ {
			a := group[i]
			_, err := s.sqliteEvents.append(a.key, a.expected, a.event)
			if errors.Is(err, errConflict) {
				a.conflict = err
			} else if err != nil {
				return err
			}
			if len(s.waiting) > 0 {
				group = append(group, <-s.waiting)
			}
		}
		return nil
	})
	for _, a := range group {
		a.done <- errors.Join(err, a.conflict)
	}
}

func (s *groupedSQLite) append(key string, expected version, event []byte) (version, error) {
	a := &sqliteAppend{key: key, expected: expected, event: event, done: make(chan error, 1)}
	s.waiting <- a
	return expected + 1, <-a.done
}

func (s *groupedSQLite) close() error {
	close(s.waiting)
	s.wg.Wait()
	return s.sqliteEvents.close()
}
