//go:build linux || darwin

package plan

import (
	"math/rand/v2"
	"os"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/row/format"
)

// fenced returns memory that lies between two pages whose use ends the process.
func fenced(t *testing.T, size int) []byte {
	t.Helper()
	page := os.Getpagesize()
	memory, err := syscall.Mmap(-1, 0, size+2*page, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	must(t, err)
	t.Cleanup(func() { must(t, syscall.Munmap(memory)) })
	must(t, syscall.Mprotect(memory[:page], syscall.PROT_NONE))
	must(t, syscall.Mprotect(memory[page+size:], syscall.PROT_NONE))
	return memory[page : page+size : page+size]
}

// Assembly has no bounds checks, so the batch and the buffer for its lines are put against fences.
func TestBlocksTouchNothingOutsideTheirBuffers(t *testing.T) {
	const size = 256 << 10
	input, lines := fenced(t, size), fenced(t, size)
	random := rand.New(rand.NewPCG(2, 0))
	var r Runner
	checked := 0
	out := Output{ChunkBytes: 2000, Chunk: func([]byte, int) error {
		checked += checkStrips(t, &r.strips)
		return nil
	}}
	for i := range 600 {
		definitions, batch := randomBatch(t, random)
		plan, err := Compile(tableOf(t, definitions...), Options{})
		must(t, err)
		n := len(batch.Data)
		place := [][]byte{input[:n:n], input[size-n:], input[size-n:]}[i%3]
		copy(place, batch.Data)
		batch.Data, batch.Frozen = place, &Reason{Code: "frozen"}
		r.lines = lines[size-random.IntN(out.ChunkBytes):][:0]
		_, _ = r.Run(plan, batch, out) // Some of the batches are refused whole.
	}
	if checked < 1000 {
		t.Errorf("only %d strips were checked", checked)
	}
}

// checkStrips checks what joinStripsAVX2 relies on, and returns the number of strips.
func checkStrips(t *testing.T, all *strips) (checked int) {
	t.Helper()
	needed := format.SpareBytes
	for _, s := range all.all {
		for _, span := range s.spans {
			if span.Start > span.End || span.Len() > s.longest || int(span.End)+format.SpareBytes > cap(s.data) {
				t.Fatalf("the span %v does not suit a strip with capacity %d, whose longest value has %d bytes", span, cap(s.data), s.longest)
			}
		}
		if s.spans != nil {
			needed += s.leadLen + s.longest + s.quotes
			checked++
		}
	}
	if checked > 0 && all.room < needed {
		t.Fatalf("there is room for %d bytes, and a line may need %d", all.room, needed)
	}
	return checked
}
