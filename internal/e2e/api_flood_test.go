package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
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

// A flooder makes one request on a connection of its own, and reports whether
// it was stored. Anything but that or an expected refusal is an error.
type flooder func(url string) (stored bool, err error)

func floodHTTP(body string, refusal int) flooder {
	return func(url string) (bool, error) {
		transport := new(http.Transport)
		defer transport.CloseIdleConnections()
		response, err := (&http.Client{Transport: transport}).Post(url+"/v1/streams/flood/rows", "", strings.NewReader(body))
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		if code := response.StatusCode; code != http.StatusOK && code != http.StatusTooManyRequests && code != refusal {
			text, _ := io.ReadAll(response.Body)
			return false, fmt.Errorf("%d %s", code, text)
		}
		return response.StatusCode == http.StatusOK, nil
	}
}

func floodGRPC(t *testing.T, body string) flooder {
	request := &sluicev1.AppendRequest{Stream: "flood", Batch: &sluicev1.Batch{Data: []byte(body)}}
	return func(url string) (bool, error) {
		conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(url, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return false, err
		}
		defer conn.Close()
		// A connection whose handshake is starved of CPU is made again.
		_, err = sluicev1.NewIngestServiceClient(conn).Append(t.Context(), request, grpc.WaitForReady(true))
		if status.Code(err) == codes.ResourceExhausted {
			return false, nil
		}
		return err == nil, err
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
		"http": floodHTTP(batch, 0),
		"grpc": floodGRPC(t, batch),
		"gzip": floodHTTP(gzipMember(huge), http.StatusRequestEntityTooLarge),
		"zstd": floodHTTP(swelling.String(), http.StatusRequestEntityTooLarge),
	} {
		t.Run(name, func(t *testing.T) {
			g := StartGateway(t, StartEmulator(t, "--discard", "--no-throttle").Account, `streams: {flood: {create: true, on_new_field: add}}`)
			g.Post("flood", row)
			var senders sync.WaitGroup
			var stored atomic.Int64
			for range connections {
				senders.Go(func() {
					if ok, err := send(g.URL); err != nil {
						t.Error(err)
					} else if ok {
						stored.Add(1)
					}
				})
			}
			senders.Wait()
			equal(t, "rows received", g.Status("flood").Rows.Received, 1+rows*int(stored.Load()))
			peak := peakMiB(t, g.PID())
			if t.Logf("%d of %d stored; peak %d MiB", stored.Load(), connections, peak); peak > boundMiB {
				t.Errorf("the bound is %d MiB", boundMiB)
			}
		})
	}
}
