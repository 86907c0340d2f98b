package kafka

import (
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRemoveWaitsWhileABrokerStillListsTheDeletedTopic(t *testing.T) {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	w := &world{t, Options{Client: []kgo.Opt{kgo.SeedBrokers(broker.ListenAddrs()...)}, Name: "c", Owner: "org-acct", Logger: slog.New(slog.DiscardHandler)}}
	ctx, store := w.Context(), w.store()
	w.must(store.Declare(ctx, Stream{Name: orders.Stream, Shards: 1}, 0))
	w.must(w.open(store).Close())
	streams, err := store.Streams(ctx)
	w.must(err)
	w.must(store.Undeclare(ctx, streams[0]))
	stale, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, store.client)
	w.must(err)

	var staleAnswers atomic.Int32 // how many more the broker gives
	staleAnswers.Store(2)
	broker.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		if r.(*kmsg.MetadataRequest).Topics != nil || staleAnswers.Add(-1) < 0 {
			return nil, nil, false
		}
		return stale, nil, true
	})
	w.must(store.Remove(ctx, orders.Stream))
	topics, err := describeTopics(ctx, store.client)
	if _, listed := topics[w.topic()]; err != nil || listed {
		t.Errorf("after the removal the topic is listed: %t, %v", listed, err)
	}
}

func removedStreamLeavesNoTopic(w *world) {
	ctx, first, slow := w.Context(), w.store(), w.store()
	declare := func() Stream {
		w.must(first.Declare(ctx, Stream{Name: orders.Stream, Shards: 1}, 0))
		streams, err := slow.Streams(ctx)
		w.must(err)
		return streams[0]
	}
	old := declare()
	log := w.open(first)
	oldID := log.ID()
	w.must(log.Close())

	// The process that removes the stream stops before it has deleted the topic.
	w.must(slow.Undeclare(ctx, old))
	if _, err := first.Open(ctx, orders); err == nil {
		w.Error("the log of a removed stream was opened")
	}
	declare()
	log = w.open(first)
	if log.ID() == oldID {
		w.Error("the new stream has the old log")
	}

	// It goes on late, and tries again.
	w.must(slow.Remove(ctx, orders.Stream))
	w.must(slow.Undeclare(ctx, old))
	w.must(slow.Remove(ctx, orders.Stream))
	at, err := log.Append([]byte{1})
	w.must(err)
	w.must(log.Sync(ctx, at))
	if streams, err := first.Streams(ctx); err != nil || len(streams) != 1 {
		w.Errorf("the catalog has %v, %v", streams, err)
	}
}
