package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/scrub"
)

// serving is what the serve command is told.
type serving struct {
	kafkaAddress, pulsarAddress, httpAddress string
	pulsarAdvertise                          string
	certFile, keyFile, usersFile             string
	pulsarRetention, eraseWithin, linger     time.Duration
	pulsarNoDeduplication                    bool
	verbose, consoleEntries                  bool
	scrubEvery                               time.Duration
	scrubRate                                int64
	kafka.Options
}

func (a *app) serveCommand() *cobra.Command {
	var s serving
	var cmd *cobra.Command
	cmd = a.command("serve --store DIR", "Serve Kafka and Pulsar clients, with metrics and a diagnosis", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		for _, name := range []string{"users", "tls-cert", "tls-key"} {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" { // as from a variable that is not set
				a.warn("--%s is empty, so it guards nothing", name)
			}
		}
		return a.serve(ctx, &s)
	})
	flags := cmd.Flags()
	flags.StringVar(&s.kafkaAddress, "kafka", "", "serve Kafka's protocol on this `address` (default 127.0.0.1:9092, without --pulsar)")
	flags.StringVar(&s.pulsarAddress, "pulsar", "", "serve Pulsar's protocol on this `address`, such as 127.0.0.1:6650")
	flags.StringVar(&s.httpAddress, "http", "", "serve /console/, /metrics, /health, /diagnosis and Pulsar's /admin/v2 on this `address`")
	flags.BoolVar(&s.consoleEntries, "console-entries", false, "let the console show the keys, values and headers of entries")
	flags.StringVar(&s.Advertise, "kafka-advertise", "", "send Kafka clients to this `host:port` (default the --kafka address)")
	flags.StringVar(&s.pulsarAdvertise, "pulsar-advertise", "", "send Pulsar clients to this `host:port` (default the --pulsar address)")
	flags.DurationVar(&s.pulsarRetention, "pulsar-retention", 7*24*time.Hour, "how long a new Pulsar topic keeps what no subscription needs")
	flags.BoolVar(&s.pulsarNoDeduplication, "pulsar-no-deduplication", false, "store Pulsar messages that are duplicates, unless their topic or namespace says otherwise")
	flags.DurationVar(&s.MaxTransactionTimeout, "kafka-max-transaction-timeout", time.Hour, "the longest timeout that a Kafka transaction may ask for")
	flags.DurationVar(&s.InitialRebalanceDelay, "kafka-initial-rebalance-delay", 0, "how long an empty Kafka group's first rebalance waits for more members")
	flags.DurationVar(&s.ConsumerSessionTimeout, "kafka-consumer-session-timeout", 0, "how long a member of Kafka's consumer protocol may be silent (default 45s)")
	flags.DurationVar(&s.ConsumerHeartbeatInterval, "kafka-consumer-heartbeat-interval", 0, "how often a member of Kafka's consumer protocol sends a heartbeat (default 5s)")
	flags.StringArrayVar(&s.OfferPrefixes, "kafka-streams", nil, "offer the streams whose names have this `prefix` as Kafka topics, to be read; may be repeated")
	flags.Int32Var(&s.Node, "node", 0, "this server's `ID`, which must differ from the others' on a shared store; in a bucket, a second server with one ID is a standby")
	flags.Int32Var(&s.Partitions, "partitions", 1, "the partitions of a Kafka topic that does not ask for a `number`")
	flags.BoolVar(&s.NoAutoCreate, "no-auto-create", false, "do not create a topic on its first use")
	flags.Var(textFlag{&s.Profile, "profile"}, "profile", "the profile of the streams that it creates")
	flags.DurationVar(&s.eraseWithin, "erase-within", 0, "leave no byte of deleted or trimmed data in the store for longer than this, such as 24h")
	flags.DurationVar(&s.linger, "linger", 0, "the least time between two writes of appends to a bucket, unless one is full (default 50ms)")
	flags.DurationVar(&s.scrubEvery, "scrub-every", scrub.DefaultInterval, "verify all stored bytes in the background this often; 0 turns that off")
	flags.Int64Var(&s.scrubRate, "scrub-rate", scrub.DefaultRate, "read at most this many `bytes` a second for that")
	flags.StringVar(&s.certFile, "tls-cert", "", "require TLS, with the certificate in this PEM `file`, which is read again when it changes")
	flags.StringVar(&s.keyFile, "tls-key", "", "the certificate's key, in this PEM `file`")
	flags.StringVar(&s.usersFile, "users", "", "require a login, by this `file` of name:password lines")
	flags.BoolVar(&s.Access.StoredUsers, "stored-users", false, "require a login, and let in the users that the store keeps")
	flags.BoolVar(&s.Access.Enforce, "permissions", false, "turn permissions on, for every server of the store: whatever no rule allows is denied")
	flags.StringArrayVar(&s.Access.SuperUsers, "super-user", nil, "let the user of this `name` do everything, whatever the rules say; may be repeated")
	flags.BoolVar(&s.Unauthenticated, "allow-unauthenticated", false, "serve beyond loopback without a login")
	flags.StringArrayVar(&s.TrustedOrigins, "trusted-origin", nil, "let the web page at this `scheme://host:port` change things over HTTP, and serve the console under its host name; may be repeated")
	flags.IntVar(&s.MaxConnections, "max-connections", 10_000, "turn away a protocol's connections beyond this `number`")
	flags.BoolVar(&s.verbose, "verbose", false, "log each connection that is ended for what its client did")
	return cmd
}

