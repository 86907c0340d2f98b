package disk

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/logtest"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// Records 1 to 9 with a body of sampleBody bytes all take sampleFrame.
const (
	sampleBody  = 20
	sampleFrame = headerBytes + 6 + sampleBody
)

// sample returns a folder of nine records, each synced by itself.
func sample(t testing.TB, framesPerSegment int64, cleanStop bool) *vfs.Mem {
	t.Helper()
	mem := vfs.NewMem(1)
	s := openStore(t, seeded(mem, framesPerSegment*sampleFrame))
	l := openLog(t, s, orders)
	for range 9 {
		write(t, l, 1, sampleBody)
	}
	if cleanStop {
		must(t, s.Close())
	}
	return mem.Kill()
}

func TestHalfWrittenLastRecordIsCutAndReported(t *testing.T) {
	for kept := 1; kept < sampleFrame; kept++ {
		mem := sample(t, 100, false)
		path := segmentsOf(t, mem)[0].path
		edit(t, mem, path, func(b []byte) []byte { return b[:8*sampleFrame+kept] })
		var said bytes.Buffer
		l := openLog(t, openStore(t, Options{FS: mem, Logger: slog.New(slog.NewTextHandler(&said, nil))}), orders)
		if l.Durable() != 8 || !strings.Contains(said.String(), path) {
			t.Fatalf("with %d bytes of record 9: recovered %d records and said %q", kept, l.Durable(), &said)
		}
		write(t, l, 2, 5)
		if got, err := readAll(l); err != nil || got.last != 10 {
			t.Fatalf("with %d bytes of record 9: read %+v, %v", kept, got, err)
		}
	}
}

func TestFileEndingInZerosStartsWithoutHelp(t *testing.T) {
	for _, cleanStop := range []bool{false, true} {
		for _, zeros := range []int{1, headerBytes, scanBytes - 70, scanBytes - 40, 3 * scanBytes} {
			mem := sample(t, 100, cleanStop)
			edit(t, mem, segmentsOf(t, mem)[0].path, func(b []byte) []byte { return append(b, make([]byte, zeros)...) })
			if got, err := reopenAndRead(t, mem); err != nil || got.last != 9 {
				t.Errorf("with %d zeros: read %+v, %v; want nine records", zeros, got, err)
			}
		}
	}
}

func TestPaddingSparesSyncsANewSizeAndIsNoTornTail(t *testing.T) {
	const groups = 800
	mem := vfs.NewMem(1)
	s := openStore(t, seeded(mem, 0))
	l := openLog(t, s, orders)
	fileBytes := func() int64 { return segmentsOf(t, mem)[0].size }
	sizes := map[int64]bool{}
	for range groups {
		write(t, l, 1, sampleBody)
		sizes[fileBytes()] = true
	}
	if len(sizes) > 2*defaultPadAfter || fileBytes() <= l.Size() || fileBytes() > 2*l.Size() {
		t.Errorf("%d groups of %d bytes in all gave the file %d sizes, and at last %d bytes", groups, l.Size(), len(sizes), fileBytes())
	}

	mem = mem.Crash()
	if r := inspect(t, mem); len(r.Damage)+len(r.Notes) > 0 {
		t.Errorf("Inspect found %+v", r)
	}
	var said bytes.Buffer
	s = openStore(t, Options{FS: mem, Logger: slog.New(slog.NewTextHandler(&said, nil))})
	if l = openLog(t, s, orders); l.Durable() != groups || said.Len() > 0 {
		t.Errorf("recovered %d records and said %q", l.Durable(), &said)
	}
	for range 2 * defaultPadAfter {
		write(t, l, 1, sampleBody)
	}
	must(t, s.Close())
	if want := l.Size() + headerBytes; fileBytes() != want {
		t.Errorf("a clean stop left %d bytes; want %d", fileBytes(), want)
	}
}

