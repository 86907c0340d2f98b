package kafkasource

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const unknown = -1

// A position is a partition's offset token.
type position struct {
	next int64 // the first offset that is not stored
	// epoch is that of the leader that wrote the record before next, by which a rewritten log shows; or unknown.
	epoch int32
	lost  int64 // offsets that were deleted before they were read, over all time
}

// tokenLayout is stored, so it may only grow at its end.
const tokenLayout = "%d epoch=%d lost=%d"

func (p position) token() string { return fmt.Sprintf(tokenLayout, p.next, p.epoch, p.lost) }

func parsePosition(token string) (p position, err error) {
	if _, err := fmt.Sscanf(token, tokenLayout, &p.next, &p.epoch, &p.lost); err != nil || p.next < 0 {
		return p, troubled("stop whatever else uses this producer's name, and reset it with `sluice stream reset-producer`",
			"the partition's offset token was not written by a Kafka source")
	}
	return p, nil
}

// The times by which Kafka is asked for the two ends of a partition.
const (
	atEnd   = -1
	atStart = -2
)

// offsetAt returns a partition's first offset from a time on, or unknown if there is none. The end is that of
// the committed records.
func (r *reader) offsetAt(ctx context.Context, id partitionID, millis int64) (int64, error) {
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.Timestamp = id.index, millis
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = 1
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: id.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	response, err := request.RequestWith(ctx, r.client)
	if err == nil && (len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1) {
		err = errors.New("the broker's answer lacks the partition")
	}
	if err == nil {
		answer := response.Topics[0].Partitions[0]
		if err = kerr.ErrorForCode(answer.ErrorCode); err == nil {
			return answer.Offset, nil
		}
	}
	return 0, fmt.Errorf("the partition's offsets cannot be listed: %w", err)
}

// origin is where an earlier consumer stopped. It is looked up once, by whoever holds the turn.
type origin struct {
	turn    chan struct{}
	offsets kadm.OffsetResponses
	loaded  map[string]map[int32]int64 // by topic
}

// firstOffset returns where a partition that was never read begins, given its ends.
func (p *partition) firstOffset(ctx context.Context, start, end int64) (int64, error) {
	settings := p.reader.settings.Start
	switch {
	case !settings.Time.IsZero():
		at, err := p.reader.offsetAt(ctx, p.id, max(settings.Time.UnixMilli(), 0))
		if at == unknown {
			at = end
		}
		return at, err
	case settings.Group != "":
		at, err := p.reader.stoppedAt(ctx, p.topic, p.id.index)
		if at > end && err == nil {
			err = troubled("if the topic was made again, remove start; else wait for its open transactions to end",
				"the earlier consumer reached offset %d, and the partition ends at %d", at, end)
		}
		if at != unknown || err != nil {
			return at, err
		}
	}
	return start, nil
}

// stoppedAt returns the first offset that the group in start did not deliver, or unknown.
func (r *reader) stoppedAt(ctx context.Context, t topic, index int32) (int64, error) {
	o := &r.origin
	select {
	case o.turn <- struct{}{}:
		defer func() { <-o.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if o.offsets == nil {
		offsets, err := r.lastOffsets(ctx)
		if err != nil {
			return 0, err
		}
		o.offsets, o.loaded = offsets, map[string]map[int32]int64{}
	}
	at := int64(unknown)
	if committed, ok := o.offsets.Lookup(t.name, index); ok {
		at = committed.At
	}
	// Kafka forgets a deleted topic's offsets. Without any, the table's rows may be of an earlier topic.
	if !r.settings.Start.Table || len(o.offsets[t.name]) == 0 {
		return at, nil
	}
	if _, ok := o.loaded[t.name]; !ok {
		loaded, err := r.options.Loaded(ctx, t.stream, t.name)
		if err != nil {
			return 0, troubled("let the gateway's role select from the table, or remove start.table at the risk of repeats",
				"the table's last offsets cannot be read from RECORD_METADATA: %v", err)
		}
		o.loaded[t.name] = loaded
	}
	if last, ok := o.loaded[t.name][index]; ok {
		at = max(at, last+1)
	}
	return at, nil
}

func (r *reader) lastOffsets(ctx context.Context) (kadm.OffsetResponses, error) {
	group := r.settings.Start.Group
	described, err := r.admin.DescribeGroups(ctx, group)
	if err == nil && !errors.Is(described[group].Err, kerr.GroupIDNotFound) {
		err = described[group].Err
	}
	if err != nil {
		return nil, fmt.Errorf("group %s cannot be described: %w", group, err)
	}
	if state := described[group].State; len(described[group].Members) > 0 || state != "Empty" && state != "Dead" && state != "" {
		return nil, troubled("stop the connector (pausing it is not enough); the source then takes over by itself",
			"the source is to start where group %s stopped, and that group is still running", group)
	}
	offsets, err := r.fetchOffsets(ctx, group)
	if err == nil && len(offsets) == 0 {
		err = troubled("correct start.group, or remove it to begin at the oldest record",
			"the source is to start where group %s stopped, and that group has no offsets", group)
	}
	return offsets, err
}

// startTimeout allows for the query behind start.table.
const startTimeout = 5 * time.Minute
