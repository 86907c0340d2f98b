// Package telemetry publishes the gateway's figures through OpenTelemetry.
// Every figure of a stream comes from the one snapshot that status also shows,
// and no label names a producer, so the number of series is bounded.
package telemetry

import (
	"context"
	"errors"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/server/internal/ingest"
)

// Metrics serves Prometheus's text format.
type Metrics struct {
	http.Handler
	provider *sdk.MeterProvider
}

// New reads the streams' status at each collection.
func New(streams func(context.Context) []ingest.StreamStatus) (*Metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	m := &Metrics{
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		// The streams bound the series, and the SDK's own cap would merge some.
		provider: sdk.NewMeterProvider(sdk.WithReader(reader), sdk.WithCardinalityLimit(0)),
	}
	if err := observeRows(m.provider.Meter("sluice"), streams); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Close ends the collection.
func (m *Metrics) Close() error { return m.provider.Shutdown(context.Background()) }

func observeRows(meter metric.Meter, streams func(context.Context) []ingest.StreamStatus) error {
	// Gauges, since a replay moves rows from one outcome to another.
	received, err1 := meter.Int64ObservableGauge("sluice.rows.received", metric.WithDescription("Rows taken: the sum of all outcomes."))
	outcomes, err2 := meter.Int64ObservableGauge("sluice.rows", metric.WithDescription("Rows by what has become of them."))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	_, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for _, s := range streams(ctx) {
			stream, r := attribute.String("stream", s.Name), s.Rows
			o.ObserveInt64(received, int64(r.Received), metric.WithAttributes(stream))
			for outcome, n := range map[string]uint64{
				"committed": r.Committed, "pending": r.Pending, "dead_lettered": r.DeadLettered, "filtered": r.Filtered,
				"deduplicated": r.Deduplicated, "dropped": r.Dropped, "refused_by_snowflake": r.RefusedBySnowflake,
			} {
				o.ObserveInt64(outcomes, int64(n), metric.WithAttributes(stream, attribute.String("outcome", outcome)))
			}
		}
		return nil
	}, received, outcomes)
	return err
}
