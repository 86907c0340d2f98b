package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// A transaction is committed at transactionAge, so that Kafka never has to
	// abort it, which would fence its writer.
	transactionAge     = 10 * time.Second
	transactionTimeout = 2 * time.Minute
	// slowestBytesPerSecond stretches stallTimeout for a large group.
	slowestBytesPerSecond = 4 << 20
	// sweepPause separates requests to delete records.
	sweepPause = time.Second
)

var errRewound = errors.New("it has gone back to an earlier offset, so it was made again or lost records")

// A writer sends whatever queued during its last write as one group.
type writer struct {
	log  *Log
	due  <-chan time.Time // when to commit; nil between transactions
	ends [logPartitions]int64
}

func (w *writer) run() {
	l := w.log
	defer close(l.stopped)
	for l.ctx.Err() == nil {
		var err error
		select {
		case <-l.ctx.Done():
		case <-w.due:
			err = w.commit()
		case <-l.queued:
			l.mu.Lock()
			group, closing := l.queue, l.closing
			l.queue = nil
			l.mu.Unlock()
			if err = w.write(group); err == nil && closing {
				_ = w.commit() // It only spares the next owner an abort.
				return
			}
		}
		if err != nil {
			_ = l.fail(err)
		}
	}
}

// within gives a step its time. The client does not give up on a request whose
// outcome it does not know, so it is closed instead.
func (w *writer) within(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(w.log.ctx, limit)
	defer cancel()
	stop := context.AfterFunc(ctx, w.log.client.Close)
	err := step(ctx)
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (w *writer) commit() error {
	if w.due == nil {
		return nil
	}
	w.due = nil
	return w.within(stallTimeout, func(ctx context.Context) error { return w.log.client.EndTransaction(ctx, kgo.TryCommit) })
}

func (w *writer) write(group []*entry) error {
	if len(group) == 0 {
		return nil
	}
	bytes := 0
	for _, e := range group {
		e.seal()
		bytes += e.bytes
	}
	limit := stallTimeout + time.Duration(bytes/slowestBytesPerSecond)*time.Second
	if err := w.within(limit, func(ctx context.Context) error { return w.produce(ctx, group) }); err != nil {
		return err
	}
	for _, e := range group {
		if e.at() < w.ends[e.partition] {
			return errRewound
		}
		w.ends[e.partition] = e.at() + int64(len(e.records))
	}
	w.log.publish(group)
	return nil
}

// produce hands over the whole group before any of it is sent. A failure then
// fails all that follows it in its partition, and leaves no gap.
func (w *writer) produce(ctx context.Context, group []*entry) error {
	client := w.log.client
	if w.due == nil {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		w.due = time.After(transactionAge)
	}
	failure := make(chan error, 1)
	promise := func(_ *kgo.Record, err error) {
		if err != nil && len(failure) == 0 { // Promises are called one at a time.
			failure <- err
		}
	}
	for _, e := range group {
		for i := range e.records {
			client.Produce(context.Background(), &e.records[i], promise) //nolint:contextcheck // Flush is what waits.
		}
	}
	if err := client.Flush(ctx); err != nil || len(failure) == 0 {
		return err
	}
	return <-failure
}

// publish shows a durable group to readers and to those who wait for it.
func (l *Log) publish(group []*entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range group {
		if e.kind == kindRecord {
			for i := range e.records {
				l.keepPiece(&e.records[i])
			}
			l.advance(newRecord(e.label, e.at(), e.records[0].Value))
		}
		if e.written != nil {
			close(e.written)
		}
	}
	l.durable.Store(uint64(max(l.end.offset, 1) - 1)) // end is unset until the markers are in.
	close(l.advanced)
	l.advanced = make(chan struct{})
}

// advance moves the end over one more record. The caller holds mu.
func (l *Log) advance(r *record) {
	l.keepRecord(l.end.offset, r)
	l.end = l.end.after(r)
	l.index = l.index.add(l.end, indexSpacing)
}

// sweep has Kafka delete what was trimmed, and older checkpoints. That waits for
// every replica, so nobody waits for it.
func (l *Log) sweep() {
	var swept [logPartitions]int64
	for warned := false; ; {
		select {
		case <-l.trimmed:
		case <-l.ctx.Done():
			return
		}
		l.mu.Lock()
		cuts := [logPartitions]int64{l.index[0].at, l.checkpoint.at}
		l.mu.Unlock()
		if cuts == swept {
			continue
		}
		err := l.deleteBefore(cuts)
		if err == nil {
			swept = cuts
		} else if raise(l.trimmed); !warned && l.ctx.Err() == nil {
			l.store.options.Logger.Warn("Kafka has not deleted delivered records, and will be asked again", "topic", l.birth.Topic, "error", err)
		}
		warned = err != nil
		select {
		case <-time.After(sweepPause):
		case <-l.ctx.Done():
		}
	}
}

func (l *Log) deleteBefore(cuts [logPartitions]int64) error {
	// The request names the topic, and must not reach another of the same name.
	if t, err := describeTopic(l.ctx, l.client, l.birth.Topic); err != nil || !l.birth.in(t) {
		return err
	}
	var offsets kadm.Offsets
	for partition, at := range cuts {
		offsets.AddOffset(l.birth.Topic, int32(partition), at, -1)
	}
	responses, err := kadm.NewClient(l.client).DeleteRecords(l.ctx, offsets)
	if err != nil {
		return err
	}
	return responses.Error()
}