func TestATrickleThatIsTrimmedOftenWritesLittleMore(t *testing.T) {
	mem := vfs.NewMem(1)
	l := openLog(t, openStore(t, seeded(mem, 0)), orders)
	counts := measure(mem)
	var logged int64
	for range 30 {
		for range 2 * defaultPadAfter {
			write(t, l, 1, 400)
		}
		logged += l.Size()
		must(t, l.Checkpoint(t.Context(), l.Durable(), nil))
		must(t, l.Trim(t.Context(), l.Durable()+1))
	}
	if got := int64(counts.bytes[vfs.OpWrite]); got > 3*logged {
		t.Errorf("wrote %d bytes for %d of records", got, logged)
	}
}

func TestLargeGroupsAreNeverPadded(t *testing.T) {
	mem := vfs.NewMem(1)
	l := openLog(t, openStore(t, seeded(mem, 0)), orders)
	counts := measure(mem)
	for range 2 * defaultPadAfter {
		write(t, l, 1, smallGroupBytes)
		write(t, l, 1, sampleBody)
	}
	if got := int64(counts.bytes[vfs.OpWrite]); got != l.Size() {
		t.Errorf("wrote %d bytes for a log of %d", got, l.Size())
	}
}

func TestStopSignalIsObeyedDuringRecovery(t *testing.T) {
	mem := vfs.NewMem(1)
	write(t, openLog(t, openStore(t, Options{FS: mem}), orders), 1, 4<<20)
	mem = mem.Crash()
	s := openStore(t, Options{FS: mem})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	reads := 0
	mem.SetFault(func(op vfs.Op) error {
		if op.Kind == vfs.OpRead {
			reads++
			stop()
		}
		return nil
	})
	if _, err := s.Open(ctx, orders); !errors.Is(err, context.Canceled) || reads != 1 {
		t.Fatalf("Open = %v after %d reads; want it to stop after the first", err, reads)
	}
	if got, err := readAll(openLog(t, s, orders)); err != nil || got.last != 1 {
		t.Errorf("afterwards read %+v, %v", got, err)
	}
}

func TestRecoveryReadsOnlyTheLastGroup(t *testing.T) {
	mem := vfs.NewMem(1)
	l := openLog(t, openStore(t, Options{FS: mem}), orders)
	write(t, l, 2000, 10_000)
	write(t, l, 1, 10_000)
	mem = mem.Crash()
	counts := measure(mem)
	s := openStore(t, Options{FS: mem})
	if l = openLog(t, s, orders); l.Durable() != 2001 || counts.bytes[vfs.OpRead] > 2*scanBytes {
		t.Errorf("recovered %d records by reading %d bytes", l.Durable(), counts.bytes[vfs.OpRead])
	}
	must(t, l.Close())
	counts = measure(mem)
	if openLog(t, s, orders); counts.ops[vfs.OpWrite]+counts.ops[vfs.OpSync] > 0 {
		t.Errorf("opening a cleanly closed log took %v", counts.ops)
	}
}

func TestFramesAreValidOnlyWhereTheyWereWritten(t *testing.T) {
	id := segmentID{base: 5, log: 6, salt: 7}
	b := id.trailer(6, 100)
	if _, ok := id.parse(b, 100); !ok {
		t.Fatal("a header is invalid in its own place")
	}
	if _, ok := id.parse(b, 101); ok {
		t.Error("a header is valid at another position")
	}
	for _, other := range []segmentID{{4, 6, 7}, {5, 0, 7}, {5, 6, 0}} {
		if _, ok := other.parse(b, 100); ok {
			t.Errorf("a header is valid in segment %v", other)
		}
	}
}

func TestSecondStoreOnAFolderIsRefused(t *testing.T) {
	for _, fsys := range []vfs.FS{vfs.OS(), vfs.NewMem(1)} {
		dir, opts := t.TempDir(), Options{FS: fsys}
		first, err := Open(dir, opts)
		must(t, err)
		_, openErr := Open(dir, opts)
		_, repairErr := Repair(t.Context(), dir, opts)
		if !errors.Is(openErr, ErrInUse) || !errors.Is(repairErr, ErrInUse) {
			t.Errorf("Open = %v and Repair = %v; want ErrInUse", openErr, repairErr)
		}
		must(t, first.Close())
		second, err := Open(dir, opts)
		must(t, err)
		must(t, second.Close())
	}
}

