package telemetry

import (
	"log/slog"
	"testing"
	"time"
)

// BenchmarkPerBatch is all that a batch with no trace pays for telemetry.
func BenchmarkPerBatch(b *testing.B) {
	m, err := New(b.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		b.Fatal(err)
	}
	defer m.Close()
	o := m.Observer()
	b.ReportAllocs()
	for b.Loop() {
		o.Acknowledged(time.Since(time.Now()))
		o.Committed(time.Second)
	}
}
