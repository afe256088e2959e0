package integration

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// mounted is a store's console under a host's path, with a browser on it.
type mounted struct {
	*browser
	store *headwater.Store
	url   string
	// down has the host's server refuse every request, as a proxy does when nothing is behind it.
	down atomic.Bool
}

func mountConsole(t *testing.T, store *headwater.Store, opts console.Options) *mounted {
	m, page := &mounted{store: store}, console.New(store, opts)
	mux := http.NewServeMux()
	mux.Handle("/ops/log/", http.StripPrefix("/ops/log/", page))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(page.Close)
	t.Cleanup(server.Close)
	m.browser, m.url = newBrowser(t), server.URL+"/ops/log/"
	return m
}

func directoryStore(t *testing.T) *headwater.Store {
	store := check.Must(headwater.Open(t.Context(), t.TempDir(), headwater.Options{}))(t)
	t.Cleanup(func() { check.OK(t, store.Close(context.Background())) })
	return store
}

// show goes to a screen, given its parameters' names and values in turn.
func (m *mounted) show(screen string, pairs ...string) {
	m.t.Helper()
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	m.open(m.url + "#/" + screen + "?" + query.Encode())
}

func (m *mounted) add(name string, entries ...stream.Entry) *headwater.Stream {
	s := check.Must(m.store.OpenOrCreate(m.t.Context(), name, stream.Config{}))(m.t)
	if len(entries) > 0 {
		check.Must(s.Append(m.t.Context(), entries...))(m.t)
	}
	return s
}

// seeOffsets waits for a page of entries whose first and last rows are those given.
func (b *browser) seeOffsets(first, last int) {
	b.t.Helper()
	b.await(fmt.Sprintf(`texts('.offset')[0] === '%d' && texts('.offset').at(-1) === '%d'`, first, last))
}

func TestTheConsoleOnADirectory(t *testing.T) {
	t.Parallel()
	m := mountConsole(t, directoryStore(t), console.Options{ShowEntries: true})
	for _, step := range []func(*testing.T, *mounted){
		showsEmptyStates, browsesByKeyboard, followsItsAddress, tailsLive, keepsTextAsText, searchesByKey, survivesALargeEntry,
		showsPlacesAndAHotKey, tellsOfTrouble, refusesOtherSites,
	} {
		step(t, m)
	}
}

func showsEmptyStates(_ *testing.T, m *mounted) {
	m.show("overview")
	m.see(".verdict.good", "has had no append")
	for screen, text := range map[string]string{"streams": "no streams yet", "entries": "No stream to show", "consumers": "Nothing consumes"} {
		m.show(screen)
		m.see(".empty", text)
	}
	m.show("storage")
	m.see(".card", "No stream takes any space")
	m.add("new")
	m.show("entries", "stream", "new")
	m.see(".empty", "This stream is empty")
	m.checkLooks("empty")
}

func browsesByKeyboard(t *testing.T, m *mounted) {
	began := time.Now().Add(-200 * time.Hour)
	var entries []stream.Entry
	for i := range 200 {
		entries = append(entries, stream.Entry{Time: began.Add(time.Duration(i) * time.Hour), Value: fmt.Appendf(nil, `{"n":%d,"id":9007199254740993}`, i)})
	}
	m.add("hours", entries...)
	choose := func(text string) {
		t.Helper()
		m.see("a[href], button", text)
		for tabs := 0; evaluate[string](m.browser, "document.activeElement.textContent") != text; tabs++ {
			check.True(t, tabs < 60, "Tab reaches", text)
			m.press("Tab")
		}
		m.press("Enter")
	}
	choose("Streams")
	m.see("h1", "Streams")
	for _, key := range strings.Split("/HOU", "") {
		m.press(key)
	}
	m.await(`texts('tbody a').join() === 'hours' && location.hash.endsWith('HOU')`)
	choose("hours")
	choose("Browse entries")
	m.seeOffsets(150, 199)
	choose("Older")
	m.seeOffsets(100, 149)
	check.Equal(t, evaluate[string](m.browser, "document.activeElement.textContent"), "Older", "the focus")
	choose("Oldest")
	m.seeOffsets(0, 49)
	choose("Newer")
	m.seeOffsets(50, 99)

	for _, jump := range []struct {
		text  string
		first int
	}{{"17", 17}, {"60.5h", 140}, {began.Add(30*time.Hour - time.Minute).Format("2006-01-02 15:04"), 30}} {
		m.fill("input[name=start]", jump.text)
		m.press("Enter")
		m.seeOffsets(jump.first, jump.first+49)
	}
	m.fill("input[name=start]", "soon")
	m.press("Enter")
	m.await(`all('input')[0].validationMessage.includes('Give an offset')`)

	choose("JSON")
	m.see("pre", "{\n  \"n\": 30,\n  \"id\": 9007199254740993\n}")
	choose("Hex")
	m.see("pre", "000000  7b 22 6e 22 3a 33 30 2c")
	choose("Text")
	m.see("pre", `{"n":30,"id":9007199254740993}`)
}

