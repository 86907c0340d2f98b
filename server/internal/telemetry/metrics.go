// Package telemetry publishes the gateway's figures and traces through
// OpenTelemetry. Every figure of a stream comes from the one snapshot that status
// also shows, and no label names a producer, so the number of series is bounded.
// Nothing leaves the process unless the OTEL_* variables ask for it.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/server/internal/ingest"
)

const (
	scope = "sluice"
	// exportTimeout keeps a collector that is away from holding up a stop.
	exportTimeout = 2 * time.Second
)

// Metrics serves Prometheus's text format, and exports over OTLP if asked to.
type Metrics struct {
	http.Handler
	logger   *slog.Logger
	provider *sdk.MeterProvider
	tracing  *sdktrace.TracerProvider // nil when off

	acknowledged, committed metric.Float64Histogram
	refusals                metric.Int64Counter
}

// New reads the OTEL_* variables. It makes no connection.
func New(ctx context.Context, logger *slog.Logger) (*Metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	scraped, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", scope)), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	options := []sdk.Option{
		sdk.WithReader(scraped), sdk.WithResource(service), sdk.WithExemplarFilter(exemplar.AlwaysOffFilter),
		sdk.WithCardinalityLimit(0), // The streams bound the series, and the SDK's own cap would merge some.
	}
	pushed, spans, err := newExporters(ctx)
	if err != nil {
		return nil, err
	}
	if pushed != nil {
		options = append(options, sdk.WithReader(sdk.NewPeriodicReader(pushed)))
	}
	m := &Metrics{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), logger: logger, provider: sdk.NewMeterProvider(options...)}
	if spans != nil {
		m.tracing = sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithBatcher(spans))
	}
	if err := m.instrument(m.provider.Meter(scope)); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Metrics) instrument(meter metric.Meter) error {
	var errs [3]error
	m.acknowledged, errs[0] = meter.Float64Histogram("sluice.ack.duration", metric.WithUnit("s"),
		metric.WithDescription("From a batch having been read until it is durable."),
		metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10))
	m.committed, errs[1] = meter.Float64Histogram("sluice.commit.duration", metric.WithUnit("s"),
		metric.WithDescription("From a batch having been read until Snowflake is known to have committed it."),
		metric.WithExplicitBucketBoundaries(.25, .5, 1, 2.5, 5, 7.5, 10, 15, 30, 60, 300, 1800))
	m.refusals, errs[2] = meter.Int64Counter("sluice.refusals", metric.WithDescription("Requests refused, by the code of the refusal."))
	// A rate needs a series before its first event.
	for _, code := range []string{"buffer_full", "disk_full", "busy", "too_many_connections", "quota_exceeded"} {
		m.refusals.Add(context.Background(), 0, metric.WithAttributes(attribute.String("code", code)))
	}
	return errors.Join(errs[:]...)
}

// Observer returns what a gateway reports its batches to.
func (m *Metrics) Observer() ingest.Observer {
	o := ingest.Observer{
		Acknowledged: func(d time.Duration) { m.acknowledged.Record(context.Background(), d.Seconds()) },
		Committed:    func(d time.Duration) { m.committed.Record(context.Background(), d.Seconds()) },
	}
	if m.tracing != nil {
		o.Tracer = m.tracing.Tracer(scope)
	}
	return o
}

// Refused counts a refusal. Codes are a fixed set.
func (m *Metrics) Refused(code string) {
	m.refusals.Add(context.Background(), 1, metric.WithAttributes(attribute.String("code", code)))
}

// Flush exports the metrics as they are now.
func (m *Metrics) Flush(ctx context.Context) { m.export(ctx, m.provider.ForceFlush) }

// Close exports what is left.
func (m *Metrics) Close() {
	m.export(context.Background(), m.provider.Shutdown)
	if m.tracing != nil {
		m.export(context.Background(), m.tracing.Shutdown)
	}
}

func (m *Metrics) export(ctx context.Context, step func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, exportTimeout)
	defer cancel()
	if err := step(ctx); err != nil {
		m.logger.Warn("the last telemetry could not be exported", "error", err)
	}
}
