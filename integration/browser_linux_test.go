package integration

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

// browser is a headless Chromium with one tab, driven by its DevTools protocol over a pipe. It opens no port.
type browser struct {
	t        testing.TB
	commands *os.File
	replies  chan message
	sent     int
	session  string

	mu sync.Mutex
	// faults has each uncaught exception, dialog and breach of a page's policy. urls has every request's.
	faults, urls []string
	// typed is the answer to the next login dialog.
	typed params
}

type message struct {
	ID                int
	Method, SessionID string
	Params            json.RawMessage
	Result            json.RawMessage
	Error             *struct{ Message string }
}

type params = map[string]any

// newBrowser starts the one in HEADWATER_CHROMIUM, or else on the PATH. The test fails if a page has a fault.
func newBrowser(t testing.TB) *browser {
	commandsIn, commands, err := os.Pipe()
	check.OK(t, err)
	replies, repliesOut, err := os.Pipe()
	check.OK(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-extensions", "--disable-crash-reporter", "--no-proxy-server", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(),
		// Names under .test stand for other sites, and lead to loopback. No other name is looked up.
		"--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it refuses to start as root otherwise
	}
	cmd := exec.Command(cmp.Or(os.Getenv("HEADWATER_CHROMIUM"), "chromium"), args...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{commandsIn, repliesOut}, &syscall.SysProcAttr{Setpgid: true}
	out := new(printed)
	cmd.Stdout, cmd.Stderr = out, out
	check.OK(t, cmd.Start())
	check.OK(t, cmp.Or(commandsIn.Close(), repliesOut.Close()))

	b := &browser{t: t, commands: commands, replies: make(chan message, 1)}
	go b.listen(replies)
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait() // it returns once the children too have let go of the output
		check.OK(t, cmp.Or(commands.Close(), replies.Close()))
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, fault := range b.faults {
			t.Errorf("a page had a fault: %.600s", fault)
		}
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	b.resize(1280, 900)
	return b
}

func (b *browser) listen(replies *os.File) {
	defer close(b.replies)
	for in := bufio.NewReader(replies); ; {
		text, err := in.ReadBytes(0)
		var m message
		if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
			return
		}
		if m.ID != 0 && m.ID != unawaited {
			b.replies <- m
			continue
		}
		var event struct {
			RequestID string
			Entry     struct{ Source string }
			Request   struct{ URL string }
		}
		_ = json.Unmarshal(m.Params, &event) // other events have other shapes
		b.mu.Lock()
		switch {
		case m.Method == "Runtime.exceptionThrown", m.Method == "Page.javascriptDialogOpening", event.Entry.Source == "security":
			b.faults = append(b.faults, string(m.Params))
		case m.Method == "Network.requestWillBeSent":
			b.urls = append(b.urls, event.Request.URL)
		case m.Method == "Fetch.requestPaused":
			_ = b.send(unawaited, m.SessionID, "Fetch.continueRequest", params{"requestId": event.RequestID})
		case m.Method == "Fetch.authRequired":
			_ = b.send(unawaited, m.SessionID, "Fetch.continueWithAuth", params{"requestId": event.RequestID, "authChallengeResponse": b.login()})
		}
		b.mu.Unlock()
	}
}

// unawaited is the ID of the commands whose replies nobody waits for.
const unawaited = 1 << 30

func (b *browser) send(id int, session, method string, with params) error {
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{id, session, method, with})
	if err == nil {
		_, err = b.commands.Write(append(command, 0))
	}
	return err
}

// logInAs stands in for the person at the browser's login dialog, who types a name and a password once, and then gives up.
func (b *browser) logInAs(name, password string) {
	b.mu.Lock()
	b.typed = params{"response": "ProvideCredentials", "username": name, "password": password}
	b.mu.Unlock()
	b.call("Fetch.enable", params{"handleAuthRequests": true}, nil)
}

func (b *browser) login() params {
	typed := b.typed
	b.typed = params{"response": "CancelAuth"}
	return typed
}

