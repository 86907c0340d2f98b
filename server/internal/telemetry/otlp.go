package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

const (
	overGRPC = "grpc"
	overHTTP = "http/protobuf"
)

// protocolOf returns how a signal, TRACES or METRICS, is to be exported, or "".
// The standard's default is to export to localhost; here somebody has to ask.
func protocolOf(signal string, getenv func(string) string) (string, error) {
	either := func(key string) string {
		return cmp.Or(getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+key), getenv("OTEL_EXPORTER_OTLP_"+key))
	}
	variable := "OTEL_" + signal + "_EXPORTER"
	switch named := strings.ToLower(getenv(variable)); {
	case strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true"), named == "none", named == "" && either("ENDPOINT") == "":
		return "", nil
	case named == "prometheus" && signal == "METRICS": // That one is always on.
		return "", nil
	case named != "" && named != "otlp":
		return "", fmt.Errorf("%s is %q; set it to otlp or none", variable, named)
	}
	protocol := cmp.Or(either("PROTOCOL"), overHTTP)
	if protocol != overGRPC && protocol != overHTTP {
		return "", fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; set it to %s or %s", protocol, overHTTP, overGRPC)
	}
	return protocol, nil
}

// newExporters returns nil for a signal that is off. The exporters read their
// endpoints, headers and certificates from the environment themselves.
func newExporters(ctx context.Context) (metrics sdk.Exporter, spans sdktrace.SpanExporter, err error) {
	protocol, metricsErr := protocolOf("METRICS", os.Getenv)
	switch protocol {
	case overGRPC:
		metrics, metricsErr = otlpmetricgrpc.New(ctx)
	case overHTTP:
		metrics, metricsErr = otlpmetrichttp.New(ctx)
	}
	switch protocol, err = protocolOf("TRACES", os.Getenv); protocol {
	case overGRPC:
		spans, err = otlptracegrpc.New(ctx)
	case overHTTP:
		spans, err = otlptracehttp.New(ctx)
	}
	return metrics, spans, errors.Join(metricsErr, err)
}
