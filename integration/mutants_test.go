package integration

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// Each mutant breaks the protocol in a copy of one source file, which the compiler is
// given in place of the real one. So the library itself has no switch for any of them.
var mutants = []mutant{
	{"acknowledge without the flush", "wal/ledger.go", "g.err = err\n", "g.err = nil\n", "live data is gone|verify found"},
	{
		"acknowledge an unknown result", "wal/commit.go", "w := p.w\n",
		"w := p.w\nif outcome.Of(err) == outcome.MayHaveCommitted { err = nil }\n", "two appends|disagree|not linearizable",
	},
	{
		"call a timeout not committed", "wal/writer.go", "w.restate(ctx.Err(), outcome.MayHaveCommitted)", "w.restate(ctx.Err(), outcome.KnownNotCommitted)",
		"said not to have committed|disagree",
	},
	{"reuse an offset within an epoch", "wal/lane.go", "w.mustRaiseEpoch = true // other appends will get these offsets", "", "two appends|disagree"},
	{"settle without ending the epoch", "wal/settle.go", "epochEnded := s.Next.Exists()", "epochEnded := true", "said not to have committed|disagree|not linearizable"},
	{"skip the head condition", "internal/catalog/append.go", "append(a.ops, before,", "append(a.ops, root.KV,", "two appends|fenced writer"},
	{"skip the root condition", "internal/catalog/append.go", "provider.KV{Key: k.yield}, root.KV,", "provider.KV{Key: k.yield}, before,", "live data is gone|verify found"},
	{"skip the scan after the mark", "gc/decide.go", "switch f.veto {", "switch outcome.Veto(0) {", "live data is gone|verify found"},
	{"free a ref one offset early", "gc/decide.go", "n.End > n.Layout.Checkpoint", "n.End > n.Layout.Checkpoint+1", "live data is gone|verify found"},
	{"publish without reading back", "materialize/build.go", "err = e.verify(ctx, root.ID(), out, sections, digests)", "_ = digests", "live data is gone|verify found"},
	{"compact away a key's last entry", "materialize/compact.go", "it[:keyHashBytes], this[:keyHashBytes]", "it[:0], this[:0]", "compaction lost"},
	{"trust a short scan of holds", "internal/catalog/retention.go", "found != l.Holds", "found > l.Holds", "passed a hold"},
	{"let a lower term in", "internal/catalog/head.go", "case term < h.Term:", "case false:", "lower term"},
	{"go on after a failure in a pipeline", "wal/pending.go", "if !r.pipelined {", "if true {", "in its pipeline"},
	{"report a conflict from a stale head", "wal/pending.go", "if !r.headRead {", "if false {", "not linearizable"},
	{"count an append twice", "wal/pending.go", "if !w.pending[n].exposed {", "if true {", "the metrics count"},
	{"end a read that has entries", "read/reading.go", "case from == end:", "case from == end || r.req.From == stream.Oldest:", "its own bounds"},
	{"trim the compacted view with the committed", "internal/catalog/retention.go", "if before > l.CompactedTrim && !keepCompacted", "if before > l.CompactedTrim", "not linearizable"},
	{"drop a tombstone at once", "materialize/compact.go", "r.Tombstone && r.Offset < c.j.DropBelow", "r.Tombstone", "before its time"},
	{"collect a live blob", "gc/decide.go", "case n.Stream() == 0:", "case false:", "blob of counter"},
	{"acknowledge what is dispatched", "consume/worker.go", "c.turns++\n", "c.turns++\nit.from.finish(stream.Range{Start: it.entry.Offset, End: it.entry.End()})\n", "passed the unfinished"},
	{"believe an abandoned handler", "consume/worker.go", "if it := w.item; it.turn == w.turn {", "if it := w.item; true {\ncontinue\n} else {", "passed the unfinished|out of key order"},
	{"pass an abandoned handler's key", "consume/queue.go", "!s.blocked || s.strays > 0", "!s.blocked", "out of key order"},
	{"forget the ranges above the watermark", "consume/acks.go", "a.above.IsEmpty() && len(a.parts) == 0", "true", "delivered again"},
	{"let a fenced owner commit", "coord/bookmark.go", "case now.Owner.Token != b.token:", "case false:", "delivered again|ended for no reason|out of key order"},
	{"let a copy delete", "internal/catalog/binding.go", `case b.Identity != "" && b.Identity != identity:`, "case false:", "live data is gone|verify found"},
	{"move by the other view's trim", "materialize/build.go", "start := max(j.Start, j.trim)", "start := max(j.Start, j.snap.Layout.Trim)", "compaction lost|a read skipped|copies the same entries"},
	{"move a view with a newer one's number", "materialize/publish.go", "if !compactionIsCurrent(l, part, section.End, gens) {", "if false {", "coverage went back|compaction lost"},
	{"move what is trimmed too", "materialize/round.go", "j.trim = now.TrimOf(j.view())", "j.trim = j.Start", "an erasure left"},
	{"erase only what is wholly dead", "erase/suspects.go", "id.Kind() == catalog.Ledger || !root.Clean() {", "root.Live == 0 {", "an erasure left"},
	{"erase without waiting for a lease", "erase/run.go", "len(r.suspects)+len(r.deleted) == 0 && t.collectErr == nil", "t.collectErr == nil", "an erasure left"},
	{
		"reuse a joint commit's offsets within an epoch", "wal/barrier.go", "w.mustRaiseEpoch = m.hasEntries() || outcome.Of(err) == outcome.MayHaveCommitted", "",
		"said to have committed is not there|a deal is in book|a joint commit disagree",
	},
	{"write again on a stale record", "wal/joint.go", "if changed >= 0 {", "if changed >= 0 {\nc.with.If = nil\n} else if false {", "is not atomic|is not there|not copied exactly once"},
	{"settle a joint commit that can still land", "internal/catalog/receipt.go", "case r.Closed:", "case true:", "said not to have committed is there|a joint commit disagree"},
	{"keep a joint commit's ranges before it commits", "consume/part.go", "with := c.acks.clone()", "with := c.acks", "is not atomic|said not to have committed is there|not copied exactly once"},
	{"write a cursor while a joint commit is in doubt", "consume/part.go", "if c.doubt == nil {", "if true {", "is not atomic|is not there|not copied exactly once"},
	{
		"judge a condition without the lane's recent keys", "wal/keys.go", "w.recent.versionOf(expected.Key, c.found.Versions[i], c.found.End)", "c.found.Versions[i]",
		"on a key is not linearizable|condition did not hold",
	},
	{"take a key's hash for the key", "internal/keyindex/search.go", "bytes.Equal(entry.Key, s.key)", "hashOf(entry.Key) == s.hash", "was not asked for"},
	{"search a tail that is behind the snapshot", "internal/keyindex/parts.go", "t.end < b.Head.End || ", "", "on a key is not linearizable|a scan left out"},
	{"lose postings in a merge", "internal/keyindex/build.go", "b.addRun(ctx, in, from)", "b.addRun(ctx, in, max(from, in.End-2))", "on a key is not linearizable|a scan left out"},
	{"resume a reverse scan above its window", "read/tail.go", " && r.inTail.Offset() <= r.result.Next {", " {", "a scan left out|on a key is not linearizable"},
	{"leave a gap between a reverse scan's windows", "read/reverse.go", "s.req.Until = min(req.From, res.Entries[0].Offset)", "s.req.Until = min(req.From, res.Entries[0].Offset) - 1", "a scan left out"},
	{"never forget a root", "gc/decide.go", "return step{forget: true}", "return step{veto: outcome.VetoGrace}", "garbage stays"},
}

