package kafka

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
)

// configOf turns checked configs into a partition's settings.
func configOf(configs map[string]string) (c partition.Config) {
	text := func(name string) string {
		if value, set := configs[name]; set {
			return value
		}
		return settings[name].standard
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text(name), 10, 64)
		return n
	}
	// Kafka's zero is a limit, and ours is none, as is anything over a century.
	span := func(name string) time.Duration {
		if n := number(name); n >= 0 && n < 100*365*24*3600*1000 {
			return max(time.Duration(n)*time.Millisecond, 1)
		}
		return 0
	}
	policy := listOf(text("cleanup.policy"))
	if slices.Contains(policy, "delete") {
		c.Retention.Age = span("retention.ms")
		if number("retention.bytes") >= 0 {
			c.Retention.Bytes = max(number("retention.bytes"), 1)
		}
	}
	const forEver = 100 * 365 * 24 * time.Hour
	c.Compact = slices.Contains(policy, "compact")
	if number("min.compaction.lag.ms") > 0 {
		c.CompactionLag = cmp.Or(span("min.compaction.lag.ms"), forEver)
	}
	c.TombstoneAge, c.MaxBatchBytes = cmp.Or(span("delete.retention.ms"), forEver), int(max(number("max.message.bytes"), 1))
	c.AppendTime = text("message.timestamp.type") == "LogAppendTime"
	c.MaxPast, c.MaxFuture = span("message.timestamp.before.max.ms"), span("message.timestamp.after.max.ms")
	return c
}

// deletes reports whether a topic's policy allows DeleteRecords. Only one that compacts, and does nothing else, forbids it.
func (t *topic) deletes() bool {
	policy := listOf(t.Configs["cleanup.policy"])
	return slices.Contains(policy, "delete") || !slices.Contains(policy, "compact")
}

func describe(configs map[string]string) (list []kmsg.DescribeConfigsResponseResourceConfig) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		s := settings[name]
		c := kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: &s.standard, IsDefault: true, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: s.kind}
		value, set := configs[name]
		if set {
			c.Value, c.IsDefault, c.Source = &value, false, kmsg.ConfigSourceDynamicTopicConfig
		}
		if set || !s.hidden {
			list = append(list, c)
		}
	}
	return list
}

// brokerConfigs are those that tools ask a broker for. None can be altered.
func (s *Server) brokerConfigs() (list []kmsg.DescribeConfigsResponseResourceConfig) {
	all := map[string]string{
		"auto.create.topics.enable": strconv.FormatBool(!s.opts.NoAutoCreate), "num.partitions": strconv.Itoa(int(s.opts.Partitions)),
		"node.id": strconv.Itoa(int(s.opts.Node)), "default.replication.factor": "1", "delete.topic.enable": "true",
		"transaction.max.timeout.ms":       strconv.FormatInt(s.opts.MaxTransactionTimeout.Milliseconds(), 10),
		"group.initial.rebalance.delay.ms": strconv.FormatInt(s.opts.InitialRebalanceDelay.Milliseconds(), 10),
	}
	for name, of := range map[string]string{"log.cleanup.policy": "cleanup.policy", "log.retention.ms": "retention.ms", "log.retention.bytes": "retention.bytes", "message.max.bytes": "max.message.bytes"} {
		all[name] = settings[of].standard
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: new(all[name]), ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kmsg.ConfigTypeString})
	}
	return list
}

// maxResources bounds the topics of one administrator's request, whose answer is far larger than it.
const maxResources = 10_000

