package bookkeeper

import (
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
)

// serve hands each connection to a function, which must return when the client hangs up.
func serve(t *testing.T, talk func(net.Conn)) *net.TCPAddr {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			wg.Go(func() { talk(conn); _ = conn.Close() })
		}
	})
	t.Cleanup(func() { _ = listener.Close(); wg.Wait() })
	return listener.Addr().(*net.TCPAddr)
}

func four(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// sized puts a length first, as both protocols do.
func sized(parts ...[]byte) []byte {
	whole := slices.Concat(parts...)
	return append(four(len(whole)), whole...)
}

// handshake is ZooKeeper's answer to a new connection. Session 0 says that the client's has expired.
func handshake(timeoutMillis, session int) []byte {
	return sized(four(0), four(timeoutMillis), four(0), four(session), sized(make([]byte, 16)))
}

// fakeZooKeeper shows a cluster with these bookies, and answers only reads.
func fakeZooKeeper(bookies map[string]*net.TCPAddr) func(net.Conn) {
	const get, sync, children, statBytes = 4, 9, 12, 68
	return func(conn net.Conn) {
		_, _ = readPacket(conn)
		_, _ = conn.Write(handshake(15_000, 1))
		for request, err := readPacket(conn); err == nil; request, err = readPacket(conn) {
			var body []byte
			switch request[7] {
			case sync:
				body = request[8:]
			case children:
				body = four(len(bookies))
				for name := range bookies {
					body = append(body, sized([]byte(name))...)
				}
			case get:
				body = sized([]byte("2\norg.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory:1"))
				if name, found := strings.CutPrefix(string(request[12:len(request)-1]), "/ledgers/available/"); found {
					at := bookies[name]
					body = sized(message{}.bytes(6, message{}.int(2, int64(at.Port)).bytes(3, []byte(at.IP.String())).bytes(4, []byte("bookie-rpc"))))
				}
			}
			_, _ = conn.Write(sized(request[:4], make([]byte, 12), body, make([]byte, statBytes)))
		}
	}
}

// openOn returns a provider whose ZooKeeper is a fake.
func openOn(t *testing.T, zooKeeper func(net.Conn), opts Options) *Ledgers {
	address := serve(t, zooKeeper).String()
	opts.ZooKeeper = []string{address, address} // the client rests once it has tried them all
	l, err := New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}