func followsItsAddress(t *testing.T, m *mounted) {
	m.show("streams")
	m.fill("input[type=search]", "hou")
	m.await(`texts('tbody a').join() === 'hours'`)
	m.click("nav a", "Streams")
	m.await(`all('tbody a').length === 2 && all('input')[0].value === ''`)
	m.await(`(history.back(), true)`)
	m.await(`texts('tbody a').join() === 'hours' && all('input')[0].value === 'hou'`)

	for _, odd := range []struct{ address, text string }{
		{"stream", "That cannot be used"}, {"stream?stream=%ff%", "Not found"}, {"constructor?__proto__=x", "The path of an append"},
		{"entries?stream=hours&view=constructor", "That cannot be used"}, {"entries?stream=hours&time=0000-01-01T00:00:00Z", `{"n":0,`},
		{"entries?stream=hours&time=9999-12-31T23:59:59Z", "There are no entries here"}, {"entries?stream=hours&from=-1", "is not an offset"},
		{"entries?stream=hours&before=0", "There are no entries here"}, {"storage?root=%00", "That could not be explained"},
	} {
		m.open(m.url + "#/" + odd.address)
		m.see("main", odd.text)
	}

	// Two requests at once bring the same points. That happens when the page is opened at Entries.
	check.True(t, evaluate[bool](m.browser, `import('./session.js').then(async ({session, loadSession}) => {
		session.history = [];
		await Promise.all([loadSession(), loadSession()]);
		return session.history.length > 0 && session.history.every((point, i) => point.number === session.history[0].number + i);
	})`), "the charts have each point once")
}

func tailsLive(t *testing.T, m *mounted) {
	m.show("entries", "stream", "new")
	m.click("button", "Live tail")
	m.see(".empty", "Waiting for entries")
	for i := range 3 {
		m.add("new", storetest.Texts(fmt.Sprint("live ", i))...)
		m.seeOffsets(i, 0)
	}
	check.Equal(t, m.texts("pre"), []string{"live 2", "live 1", "live 0"})

	// A burst is not shown whole, and the page says what it has left out.
	burst := storetest.Texts(slices.Repeat([]string{"burst"}, 1000)...)
	for i := range 5 {
		m.add("new", burst...)
		m.await(fmt.Sprintf(`texts('.offset')[0] === '%d'`, 1002+1000*i))
	}
	m.see(".gap", "950 offsets went by")
	check.Equal(t, len(m.texts(".entries > li")), 200, "the rows that a tail keeps")
	m.click(".gap a", "Browse them")
	m.seeOffsets(4003, 4052)
}

