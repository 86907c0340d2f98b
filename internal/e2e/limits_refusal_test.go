package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/proto/sluice/v1/sluicev1connect"
)

// A verdict is what a sender learns, whichever way it came in: the code of the
// refusal or of the first bad row, and the counts.
type verdict struct {
	code                       string
	accepted, rejected, listed int
}

// A wayIn sends one batch as a new producer, and also returns the explanation.
type wayIn func(t *testing.T, g *Gateway, stream, producer, body string) (verdict, string)

var waysIn = map[string]wayIn{"http": overHTTP, "append": overAppend, "stream": overStream}

func overHTTP(t *testing.T, g *Gateway, stream, producer, body string) (verdict, string) {
	a, err := g.TryPost(t.Context(), stream, body, "Sluice-Producer", producer, "Sluice-Sequence", "1")
	succeed(t, err)
	if a.Status == http.StatusOK && len(a.Errors) > 0 {
		a.Code, a.Message = a.Errors[0].Code, a.Errors[0].Message
	}
	return verdict{a.Code, a.Accepted, a.Rejected, len(a.Errors)}, a.Message
}

func overAppend(t *testing.T, g *Gateway, stream, producer, body string) (verdict, string) {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	transport := &http.Transport{Protocols: &h2c}
	defer transport.CloseIdleConnections()
	service := sluicev1connect.NewIngestServiceClient(&http.Client{Transport: transport}, g.URL, connect.WithGRPC())
	response, err := service.Append(t.Context(), connect.NewRequest(&sluicev1.AppendRequest{
		Stream: stream, Producer: producer, Batch: &sluicev1.Batch{Sequence: 1, Data: []byte(body)},
	}))
	if refusal, ok := errors.AsType[*connect.Error](err); ok && len(refusal.Details()) > 0 {
		detail, err := refusal.Details()[0].Value()
		succeed(t, err)
		return verdict{code: detail.(*sluicev1.ErrorDetail).GetCode()}, refusal.Message()
	}
	succeed(t, err)
	r, first := response.Msg.GetResult(), new(sluicev1.RowError)
	if len(r.GetErrors()) > 0 {
		first = r.GetErrors()[0]
	}
	return verdict{first.GetCode(), int(r.GetAccepted()), int(r.GetRejected()), len(r.GetErrors())}, first.GetMessage()
}

func overStream(t *testing.T, g *Gateway, stream, producer, body string) (v verdict, message string) {
	c, err := client.New(g.URL, client.Options{})
	succeed(t, err)
	defer c.Close()
	ctx, giveUp := context.WithCancelCause(t.Context())
	defer giveUp(nil)
	p, err := c.Open(ctx, stream, client.ProducerOptions{
		Name:    producer,
		OnRetry: func(err error, _ time.Duration) { giveUp(err) },
		OnResult: func(r client.Result) {
			if v = (verdict{"", r.Accepted, r.Rejected, len(r.Errors)}); len(r.Errors) > 0 {
				v.code, message = r.Errors[0].Code, r.Errors[0].Message
			}
		},
	})
	if err == nil {
		err = errors.Join(p.SendBatch(ctx, []byte(body), ""), p.Close(ctx))
	}
	if refusal, ok := errors.AsType[*client.Error](errors.Join(context.Cause(ctx), err)); ok {
		return verdict{code: refusal.Code}, refusal.Message
	}
	succeed(t, err)
	return v, message
}

func TestDefaultLimitsRefuseAlikeOnEveryWayIn(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, StartEmulator(t, "--discard").Account, `
streams:
  kept: {create: true, columns: {v: VARIANT}}
  dropped: {create: true, columns: {v: VARIANT}, on_bad_row: drop}
  grown: {create: true, columns: {v: VARCHAR}, transform: "SELECT REPEAT('x', $1:n::INT) AS v"}
  wide: {create: true, on_new_field: add}`)
	const good = `{"v":1}` + "\n"
	nested := func(depth int) string {
		return `{"v":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}\n"
	}
	var columns strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&columns, `,"c%d":1`, i)
	}
	for i, c := range []struct {
		name, stream, body string
		want               verdict
		says               string
	}{
		{"a batch over 16 MiB", "kept", strings.Repeat(good, 2<<20+1), verdict{code: "batch_too_large"}, "16"},
		{"a batch over 64 MiB once finished", "grown", strings.Repeat(`{"n":2500000}`+"\n", 30), verdict{code: "finished_too_large"}, "split it"},
		{"a row over 3 MiB", "dropped", good + `{"v":"` + strings.Repeat("x", 3<<20) + "\"}\n" + good, verdict{"row_too_large", 2, 1, 1}, "3"},
		{"a row over 3 MiB once transformed", "grown", `{"n":1}` + "\n" + `{"n":3200000}`, verdict{"row_too_large", 1, 1, 1}, "3"},
		{"128 levels and 129", "kept", nested(128) + nested(129), verdict{"too_deep", 1, 1, 1}, "128"},
		{"a million levels", "dropped", good + nested(1_000_000) + good, verdict{"too_deep", 2, 1, 1}, "128"},
		{"a million levels that never close", "dropped", good + `{"v":` + strings.Repeat("[", 1_000_000) + "\n" + good, verdict{"too_deep", 2, 1, 1}, "128"},
		{"a column too many", "wide", good + `{"v":1` + columns.String() + "}", verdict{"too_many_columns", 1, 1, 1}, "1000"},
		{"millions of bad lines to keep", "kept", good + strings.Repeat("x\n", 2_000_000), verdict{code: "finished_too_large"}, "send a few alone"},
		{"millions of bad lines to drop", "dropped", good + strings.Repeat("x\n", 2_000_000), verdict{"invalid_json", 1, 2_000_000, 100}, ""},
	} {
		for way, send := range waysIn {
			got, message := send(t, g, c.stream, fmt.Sprint(way, i), c.body)
			if got != c.want || !strings.Contains(message, c.says) {
				t.Errorf("%s, over %s: %+v %q; want %+v, saying %q", c.name, way, got, message, c.want, c.says)
			}
		}
	}
	equal(t, "rows of the stream whose other batches were refused whole", g.Status("kept").Rows.Received, 2*len(waysIn))
	if runtime.GOOS == "linux" && !raceEnabled {
		withinMemory(t, "after all of them", g.PID(), gatewayBoundMiB)
	}
}

func TestLimitsOnStreamsAndProducersRefuseAlikeOnEveryWayIn(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "limits: {streams: 1, producers: 1}")
	g.Post("only", `{"v":1}`, "Sluice-Producer", "first", "Sluice-Sequence", "1")
	for way, send := range waysIn {
		for stream, want := range map[string][2]string{"only": {"too_many_producers", "limits.producers"}, "second": {"too_many_streams", "limits.streams"}} {
			got, message := send(t, g, stream, way, `{"v":2}`)
			equal(t, way, got, verdict{code: want[0]})
			contains(t, message, want[1])
		}
	}
	equal(t, "rows", g.Status("only").Rows.Received, 1)
}
