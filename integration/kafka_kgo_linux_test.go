package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headwater-log/headwater/internal/check"
)

const (
	kgoPackage = "github.com/twmb/franz-go/pkg/kgo"

	noShareGroups = "share groups are not supported"
)

// kgoUnsupported lists the tests of franz-go's that skip themselves. Every other must pass.
var kgoUnsupported = map[string]string{
	"TestConsumeRegexShareSkipsInternal": noShareGroups,
	"TestShareGroup":                     noShareGroups,
	"TestShareGroupAckOnClose":           noShareGroups,
	"TestShareGroupETL":                  noShareGroups,
	"TestShareGroupOffsetsAdmin":         noShareGroups,
	"TestOAuthAuth":                      "SASL OAUTHBEARER is not supported",

	"TestIssueProduceBrokerTooOldFailsRecords": "Produce is advertised from version 0, as Apache Kafka does, so that librdkafka compresses",
}

// isolate gives the processes that this goroutine starts a network with only a loopback of
// their own. The thread is never unlocked, so it ends with the goroutine.
func isolate(t *testing.T) {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skipf("a private network cannot be made, which takes root: %v", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	check.OK(t, err)
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	check.OK(t, err)
	loopback.SetUint16(unix.IFF_UP)
	check.OK(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}

// HEADWATER_TEST_KGO_RUN picks among the tests, and HEADWATER_TEST_KGO_LOG names a file for all that they print.
func TestKafkaPassesFranzGosOwnTests(t *testing.T) {
	t.Parallel()
	suite, only := filepath.Join(t.TempDir(), "kgo.test"), os.Getenv("HEADWATER_TEST_KGO_RUN")
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-o", suite, kgoPackage).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	source, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", kgoPackage).Output()
	check.OK(t, err)
	command(t) // its modules may have yet to be fetched
	isolate(t) // some of the tests dial fixed ports, where they expect nobody
	open, guarded := startKafka(t, kafkaOptions{heartbeat: 500 * time.Millisecond}), startKafka(t, kafkaOptions{sasl: true})
	cmd := exec.CommandContext(t.Context(), suite, "-test.v", "-test.timeout=15m", "-test.parallel=8", "-test.run="+only)
	cmd.Dir, cmd.Env = strings.TrimSpace(string(source)), []string{
		"KGO_SEEDS=" + open.address, "KGO_TEST_RF=1", fmt.Sprint("KGO_TEST_RECORDS=", kafkaRecords(12000)), // past one transaction of TestTxnEtl's
		"KGO_TEST_SCRAM_SEEDS=" + guarded.address, "KGO_TEST_SCRAM=" + kafkaUser + ":" + kafkaPassword, "KGO_LOG_LEVEL=none",
	}
	path := os.Getenv("HEADWATER_TEST_KGO_LOG")
	if path != "" {
		cmd.Env = append(cmd.Env, "KGO_LOG_LEVEL=info")
	}
	out, err := cmd.CombinedOutput()
	if path != "" {
		check.OK(t, os.WriteFile(path, out, 0o600))
	}

	results := map[string][]string{}
	for _, match := range regexp.MustCompile(`--- (PASS|FAIL|SKIP): (\S+)`).FindAllStringSubmatch(string(out), -1) {
		results[match[1]] = append(results[match[1]], match[2])
	}
	t.Logf("%d passed, %d failed, %d did not run", len(results["PASS"]), len(results["FAIL"]), len(results["SKIP"]))
	if err != nil {
		complaints := regexp.MustCompile(`(?m)^(\s+\w+_test\.go:\d+: .*|panic: .*|\t\tTest.*)$`).FindAllString(string(out), -1)
		complaints = slices.DeleteFunc(complaints, regexp.MustCompile(`: deleting | completed in |does not support`).MatchString)
		t.Fatalf("%v: %q\n%s", err, results["FAIL"], strings.Join(complaints[:min(len(complaints), 100)], "\n"))
	}
	for _, name := range results["SKIP"] {
		if kgoUnsupported[name] == "" {
			t.Errorf("%s did not run, and is not listed", name)
		}
	}
	if only != "" || againstApache() {
		return
	}
	for name, why := range kgoUnsupported {
		if !slices.Contains(results["SKIP"], name) {
			t.Errorf("%s is listed because %s, but did not skip itself", name, why)
		}
	}
	for _, name := range []string{"TestGroupETL/range", "TestTxnEtl/range", "TestGroupETL/sticky/848", "TestTxnEtl/sticky/848"} {
		if !slices.Contains(results["PASS"], name) {
			t.Errorf("%s did not pass", name)
		}
	}
}
