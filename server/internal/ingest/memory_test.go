package ingest

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"testing"
)

// BenchmarkStateMemory reports the heap that one remembered thing takes. The
// count is soon after a doubling of the maps, when they are emptiest.
func BenchmarkStateMemory(b *testing.B) {
	const count = 250_000
	key := func(i int) (k hashKey) {
		binary.BigEndian.PutUint64(k[:], uint64(i))
		return k
	}
	for name, remember := range map[string]func(*state, int){
		"dedupe key": func(s *state, i int) {
			k := key(i)
			s.applyBatch(&batchHead{}, 1, k[:], nil)
		},
		"idempotency key": func(s *state, i int) { s.applyBatch(&batchHead{keyed: true, key: key(i)}, 1, nil, nil) },
		"producer with a full window": func(s *state, i int) {
			h := batchHead{producer: fmt.Sprintf("sensor-%d:0123456789abcdef", i), offsetToken: fmt.Sprintf("%020d", i)}
			for h.sequence = 1; h.sequence <= Window; h.sequence++ {
				s.applyBatch(&h, 1, nil, nil)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				empty, s := liveHeap(), newState()
				for i := range count {
					remember(s, i)
				}
				b.ReportMetric(float64(liveHeap()-empty)/count, "B/each")
				runtime.KeepAlive(s)
			}
		})
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
