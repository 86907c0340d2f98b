package telemetry

import (
	"strings"
	"testing"
)

func TestExportIsOffUntilAVariableAsksForIt(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=e "
	for environment, want := range map[string]string{
		"":                                      "",
		"OTEL_SERVICE_NAME=s":                   "",
		"OTEL_TRACES_EXPORTER=otlp":             overHTTP,
		endpoint:                                overHTTP,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=e":  overHTTP,
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=e": "",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=grpc":        overGRPC,
		endpoint + "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": overGRPC,
		endpoint + "OTEL_TRACES_EXPORTER=none":               "",
		endpoint + "OTEL_SDK_DISABLED=TRUE":                  "",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":   "error",
		"OTEL_TRACES_EXPORTER=zipkin":                        "error",
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(pair, "=")
			variables[name] = value
		}
		got, err := protocolOf("TRACES", func(name string) string { return variables[name] })
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", environment, got, want)
		}
	}
}
