// Package logtest holds the tests that every shardlog.Store must pass.
package logtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
)

// Opener opens a store. Each call reaches the same storage, and follows the
// Close of the store before.
type Opener func() (shardlog.Store, error)

// Run tests an implementation. fresh gives each test storage of its own.
func Run(t *testing.T, fresh func(t *testing.T) Opener) {
	t.Helper()
	for _, c := range contract {
		t.Run(c.name, func(t *testing.T) {
			f := &fixture{T: t, opener: fresh(t)}
			f.start()
			t.Cleanup(func() { f.must(f.store.Close()) })
			c.test(f)
		})
	}
}

var mainLog = shardlog.Name{Stream: "orders"}

// fixture is a store with one open log.
type fixture struct {
	*testing.T
	opener Opener
	store  shardlog.Store
	log    shardlog.Log
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) start() {
	f.Helper()
	var err error
	f.store, err = f.opener()
	f.must(err)
	f.log = f.open(mainLog)
}

func (f *fixture) restart() {
	f.Helper()
	f.must(f.store.Close())
	f.start()
}

func (f *fixture) open(name shardlog.Name) shardlog.Log {
	f.Helper()
	l, err := f.store.Open(f.Context(), name)
	f.must(err)
	return l
}

func (f *fixture) reader(from shardlog.Offset) shardlog.Reader {
	r := f.log.Read(from)
	f.Cleanup(r.Close)
	return r
}

// Head returns the head that the tests give the record at an offset.
func Head(offset shardlog.Offset) []byte { return fmt.Appendf(nil, "head %d", offset) }

// Body returns n bytes that depend only on the offset, and do not compress.
func Body(offset shardlog.Offset, n int) []byte {
	b := make([]byte, n)
	rng := rand.NewPCG(uint64(offset), 0)
	var word uint64
	for i := range b {
		if i%8 == 0 {
			word = rng.Uint64()
		}
		b[i], word = byte(word), word>>8
	}
	return b
}

// write durably appends count records to a log that has none queued.
func (f *fixture) write(count, bodyBytes int) {
	f.Helper()
	want := f.log.Durable()
	for range count {
		want++
		got, err := f.log.Append(Head(want), Body(want, bodyBytes))
		if err != nil || got != want {
			f.Fatalf("Append = %d, %v; want offset %d", got, err, want)
		}
	}
	f.must(f.log.Sync(f.Context(), want))
}

func (f *fixture) next(r shardlog.Reader) shardlog.Record {
	f.Helper()
	rec, ok, err := r.Next()
	if !ok || err != nil {
		f.Fatalf("Next = %v, %v; want a record", ok, err)
	}
	return rec
}

// expect checks that r has exactly the records from first to last, as written.
func (f *fixture) expect(r shardlog.Reader, first, last shardlog.Offset) {
	f.Helper()
	for want := first; want <= last; want++ {
		rec := f.next(r)
		body, err := r.Body(nil)
		f.must(err)
		if rec.Offset != want || rec.Lost || !bytes.Equal(rec.Head, Head(want)) || !bytes.Equal(body, Body(want, rec.BodyBytes)) {
			f.Fatalf("got record %d with head %q and %d bytes of body; want record %d as written", rec.Offset, rec.Head, len(body), want)
		}
	}
	if rec, ok, err := r.Next(); ok || err != nil {
		f.Fatalf("after record %d, Next = record %d, %v, %v; want the end", last, rec.Offset, ok, err)
	}
}

func (f *fixture) expectCheckpoint(through shardlog.Offset, state []byte) {
	f.Helper()
	gotThrough, gotState, err := f.log.LastCheckpoint(f.Context())
	if err != nil || gotThrough != through || !bytes.Equal(gotState, state) {
		f.Fatalf("LastCheckpoint = %d, %d bytes, %v; want %d and the %d bytes stored", gotThrough, len(gotState), err, through, len(state))
	}
}
