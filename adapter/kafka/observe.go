package kafka

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/stream"
)

// longTransaction is how long one may hold a partition back before a diagnosis reports it: twice the clients' default timeout.
const longTransaction = 2 * time.Minute

type groupPartition struct {
	group, topic string
	index        int32
}

// lags has those of this server's groups, as last measured.
type lags = atomic.Pointer[map[groupPartition]int64]

// followLag measures the groups' lag: every 14 s for a meter provider, and every 2 s while somebody takes samples.
func (s *Server) followLag() {
	const step, stepsForMeters = 2 * time.Second, 7
	// rest keeps the measuring of very many partitions to a tenth of the time.
	var rest time.Duration
	for steps := 1; wait.Sleep(s.ctx, step+rest); steps++ {
		rest = 0
		sampled := s.rec.GaugesWanted()
		if !sampled && !s.rec.Metering() {
			s.lags.Store(nil) // it would only grow stale
			continue
		}
		if !sampled && steps < stepsForMeters {
			continue
		}
		start := time.Now()
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		err := s.measureLag(ctx)
		cancel()
		if err != nil && s.ctx.Err() == nil {
			s.rec.Log().Warn("measuring the lag of Kafka groups failed", "error", fmt.Sprint(err))
		}
		steps, rest = 0, min(9*time.Since(start), stepsForMeters*step)
	}
}

// measureLag reads the partitions' ends from the store, because other servers lead some.
func (s *Server) measureLag(ctx context.Context) error {
	type commit struct {
		groupPartition
		offset int64
	}
	commits := map[string][]commit{} // by stream
	for _, gs := range s.groups.Open() {
		gs.lock(func() {
			for _, g := range gs.byID {
				for p, o := range g.offsets {
					key := partition.ID{Topic: p.Topic, TopicID: o.TopicID, Index: p.Index}.Stream()
					if t := s.topics.byID(o.TopicID); t != nil && p.Index < t.Ready {
						key = t.streams[p.Index]
					}
					commits[key] = append(commits[key], commit{groupPartition{strings.ToValidUTF8(g.id, "?"), p.Topic, p.Index}, o.Offset})
				}
			}
		})
	}
	lag := map[groupPartition]int64{}
	if len(commits) > 0 {
		if err := s.eachPartition(ctx, func(status stream.Status) {
			for _, c := range commits[status.Name] {
				lag[c.groupPartition] += max(int64(status.End)-max(c.offset, int64(status.Compacted.Start)), 0)
			}
		}); err != nil {
			return err
		}
	}
	s.lags.Store(&lag)
	return nil
}

func (s *Server) observe(g *metrics.Gauges) {
	for name, log := range s.logs.Open() {
		offsets := log.Offsets()
		g.Stream(metrics.Unstable, name, offsets.HighWatermark-offsets.LastStable)
	}
	if lags := s.lags.Load(); lags != nil {
		for of, lag := range *lags {
			g.Partition(metrics.GroupLag, of.topic, of.group, of.index, lag)
		}
	}
}

func (s *Server) examine() (findings []diagnosis.Finding) {
	findings = s.topics.offerFindings()
	for name, log := range s.logs.Open() {
		findings = append(findings, log.Findings()...)
		if held, offsets := log.Unstable(), log.Offsets(); held >= longTransaction {
			findings = append(findings, diagnosis.Finding{
				Bottleneck: diagnosis.OpenTransaction, Stream: name, Weight: int64(held),
				Evidence: fmt.Sprintf("the last stable offset has been at %d for %v, and the high watermark is %d", offsets.LastStable, held.Round(time.Second), offsets.HighWatermark),
			})
		}
	}
	return findings
}
