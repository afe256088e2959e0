package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/outcome"
)

// serving is what the serve command is told.
type serving struct {
	kafkaAddress, httpAddress    string
	certFile, keyFile, usersFile string
	verbose                      bool
	kafka.Options
}

func (a *app) serveCommand() *cobra.Command {
	var s serving
	cmd := a.command("serve --store DIR", "Serve Kafka clients, with metrics and a diagnosis", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return a.serve(ctx, &s)
	})
	flags := cmd.Flags()
	flags.StringVar(&s.kafkaAddress, "kafka", "127.0.0.1:9092", "serve Kafka's protocol on this `address`")
	flags.StringVar(&s.httpAddress, "http", "", "serve /metrics, /health and /diagnosis on this `address`")
	flags.StringVar(&s.Advertise, "advertise", "", "send Kafka clients to this `host:port` (default the --kafka address)")
	flags.Int32Var(&s.Node, "node", 0, "this server's `ID`, which must differ from the others' on a shared store")
	flags.Int32Var(&s.Partitions, "partitions", 1, "the partitions of a topic that does not ask for a `number`")
	flags.BoolVar(&s.NoAutoCreate, "no-auto-create", false, "do not create a topic on its first use")
	flags.Var(textFlag{&s.Profile, "profile"}, "profile", "the profile of the streams that it creates")
	flags.StringVar(&s.certFile, "tls-cert", "", "require TLS, with the certificate in this PEM `file`")
	flags.StringVar(&s.keyFile, "tls-key", "", "the certificate's key, in this PEM `file`")
	flags.StringVar(&s.usersFile, "users", "", "require a login, by this `file` of name:password lines")
	flags.BoolVar(&s.Unauthenticated, "allow-unauthenticated", false, "serve beyond loopback without --users")
	flags.IntVar(&s.MaxConnections, "max-connections", 10_000, "turn away Kafka connections beyond this `number`")
	flags.BoolVar(&s.verbose, "verbose", false, "log each connection that is ended for what its client did")
	return cmd
}

func (s *serving) loadCredentials() (err error) {
	if s.usersFile != "" {
		if s.Users, err = readUsers(s.usersFile); err != nil {
			return err
		}
	}
	if s.certFile != "" || s.keyFile != "" {
		cert, err := tls.LoadX509KeyPair(s.certFile, s.keyFile)
		if err != nil {
			return outcome.Wrap(outcome.Invalid, err, "--tls-cert and --tls-key")
		}
		s.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	}
	return nil
}

// listen refuses an open door before it opens one.
func (s *serving) listen(ctx context.Context, address string) (net.Listener, error) {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, outcome.Wrap(outcome.Invalid, err, "%q is not a host:port", address)
	} else if !at.IP.IsLoopback() && len(s.Users) == 0 && !s.Unauthenticated {
		return nil, outcome.New(outcome.Invalid, "%q is beyond loopback: give --users, or --allow-unauthenticated", address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", at.String())
}

func (a *app) serve(ctx context.Context, s *serving) error {
	if err := s.loadCredentials(); err != nil {
		return err
	}
	clients, err := s.listen(ctx, s.kafkaAddress)
	if err != nil {
		return err
	}
	defer func() { _ = clients.Close() }() // the server may have closed it
	level := map[bool]slog.Level{true: slog.LevelDebug, false: slog.LevelWarn}[s.verbose]
	opts, mux := headwater.Options{Logger: slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))}, http.NewServeMux()
	var operators net.Listener
	if s.httpAddress != "" {
		if operators, err = s.listen(ctx, s.httpAddress); err != nil {
			return err
		}
		defer func() { _ = operators.Close() }()
		registry := prometheus.NewRegistry()
		reader, err := exporter.New(exporter.WithRegisterer(registry))
		if err != nil {
			return err
		}
		opts.MeterProvider = sdk.NewMeterProvider(sdk.WithReader(reader))
		mux.Handle("GET /metrics", s.guard(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	}
	return a.withStore(ctx, opts, func(store *headwater.Store) error {
		server, err := kafka.Serve(ctx, store, clients, s.Options)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(a.stdout, "kafka listening on", clients.Addr())
		if operators != nil {
			s.route(mux, store.Handler())
			web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug)}
			defer func() { _ = web.Close() }() // it only reports the listener's own Close
			if s.TLS != nil {
				operators = tls.NewListener(operators, s.TLS)
			}
			go func() { _ = web.Serve(operators) }() // it ends with Close
			_, printErr := fmt.Fprintln(a.stdout, "http listening on", operators.Addr())
			err = cmp.Or(err, printErr)
		}
		if err == nil {
			<-ctx.Done()
		}
		return errors.Join(err, server.Close(context.WithoutCancel(ctx)))
	})
}

func (s *serving) route(mux *http.ServeMux, reports http.Handler) {
	mux.Handle("GET /{$}", s.guard(reports))
	mux.Handle("GET /diagnosis", s.guard(reports))
	// A probe has no password, so it is given the status, and not the report.
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		if !s.admits(r) {
			w = statusOnly{w}
		}
		reports.ServeHTTP(w, r)
	})
}

type statusOnly struct{ http.ResponseWriter }

func (statusOnly) Write(p []byte) (int, error) { return len(p), nil }

func (s *serving) admits(r *http.Request) bool {
	name, given, _ := r.BasicAuth()
	password, known := s.Users[name]
	return len(s.Users) == 0 || (subtle.ConstantTimeCompare([]byte(given), []byte(password)) == 1 && known)
}

func (s *serving) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.admits(r) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="headwater"`)
		http.Error(w, "log in as one of the server's users", http.StatusUnauthorized)
	})
}
