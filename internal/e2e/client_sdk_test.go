package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
)

func openProducer(t *testing.T, g *Gateway, stream string, o client.ProducerOptions) *client.Producer {
	t.Helper()
	c, err := client.New(g.URL, client.Options{})
	succeed(t, err)
	t.Cleanup(func() { c.Close() })
	o.RetryFor = time.Minute
	p, err := c.Open(t.Context(), stream, o)
	succeed(t, err)
	return p
}

func TestSDKDeliversOnceThroughAKillAndADrain(t *testing.T) {
	t.Parallel()
	const rows = 6000
	g := StartGateway(t, StartEmulator(t).Account, `streams: {counted: {create: true, on_new_field: add}}`)
	accepted := 0
	p := openProducer(t, g, "counted", client.ProducerOptions{
		BatchRows: 7, BufferBytes: 8 << 10, OnResult: func(r client.Result) { accepted += r.Accepted },
	})
	for n := range rows {
		succeed(t, p.Send(t.Context(), Row{"n": n}))
		switch n {
		case rows / 3:
			g.Kill()
			g.Start()
		case 2 * rows / 3:
			g.Stop()
			g.Start()
		}
	}
	succeed(t, p.WaitCommitted(t.Context()))
	equal(t, "accepted", accepted, rows)
	equal(t, "rows", g.Value("SELECT COUNT(*) FROM counted"), strconv.Itoa(rows))
	equal(t, "distinct rows", g.Value("SELECT COUNT(DISTINCT n) FROM counted"), strconv.Itoa(rows))

	succeed(t, p.Close(t.Context()))
	var status Row
	g.Get("/v1/streams/counted/producers/"+p.Name(), &status)
	equal(t, "last sequence of a released name", status["last_sequence"], 0.0)
}

func TestSDKResumesFromItsTokenAndFencesItsPredecessor(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	named := client.ProducerOptions{Name: "export"}
	old := openProducer(t, g, "ledger", named)
	succeed(t, old.SendAt(t.Context(), Row{"n": 1}, "line 2"))
	succeed(t, old.Flush(t.Context()))

	successor := openProducer(t, g, "ledger", named)
	equal(t, "resume point", successor.Status().OffsetToken, "line 2")
	if err := errors.Join(old.Send(t.Context(), Row{"n": 100}), old.Flush(t.Context())); !errors.Is(err, client.ErrFenced) {
		t.Errorf("the predecessor got %v", err)
	}
	succeed(t, successor.SendAt(t.Context(), Row{"n": 2}, "line 3"))
	succeed(t, successor.WaitCommitted(t.Context()))
	equal(t, "committed token", successor.Status().CommittedOffsetToken, "line 3")
	equal(t, "sum", g.Value("SELECT SUM(n) FROM ledger"), "3")
}

func TestSDKStoresNothingAfterARefusedBatch(t *testing.T) {
	t.Parallel()
	g := StartDev(t, `streams: {strict: {create: true, on_new_field: add, on_bad_row: reject_batch}}`)
	p := openProducer(t, g, "strict", client.ProducerOptions{})
	for _, batch := range []string{`{"n":1}`, "{\"n\":2}\n" + strings.Repeat("not json\n", 200), `{"n":4}`} {
		_ = p.SendBatch(t.Context(), []byte(batch), "") // Close reports the same refusal.
	}
	if e, ok := errors.AsType[*client.Error](p.Close(t.Context())); !ok || e.Sequence != 2 || len(e.Rows) == 0 || e.Rows[0].Row != 2 {
		t.Fatalf("got %+v", e)
	}
	g.Settle("strict")
	equal(t, "sum", g.Value("SELECT SUM(n) FROM strict"), "1")
}

func TestSendTellsByItsExitCodeWhatBecameOfTheRows(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	send := func(stdin string, files ...string) Outcome {
		return RunProgram(t, "", stdin, Binary(t), append([]string{"send", "loads", "--wait", "--url", g.URL}, files...)...)
	}
	lines := strings.Repeat(fmt.Sprintf("{\"pad\":%q}\n", strings.Repeat("x", 1000)), 1500) // More than one batch.
	array := WriteFile(t, "array.json", "[\n {\"pad\": \"a\"},\n {\"pad\": \"b\"}\n]\n")

	out := send("{\"pad\":\"c\"}\n", array, "-")
	equal(t, "all taken", out, Outcome{Stdout: "loads: 3 rows accepted and committed\n"})

	out = send("", WriteFile(t, "lines.gz", gzipMember(lines+"oops\n")))
	equal(t, "some refused", out.Code, 2)
	contains(t, out.Stdout+out.Stderr, "1500 rows accepted", "1 refused", "lines.gz:1501: ")

	out = send("", array, "missing.json")
	equal(t, "failure", out.Code, 1)
	contains(t, out.Stderr, "missing.json")
	equal(t, "rows", g.Value("SELECT COUNT(*) FROM loads"), "1503")
}
