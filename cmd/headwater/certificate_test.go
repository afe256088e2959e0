package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"math/big"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

// newPair returns a certificate for localhost and its key, in PEM.
func newPair(t *testing.T, serial int64) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	check.OK(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial), DNSNames: []string{"localhost"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", check.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))(t)),
		encode("PRIVATE KEY", check.Must(x509.MarshalPKCS8PrivateKey(private))(t))
}

func TestTheCertificateIsRenewedAndTheLastGoodOneKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShell(t)
		var log strings.Builder
		cert, key := newPair(t, 1)
		certFile, keyFile := s.file(cert), s.file(key)
		c := check.Must(loadCertificate(certFile, keyFile, slog.New(slog.NewTextHandler(&log, nil))))(t)
		after := func(d time.Duration, serial int64, warnings int) {
			t.Helper()
			time.Sleep(d)
			check.Equal(t, check.Must(c.get(nil))(t).Leaf.SerialNumber.Int64(), serial)
			check.Equal(t, strings.Count(log.String(), "level=WARN"), warnings, log.String())
		}
		cert, key = newPair(t, 2)
		check.OK(t, os.WriteFile(certFile, []byte("\ufeff"+strings.ReplaceAll(cert, "\n", "\r\n")), 0o600))
		after(time.Second, 1, 1)
		after(time.Second, 1, 1)
		check.OK(t, os.WriteFile(keyFile, []byte(utf16LE(key)), 0o600))
		after(time.Second-1, 1, 1)
		after(1, 2, 1)
		check.OK(t, os.Remove(keyFile))
		after(time.Second, 2, 2)
		check.False(t, strings.Contains(log.String(), strings.Split(key, "\n")[1]))
	})
}

func TestServeShowsItsCertificateOnEveryAddress(t *testing.T) {
	s := newShell(t)
	cert, key := newPair(t, 7)
	at, stop := s.serve(3, "--kafka", "127.0.0.1:0", "--pulsar", "127.0.0.1:0", "--http", "127.0.0.1:0", "--tls-cert", s.file(cert), "--tls-key", s.file(key))
	defer stop()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}}
	check.True(t, dialer.Config.RootCAs.AppendCertsFromPEM([]byte(cert)))
	for _, name := range []string{"kafka", "pulsar", "http"} {
		conn, err := dialer.DialContext(t.Context(), "tcp", at[name])
		check.OK(t, err, name)
		_ = conn.Close() // the handshake is all that matters
	}
}