func keepsTextAsText(t *testing.T, m *mounted) {
	const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>"'&amp;</td>`
	for name, shown := range map[string]string{
		markup: markup, "javascript:alert(3)": "javascript:alert(3)", "../../?a=b&stream=c#d%2F+ e": "../../?a=b&stream=c#d%2F+ e", "__proto__": "__proto__",
		"evil\u202egnp\x00\n\x1b[2J": `evil\u202egnp\u0000\n\u001b[2J`, "日本語 👩‍💻": "日本語 👩‍💻", strings.Repeat("W", 512): strings.Repeat("W", 512),
	} {
		s := m.add(name,
			stream.Entry{Key: []byte(markup), Value: []byte(markup), Headers: []stream.Header{{Name: markup, Value: []byte(markup)}}},
			stream.Entry{Key: []byte{}, Value: []byte("\xff\xfe<b>")}, stream.Entry{Key: []byte("gone")}, stream.Entry{Value: []byte{}},
			stream.Entry{Value: fmt.Appendf(nil, `{%s:[%[1]s]}`, quoted(markup))})
		check.OK(t, s.Hold(t.Context(), name, 0))
		m.show("streams")
		m.click("tbody a", shown)
		m.see(".places .name", shown)
		m.see("h1 .name", shown)
		m.click("a.button", "Browse entries")
		m.seeOffsets(0, 4)
		check.Equal(t, m.texts("pre")[0], markup)
		check.Equal(t, m.texts(".labels li"), []string{"key " + markup, markup + " " + markup, "key empty", "key gone"})
		check.Equal(t, m.texts(".entry-content > p"), []string{"null", "empty"})
		m.see(".entry", "ff fe 3c 62 3e")
	}
	m.click(".choice button", "JSON")
	m.see(".json-key", "img src=x")
	for _, screen := range []string{"streams", "consumers"} {
		m.show(screen)
		m.see(".name", markup)
		check.Equal(t, m.texts("main img, main script"), []string{})
		m.checkLooks("hostile-" + screen)
	}
	m.show("stream", "stream", markup+"!")
	m.see(".trouble", "<script>alert(2)")
	check.Equal(t, m.texts("main img, main script"), []string{})
}

func searchesByKey(t *testing.T, m *mounted) {
	const hostile = `<img src=x onerror=alert(1)> &key=#%`
	s := check.Must(m.store.Create(t.Context(), "accounts", stream.Config{IndexKeys: true}))(t)
	entries := slices.Repeat([]stream.Entry{{Key: []byte(hostile), Value: []byte("found")}, {Key: []byte{}, Value: []byte("of the empty key")}}, 60)
	check.Must(s.Append(t.Context(), entries...))(t)
	m.show("stream", "stream", "accounts")
	m.see(".settings dd", "On, stored up to offset")
	m.click("a.button", "Browse entries")
	m.click("button", "Find") // with nothing typed
	m.seeOffsets(119, 21)
	m.fill("input[name=key]", hostile)
	m.press("Enter")
	m.seeOffsets(118, 20)
	m.click("a[href].button", "Older")
	m.seeOffsets(18, 0)
	m.see(".note .name", hostile)
	check.Equal(t, m.texts("main img"), []string{})
	m.checkLooks("by-key")
	m.click("a.button", "All keys")
	m.seeOffsets(70, 119)
	m.await(`all('input[name=key]')[0].value === ''`)
}

func TestTheConsolesPolicyForbidsMarkup(t *testing.T) {
	t.Parallel()
	m := mountConsole(t, directoryStore(t), console.Options{})
	m.show("overview")
	m.see("h1", "Nothing")
	check.Equal(t, evaluate[string](m.browser, `try { all('h1')[0].innerHTML = '<b>parsed</b>' } catch (e) { e.name }`), "TypeError")
	m.mu.Lock()
	defer m.mu.Unlock()
	check.True(t, len(m.faults) > 0, "the browser reports the breach, as it would one of the page's own")
	m.faults = nil
}

