package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
)

const (
	loadConfig   = "streams: {events: {create: true, shards: 2, columns: {producer: VARCHAR, n: INT}}}"
	rowsPerBatch = 20
)

// load is producers that number their rows from 1 and retry until each is
// acknowledged, half of them over HTTP and half over gRPC.
type load struct {
	g            *Gateway
	group        *errgroup.Group
	giveUp       context.CancelFunc
	stopping     atomic.Bool
	names        []string
	acknowledged [6]atomic.Int64 // rows, by producer
	retries      [2]atomic.Int64 // over HTTP, over gRPC
}

func startLoad(t *testing.T, g *Gateway) *load {
	ctx, cancel := context.WithCancel(t.Context())
	l := &load{g: g, giveUp: cancel}
	l.group, ctx = errgroup.WithContext(ctx)
	for i := range l.acknowledged {
		name, produce := fmt.Sprint("http-", i), l.overHTTP
		if i%2 == 1 {
			name, produce = fmt.Sprint("grpc-", i), l.overGRPC
		}
		l.names = append(l.names, name)
		l.group.Go(func() error { return produce(ctx, name, &l.acknowledged[i]) })
	}
	return l
}

func numberedBatch(producer string, sequence int) string {
	var b strings.Builder
	for i := range rowsPerBatch {
		fmt.Fprintf(&b, `{"producer":%q,"n":%d}`+"\n", producer, (sequence-1)*rowsPerBatch+i+1)
	}
	return b.String()
}

func (l *load) overHTTP(ctx context.Context, name string, acknowledged *atomic.Int64) error {
	for sequence := 1; !l.stopping.Load(); sequence++ {
		for {
			a, err := l.g.TryPost(ctx, "events", numberedBatch(name, sequence), "Sluice-Producer", name, "Sluice-Sequence", strconv.Itoa(sequence))
			if err == nil && a.Status == http.StatusOK {
				acknowledged.Add(int64(a.Accepted))
				break
			}
			if err == nil && !a.Retryable || ctx.Err() != nil {
				return fmt.Errorf("%s, batch %d: %+v: %w", name, sequence, a, context.Cause(ctx))
			}
			l.retries[0].Add(1)
			time.Sleep(20 * time.Millisecond)
		}
	}
	return nil
}

func (l *load) overGRPC(ctx context.Context, name string, acknowledged *atomic.Int64) error {
	c, err := client.New(l.g.URL, client.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	p, err := c.Open(ctx, "events", client.ProducerOptions{
		Name:        name,
		BufferBytes: 4 << 10, // Several batches in flight, without outrunning the emulator.
		OnResult:    func(r client.Result) { acknowledged.Add(int64(r.Accepted)) },
		OnRetry:     func(error, time.Duration) { l.retries[1].Add(1) },
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for sequence := 1; !l.stopping.Load(); sequence++ {
		if err := p.SendBatch(ctx, []byte(numberedBatch(name, sequence)), ""); err != nil {
			return fmt.Errorf("%s, batch %d: %w", name, sequence, err)
		}
	}
	return p.Close(ctx)
}

// advance waits until every producer has had more batches acknowledged, and
// Snowflake has committed more rows, so that what follows strikes mid-flight.
func (l *load) advance(t *testing.T) {
	t.Helper()
	for i := range l.acknowledged {
		goal := l.acknowledged[i].Load() + 10*rowsPerBatch
		Eventually(t, l.names[i]+" makes progress", func() bool { return l.acknowledged[i].Load() >= goal })
	}
	before := l.g.Status("events").Rows.Committed
	Eventually(t, "more rows are committed", func() bool { return l.g.Status("events").Rows.Committed > before })
}

// finish stops the producers and looks for each acknowledged row exactly once.
func (l *load) finish(t *testing.T) {
	t.Helper()
	l.stopping.Store(true)
	defer time.AfterFunc(patience, l.giveUp).Stop()
	if err := l.group.Wait(); err != nil {
		t.Fatal(err)
	}
	total, want := 0, map[string]string{}
	for i, name := range l.names {
		n := l.acknowledged[i].Load()
		total += int(n)
		want[name] = fmt.Sprint(n, n, 1, n)
	}
	equal(t, "counts", l.g.Settle("events"), Counts{Received: total, Committed: total})
	got := map[string]string{}
	for _, r := range l.g.SQL("SELECT producer, COUNT(*) AS a, COUNT(DISTINCT n) AS b, MIN(n) AS c, MAX(n) AS d FROM events GROUP BY producer") {
		got[r["PRODUCER"].(string)] = fmt.Sprintf("%v %v %v %v", r["A"], r["B"], r["C"], r["D"])
	}
	equal(t, "rows, distinct rows, first and last, by producer", got, want)
	t.Logf("%d rows, %d retries over HTTP and %d over gRPC", total, l.retries[0].Load(), l.retries[1].Load())
}

func TestEveryAcknowledgedRowArrivesOnceThroughSIGKILLs(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *Gateway{
		"of the gateway": func(t *testing.T) *Gateway { return StartGateway(t, StartEmulator(t).Account, loadConfig) },
		"of the gateway, in chaos": func(t *testing.T) *Gateway {
			return StartGateway(t, StartEmulator(t, "--chaos", "7").Account, loadConfig)
		},
		"of the gateway with Snowflake": func(t *testing.T) *Gateway { return StartDev(t, loadConfig) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := startLoad(t, start(t))
			for range 2 {
				l.advance(t)
				l.g.Restart()
			}
			l.advance(t)
			l.finish(t)
			if l.retries[0].Load() == 0 || l.retries[1].Load() == 0 {
				t.Error("the kills did not interrupt both kinds of producer")
			}
		})
	}
}

func TestEveryAcknowledgedRowArrivesOnceThroughSIGTERMUnderLoad(t *testing.T) {
	t.Parallel()
	l := startLoad(t, StartGateway(t, StartEmulator(t).Account, loadConfig))
	l.advance(t)
	l.g.Stop()
	l.g.Start()
	l.advance(t)
	l.finish(t)
}
