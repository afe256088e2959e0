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
	byOption := f.Access.Enforce || f.Access.Authorize != nil
	if err == nil && byOption {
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
	if !byOption {
		f.serving.Go(func() { f.keepOut(store, shutOut) })
	}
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

const keepOutEvery = 10 * time.Second

// keepOut calls shutOut once the policy has permissions on, until it succeeds. That cannot be
// undone, so it is not enough that the gate enforces, as it also does while the policy is unreadable.
func (f *Front) keepOut(store *headwater.Store, shutOut func(context.Context) error) {
	for on := false; ; {
		changed := f.Gate.Changed()
		var again <-chan time.Time
		if !f.Gate.Enforces() {
			on = false
		} else if !on {
			p, err := access.Load(f.ctx, store)
			on, again = err == nil && p.On, time.After(keepOutEvery)
		}
		if on {
			err := shutOut(f.ctx)
			if err == nil || f.ctx.Err() != nil {
				return
			}
			f.rec.Log().Error("permissions are on, and some server of the cluster may not enforce them", "error", err)
			changed, again = nil, time.After(keepOutEvery)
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
