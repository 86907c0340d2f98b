package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/proto/sluice/v1/sluicev1connect"
)

func gzipMember(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return packed.String()
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestGzipBodyIsReadToItsEndOrRefusedWhole(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "limits: {batch_bytes: 4MiB}")
	body := gzipMember("{\"k\":1}\n{\"k\":2}\n{\"k\":3}\n") + gzipMember("{\"k\":4}\n{\"k\":5}\n{\"k\":6}\n")
	headers := []string{"Content-Encoding", "gzip", "Sluice-Producer", "p", "Sluice-Sequence", "1"}
	for refused, status := range map[string]int{body[:len(body)-8]: 400, gzipMember(strings.Repeat("{\"k\":0}\n", 600_000)): 413} {
		a, err := g.TryPost(t.Context(), "packed", refused, headers...)
		succeed(t, err)
		equal(t, a.Message, a.Status, status)
	}
	equal(t, "accepted", g.Post("packed?wait=committed", body, headers...).Accepted, 6)
	equal(t, "sum", g.Value("SELECT SUM(k) FROM packed"), "21")
}

func TestEveryProtocolSharesOnePortAndOneSetOfSequences(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	http1, http2 := &http.Client{Transport: new(http.Transport)}, &http.Client{Transport: &http.Transport{Protocols: &h2c}}
	for i, c := range []sluicev1connect.IngestServiceClient{
		sluicev1connect.NewIngestServiceClient(http2, g.URL, connect.WithGRPC()),
		sluicev1connect.NewIngestServiceClient(http1, g.URL, connect.WithGRPCWeb()),
		sluicev1connect.NewIngestServiceClient(http1, g.URL, connect.WithSendGzip()),
		sluicev1connect.NewIngestServiceClient(http2, g.URL, connect.WithProtoJSON(), connect.WithHTTPGet()),
	} {
		sequence := uint64(i + 1)
		row := fmt.Sprintf(`{"k":%d}`, sequence)
		request := &sluicev1.AppendRequest{
			Stream: "Mixed", Producer: "p", WaitCommitted: true,
			Batch: &sluicev1.Batch{Sequence: sequence, Data: []byte(row), OffsetToken: row},
		}
		appended, err := c.Append(t.Context(), connect.NewRequest(request))
		succeed(t, err)
		equal(t, "committed", appended.Msg.GetCommitted(), true)
		equal(t, "duplicate over HTTP", g.Post("mixed", row, "Sluice-Producer", "p", "Sluice-Sequence", fmt.Sprint(sequence)).Duplicate, true)

		request.Batch.Data = []byte(`{"k":0}`)
		_, err = c.Append(t.Context(), connect.NewRequest(request))
		equal(t, "code for other rows", connect.CodeOf(err), connect.CodeFailedPrecondition)

		producer, err := c.GetProducer(t.Context(), connect.NewRequest(&sluicev1.GetProducerRequest{Stream: "mixed", Producer: "p"}))
		succeed(t, err)
		equal(t, "committed token", producer.Msg.GetProducer().GetCommittedOffsetToken(), row)
		stream, err := c.GetStream(t.Context(), connect.NewRequest(&sluicev1.GetStreamRequest{Stream: "mixed"}))
		succeed(t, err)
		equal(t, "committed rows", stream.Msg.GetRows().GetCommitted(), sequence)
	}
	equal(t, "sum", g.Value("SELECT SUM(k) FROM mixed"), "10")
}

func TestStockGRPCToolsFindHealthAndReflection(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(g.URL, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	succeed(t, err)
	defer conn.Close()
	checked, err := health.NewHealthClient(conn).Check(t.Context(), new(health.HealthCheckRequest))
	succeed(t, err)
	equal(t, "health", checked.GetStatus(), health.HealthCheckResponse_SERVING)

	stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	succeed(t, err)
	ask := func(request *reflection.ServerReflectionRequest) *reflection.ServerReflectionResponse {
		succeed(t, stream.Send(request))
		response, err := stream.Recv()
		succeed(t, err)
		return response
	}
	var described []string
	listed := ask(&reflection.ServerReflectionRequest{MessageRequest: new(reflection.ServerReflectionRequest_ListServices)})
	for _, service := range listed.GetListServicesResponse().GetService() {
		symbol := &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service.GetName()}
		if ask(&reflection.ServerReflectionRequest{MessageRequest: symbol}).GetFileDescriptorResponse() != nil {
			described = append(described, service.GetName())
		}
	}
	slices.Sort(described)
	equal(t, "services", described, []string{"grpc.health.v1.Health", sluicev1connect.IngestServiceName})
}

func TestAdminRoutesReachTheStream(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	admin := func(method, path, body string, want int) (answer Row) {
		t.Helper()
		status, err := g.Do(t.Context(), method, "/v1/admin/streams/ops"+path, body, &answer)
		succeed(t, err)
		equal(t, fmt.Sprint(path, answer), status, want)
		return answer
	}
	g.Post("ops", "{\"k\":1}\nnot json", "Sluice-Producer", "p", "Sluice-Sequence", "5")
	g.Settle("ops")

	equal(t, "state", admin("POST", "/pause", "", 200)["state"], "paused")
	held, err := g.TryPost(t.Context(), "ops", `{"k":2}`)
	succeed(t, err)
	equal(t, "refusal while paused", held.Retryable, true)
	equal(t, "delivery held", admin("POST", "/resume", `{"intake":true}`, 200)["delivery_paused"], true)
	equal(t, "state", admin("POST", "/resume", "", 200)["state"], "active")

	equal(t, "last sequence", admin("DELETE", "/producers/p", "", 200)["last_sequence"], 0.0)
	equal(t, "code", admin("POST", "/channels/none/resolve", `{"resolution":"skip"}`, 404)["code"], "unknown_channel")

	contains(t, fmt.Sprint(admin("GET", "/dead-letters/groups", "", 200)), "count:1")
	equal(t, "original", admin("GET", "/dead-letters", "", 200)["original"], "bm90IGpzb24=")
	equal(t, "failed again", admin("POST", "/dead-letters/replay", "", 200)["failed"], 1.0)
	equal(t, "purged by another code", admin("POST", "/dead-letters/purge", `{"code":"other"}`, 200)["purged"], 0.0)
	equal(t, "purged", admin("POST", "/dead-letters/purge", "", 200)["purged"], 1.0)

	var all struct{ Streams []Status }
	g.Get("/v1/streams", &all)
	if len(all.Streams) != 1 || all.Streams[0].Rows.Dropped != 1 {
		t.Errorf("got %+v", all)
	}
}
