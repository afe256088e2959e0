package materialize

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A round is the jobs whose sources are gathered together. It holds up to
	// roundGenerations generations' worth, counting commitCost for each commit that it may list.
	roundGenerations = 8
	commitCost       = 512
	maxCommits       = 64 << 10 // in one generation

	// One request gathers what lies within gatherBytes of a root, across gaps up to gatherGap.
	gatherBytes, gatherGap = 8 << 20, 1 << 20
	gatherRequests         = 4
)

// bulkTimeout bounds a step that moves data: it allows for a megabyte a second.
func bulkTimeout(bytes int64) time.Duration {
	return 4*stepTimeout + time.Duration(bytes>>20)*time.Second
}

// runRound runs as many of the jobs as make a round, and returns the rest.
//
// A WAL object holds the commits of many streams. Building each stream by itself would fetch
// that object once for each of them. So a round first gathers the sources of all its jobs
// into one spool, and its tasks then build from there.
func (p *pass) runRound(ctx context.Context, jobs []*job) (rest []*job) {
	e := p.e
	var n int
	var cost int64
	for ; n < len(jobs) && cost < roundGenerations*e.opts.GenerationBytes; n++ {
		cost += jobs[n].bytes + commitCost*int64(min(jobs[n].End-jobs[n].Start, maxCommits))
	}
	jobs, rest = jobs[:n], jobs[n:]
	defer clear(jobs) // their lists of inputs are the bulk of a pass's memory
	parallel.Each(concurrency, jobs, func(j *job) {
		if j.Work == catalog.Build {
			j.err = p.listCommits(ctx, j)
		}
	})

	// Tasks name this lease as their owner, so it must be stored before they are.
	e.lease.Hold(lease.Alive)
	defer e.lease.Release(lease.Alive)
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := e.lease.Sync(step); err != nil {
		for _, j := range jobs {
			p.fail(j.Stream, j.snap.Layout.Name, err)
		}
		return rest
	}
	tasks := p.group(jobs)
	parallel.Each(concurrency, tasks, func(t *task) {
		e.running.Store(t.KV.Key, runningTask{})
		t.err = t.move(ctx, outcome.TaskPlanned)
		var sources int
		for _, j := range t.jobs {
			sources += len(j.inputs)
		}
		e.rec.Record(metrics.TaskSources, float64(sources), metrics.Labels{})
	})
	for some := range slices.Chunk(jobs, catalog.StreamPage) {
		p.refresh(ctx, some)
	}
	staged := e.stage.spool()
	defer staged.close()
	p.gather(ctx, jobs, staged)
	parallel.Each(e.opts.Workers, tasks, func(t *task) {
		defer e.running.Delete(t.KV.Key)
		t.run(ctx, staged)
	})
	return rest
}

// listCommits gives a build its inputs, and so its exact range.
func (p *pass) listCommits(ctx context.Context, j *job) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	at := j.Start
	j.bytes = 0
	for c, err := range p.e.cat.ManyCommits(ctx, j.Stream, j.Range) {
		if len(j.inputs) == 0 && err != nil && outcome.ClassOf(c.Err) != outcome.Damaged {
			return err
		}
		if err != nil || !c.Contains(at) { // build what is contiguous so far; the next build meets the failure
			break
		}
		j.add(c.Source, nil)
		at = c.End
		if at >= j.End || j.bytes >= p.e.opts.GenerationBytes || len(j.inputs) == maxCommits {
			break
		}
	}
	if len(j.inputs) == 0 {
		c, err := p.lostCommit(ctx, j)
		if err != nil {
			return err
		}
		j.add(c, nil)
		at = c.End
	}
	j.Start, j.End = j.inputs[0].Start, at
	return nil
}

// refresh reads the layouts of some jobs again, now that their tasks are stored. So a task copies
// nothing that was deleted, trimmed or compacted away before it could be seen. Erasing relies on
// that: it waits for the tasks that it sees, and takes the outputs of later ones for clean.
func (p *pass) refresh(ctx context.Context, jobs []*job) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ids := make([]stream.ID, len(jobs))
	for i, j := range jobs {
		ids[i] = j.Stream
	}
	snapshots, err := p.e.cat.Snapshots(ctx, ids)
	for i, j := range jobs {
		was, now := &j.snap.Layout, &snapshots[i].Layout
		j.err = cmp.Or(j.err, err, now.Err)
		j.trim = now.TrimOf(j.view())
		switch {
		case j.err != nil:
		case now.Gone() || j.trim >= j.End:
			j.err = outcome.New(outcome.Trimmed, "its offsets %v are gone", j.Range)
		case j.Work == catalog.Compact && (now.Coverage != was.Coverage || now.Horizon != was.Horizon):
			j.err = outcome.New(outcome.Conflict, "another compaction has been published")
		}
	}
}

