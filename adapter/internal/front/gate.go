package front

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
)

// OpenGate reads the store's policy. Call it before Serve. shutOut keeps the servers of a release that has no
// permissions out of the cluster, and fails if one is in it. It is called whenever permissions are found on.
func (f *Front) OpenGate(ctx context.Context, store *headwater.Store, shutOut func(context.Context) error) error {
	gate := access.NewGate(store, f.labels.Protocol, f.Users, f.Access)
	err := gate.Ready(ctx)
	if err == nil && (f.Access.Enforce || f.Access.Authorize != nil) {
		err = shutOut(ctx)
	}
	if err == nil && f.Access.Enforce {
		err = storeOn(ctx, store)
	}
	if err != nil {
		gate.Close()
		return err
	}
	f.Gate = gate
	f.serving.Go(func() { f.keepOut(shutOut) })
	return nil
}

func storeOn(ctx context.Context, store *headwater.Store) error {
	if p, err := access.Load(ctx, store); err != nil || p.On {
		return err
	}
	return access.Update(ctx, store, func(p *access.Policy) error {
		p.On = true
		return nil
	})
}

// keepOut calls shutOut once permissions are on, until it succeeds.
func (f *Front) keepOut(shutOut func(context.Context) error) {
	for {
		changed := f.Gate.Changed()
		var again <-chan time.Time
		if f.Gate.Enforces() {
			err := shutOut(f.ctx)
			if err == nil || f.ctx.Err() != nil {
				return
			}
			f.rec.Log().Error("permissions are on, and some server of the cluster may not enforce them", "error", err)
			changed, again = nil, time.After(10*time.Second)
		}
		select {
		case <-changed:
		case <-again:
		case <-f.ctx.Done():
			return
		}
	}
}

// ClientOf tells of the client of a connection from Serve. Call it after the first read, which makes the TLS handshake.
func ClientOf(conn net.Conn) access.Client {
	address := conn.RemoteAddr().String()
	for {
		switch c := conn.(type) {
		case *hostConn:
			conn = c.inner
		case *tls.Conn:
			return access.ClientAt(address, new(c.ConnectionState()))
		default:
			return access.ClientAt(address, nil)
		}
	}
}
