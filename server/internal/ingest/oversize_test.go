package ingest

import (
	"encoding/base64"
	"math/rand/v2"
	"testing"
)

// noise returns text that the encoder finds nothing to shorten in.
func noise(bytes int) string {
	raw := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw)
	return base64.StdEncoding.EncodeToString(raw)[:bytes]
}

func TestLetterThatFitsNoAppendRefusesItsBatchAndBlocksNoChannel(t *testing.T) {
	inWorld(t, orders(), func(w *world) {
		b := plain(rowsOf(1) + badRow)
		b.Format.Schema = noise(6 << 20)
		w.refused(b, TooLarge, "finished_too_large")
		w.send(plain(rowsOf(2) + badRow))
		w.wantDelivered(2)
		w.equal("letters", len(w.ids(letterTable)), 1)
	})
}

func TestLargestRowIsRefusedOrDeliveredAndBlocksNoChannel(t *testing.T) {
	for _, spare := range []int{25, 50, 100, 1000} {
		inWorld(t, orders()+"limits: {row_bytes: 4000000}\n", func(w *world) {
			r, err := w.try(plain(`{"id":1,"note":"` + noise(4_000_000-spare) + `"}`))
			if err != nil {
				w.wantError(err, TooLarge, "finished_too_large")
			}
			w.send(plain(rowsOf(2)))
			w.wantDelivered(span(2-int(r.Accepted), 2)...)
		})
	}
}
