package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// peakMiB is the most resident memory that a process has had.
func peakMiB(t *testing.T, pid int) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Skipf("needs Linux: %v", err)
	}
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(text)[1]))
	succeed(t, err)
	return kib >> 10
}

// A flood is one gateway and the connections that are aimed at it.
type flood struct {
	*Gateway
	tls *tls.Config // nil for plain text
	// connected and answered hold each sender back until all have got that far.
	connected, answered sync.WaitGroup
}

func pass(barrier *sync.WaitGroup) func() {
	return sync.OnceFunc(func() {
		barrier.Done()
		barrier.Wait()
	})
}

// A flooder sends one batch on a connection of its own, which it keeps until all
// are answered. It reports whether the batch was stored. Anything but that or an
// expected refusal is an error.
type flooder func(ctx context.Context, f *flood, number int) (stored bool, err error)

func floodHTTP(body string, refusal int) flooder {
	return func(_ context.Context, f *flood, _ int) (bool, error) {
		transport := &http.Transport{TLSClientConfig: f.tls}
		defer transport.CloseIdleConnections()
		defer pass(&f.answered)()
		response, err := (&http.Client{Transport: transport}).Post(f.URL+"/v1/streams/flood/rows", "", strings.NewReader(body))
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // So that the connection is kept.
		if code := response.StatusCode; code != http.StatusOK && code != http.StatusTooManyRequests && code != refusal {
			return false, fmt.Errorf("%d %s", code, text)
		}
		return response.StatusCode == http.StatusOK, nil
	}
}

func (f *flood) dial() *grpc.ClientConn {
	security := insecure.NewCredentials()
	if f.tls != nil {
		security = credentials.NewTLS(f.tls)
	}
	// A connection whose handshake is starved of CPU is made again.
	return must(grpc.NewClient("passthrough:///"+f.Addr, grpc.WithTransportCredentials(security), grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
}

func storedUnlessBusy(err error) (bool, error) {
	if status.Code(err) == codes.ResourceExhausted {
		return false, nil
	}
	return err == nil, err
}

func floodAppends(data []byte) flooder {
	request := &sluicev1.AppendRequest{Stream: "flood", Batch: &sluicev1.Batch{Data: data}}
	return func(ctx context.Context, f *flood, _ int) (bool, error) {
		conn := f.dial()
		defer conn.Close()
		defer pass(&f.answered)()
		_, err := sluicev1.NewIngestServiceClient(conn).Append(ctx, request)
		return storedUnlessBusy(err)
	}
}

// floodStreams has every stream open before the first batch. Like an SDK, it
// opens another after a refusal, unless there is no place for it.
func floodStreams(data []byte) flooder {
	batch := &sluicev1.StreamRequest{Batches: []*sluicev1.Batch{{Sequence: 1, Data: data}}}
	return func(ctx context.Context, f *flood, number int) (bool, error) {
		conn, connected := f.dial(), pass(&f.connected)
		defer conn.Close()
		defer pass(&f.answered)()
		defer connected()
		for ; ; time.Sleep(time.Second + rand.N(time.Second)) {
			call, err := sluicev1.NewIngestServiceClient(conn).Stream(ctx)
			if err != nil {
				return false, err
			}
			// Recv gives the reason for a Send that fails.
			_ = call.Send(&sluicev1.StreamRequest{Open: &sluicev1.Open{Stream: "flood", Producer: fmt.Sprint("p", number)}})
			answer, err := call.Recv()
			if err != nil {
				return storedUnlessBusy(err)
			}
			connected()
			_ = call.Send(batch)
			for err == nil && len(answer.GetResults()) == 0 {
				answer, err = call.Recv()
			}
			if stored, err := storedUnlessBusy(err); stored || err != nil {
				return stored, err
			}
		}
	}
}

func TestFloodOfConnectionsStaysWithinTheMemoryBound(t *testing.T) {
	if os.Getenv("SLUICE_FLOOD") == "" {
		t.Skip("a soak; set SLUICE_FLOOD=1")
	}
	const connections, rows, boundMiB = 2000, 500, 256
	row := fmt.Sprintf("{\"pad\":%q}\n", strings.Repeat("x", 1000))
	batch, huge := strings.Repeat(row, rows), strings.Repeat(row, 40_000)
	var swelling strings.Builder
	w, err := zstd.NewWriter(&swelling)
	succeed(t, err)
	_, _ = io.WriteString(w, huge)
	succeed(t, w.Close())

	for name, send := range map[string]flooder{
		"http":        floodHTTP(batch, 0),
		"gzip":        floodHTTP(gzipMember(huge), http.StatusRequestEntityTooLarge),
		"zstd":        floodHTTP(swelling.String(), http.StatusRequestEntityTooLarge),
		"appends":     floodAppends([]byte(batch)),
		"streams":     floodStreams([]byte(batch)),
		"tls-http":    floodHTTP(batch, 0),
		"tls-appends": floodAppends([]byte(batch)),
		"tls-streams": floodStreams([]byte(batch)),
	} {
		t.Run(name, func(t *testing.T) {
			f, config := new(flood), "streams: {flood: {create: true, on_new_field: add}}\n"
			if strings.HasPrefix(name, "tls") {
				cert := newCertificate(t, "gateway")
				f.tls, config = rootsOf(cert), config+fmt.Sprintf("tls: {cert_file: %q, key_file: %q}", cert.cert, cert.key)
			}
			f.Gateway = StartGateway(t, StartEmulator(t, "--discard", "--no-throttle").Account, config)
			f.answered.Add(1)
			if stored, err := floodHTTP(row, 0)(t.Context(), f, 0); !stored {
				t.Fatal("the first row was not stored: ", err)
			}
			f.connected.Add(connections)
			f.answered.Add(connections)
			var senders sync.WaitGroup
			var stored, dropped atomic.Int64
			for i := range connections {
				senders.Go(func() {
					if ok, err := send(t.Context(), f, i); status.Code(err) == codes.Unavailable {
						dropped.Add(1)
					} else if err != nil {
						t.Error(err)
					} else if ok {
						stored.Add(1)
					}
				})
			}
			senders.Wait()
			// net/http gives an HTTP/2 handshake 2 s, which a starved core can miss.
			if late := strings.Count(f.Output(), "timeout waiting for SETTINGS"); int(dropped.Load()) > late {
				t.Errorf("%d connections got no answer, and only %d handshakes timed out", dropped.Load(), late)
			}

			conn := f.dial()
			defer conn.Close()
			state := must(sluicev1.NewIngestServiceClient(conn).GetStream(t.Context(), &sluicev1.GetStreamRequest{Stream: "flood"}))
			equal(t, "rows received", int64(state.GetRows().GetReceived()), 1+rows*stored.Load())
			peak := peakMiB(t, f.PID())
			if t.Logf("%d of %d stored; peak %d MiB", stored.Load(), connections, peak); peak > boundMiB {
				t.Errorf("the bound is %d MiB", boundMiB)
			}
		})
	}
}
