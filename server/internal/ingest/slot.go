package ingest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/shardlog"
)

const (
	minReopenDelay = 200 * time.Millisecond
	maxReopenDelay = 10 * time.Second
)

// A slot keeps one shard of a stream alive. A shard whose log fails is never
// used again, because a later sync could succeed with the data gone; the slot
// recovers a new one from what is really stored.
type slot struct {
	stream *stream
	index  int
	shard  atomic.Pointer[shard]   // nil while it is down
	outage atomic.Pointer[failure] // why it was last down
	away   atomic.Bool             // it is another node's, or on its way to this one
}

type failure struct {
	err error
	// rows are the last counts known, for the status to show meanwhile.
	rows Rows
}

// get returns the live shard.
func (sl *slot) get() (*shard, error) {
	if sl.away.Load() {
		return nil, ErrElsewhere(sl.stream.routeTo(sl.index))
	}
	if s := sl.shard.Load(); s != nil {
		return s, nil
	}
	if sl.stream.gateway.ctx.Err() != nil {
		return nil, errStopping()
	}
	return nil, sl.errDown()
}

func (sl *slot) open(ctx context.Context) error {
	s, err := openShard(ctx, sl.stream, sl.index)
	if err != nil {
		sl.noteOutage(err)
		return err
	}
	sl.shard.Store(s)
	return nil
}

func (sl *slot) noteOutage(err error) {
	down := failure{err: err}
	if earlier := sl.outage.Load(); earlier != nil {
		down.rows = earlier.rows
	}
	sl.outage.Store(&down)
}

// run follows the first open, whether or not that worked, until ctx ends.
func (sl *slot) run(ctx context.Context) {
	if sl.stream.gateway.cluster != nil {
		sl.follow(ctx)
		return
	}
	for delay := minReopenDelay; ; delay = min(2*delay, maxReopenDelay) {
		if s := sl.shard.Load(); s != nil {
			started := time.Now()
			sl.watch(s)
			if time.Since(started) > maxReopenDelay {
				delay = minReopenDelay
			}
		}
		if ctx.Err() != nil {
			return
		}
		err := sl.outage.Load().err
		sl.stream.logger.Error("the shard is down", "shard", sl.index, "error", err)
		if permanent(err) || !sleep(ctx, delay) {
			return
		}
		if sl.open(ctx) == nil {
			sl.stream.logger.Info("the shard has recovered", "shard", sl.index)
			sl.stream.nudged.raise()
		}
	}
}

// watch returns once the shard has ended and is closed.
func (sl *slot) watch(s *shard) {
	select {
	case <-s.log.Failed():
		s.cancel(s.log.Err())
	case <-s.ctx.Done():
	}
	s.mu.Lock()
	rows := s.state.rows()
	s.mu.Unlock()
	sl.outage.Store(&failure{context.Cause(s.ctx), rows})
	sl.shard.Store(nil)
	s.close()
}

// permanent reports whether recovering again would only meet the same fault.
func permanent(err error) bool {
	return errors.Is(err, shardlog.ErrCorrupt) || errors.Is(err, errUndecodable)
}
