package kafkasource

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// What is fetched and not yet stored is at most concurrentFetches+1 times fetchBytes, before decompression.
const (
	fetchBytes        = 2 << 20
	concurrentFetches = 4
	fetchWait         = 500 * time.Millisecond
)

// A feed is one partition's records from one offset on. A partition that must go back makes a new one.
type feed struct {
	id      partitionID
	from    kgo.Offset
	fetched chan fetched
	ended   chan struct{}
}

// fetched is one fetch's part of a partition. Its receiver calls done once it has no more use for it.
type fetched struct {
	kgo.FetchPartition
	topicID [16]byte
	done    func()
}

// A fetcher fetches for all feeds at once, and takes the next fetch when all are done with the last.
//
// It starts and ends feeds only between two polls, so records that were fetched for one feed can never reach
// the next feed of the same partition.
type fetcher struct {
	client *kgo.Client
	feeds  map[partitionID]*feed // belongs to run

	mu        sync.Mutex // guards the rest
	changed   []*feed    // started or ended
	interrupt context.CancelFunc
}

func newFetcher(connection []kgo.Opt) (*fetcher, error) {
	client, err := kgo.NewClient(append(connection,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// Without the markers of transactions, a position would stop short of the partition's end.
		kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(fetchBytes), kgo.MaxConcurrentFetches(concurrentFetches), kgo.FetchMaxWait(fetchWait))...)
	return &fetcher{client: client, feeds: map[partitionID]*feed{}, interrupt: func() {}}, err
}

func (f *fetcher) open(id partitionID, from kgo.Offset) *feed {
	opened := &feed{id: id, from: from, fetched: make(chan fetched), ended: make(chan struct{})}
	f.note(opened)
	return opened
}

func (f *fetcher) end(ended *feed) {
	close(ended.ended)
	f.note(ended)
}

func (f *fetcher) note(changed *feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed = append(f.changed, changed)
	f.interrupt()
}

func (f *fetcher) run(ctx context.Context) {
	for ctx.Err() == nil {
		pollCtx, cancel := context.WithCancel(ctx)
		f.mu.Lock()
		changed := f.changed
		f.changed, f.interrupt = nil, cancel
		f.mu.Unlock()
		f.apply(changed)
		fetches := f.client.PollFetches(pollCtx)
		cancel()

		var busy sync.WaitGroup
		for _, fetch := range fetches {
			for _, t := range fetch.Topics {
				for _, p := range t.Partitions {
					if to := f.feeds[partitionID{t.Topic, p.Partition}]; to != nil {
						to.give(fetched{p, t.TopicID, busy.Done}, &busy)
					}
				}
			}
		}
		busy.Wait()
	}
}

func (to *feed) give(part fetched, busy *sync.WaitGroup) {
	busy.Add(1)
	select {
	case to.fetched <- part:
	case <-to.ended:
		busy.Done()
	}
}

func (f *fetcher) apply(changed []*feed) {
	removed, added := map[string][]int32{}, map[string]map[int32]kgo.Offset{}
	for _, c := range changed {
		id := c.id
		select {
		case <-c.ended:
			if f.feeds[id] == c {
				delete(f.feeds, id)
				delete(added[id.topic], id.index)
				removed[id.topic] = append(removed[id.topic], id.index)
			}
		default:
			if f.feeds[id] = c; added[id.topic] == nil {
				added[id.topic] = map[int32]kgo.Offset{}
			}
			added[id.topic][id.index] = c.from
		}
	}
	if len(removed) > 0 {
		f.client.RemoveConsumePartitions(removed)
	}
	if len(added) > 0 {
		f.client.AddConsumePartitions(added)
	}
}