// The page is given answers that a store seldom or never has.
func TestTheConsoleOnRareAnswers(t *testing.T) {
	t.Parallel()
	m := mountConsole(t, directoryStore(t), console.Options{})
	m.show("overview")
	m.see(".pill", "Healthy")
	m.await(`(window.realFetch = fetch, window.fetch = async (...request) => Response.json({...await (await realFetch(...request)).json(), ...window.changes}))`)
	for _, c := range []struct{ changes, text string }{
		{`{surveyed: undefined}`, "The catalog is being surveyed"},
		{`{incomplete: 'it took too long'}`, "The catalog could not be surveyed"},
	} {
		m.await("window.changes = " + c.changes)
		m.see(".verdict:not(.good)", c.text)
		m.see(".pill:not(.good)", "Checking")
	}
	m.checkLooks("unsure")
	m.await(`window.changes = {activity: null}`)
	m.see(".trouble", "could not be drawn")
	m.await(`window.changes = {}`)
	m.see(".verdict.good", "Nothing")

	m.await(`window.changes = {times: [1, 2, 3, 4].map(s => new Date(1000 * s)), consumers: [{
		kind: 'subscription', name: 'fraud-check', lag: 4e9, streams: 2, parts: [], buffered: 10000, hottest: 10000, history: [1e9, 2e9, 3e9, 4e9]}]}`)
	m.show("consumers")
	m.see("td .tag", "Rising")
	m.checkLooks("far-behind")
	m.mu.Lock()
	defer m.mu.Unlock()
	check.True(t, len(m.faults) > 0, "the exception is still reported")
	m.faults = nil
}

func survivesALargeEntry(t *testing.T, m *mounted) {
	// Each is the worst for one step of showing it: one word, deep nesting, a string that never ends, and no text at all.
	for _, value := range [][]byte{
		bytes.Repeat([]byte("x"), 16<<20), bytes.Repeat([]byte("["), 16<<20), append([]byte(`["`), bytes.Repeat([]byte(`a\"`), 5<<20)...), storetest.Noise(1, 16<<20),
	} {
		m.add("large", stream.Entry{Value: value})
	}
	m.show("entries", "stream", "large")
	m.seeOffsets(0, 3)
	m.see(".more", "The first 2\u00a0KiB of 16\u00a0MiB")
	for i := range 4 {
		m.click(".more button", "Show 256")
		m.await(fmt.Sprintf(`texts('.more').filter(t => t.includes('The first 256')).length === %d`, i+1))
	}
	check.True(t, evaluate[int](m.browser, "all('*').length") < 500, "the page has few elements")
	check.Equal(t, evaluate[int](m.browser, `fetch(all('.more a')[0].href).then(r => r.blob()).then(b => b.size)`), 16<<20, "the download")
	m.click(".choice button", "Text")
}

func showsPlacesAndAHotKey(t *testing.T, m *mounted) {
	var entries []stream.Entry
	for i := range 100 {
		entries = append(entries, stream.Entry{Key: fmt.Append(nil, "key ", max(i-79, 0))}) // the first 80 have one key
	}
	s := m.add("placed", entries[:60]...)
	check.Must(m.store.Materialize(t.Context(), materialize.PassOptions{}))(t)
	check.Must(s.Trim(t.Context(), 20))(t)
	m.add("placed", entries[60:]...)
	release := make(chan struct{})
	stuck := check.Must(consume.Start(t.Context(), "stuck", []*headwater.Stream{s}, func(context.Context, consume.Delivery) error {
		<-release
		return nil
	}, consume.Options{}))(t)
	defer func() { close(release); check.OK(t, stuck.Close(t.Context())) }()

	m.show("stream", "stream", "placed")
	m.see(".places li", "stuck cursor at 20 · 80 behind")
	legend := m.texts(".placement .legend li")
	check.Equal(t, legend[0], "Trimmed 0 to 19")
	check.True(t, strings.HasPrefix(legend[1], "In objects 20 to "), legend...) // the rest may have been materialized by now
	check.True(t, evaluate[bool](m.browser, `Math.abs(all('.tick')[0].getBoundingClientRect().x - all('.offsets .first')[0].getBoundingClientRect().x) < 4`),
		"the cursor is drawn where the objects begin")
	m.checkLooks("placed")
	m.show("consumers", "q", "stuck")
	m.see("tbody tr", "75% of 80")
	m.show("consumers", "kind", "cursor", "name", "gone")
	m.see(".empty", "gone has been deleted")
	m.show("storage")
	// Nothing merges or moves the object that has the entry of noise.
	const row = `all('tbody tr').find(r => r.textContent.startsWith('object-') && r.children[1].textContent.endsWith('MiB'))`
	m.await(row)
	m.click("tbody a", evaluate[string](m.browser, row+".firstChild.firstChild.textContent"))
	m.see(".why li", `stream "large" has committed generation`)
}

