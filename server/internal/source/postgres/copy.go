package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/postgres"
	"github.com/sluice/sluice/internal/row/format/pgrow"
	"github.com/sluice/sluice/server/internal/source"
)

// A table is copied in the order of its blocks, in stripes that its workers take in turn.
//
// After a break, a table with a key goes on from the same blocks under a new snapshot. A row that has not been written
// since the copy began still lies where it did, unless the table's file has changed, which starts the copy again. A
// row that has been written may be missed or copied twice, but its change is stored with all its values, and ranks
// higher. A table without a key counts its rows, and so starts again.

const (
	stripeBlocks = 512
	commitPoll   = 100 * time.Millisecond
)

// A copyCursor is a worker's token.
type copyCursor struct {
	Copy string `json:"copy"` // the position of the copy's rows
	// The worker has stored its rows up to this one.
	Heap   uint32 `json:"heap"`
	Block  int64  `json:"block"`
	Offset int    `json:"offset"`
	Done   bool   `json:"done,omitempty"`
	Closed bool   `json:"closed,omitempty"` // the first worker has also stored the reset
}

// copyJob is one attempt at a copy.
type copyJob struct {
	*session
	table *table
	state *tableState
}

// copy brings the table's copy to its end, and returns errOutdated if another has been asked for meanwhile.
func (s *session) copy(parent context.Context, t *table) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	t.cancelCopy.Store(&cancel)
	job := &copyJob{session: s, table: t, state: t.state.Load()}
	err := job.run(ctx)
	if ctx.Err() != nil {
		return errOutdated
	} else if intake.HasCode(err, intake.CodeRowsLost) {
		return job.startAgain("a repair of the gateway's log gave up some of its rows")
	} else if err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	s.host.Logger.Info("a table has been copied", "table", t.name)
	return nil
}

// startAgain asks for another copy in place of this one, and returns errOutdated.
func (j *copyJob) startAgain(reason string) error {
	err := j.update(j.table, func(_, next *tableState) error {
		next.Copy = &copyState{Reason: reason}
		return nil
	})
	return cmp.Or(err, errOutdated)
}

func (j *copyJob) position() pgrow.Position {
	return pgrow.Position{Generation: j.generation, LSN: uint64(j.state.Since)}
}

func (j *copyJob) workerSuffix(worker int) string {
	return fmt.Sprint(tableSuffix(j.table.name), ":", worker)
}

func (j *copyJob) worker(worker int) *source.Partition {
	return j.partition("the copy of "+j.table.name, j.workerSuffix(worker))
}

func (j *copyJob) run(ctx context.Context) error {
	unread, err := j.hasUnreadRows(ctx)
	if err == nil && unread {
		err = j.read(ctx)
	}
	if err != nil {
		return err
	}
	// The reset switches the view over, so all that the view then needs must be in Snowflake before it.
	for worker := range j.state.Copy.Workers {
		if err := j.awaitWorker(ctx, worker); err != nil {
			return err
		}
	}
	if err := j.awaitChanges(ctx); err != nil {
		return err
	}
	if err := j.close(ctx); err != nil {
		return err
	}
	return j.update(j.table, func(now, next *tableState) error {
		if now.Copy != j.state.Copy {
			return errOutdated
		}
		next.Copy = nil
		return nil
	})
}

func (j *copyJob) hasUnreadRows(ctx context.Context) (bool, error) {
	if err := j.awaitEarlierRows(ctx); err != nil {
		return false, err
	}
	for worker := range j.state.Copy.Workers {
		at, _, err := loadRecord[copyCursor](ctx, j.worker(worker))
		if err != nil || at.Copy != j.position().String() || !at.Done {
			return true, err
		}
	}
	return j.state.awaitsCopy(), nil
}

