package main

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// certificateLife is how long a certificate is used before its files are read again.
	certificateLife = time.Second
	maxPEMBytes     = 1 << 20
)

// certificate follows a pair of PEM files. It is safe for concurrent use.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger
	// current is the last pair that loaded.
	current atomic.Pointer[tls.Certificate]

	// reading is held by the one handshake that reads the files, and guards what follows.
	reading sync.Mutex
	readAt  time.Time
	// seen is what the files last held, good or bad, so that a bad pair is logged once.
	seen [2]string
}

func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	return c, c.read()
}

// get is for [tls.Config.GetCertificate]. A slow disk holds up one handshake, and the others go on with the last pair.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if !c.reading.TryLock() {
		return c.current.Load(), nil
	}
	defer c.reading.Unlock()
	if time.Since(c.readAt) >= certificateLife {
		if err := c.read(); err != nil {
			c.log.Warn("the new TLS certificate does not load, so the last one stays in use", "cert", c.certFile, "key", c.keyFile, "error", err)
		}
	}
	return c.current.Load(), nil
}

// read loads the files if they have changed. It compares their contents, because a replacement can keep a file's time and size.
func (c *certificate) read() error {
	cert, certErr := readTextFile(c.certFile, maxPEMBytes)
	key, keyErr := readTextFile(c.keyFile, maxPEMBytes)
	c.readAt = time.Now()
	found := [2]string{cert, key}
	if found == c.seen && c.current.Load() != nil {
		return nil
	}
	c.seen = found
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return cmp.Or(certErr, keyErr, err)
	}
	c.current.Store(&pair)
	return nil
}
