package kafkasource

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// sessionTimeout is how long the partitions of a dead node wait for another.
	sessionTimeout = 10 * time.Second
	// leaveTimeout bounds each farewell to Kafka, which may be the reason for leaving.
	leaveTimeout = 2 * time.Second
	// concurrentStarts bounds the partitions that look for their position at once.
	concurrentStarts = 8
)

// A reader is a source's membership of its group, for one set of topics.
//
// The group's client fetches nothing. Partitions come and go on a client of their own, at offsets that the
// group has no say in.
type reader struct {
	*source
	topics   map[string]topic
	instance string
	member   *kgo.Client
	fetcher  *fetcher
	origin   origin
	starting chan struct{} // a semaphore

	cancel  context.CancelFunc
	ready   chan struct{} // closed once member is set
	workers sync.WaitGroup

	mu         sync.Mutex // guards the rest
	partitions map[partitionID]*partition
	groupErr   error
}

func (s *source) startReader(ctx context.Context, topics map[string]topic) (r *reader, err error) {
	r = &reader{
		source: s, topics: topics, instance: "sluice-" + s.options.Instance, partitions: map[partitionID]*partition{},
		starting: make(chan struct{}, concurrentStarts), ready: make(chan struct{}), origin: origin{turn: make(chan struct{}, 1)},
	}
	if r.fetcher, err = newFetcher(s.connection); err != nil {
		return nil, err
	}
	// A former self that crashed would hold its partitions, or hand over an assignment for other topics.
	r.leave(ctx)

	reading, cancel := context.WithCancel(s.reading)
	r.cancel = cancel
	assigned := func(_ context.Context, _ *kgo.Client, gained map[string][]int32) { r.gain(reading, gained) }
	r.member, err = kgo.NewClient(append(s.connection,
		kgo.ConsumerGroup(s.group), kgo.InstanceID(r.instance), kgo.ConsumeTopics(slices.Collect(maps.Keys(topics))...),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(min(s.settings.Interval/2, time.Second)), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(r.lose), kgo.OnPartitionsLost(r.lose),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}))...)
	if err != nil {
		cancel()
		r.fetcher.client.Close()
		return nil, err
	}
	close(r.ready)
	r.workers.Go(func() { r.fetcher.run(reading) })
	r.workers.Go(func() { r.watchGroup(reading) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reader = r
	return r, nil
}

func (r *reader) close(ctx context.Context) {
	r.cancel()
	r.workers.Wait()
	for _, p := range r.all() {
		<-p.done
	}
	publishCtx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	r.publish(publishCtx)
	r.source.mu.Lock()
	r.reader = nil
	r.source.mu.Unlock()

	r.member.Close()
	r.lose(ctx, nil, nil)
	r.fetcher.client.Close()
	r.leave(ctx)
}

// leave takes this instance out of the group. Failing that, the group waits for sessionTimeout.
func (r *reader) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.Members = r.group, []kmsg.LeaveGroupRequestMember{{InstanceID: &r.instance}}
	_, _ = request.RequestWith(ctx, r.client)
}

func (r *reader) gain(ctx context.Context, gained map[string][]int32) {
	<-r.ready
	r.mu.Lock()
	defer r.mu.Unlock()
	r.groupErr = nil
	for name, indexes := range gained {
		for _, index := range indexes {
			t, known := r.topics[name]
			if id := (partitionID{name, index}); known && r.partitions[id] == nil {
				r.partitions[id] = startPartition(ctx, r, t, index)
			}
		}
	}
}

// lose stops partitions, or all of them if it is called without a client.
func (r *reader) lose(_ context.Context, client *kgo.Client, lost map[string][]int32) {
	var stopping []*partition
	r.mu.Lock()
	for id, p := range r.partitions {
		if client == nil || slices.Contains(lost[id.topic], id.index) {
			p.cancel()
			stopping = append(stopping, p)
			delete(r.partitions, id)
		}
	}
	r.mu.Unlock()
	for _, p := range stopping {
		<-p.done
	}
}

func (r *reader) all() []*partition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.partitions))
}

// watchGroup collects the reasons for which the group cannot be joined. The client keeps trying.
func (r *reader) watchGroup(ctx context.Context) {
	for ctx.Err() == nil {
		r.member.PollFetches(ctx).EachError(func(_ string, _ int32, err error) {
			if e, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.groupErr = fmt.Errorf("consumer group %s cannot be joined: %w", r.group, e.Err)
			}
		})
	}
}

func (r *reader) groupError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.partitions) > 0 { // The error was overtaken by a join.
		r.groupErr = nil
	}
	return r.groupErr
}