func tellsOfTrouble(_ *testing.T, m *mounted) {
	m.show("streams")
	m.see("tbody a", "hours")
	m.down.Store(true)
	m.see(".pill", "No answer")
	m.see(".trouble", "What is shown is from")
	m.see(".old tbody a", "hours")
	m.checkLooks("unreachable")
	m.down.Store(false)
	m.await(`all('.trouble, .old').length === 0 && texts('.pill')[0] !== 'No answer'`)
}

func refusesOtherSites(t *testing.T, m *mounted) {
	foreign := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<p>another site")) }))
	defer foreign.Close()
	const route = "entry.bin?stream=new&at=0"
	read := func(url string) string {
		return evaluate[string](m.browser, fmt.Sprintf(`fetch(%q).then(async r => r.ok ? r.text() : String(r.status), () => 'refused')`, url))
	}
	check.Equal(t, read(m.url+route), "live 0", "the console's own page")

	b := m.browser
	for _, site := range []string{foreign.URL, strings.Replace(foreign.URL, "127.0.0.1", "other.test", 1)} {
		b.open(site)
		b.see("p", "another site")
		check.Equal(t, read(m.url+route), "refused", site)
		check.False(t, evaluate[bool](b, fmt.Sprintf(`fetch(%q, {mode: 'no-cors'}).then(() => true, () => false)`, m.url+route)), "it is kept out of that page's process")
	}
	// A site whose name has been made to lead here has the same origin as what it asks for.
	rebound := strings.Replace(m.url, "127.0.0.1", "other.test", 1)
	b.open(strings.TrimSuffix(rebound, "ops/log/"))
	b.see("body", "not found")
	check.Equal(t, read(rebound+route), "403")
}

func TestTheConsoleAtAHundredThousandStreams(t *testing.T) {
	t.Parallel()
	store := directoryStore(t)
	names := make([]string, 100_000)
	for i := range names {
		names[i] = fmt.Sprintf("device-%05d", i)
	}
	parallel.Each(512, names, func(name string) {
		if _, err := store.Create(t.Context(), name, stream.Config{}); err != nil {
			t.Error(err)
		}
	})
	m := mountConsole(t, store, console.Options{})
	page := func(first string, rows int) {
		t.Helper()
		m.await(fmt.Sprintf(`texts('tbody a')[0] === %q && all('tbody a').length === %d`, first, rows))
	}
	m.show("streams")
	page("device-00000", 50)
	m.click("a[href].button", "Next")
	page("device-00050", 50)
	m.click("a[href].button", "Previous")
	page("device-00000", 50)
	m.fill("input", "9999")
	page("device-09999", 19)
	m.fill("input", "E-99999")
	page("device-99999", 1)
	m.fill("input", "no such")
	m.see(".empty", "No stream matches")

	m.show("entries", "stream", "device-00001")
	m.see(".empty", "does not show entries")
	m.show("storage")
	m.see(".card", "Counted at")
}

func TestTheConsoleOnASharedStore(t *testing.T) {
	t.Parallel()
	site := newSite(t, "postgres")
	other := openOn(t, site.set(t), headwater.Options{})
	m := mountConsole(t, openOn(t, site.set(t), headwater.Options{}), console.Options{ShowEntries: true})
	m.show("overview")
	m.see(`[aria-label="The path of an append"]`, "This process alone")
	m.see(".tile dt", "Committed · this process")

	s := check.Must(other.Create(t.Context(), "elsewhere", stream.Config{}))(t)
	m.show("entries", "stream", "elsewhere", "tail", "1")
	m.see(".empty", "Waiting for entries")
	check.Must(s.Append(t.Context(), storetest.Texts("by another process")...))(t)
	m.see("pre", "by another process")
	m.click("a.button", "About this stream")
	m.see(".placement .legend", "0")
	m.show("storage")
	m.see("tbody a", "elsewhere")
}