func (c *call) describeConfigs(req *kmsg.DescribeConfigsRequest, res *kmsg.DescribeConfigsResponse) {
	for i, r := range req.Resources {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		var no *refusal
		switch {
		case i >= maxResources:
			no = refuse(policyViolation, "a request takes at most %d resources", maxResources)
		case r.ResourceType == kmsg.ConfigResourceTypeBroker:
			out.Configs = c.brokerConfigs()
		case r.ResourceType != kmsg.ConfigResourceTypeTopic:
			no = refuse(invalidRequest, "only topics and brokers have configs")
		case r.ResourceName == groupsTopic:
			out.Configs = describe(c.topics.internal.Configs)
		default:
			t, err := c.topics.current(c.ctx, r.ResourceName)
			no = cmp.Or(checkTopicName(r.ResourceName), c.trouble(err), absent(t))
			if no == nil && t.offered != nil {
				out.Configs, err = t.offered[0].configs(c.ctx)
				no = c.trouble(err)
			} else if no == nil {
				out.Configs = describe(t.Configs)
			}
		}
		if len(r.ConfigNames) > 0 {
			out.Configs = slices.DeleteFunc(out.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
				return !slices.Contains(r.ConfigNames, c.Name)
			})
		}
		out.ErrorCode, out.ErrorMessage = c.refused(no)
		res.Resources = append(res.Resources, out)
	}
}

func absent(t *topic) *refusal {
	if t == nil {
		return refuse(unknownTopic, "there is no such topic")
	}
	return nil
}

// alter has edit change a copy of a topic's configs.
func (c *call) alter(kind kmsg.ConfigResourceType, name string, validateOnly bool, edit func(map[string]string) *refusal) *refusal {
	if kind != kmsg.ConfigResourceTypeTopic {
		return refuse(invalidRequest, "only a topic's configs can be altered")
	}
	if no := checkTopicName(name); no != nil {
		return no
	}
	_, _, no, err := c.topics.update(c.ctx, name, func(old *topic) (*topic, *refusal) {
		if old == nil {
			return nil, c.unchangeable(name)
		}
		next := *old
		next.Configs = map[string]string{}
		maps.Copy(next.Configs, old.Configs)
		if no := edit(next.Configs); no != nil || validateOnly {
			return old, no
		}
		return &next, nil
	})
	return cmp.Or(c.trouble(err), no)
}

func (c *call) alterConfigs(req *kmsg.AlterConfigsRequest, res *kmsg.AlterConfigsResponse) {
	for _, r := range req.Resources {
		out := kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		out.ErrorCode, out.ErrorMessage = c.refused(c.alter(r.ResourceType, r.ResourceName, req.ValidateOnly, func(configs map[string]string) (no *refusal) {
			clear(configs)
			for i := 0; i < len(r.Configs) && no == nil; i++ {
				no = setConfig(configs, r.Configs[i].Name, r.Configs[i].Value)
			}
			return no
		}))
		res.Resources = append(res.Resources, out)
	}
}

func (c *call) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, res *kmsg.IncrementalAlterConfigsResponse) {
	for _, r := range req.Resources {
		out := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		out.ErrorCode, out.ErrorMessage = c.refused(c.alter(r.ResourceType, r.ResourceName, req.ValidateOnly, func(configs map[string]string) (no *refusal) {
			for i := 0; i < len(r.Configs) && no == nil; i++ {
				no = editConfig(configs, r.Configs[i])
			}
			return no
		}))
		res.Resources = append(res.Resources, out)
	}
}

func editConfig(configs map[string]string, edit kmsg.IncrementalAlterConfigsRequestResourceConfig) *refusal {
	s := settings[edit.Name]
	switch {
	case edit.Op == kmsg.IncrementalAlterConfigOpSet:
		return setConfig(configs, edit.Name, edit.Value)
	case edit.Op == kmsg.IncrementalAlterConfigOpDelete:
		delete(configs, edit.Name)
		return nil
	case edit.Op != kmsg.IncrementalAlterConfigOpAppend && edit.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return refuse(invalidRequest, "there is no operation %d", edit.Op)
	case s.kind != kmsg.ConfigTypeList || edit.Value == nil || len(*edit.Value) > maxConfigBytes:
		return refuse(invalidConfig, "%.100q is not a list, or that is no value for it", edit.Name)
	}
	// An empty list is not the default: an empty cleanup.policy must not gain "delete".
	current, set := configs[edit.Name]
	if !set {
		current = s.standard
	}
	list := listOf(current)
	for _, item := range listOf(*edit.Value) {
		if edit.Op == kmsg.IncrementalAlterConfigOpSubtract {
			list = slices.DeleteFunc(list, func(old string) bool { return old == item })
		} else if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return setConfig(configs, edit.Name, new(strings.Join(list, ",")))
}