// These break the log in a bucket, and are caught by the seeds whose faults lie beneath it.
var bucketMutants = []mutant{
	{"delete a fence", "provider/bucketlog/replica.go", "kept[nth(last, 0)+1] = true", "_ = last", lostOrStale},
	{
		"skip the floor after catching up", "provider/bucketlog/follow.go", "check := p.checkFloor",
		"check := func(context.Context, logID) (*floor, error) { return p.floor.Load(), nil }", lostOrStale,
	},
	{"take a failed PUT for lost", "provider/bucketlog/write.go", "case r.lastBy(p.writer) == d.Seq:", "case true:\np.decide(commits, outcome.Restate(err, outcome.KnownNotCommitted))\ncase false:", lostOrStale},
	{"write without a nonce", "provider/bucketlog/bucketlog.go", "writer: newID()", "writer: 1", lostOrStale},
	{"take any failure for the log's end", "provider/bucketlog/follow.go", "case isAbsent(f.err):", "case f.err != nil:", lostOrStale},
	{"believe a bucket that has nothing", "provider/bucketlog/follow.go", "vouchErr = p.bucket.vouch(ctx, log)", "_ = log", lostOrStale},
}

const lostOrStale = "not linearizable|two appends|disagree|said not to have committed|live data is gone|found the counter at|two swaps"

func TestTheSimulatorCatchesEachBrokenProtocol(t *testing.T) {
	simulator := buildWithMutants(t, "./internal/sim", slices.Concat(mutants, bucketMutants))
	hunt := func(m mutant, test, seedsFlag string) {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			// A mutant may crash the simulator, so each process runs only a few seeds.
			const batch = 10
			for seed := 0; seed < 2000; seed += batch {
				if line := m.complaintOf(t, simulator, "-test.run", test, "-seed", strconv.Itoa(seed), seedsFlag, strconv.Itoa(batch)); line != "" {
					t.Logf("caught within %d seeds: %.120s", seed+batch, line)
					return
				}
			}
			t.Error("it was not caught")
		})
	}
	for _, m := range mutants {
		hunt(m, "TestSeeds", "-seeds")
	}
	for _, m := range bucketMutants {
		hunt(m, "TestOnABucket", "-bucket-seeds")
	}
}

// complaintOf runs a test binary with the mutant switched on, and returns the first line that matches its complaint, or "".
// Earlier complaints may be symptoms, so the binary goes on until the checker names the cause.
func (m mutant) complaintOf(t *testing.T, binary string, args ...string) string {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cmd := exec.CommandContext(ctx, binary, append(args, "-test.v", "-test.timeout", "1m")...) // without -v it prints only when it ends, and a mutant may never end
	cmd.Env = append(os.Environ(), mutantVariable+"="+m.name)
	out := check.Must(cmd.StdoutPipe())(t)
	cmd.Stderr = cmd.Stdout
	check.OK(t, cmd.Start())
	defer func() {
		stop()
		_ = cmd.Wait() // it was killed, or has failed with other complaints
	}()
	complaint, lines := regexp.MustCompile(m.complaint), bufio.NewScanner(out)
	lines.Buffer(nil, 1<<30)
	for lines.Scan() {
		if complaint.Match(lines.Bytes()) {
			return strings.TrimSpace(lines.Text())
		}
	}
	check.OK(t, lines.Err())
	return ""
}