func TestTheConsoleOfAServer(t *testing.T) {
	t.Parallel()
	address := fmt.Sprint("127.0.0.1:", steadyPort(t))
	server := startPulsar(t, "--store", t.TempDir(), "--kafka", address, "--console-entries")
	ctx := patiently(t)

	kafka := franz(t, address, kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"),
		kgo.DisableAutoCommit(), kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.MetadataMinAge(100*time.Millisecond))
	createServed(ctx, t, kafka, "orders", 1, nil)
	var records []*kgo.Record
	for i := range 120 {
		records = append(records, &kgo.Record{Key: []byte("k"), Value: fmt.Append(nil, "order ", i), Headers: []kgo.RecordHeader{{Key: "via", Value: []byte("Kafka")}}})
	}
	check.OK(t, kafka.ProduceSync(ctx, records...).FirstErr())
	check.OK(t, kafka.CommitRecords(ctx, kafka.PollRecords(ctx, 1).Records()...))

	client := check.Must(pulsar.NewClient(pulsar.ClientOptions{URL: server.url, Logger: log.DefaultNopLogger()}))(t)
	defer client.Close()
	check.Must(client.Subscribe(pulsar.ConsumerOptions{Topic: "events", SubscriptionName: "audit"}))(t).Close()
	producer := check.Must(client.CreateProducer(pulsar.ProducerOptions{Topic: "events", BatchingMaxPublishDelay: time.Hour, CompressionType: pulsar.LZ4}))(t)
	for i := range 70 {
		producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: fmt.Append(nil, "event ", i)}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
	}
	check.OK(t, producer.FlushWithCtx(ctx))

	b := newBrowser(t)
	b.open(server.httpURL) // a browser is sent on to the console
	b.click("nav a", "Consumers")
	b.see("tbody tr", "billing Kafka grouporders119")
	b.see("tbody tr", "audit Pulsar subscriptionpublic/default/events Pulsar1")
	check.False(t, strings.Contains(b.texts("main")[0], "checkpoint"), "the adapters' own bookmarks are shown")
	b.checkLooks("groups")

	b.click("nav a", "Entries")
	b.click("tbody a", "orders Kafka partition 0")
	b.seeOffsets(70, 119)
	check.Equal(t, b.texts("pre")[0], "order 70")
	b.see(".labels", "via Kafka")
	b.click("a.crumb", "Entries")
	b.click("tbody a", "events Pulsar")
	b.await(`texts('pre')[0] === 'event 20' && texts('pre').length === 50`)
	b.click("a[href].button", "Older")
	b.await(`texts('pre')[0] === 'event 0' && texts('pre').length === 20`)

	// Pulsar's admin paths return messages too, and must not to a site whose name has been made to lead here.
	b.open(strings.Replace(server.httpURL, "127.0.0.1", "other.test", 1) + "/admin/v2/persistent/public/default/events/ledger/0/entry/0")
	b.see("body", "gives no messages")
}

func TestTheConsoleOfAServerWithUsersNeedsALogin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	store := check.Must(headwater.Open(t.Context(), dir, headwater.Options{}))(t)
	check.Must(check.Must(store.Create(t.Context(), "payroll", stream.Config{}))(t).Append(t.Context(), storetest.Texts("secret")...))(t)
	check.OK(t, store.Close(t.Context()))
	server := startPulsar(t, "--store", dir, "--users", tempFile(t, "users", "ann:right\n"))

	b := newBrowser(t)
	for _, path := range []string{"", "streams.json"} {
		b.logInAs("ann", "wrong")
		b.open(server.httpURL + "/console/" + path)
		b.see("body", "Log in as one of the server's users")
	}
	b.logInAs("ann", "right")
	b.open(server.httpURL + "/console/#/streams")
	b.see("tbody a", "payroll")
	b.click("nav a", "Entries")
	b.see(".empty", "--console-entries")
	check.Equal(t, evaluate[int](b, `fetch(location.origin + '/console/entry.bin?stream=payroll&at=0').then(r => r.status)`), http.StatusForbidden)
}
