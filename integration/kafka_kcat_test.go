package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

func kcatCommand(ctx context.Context, t *testing.T, address, input string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath("kcat"); err != nil {
		t.Skip("there is no kcat: run this under integration/with-servers")
	}
	cmd := exec.CommandContext(ctx, "kcat", append([]string{"-b", address}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")} // so that it finds no settings
	return cmd
}

func runKcat(ctx context.Context, t *testing.T, address, input string, args ...string) string {
	return stdoutOf(t, kcatCommand(ctx, t, address, input, args...))
}

// stdoutOf runs a command, which must succeed.
func stdoutOf(t *testing.T, cmd *exec.Cmd) string {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v: %s", cmd.Args, err, lastOf(complaints.String()))
	}
	return string(out)
}

// kcat has no administration: it lists metadata and offsets, and creates a topic by using it.
func TestKafkaWithKcat(t *testing.T) {
	t.Parallel()
	const topic = "kcat"
	address, ctx, n := startKafka(t, kafkaOptions{}).address, patiently(t), kafkaRecords(300)
	kcat := func(input string, args ...string) string { return runKcat(ctx, t, address, input, args...) }
	// Each round's consumer is new, so it can start only from what the one before committed.
	all := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	for round, codec := range all {
		var input, want strings.Builder
		for i := range n {
			fmt.Fprintf(&input, "%d:%s\n", i, compressible(codec, i))
			fmt.Fprintf(&want, "%d %d h=v %s\n", round*n+i, i, compressible(codec, i))
		}
		kcat(input.String(), "-P", "-t", topic, "-K:", "-H", "h=v", "-z", codec)
		check.Equal(t, kcat("", "-G", "kcat", "-X", "auto.offset.reset=earliest", "-e", "-f", `%o %k %h %s\n`, topic), want.String(), codec+" records")
	}
	checkCodecs(ctx, t, address, topic, n*len(all))
	check.Equal(t, kcat("", "-C", "-t", topic, "-o", "-1", "-c", "1", "-f", "%o"), fmt.Sprint(n*len(all)-1), "the last record")
	check.Equal(t, kcat("", "-Q", "-t", topic+":0:1"), topic+" [0] offset 0\n", "the offset of a time")
	if listed := kcat("", "-L"); !strings.Contains(listed, "broker 0 at "+address) || !strings.Contains(listed, `topic "kcat" with 1 partitions`) {
		t.Errorf("the listing is:\n%s", listed)
	}
}