func (b *browser) call(method string, with params, result any) {
	b.t.Helper()
	b.sent++
	check.OK(b.t, b.send(b.sent, b.session, method, with))
	select {
	case reply, open := <-b.replies:
		if !open || reply.Error != nil {
			b.t.Fatalf("%s: the browser has ended, or refuses: %v", method, reply.Error)
		}
		if result != nil {
			check.OK(b.t, json.Unmarshal(reply.Result, result))
		}
	case <-time.After(2 * time.Minute):
		b.t.Fatalf("%s: the browser does not answer", method)
	}
}

// evaluate returns the value of some JavaScript. In it, all(SELECTOR) gives the elements that match, and texts(SELECTOR) what they say.
func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	script = `{ const all = s => [...document.querySelectorAll(s)], texts = s => all(s).map(e => e.textContent); ` + script + ` }`
	b.call("Runtime.evaluate", params{"expression": script, "returnByValue": true, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", script, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // a string never fails
	return string(encoded)
}

func (b *browser) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, "texts("+quoted(selector)+")")
}

// await waits until some JavaScript is true.
func (b *browser) await(condition string) {
	b.t.Helper()
	for until := time.Now().Add(90 * time.Second); !evaluate[bool](b, "Boolean("+condition+")"); time.Sleep(30 * time.Millisecond) {
		if time.Now().After(until) {
			b.t.Fatalf("this never held: %.300s\nThe page says:\n%.3000s", condition, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// see waits until an element that matches has some text in it.
func (b *browser) see(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("texts(%s).some(t => t.includes(%s))", quoted(selector), quoted(text)))
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.call("Page.navigate", params{"url": url}, nil)
	b.await(`document.readyState === 'complete'`)
}

// click presses the mouse on the first element that matches and has some text in it.
// The page refreshes itself, and so can move between the aim and the press. Such a press is held back from it, and aimed again.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	for misses := 0; ; misses++ {
		check.True(b.t, misses < 5, "something covers", selector, text)
		b.see(selector, text)
		at := evaluate[struct{ X, Y float64 }](b, fmt.Sprintf(`const e = all(%s).find(e => e.textContent.includes(%s));
			e?.scrollIntoView({block: 'center'});
			window.hit = false;
			addEventListener('click', event => { hit = Boolean(e?.contains(event.target)); if (!hit) event.preventDefault(), event.stopPropagation() }, {capture: true, once: true});
			const box = e?.getClientRects()[0] ?? new DOMRect(); ({x: box.x + box.width / 2, y: box.y + box.height / 2})`, quoted(selector), quoted(text)))
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", params{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
		}
		if evaluate[bool](b, "hit") {
			return
		}
	}
}

// press takes a character, or Tab, Enter or ArrowLeft.
func (b *browser) press(key string) {
	b.t.Helper()
	event := params{"type": "keyDown", "key": key, "text": key}
	if code, named := map[string]int{"Tab": 9, "Enter": 13, "ArrowLeft": 37}[key]; named {
		event["windowsVirtualKeyCode"], event["text"] = code, strings.Repeat("\r", map[string]int{"Enter": 1}[key])
	}
	b.call("Input.dispatchKeyEvent", event, nil)
	b.call("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key}, nil)
}

// fill replaces the text of an input.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.await("all(" + quoted(selector) + ").length")
	evaluate[bool](b, "const box = all("+quoted(selector)+")[0]; box.focus(); box.select(); true")
	b.call("Input.insertText", params{"text": text}, nil)
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// prefer takes "light" or "dark".
func (b *browser) prefer(scheme string) {
	b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// screenshot saves the page from its top, as far down as is given, or with 0, the whole of it.
func (b *browser) screenshot(file string, height int) {
	b.t.Helper()
	size := evaluate[[2]int](b, "[innerWidth, Math.min(document.documentElement.scrollHeight, 2400)]")
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", params{
		"captureBeyondViewport": true, "clip": params{"x": 0, "y": 0, "width": size[0], "height": cmp.Or(height, size[1]), "scale": 1},
	}, &shot)
	check.OK(b.t, os.WriteFile(file, shot.Data, 0o644))
}
