package postgres

import (
	"context"
	"testing"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/postgres"
	"github.com/sluice/sluice/server/internal/source"
)

// scriptedProducers gives each producer's statuses in turn, and then its last one for ever.
type scriptedProducers struct {
	intake.Gateway
	statuses map[string][]intake.ProducerStatus
}

func (g scriptedProducers) Producer(_ context.Context, _, producer string) (intake.ProducerStatus, error) {
	left := g.statuses[producer]
	if len(left) > 1 {
		g.statuses[producer] = left[1:]
	}
	return left[0], nil
}

// Opening a worker's producer uses up its one notice of a loss, which a crash or another worker's error would then hide.
func TestACopyLearnsOfLostRowsBeforeItOpensAWorker(t *testing.T) {
	const since = 7
	at := func(lsn postgres.LSN, committed uint64, lost bool) intake.ProducerStatus {
		job := copyJob{session: new(session), state: &tableState{Since: lsn}}
		return intake.ProducerStatus{OffsetToken: tokenOf(copyCursor{Copy: job.position().String()}), LastSequence: 3, CommittedSequence: committed, RowsLost: lost}
	}
	for name, c := range map[string]struct {
		second      []intake.ProducerStatus
		workers     int
		startsAgain bool
	}{
		"a loss that is known":            {[]intake.ProducerStatus{at(since, 1, true)}, 2, true},
		"a loss that delivery comes upon": {[]intake.ProducerStatus{at(since, 0, false), at(since, 1, false), at(since, 1, true)}, 2, true},
		"no loss":                         {[]intake.ProducerStatus{at(since, 1, false), at(since, 3, false)}, 2, false},
		"a loss of an earlier copy":       {[]intake.ProducerStatus{at(since-1, 1, true)}, 2, false},
		"a copy that has yet to begin":    {[]intake.ProducerStatus{at(since, 1, true)}, 0, false},
	} {
		gateway := scriptedProducers{statuses: map[string][]intake.ProducerStatus{}}
		job := &copyJob{
			session: &session{mirror: &mirror{host: &source.Host{Options: source.Options{Gateway: gateway}, Name: "shop"}}},
			table:   newTable("public.orders", nil),
			state:   &tableState{Shape: postgres.Table{Key: []string{"id"}}, Since: since, Copy: &copyState{Workers: c.workers}},
		}
		gateway.statuses[job.producer(job.workerSuffix(0))] = []intake.ProducerStatus{at(since, 3, false)}
		gateway.statuses[job.producer(job.workerSuffix(1))] = c.second
		unread, err := job.hasUnreadRows(t.Context())
		if intake.HasCode(err, intake.CodeRowsLost) != c.startsAgain || !c.startsAgain && (err != nil || !unread) {
			t.Errorf("%s: got %t and %v", name, unread, err)
		}
	}
}