// lifetime sorts jobs by how long their outputs will be needed. Only jobs that are alike in it share an object.
type lifetime struct {
	work catalog.Work
	// age is the order of magnitude of Retention.Age, and bounded says that there is a Retention.Bytes.
	age     int
	bounded bool
}

func lifetimeOf(j *job) lifetime {
	if j.Work != catalog.Rewrite { // a merge or the next compaction soon replaces it, whatever retention keeps
		return lifetime{work: j.Work}
	}
	keep := j.snap.Layout.Retention
	return lifetime{j.Work, bits.Len64(uint64(keep.Age)), keep.Bytes > 0}
}

// group makes tasks. Small jobs share an object, to save requests. Others get their
// own, so that the space of each can be given back by itself.
func (p *pass) group(jobs []*job) (tasks []*task) {
	full := p.e.opts.GenerationBytes
	shared := map[lifetime]*task{}
	for _, j := range jobs {
		small := j.bytes < full/32
		t := shared[lifetimeOf(j)]
		if !small || t == nil || len(t.jobs) == catalog.MaxParts || t.bytes >= full/2 {
			t = &task{Task: catalog.NewTask(p.e.lease.ID), p: p}
			tasks = append(tasks, t)
			if small {
				shared[lifetimeOf(j)] = t
			}
		}
		t.jobs = append(t.jobs, j)
		t.Parts = append(t.Parts, j.Part)
		t.bytes += j.bytes
		t.Tries = max(t.Tries, j.tries)
	}
	return tasks
}

// gather reads each remote root once for all the streams that it carries. What it
// leaves, after an error too, the builder reads for itself.
func (p *pass) gather(ctx context.Context, jobs []*job, staged *spool) {
	var wanted []*input
	for _, j := range jobs {
		for i := range j.inputs {
			if in := &j.inputs[i]; j.err == nil && in.End > j.trim && !p.e.cat.Cached(in.Root) && in.end()-in.Pos <= gatherBytes {
				wanted = append(wanted, in)
			}
		}
	}
	runs := coalesce(wanted)
	// Small reads are bound by latency, so more of them run at once within the same memory.
	var largest int64 = 1
	for _, run := range runs {
		largest = max(largest, run[len(run)-1].end()-run[0].Pos)
	}
	requests := int(min(max(gatherRequests*gatherBytes/largest, gatherRequests), 32))
	parallel.Each(requests, runs, func(run []*input) {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		start := run[0].Pos
		data := make([]byte, run[len(run)-1].end()-start)
		if p.e.cat.Fetch(ctx, run[0].Root, start, data) != nil {
			return
		}
		for _, in := range run {
			var err error
			in.at, err = staged.append(data[in.Pos-start : in.end()-start])
			in.staged = err == nil
		}
	})
}

// coalesce sorts inputs, and splits them into runs that lie close enough in one root for one request.
func coalesce(inputs []*input) (runs [][]*input) {
	slices.SortFunc(inputs, func(a, b *input) int { return cmp.Or(cmp.Compare(a.Root, b.Root), cmp.Compare(a.Pos, b.Pos)) })
	for len(inputs) > 0 {
		first := inputs[0]
		n := 1
		for ; n < len(inputs); n++ {
			next := inputs[n]
			gap := next.Pos - inputs[n-1].end()
			if next.Root != first.Root || gap > gatherGap || next.end()-first.Pos > gatherBytes+gatherGap {
				break
			}
		}
		runs = append(runs, inputs[:n])
		inputs = inputs[n:]
	}
	return runs
}

// end is the position after the input's bytes, its table included.
func (in *input) end() int64 { return in.Pos + in.Size + in.TableSize }

// fetch returns the way to read an input.
func (in *input) fetch(cat *catalog.Catalog, staged *spool) catalog.Fetch {
	if !in.staged {
		return cat.Fetch
	}
	return staged.fetch(in.at - in.Pos)
}
