package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	collectmetrics "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	collecttraces "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	traces "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

func fetchText(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url) //nolint:noctx // On loopback.
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v", url, response.Status, err)
	}
	return string(body)
}

func TestMetricsShowWhatTheStatusDoes(t *testing.T) {
	t.Parallel()
	g := StartDev(t, "")
	g.Post("t?wait=committed", "{\"id\":1}\n{\"id\":2}\noops", "Sluice-Producer", "a-producer", "Sluice-Sequence", "1")
	_, _ = g.TryPost(t.Context(), "t", `{"id":3}`, "Sluice-Producer", "a-producer", "Sluice-Sequence", "1")
	text := fetchText(t, g.URL+"/metrics")
	contains(t, text, `sluice_rows_received{stream="t"} 3`, `sluice_rows{outcome="committed",stream="t"} 2`, `sluice_rows{outcome="dead_lettered",stream="t"} 1`,
		"sluice_ack_duration_seconds_count 1", "sluice_commit_duration_seconds_count 1", `sluice_refusals_total{code="sequence_conflict"} 1`,
		`sluice_refusals_total{code="buffer_full"} 0`, `sluice_stream_state{state="active",stream="t"} 1`, `sluice_channels{state="halted",stream="t"} 0`,
		`sluice_accepted_bytes_total{stream="t"}`, `sluice_sent_bytes_total{stream="t"}`, `sluice_backlog_bytes{stream="t"}`, "sluice_backlog_limit_bytes ",
		`sluice_backlog_age_seconds{stream="t"} 0`, `sluice_producers{stream="t"} 1`, `sluice_snowflake_errors_total{kind="throttled",stream="t"} 0`)
	if strings.Contains(text, "a-producer") {
		t.Error("a label names the producer")
	}
}

// collector is an OTLP endpoint.
type collector struct {
	mu      sync.Mutex
	spans   map[string][]*traces.Span
	metrics map[string]bool
	bytes   strings.Builder
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes.Write(body)
	var spans collecttraces.ExportTraceServiceRequest
	var metrics collectmetrics.ExportMetricsServiceRequest
	if proto.Unmarshal(body, map[string]proto.Message{"/v1/traces": &spans, "/v1/metrics": &metrics}[r.URL.Path]) != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	for _, resource := range spans.GetResourceSpans() {
		for _, span := range resource.GetScopeSpans()[0].GetSpans() {
			c.spans[span.GetName()] = append(c.spans[span.GetName()], span)
		}
	}
	for _, resource := range metrics.GetResourceMetrics() {
		for _, m := range resource.GetScopeMetrics()[0].GetMetrics() {
			c.metrics[m.GetName()] = true
		}
	}
}

func TestATraceGoesFromTheProducerToTheAppend(t *testing.T) {
	t.Parallel()
	for range 3 {
		if traceABatch(t) {
			return
		}
	}
	t.Fatal("the gateway never exported its last telemetry in time")
}

// traceABatch returns false if the machine was too busy for the export at the gateway's exit.
func traceABatch(t *testing.T) bool {
	c := &collector{spans: map[string][]*traces.Span{}, metrics: map[string]bool{}}
	endpoint := httptest.NewServer(c)
	defer endpoint.Close()
	account := StartEmulator(t).Account
	g := &Gateway{Account: account, Process: StartProcess(t, "", t.TempDir(), "env", "OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint.URL, Binary(t), "serve", "--pprof", "127.0.0.1:0",
		"--config", account.ConnectionFile, "--config", harnessConfig(t), "--config", WriteFile(t, "sluice.yaml", "streams: {t: {columns: {id: INT}, create: true}}"))}
	contains(t, fetchText(t, g.Await(`Profiles are at (\S+)`)[1]+"goroutine?debug=1"), "ingest")

	const traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	g.Post("t?wait=committed", `{"id":1}`)
	g.Post("t?wait=committed", `{"id":2}`, "traceparent", "00-"+traceID+"-"+parentID+"-00") // Not sampled.
	g.Post("t?wait=committed", "{\"id\":3}\n{\"id\":\"a-row-value\"}", "traceparent", "00-"+traceID+"-"+parentID+"-01")
	if g.Stop(); strings.Contains(g.Output(), "the last telemetry could not be exported") {
		return false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	one := func(name string) *traces.Span {
		if len(c.spans[name]) != 1 {
			t.Fatalf("%d spans are named %s, want 1", len(c.spans[name]), name)
		}
		return c.spans[name][0]
	}
	batch := one("sluice.batch")
	equal(t, "the batch's parent", hex.EncodeToString(batch.GetTraceId())+hex.EncodeToString(batch.GetParentSpanId()), traceID+parentID)
	for _, name := range []string{"sluice.validate", "sluice.sync"} {
		equal(t, name+"'s parent", string(one(name).GetParentSpanId()), string(batch.GetSpanId()))
	}
	if links := one("snowpipe.append").GetLinks(); len(links) != 1 || string(links[0].GetSpanId()) != string(batch.GetSpanId()) {
		t.Errorf("the append's links are %v", links)
	}
	if !c.metrics["sluice.rows"] || !c.metrics["sluice.ack.duration"] {
		t.Errorf("exported metrics: %v", c.metrics)
	}
	if strings.Contains(c.bytes.String(), "a-row-value") {
		t.Error("a row's value was exported")
	}
	return true
}
