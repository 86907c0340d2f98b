package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	fetchBytes = 2 << 20
	retryPause = 50 * time.Millisecond
)

var (
	errNotYet    = errors.New("the leader does not show a record that it has acknowledged")
	decompressor = kgo.DefaultDecompressor()
)

// A partition can be read at any offset, which a consumer is too heavy for.
type partition struct {
	client *kgo.Client
	topic  topic
	number int32
	leader atomic.Pointer[kgo.Broker] // nil when it has to be looked up
}

// A page is the answer to one fetch.
type page struct {
	records    []*kgo.Record
	next       int64 // where the next page begins
	start, end int64 // of the partition
}

// retry repeats try until it works, fails for good, or patience has passed.
func retry(ctx context.Context, patience time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try(ctx)
		if refusal, ok := errors.AsType[*kerr.Error](err); err == nil || ok && !refusal.Retriable {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
}

// read returns the page at an offset, once the partition reaches known.
func (p *partition) read(ctx context.Context, from, known int64) (got page, err error) {
	err = retry(ctx, stallTimeout, func(ctx context.Context) error {
		if got, err = p.fetch(ctx, from); err == nil && got.next == from && from < known {
			err = errNotYet
		}
		if err != nil {
			p.leader.Store(nil)
		}
		return err
	})
	if err != nil {
		err = fmt.Errorf("read offset %d of partition %d: %w", from, p.number, err)
	}
	return got, err
}

func (p *partition) fetch(ctx context.Context, from int64) (page, error) {
	leader := p.leader.Load()
	if leader == nil {
		found, err := describeTopic(ctx, p.client, p.topic.name)
		if err != nil {
			return page{}, err
		}
		if found.id != p.topic.id || int(p.number) >= len(found.leaders) {
			return page{}, kerr.UnknownTopicID
		}
		leader = p.client.Broker(int(found.leaders[p.number]))
		p.leader.Store(leader)
	}
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = p.number, from, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes, request.SessionEpoch = fetchBytes, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.topic.name, TopicID: p.topic.id, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
	response, err := request.RequestWith(ctx, leader)
	if err != nil {
		return page{}, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return page{}, errors.Join(kerr.ErrorForCode(response.ErrorCode), errors.New("the answer has no partition"))
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadUncommitted()}
	got, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], decompressor, nil)
	return page{got.Records, next, got.LogStartOffset, got.HighWatermark}, got.Err
}

// start returns the first offset that Kafka still has.
func (p *partition) start(ctx context.Context, end int64) (int64, error) {
	got, err := p.read(ctx, end, 0)
	return got.start, err
}

// scan visits the pieces from one offset on, in whole pages, until it has
// passed another or visit has returned false.
func (p *partition) scan(ctx context.Context, from, to int64, visit func(label, *kgo.Record) (bool, error)) error {
	for more := true; more && from < to; {
		got, err := p.read(ctx, from, to)
		if err != nil {
			return err
		}
		for _, r := range got.records {
			l, ok := labelOf(r)
			if !ok {
				return fmt.Errorf("offset %d of partition %d %w", r.Offset, p.number, errForeign)
			}
			again, err := visit(l, r)
			if err != nil {
				return err
			}
			more = more && again
		}
		from = got.next
	}
	return nil
}