// awaitEarlierRows waits until Snowflake has what the workers stored before a break, and fails if a repair gave any of
// it up. Opening a worker would tell of that only once, and the answer could be lost before the copy had started again.
func (j *copyJob) awaitEarlierRows(ctx context.Context) error {
	if !j.resumes() {
		return nil
	}
	for worker := range j.state.Copy.Workers {
		err := j.awaitProducer(ctx, j.workerSuffix(worker), func(status intake.ProducerStatus) (bool, error) {
			at, err := parseToken[copyCursor](status.OffsetToken)
			return at.Copy != j.position().String() || status.CommittedSequence == status.LastSequence, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// read stores the rows that are yet to be copied.
func (j *copyJob) read(ctx context.Context) error {
	workers, err := j.countWorkers(ctx)
	if err != nil {
		return err
	}
	share := int64(min(workers, j.settings.CopyWorkers))
	if err := j.copying.Acquire(ctx, share); err != nil {
		return err
	}
	defer j.copying.Release(share)
	conns := make([]*postgres.Conn, workers)
	for i := range conns {
		if conns[i], err = postgres.Connect(ctx, j.settings); err != nil {
			return err
		}
		defer conns[i].Close()
	}
	if err := j.begin(ctx, conns); err != nil {
		return err
	}
	sizes, err := j.measureHeaps(ctx, conns[0])
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, conn := range conns {
		w := &copyWorker{copyJob: j, number: i, conn: conn, sizes: sizes, rows: j.worker(i)}
		group.Go(func() error { return w.rows.Try(ctx, w.run) })
	}
	return group.Wait()
}

func (j *copyJob) resumes() bool { return !j.state.awaitsCopy() && len(j.state.Shape.Key) > 0 }

func (j *copyJob) countWorkers(ctx context.Context) (int, error) {
	if j.resumes() {
		return j.state.Copy.Workers, nil
	}
	if err := j.copying.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer j.copying.Release(1)
	conn, err := postgres.Connect(ctx, j.settings)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := j.measureHeaps(ctx, conn); err != nil {
		return 0, err
	}
	return int(min(1+j.table.blocksTotal.Load()/stripeBlocks, int64(j.settings.CopyWorkers))), nil
}

// measureHeaps returns the blocks of each heap, and starts the count of progress.
func (j *copyJob) measureHeaps(ctx context.Context, conn *postgres.Conn) (sizes []int64, err error) {
	var total int64
	for _, heap := range j.state.Shape.Heaps {
		size, err := postgres.QueryOne[struct{ Blocks int64 }](ctx, conn,
			"SELECT pg_relation_size($1::oid) / current_setting('block_size')::int AS blocks", fmt.Sprint(heap.OID))
		if err != nil {
			return nil, err
		}
		sizes, total = append(sizes, size.Blocks), total+size.Blocks
	}
	j.table.blocksCopied.Store(0)
	j.table.blocksTotal.Store(total)
	return sizes, nil
}

// begin puts the connections under one new snapshot, in which the table is as its state says, and stores that.
func (j *copyJob) begin(ctx context.Context, conns []*postgres.Conn) error {
	lsn, err := j.shareSnapshot(ctx, conns)
	if err != nil {
		return err
	}
	// TRUNCATE and ALTER TABLE change what a snapshot sees. The lock keeps them off, and the look finds any before it.
	for _, heap := range j.state.Shape.Heaps {
		if _, err := conns[0].Run(ctx, "LOCK TABLE ONLY "+heap.SQL+" IN ACCESS SHARE MODE"); err != nil {
			return err
		}
	}
	if err := j.look(); err != nil {
		return err
	}
	if problem := j.survey.Load().refused[j.table.name]; problem != nil {
		return problem
	}
	return j.update(j.table, func(now, next *tableState) error {
		if now != j.state {
			return errOutdated
		}
		if j.resumes() {
			j.host.Logger.Info("a copy goes on after a break", "table", j.table.name)
			next.Resumed = lsn
		} else {
			next.beginCopy(lsn, len(conns))
		}
		j.state = next
		return nil
	})
}

// shareSnapshot returns an LSN such that the connections see exactly the transactions that commit before it. Only a new
// slot gives that. Making it also waits for the transactions that began before the table was published.
func (j *copyJob) shareSnapshot(ctx context.Context, conns []*postgres.Conn) (lsn postgres.LSN, err error) {
	j.snapshotting.Lock()
	defer j.snapshotting.Unlock()
	exporter, err := postgres.ConnectForReplication(ctx, j.settings)
	if err != nil {
		return 0, err
	}
	defer exporter.Close()
	if err := j.checkServer(ctx, exporter); errors.Is(err, errOtherServer) {
		return 0, j.endOn(err) // The next session finds out whether that server continues this one.
	} else if err != nil {
		return 0, err
	}
	name := "sluice_copy_" + strings.ToLower(rand.Text())
	rows, err := exporter.Run(ctx, "CREATE_REPLICATION_SLOT "+name+" TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT")
	if err != nil {
		return 0, fmt.Errorf("take a snapshot: %w", err)
	}
	// The settings leave one way to read a range of blocks, which gives its rows in order.
	adopt := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '" + string(rows[0][2]) + "'; " +
		"SET enable_seqscan = off; SET enable_tidscan = on; SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0"
	for _, conn := range conns {
		if _, err := conn.Run(ctx, adopt); err != nil {
			return 0, fmt.Errorf("share a snapshot: %w", err)
		}
	}
	if _, err := exporter.Run(ctx, "DROP_REPLICATION_SLOT "+name); err != nil {
		return 0, err
	}
	err = lsn.UnmarshalText(rows[0][1])
	return lsn, err
}

// awaitProducer waits until a producer's status is as wanted.
func (j *copyJob) awaitProducer(ctx context.Context, suffix string, ready func(intake.ProducerStatus) (bool, error)) error {
	for {
		status, err := j.host.Gateway.Producer(ctx, j.host.Name, j.producer(suffix))
		if err != nil {
			return err
		}
		if done, err := ready(status); done || err != nil {
			return err
		}
		if status.RowsLost {
			return intake.Errorf(intake.Conflict, intake.CodeRowsLost, "the committed mark of %s stands before rows that a repair gave up", j.producer(suffix))
		}
		if err := pause(ctx, commitPoll); err != nil {
			return err
		}
	}
}

// awaitWorker waits until Snowflake has all that a worker has stored.
func (j *copyJob) awaitWorker(ctx context.Context, worker int) error {
	return j.awaitProducer(ctx, j.workerSuffix(worker), func(status intake.ProducerStatus) (bool, error) {
		at, err := parseToken[copyCursor](status.OffsetToken)
		if err == nil && (at.Copy != j.position().String() || !at.Done) {
			err = errors.New("another node has been copying the table")
		}
		return status.CommittedSequence == status.LastSequence, err
	})
}

// awaitChanges waits until Snowflake has the changes of the rows that a resumed copy may have missed.
func (j *copyJob) awaitChanges(ctx context.Context) error {
	return j.awaitProducer(ctx, "", func(status intake.ProducerStatus) (bool, error) {
		at, err := parseToken[cursor](status.CommittedOffsetToken)
		return j.state.Resumed == 0 || at.Generation == j.generation && at.LSN >= j.state.Resumed, err
	})
}

// close stores the reset that makes the copy count, and waits until Snowflake has it.
func (j *copyJob) close(ctx context.Context) error {
	first, closed := j.worker(0), copyCursor{Copy: j.position().String(), Done: true, Closed: true}
	err := first.Try(ctx, func(ctx context.Context, token string) error {
		if token == tokenOf(closed) {
			return nil
		}
		b := newBatch(j.host.Config().Limits)
		b.add(newLayout(0, j.state.Shape.Layout()), pgrow.Change{Op: pgrow.Reset, Position: j.position()}, nil)
		return first.Store(ctx, b.at(closed))
	})
	if err != nil {
		return err
	}
	return j.awaitWorker(ctx, 0)
}