func (s *serving) loadCredentials(log *slog.Logger) (err error) {
	if s.usersFile != "" {
		s.Users, err = readUsers(s.usersFile)
		if err != nil {
			return err
		}
	}
	if s.certFile != "" || s.keyFile != "" {
		cert, err := loadCertificate(s.certFile, s.keyFile, log)
		if err != nil {
			return outcome.Wrap(outcome.Invalid, err, "--tls-cert and --tls-key")
		}
		s.TLS = &tls.Config{GetCertificate: cert.get, MinVersion: tls.VersionTLS12}
	}
	return nil
}

// resolve refuses an open door before one is opened.
func (s *serving) resolve(address string) (*net.TCPAddr, error) {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, outcome.Wrap(outcome.Invalid, err, "%q is not a host:port", address)
	}
	if !at.IP.IsLoopback() && !s.NeedsLogin() && !s.Unauthenticated {
		return nil, outcome.New(outcome.Invalid, "%q is beyond loopback: give --users, --stored-users or --permissions, or else --allow-unauthenticated", address)
	}
	return at, nil
}

// door is an address at which the server is to listen.
type door struct {
	name string
	at   *net.TCPAddr
}

func (s *serving) doors() (doors []door, err error) {
	names := []string{"kafka", "pulsar", "http"}
	for i, address := range []string{s.kafkaAddress, s.pulsarAddress, s.httpAddress} {
		if address != "" {
			at, err := s.resolve(address)
			if err != nil {
				return nil, err
			}
			doors = append(doors, door{names[i], at})
		}
	}
	return doors, nil
}

func (a *app) serve(ctx context.Context, s *serving) error {
	a.resident = true
	if os.Getenv("GOGC") == "" {
		// A server's heap is mostly buffers, which cost the collector little. This takes about a quarter off its peak memory.
		debug.SetGCPercent(50)
	}
	level := map[bool]slog.Level{true: slog.LevelDebug, false: slog.LevelWarn}[s.verbose]
	log := slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
	if err := s.loadCredentials(log); err != nil {
		return err
	}
	if s.consoleEntries && s.httpAddress == "" {
		return outcome.New(outcome.Invalid, "--console-entries needs --http, which is where the console is served")
	}
	if s.kafkaAddress == "" && s.pulsarAddress == "" {
		s.kafkaAddress = "127.0.0.1:9092"
	}
	if len(s.OfferPrefixes) > 0 && s.kafkaAddress == "" {
		return outcome.New(outcome.Invalid, "--kafka-streams needs --kafka, which is where the streams are offered")
	}
	if s.linger < 0 {
		return outcome.New(outcome.Invalid, "--linger is negative")
	}
	doors, err := s.doors()
	if err != nil {
		return err
	}
	serve := func(ctx context.Context, withStore storeOpener) error {
		return a.serveAt(ctx, s, doors, log, withStore)
	}
	if a.inBucket() {
		return a.serveInTurn(ctx, s, log, serve)
	}
	return serve(ctx, a.withStore)
}

// storeOpener opens a store, and closes it after do.
type storeOpener func(ctx context.Context, opts headwater.Options, do func(*headwater.Store) error) error