func TestFolderIsBoundToItsFirstAccount(t *testing.T) {
	mem := vfs.NewMem(1)
	s := openStore(t, Options{FS: mem, Owner: "acme-prod"})
	openLog(t, s, orders)
	must(t, s.Close())
	if _, err := Open(dataDir, Options{FS: mem, Owner: "acme-test"}); !errors.Is(err, ErrOtherOwner) || !strings.Contains(err.Error(), "acme-prod") {
		t.Errorf("Open = %v; want a refusal that names the owner", err)
	}
	must(t, openStore(t, Options{FS: mem, Owner: "ACME-PROD"}).Close())
	must(t, mem.Remove(filepath.Join(dataDir, rootName, formatName)))
	if _, err := Open(dataDir, Options{FS: mem, Owner: "acme-test"}); err == nil {
		t.Error("a folder with logs was bound anew")
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	mem := sample(t, 100, true)
	edit(t, mem, filepath.Join(dataDir, rootName, formatName), func([]byte) []byte { return []byte(`{"version": 2, "owner": {}}`) })
	_, openErr := Open(dataDir, Options{FS: mem})
	_, repairErr := Repair(t.Context(), dataDir, Options{FS: mem})
	if !errors.Is(openErr, ErrNewerFormat) || !errors.Is(repairErr, ErrNewerFormat) {
		t.Errorf("Open = %v and Repair = %v; want ErrNewerFormat", openErr, repairErr)
	}
}

// The fixture must never be written again: it stands for users' folders.
func TestFolderOfFormatVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	s, err := Open(dir, Options{Owner: "acme"})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	l := openLog(t, s, orders)
	write(t, l, 1, 10)
	got, err := readAll(l)
	if err != nil || got.first != 4 || got.last != 10 || len(got.lost) != 1 || got.lost[0] != 5 {
		t.Errorf("read %+v, %v; want records 4 to 10, with 5 lost", got, err)
	}
	if through, state, err := l.LastCheckpoint(t.Context()); err != nil || through != 6 || string(state) != "state" {
		t.Errorf("LastCheckpoint = %d, %q, %v", through, state, err)
	}
}

// FuzzRecovery splices arbitrary bytes into one of a log's files. The log must
// then be right or be reported as damaged, and be right after a repair.
func FuzzRecovery(f *testing.F) {
	for file := range uint8(6) {
		f.Add(file, uint16(40), uint16(1), []byte{0xFF}, false)
		f.Add(file, uint16(sampleFrame), uint16(1000), []byte{}, true)
		f.Add(file, uint16(0), uint16(0), make([]byte, 100), true)
		f.Add(file, uint16(70), uint16(sampleFrame), logtest.Body(1, sampleFrame), false)
	}
	f.Fuzz(func(t *testing.T, file uint8, at, cut uint16, insert []byte, cleanStop bool) {
		mem := sample(t, 3, false)
		s := openStore(t, seeded(mem, 0))
		l := openLog(t, s, orders)
		must(t, l.Checkpoint(t.Context(), 7, []byte("state")))
		if write(t, l, 1, 300); cleanStop {
			must(t, s.Close())
		}
		mem = mem.Kill()
		entries, err := mem.List(ordersDir)
		must(t, err)
		edit(t, mem, filepath.Join(ordersDir, entries[int(file)%len(entries)].Name), func(b []byte) []byte {
			from := min(int(at), len(b))
			return bytes.Join([][]byte{b[:from], insert, b[min(from+int(cut), len(b)):]}, nil)
		})

		reports, err := Inspect(t.Context(), dataDir, Options{FS: mem})
		must(t, err)
		_, err = reopenAndRead(t, mem)
		if damaged := len(reports[0].Damage) > 0; damaged != errors.Is(err, shardlog.ErrCorrupt) || !damaged && err != nil {
			t.Fatalf("reading gave %v, but Inspect found %v", err, reports[0].Damage)
		}
		_, err = Repair(t.Context(), dataDir, seeded(mem, 0))
		must(t, err)
		if got, err := reopenAndRead(t, mem.Crash()); err != nil || got.first != 1 || got.last < 7 || len(got.lost) > 4 {
			t.Fatalf("after a repair read %+v, %v", got, err)
		}
	})
}