// serveAt listens, opens the store, and serves it until ctx ends.
func (a *app) serveAt(ctx context.Context, s *serving, doors []door, log *slog.Logger, withStore storeOpener) error {
	listeners := map[string]net.Listener{}
	for _, d := range doors {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.at.String())
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }() // its server may have closed it
		listeners[d.name] = listener
	}
	opts := headwater.Options{Logger: log, EraseWithin: s.eraseWithin}
	opts.Append.Linger = s.linger
	opts.Scrub = scrub.Options{Interval: s.scrubEvery, Rate: s.scrubRate, Off: s.scrubEvery == 0}
	var metrics http.Handler
	if listeners["http"] != nil {
		registry := prometheus.NewRegistry()
		reader, err := exporter.New(exporter.WithRegisterer(registry))
		if err != nil {
			return err
		}
		opts.MeterProvider = sdk.NewMeterProvider(sdk.WithReader(reader))
		metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	}
	return withStore(ctx, opts, func(store *headwater.Store) error {
		s.warnIfUnguarded(ctx, store, log)
		stop, err := s.start(ctx, store, listeners, metrics)
		for _, d := range doors {
			if err == nil {
				_, err = fmt.Fprintln(a.stdout, d.name, "listening on", listeners[d.name].Addr())
			}
		}
		if err == nil {
			err = untilStopped(ctx, store)
		}
		for _, end := range slices.Backward(stop) {
			err = cmp.Or(err, end(context.WithoutCancel(ctx)))
		}
		return err
	})
}

// warnIfUnguarded takes super users as a sign that permissions are meant to be on.
func (s *serving) warnIfUnguarded(ctx context.Context, store *headwater.Store, log *slog.Logger) {
	if len(s.Access.SuperUsers) == 0 || s.Access.Enforce {
		return
	}
	if p, err := access.Load(ctx, store); err == nil && !p.On { // no server starts if it cannot be read
		log.Warn("there is a --super-user, but permissions are off, so every user may do everything: give --permissions")
	}
}

// untilStopped waits for ctx to end, or for the storage to stop, as it does after a failed flush. Only opening it again
// mends that. The process exits to have that done, because a supervisor also limits how often a failing disk is tried.
func untilStopped(ctx context.Context, store *headwater.Store) error {
	const soonest, latest = 2 * time.Second, 10 * time.Second
	for pause := soonest; wait.Sleep(ctx, pause); {
		began := time.Now()
		for _, f := range store.Recorder().Diagnose() {
			if f.Bottleneck == diagnosis.ProviderStopped {
				return outcome.New(outcome.Stopped, "the server is exiting, because its storage has stopped; check the disk, and start it again: %s", f.Evidence)
			}
		}
		// A diagnosis visits every partition, so the wait keeps it to about a thousandth of one CPU.
		pause = min(max(1000*time.Since(began), soonest), latest)
	}
	return nil
}

// start serves each listener. It returns what stops those that it has started, beside an error too.
func (s *serving) start(ctx context.Context, store *headwater.Store, listeners map[string]net.Listener, metrics http.Handler) (stop []func(context.Context) error, err error) {
	mux := http.NewServeMux()
	if listener := listeners["kafka"]; listener != nil {
		server, err := kafka.Serve(ctx, store, listener, s.Options)
		if err != nil {
			return stop, err
		}
		stop = append(stop, server.Close)
	}
	if listener := listeners["pulsar"]; listener != nil {
		opts := pulsar.Options{Options: s.Options.Options, NoAutoCreate: s.NoAutoCreate, Profile: s.Profile, Retention: s.pulsarRetention}
		opts.Advertise, opts.NoDeduplication = s.pulsarAdvertise, s.pulsarNoDeduplication
		server, err := pulsar.Serve(ctx, store, listener, opts)
		if err != nil {
			return stop, err
		}
		mux.Handle("/admin/v2/", server.Admin())
		mux.Handle("/lookup/v2/", server.Admin())
		stop = append(stop, server.Close)
	}
	if listener := listeners["http"]; listener != nil {
		gate := access.NewGate(store, "http", s.Users, s.Access)
		stop = append(stop, func(context.Context) error { gate.Close(); return nil })
		// The policy is read now, so that the reports are still served when the metadata is down.
		if err := gate.Ready(ctx); err != nil {
			return stop, err
		}
		page := console.New(store, s.consoleOptions())
		stop = append(stop, func(context.Context) error { page.Close(); return nil })
		mux.Handle("/console/", page)
		routeReports(mux, gate, store.Handler(), metrics)
		if s.TLS != nil {
			listener = tls.NewListener(listener, s.TLS)
		}
		web := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(store.Recorder().Log().Handler(), slog.LevelDebug)}
		go func() { _ = web.Serve(listener) }() // it ends with Close
		stop = append(stop, func(context.Context) error { return web.Close() })
	}
	return stop, nil
}

func (s *serving) consoleOptions() console.Options {
	opts := console.Options{ShowEntries: s.consoleEntries, Users: s.Users, Access: s.Access}
	for _, origin := range s.TrustedOrigins {
		if page, err := url.Parse(origin); err == nil && page.Hostname() != "*" {
			opts.Hosts = append(opts.Hosts, page.Host)
		}
	}
	return opts
}
