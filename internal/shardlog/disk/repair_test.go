package disk

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/vfs"
)

func inspect(t *testing.T, fsys vfs.FS) Report {
	t.Helper()
	reports, err := Inspect(t.Context(), dataDir, Options{FS: fsys})
	must(t, err)
	return reports[0]
}

// expectDamage checks that the log is refused, then repairs it and cuts the power.
func expectDamage(t *testing.T, mem *vfs.Mem, mention string) (Report, *vfs.Mem) {
	t.Helper()
	_, err := reopenAndRead(t, mem)
	if !errors.Is(err, shardlog.ErrCorrupt) || !strings.Contains(err.Error(), mention) || !strings.Contains(err.Error(), "sluice log repair") {
		t.Fatalf("reading gave %v; want damage that names %q and the cure", err, mention)
	}
	if r := inspect(t, mem); len(r.Damage) == 0 || len(r.KeptAside) > 0 {
		t.Fatalf("Inspect found %+v", r)
	}
	reports, err := Repair(t.Context(), dataDir, Options{FS: mem})
	must(t, err)
	mem = mem.Crash()
	if r := inspect(t, mem); len(r.Damage) > 0 || len(reports[0].Damage) == 0 {
		t.Fatalf("Repair cured %v and left %v", reports[0].Damage, r.Damage)
	}
	return reports[0], mem
}

func TestAnyChangedByteIsNamedKeptAndCostsOneRecord(t *testing.T) {
	for i := range int64(9 * sampleFrame) {
		mem := sample(t, 3, true)
		path, pos := segmentsOf(t, mem)[i/(3*sampleFrame)].path, i%(3*sampleFrame)
		edit(t, mem, path, flip(pos))
		damaged, err := readFile(mem, path)
		must(t, err)
		record, from := shardlog.Offset(i/sampleFrame+1), pos-pos%sampleFrame

		report, mem := expectDamage(t, mem, fmt.Sprintf("%s, bytes %d to", path, from))
		want := Damage{Path: path, From: from, To: from + sampleFrame, First: record, Last: record, Problem: report.Damage[0].Problem}
		if len(report.Damage) != 1 || *report.Damage[0] != want {
			t.Fatalf("byte %d: found %v; want %v", i, report.Damage, &want)
		}
		if kept, err := readFile(mem, report.KeptAside[0]); err != nil || !bytes.Equal(kept, damaged) {
			t.Fatalf("byte %d: the damaged file was not kept as it was (%v)", i, err)
		}
		got, err := reopenAndRead(t, mem)
		headKept := pos-from >= sampleFrame-sampleBody
		if err != nil || got.last != 9 || !slices.Equal(got.lost, []shardlog.Offset{record}) || headKept != (len(got.headless) == 0) {
			t.Fatalf("byte %d: after the repair read %+v, %v", i, got, err)
		}
	}
}

func TestMissingFilesAreNoticedAndTheRestIsSaved(t *testing.T) {
	for name, c := range map[string]struct {
		remove []int // of the three segments, and 3 for the start file
		lost   []shardlog.Offset
	}{
		"first segment":  {[]int{0}, []shardlog.Offset{1, 2, 3}},
		"middle segment": {[]int{1}, []shardlog.Offset{4, 5, 6}},
		"last segment":   {[]int{2}, []shardlog.Offset{7, 8, 9}},
		"every segment":  {[]int{0, 1, 2}, []shardlog.Offset{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		"start file":     {[]int{3}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			mem := checkpointed(t, 1)
			segs := segmentsOf(t, mem)
			paths := []string{segs[0].path, segs[1].path, segs[2].path, filepath.Join(ordersDir, start{1, segs[0].log}.fileName())}
			for _, i := range c.remove {
				must(t, mem.Remove(paths[i]))
			}
			_, mem = expectDamage(t, mem, ordersDir)
			if got, err := reopenAndRead(t, mem); err != nil || got.first != 1 || got.last != 9 || !slices.Equal(got.lost, c.lost) {
				t.Errorf("after the repair read %+v, %v; want %v lost", got, err, c.lost)
			}
		})
	}
}

// checkpointed returns the sample with a checkpoint through 9, and a trim.
func checkpointed(t *testing.T, trimBefore shardlog.Offset) *vfs.Mem {
	t.Helper()
	mem := sample(t, 3, true)
	s := openStore(t, Options{FS: mem})
	l := openLog(t, s, orders)
	must(t, errors.Join(l.Checkpoint(t.Context(), 9, []byte("state")), l.Trim(t.Context(), trimBefore), s.Close()))
	return mem
}

func TestDamageUnderTheCheckpointIsNotTakenForATornTail(t *testing.T) {
	mem := checkpointed(t, 1)
	path := segmentsOf(t, mem)[2].path
	edit(t, mem, path, func(b []byte) []byte { return flip(3*sampleFrame - 1)(b[:3*sampleFrame]) })
	_, mem = expectDamage(t, mem, "record 9")
	if got, err := reopenAndRead(t, mem); err != nil || !slices.Equal(got.lost, []shardlog.Offset{9}) {
		t.Errorf("after the repair read %+v, %v", got, err)
	}
}

func TestEitherCopyOfTheCheckpointRestoresTheOther(t *testing.T) {
	mem := checkpointed(t, 4)
	for pos := range int64(checkpointHeaderBytes + len("state")) {
		edit(t, mem, filepath.Join(ordersDir, checkpointNames[pos%2]), flip(pos))
		if r := inspect(t, mem); len(r.Damage) > 0 || len(r.Notes) != 1 {
			t.Fatalf("byte %d: Inspect found %+v; want one note", pos, r)
		}
		s := openStore(t, Options{FS: mem})
		if through, state, err := openLog(t, s, orders).LastCheckpoint(t.Context()); err != nil || through != 9 || string(state) != "state" {
			t.Fatalf("byte %d: LastCheckpoint = %d, %q, %v", pos, through, state, err)
		}
		must(t, s.Close())
	}
}

func TestLosingBothCopiesOfTheCheckpointKeepsTheRecords(t *testing.T) {
	mem := checkpointed(t, 4)
	for _, name := range checkpointNames {
		edit(t, mem, filepath.Join(ordersDir, name), flip(30))
	}
	report, mem := expectDamage(t, mem, "checkpoint")
	if !report.CheckpointLost || len(report.KeptAside) != 2 {
		t.Errorf("Repair reported %+v", report)
	}
	l := openLog(t, openStore(t, Options{FS: mem}), orders)
	if through, state, err := l.LastCheckpoint(t.Context()); err != nil || through != 3 || state != nil {
		t.Errorf("LastCheckpoint = %d, %q, %v; want an empty one before the first record kept", through, state, err)
	}
	if got, err := readAll(l); err != nil || got.first != 4 || got.last != 9 || len(got.lost) > 0 {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestInterruptedRepairCanBeRunAgain(t *testing.T) {
	for n, interrupted := 1, true; interrupted; n++ {
		mem := checkpointed(t, 1)
		segs := segmentsOf(t, mem)
		must(t, mem.Remove(segs[0].path))
		edit(t, mem, segs[2].path, flip(sampleFrame+1))
		left := n
		mem.SetFault(func(vfs.Op) error {
			if left--; left == 0 {
				return vfs.ErrCrashed
			}
			return nil
		})
		_, err := Repair(t.Context(), dataDir, Options{FS: mem})
		interrupted = errors.Is(err, vfs.ErrCrashed)
		mem = mem.Crash()
		_, err = Repair(t.Context(), dataDir, Options{FS: mem})
		must(t, err)
		if got, err := reopenAndRead(t, mem); err != nil || got.last != 9 || !slices.Equal(got.lost, []shardlog.Offset{1, 2, 3, 8}) {
			t.Fatalf("interrupted at operation %d: read %+v, %v", n, got, err)
		}
		if _, err := readFile(mem, segs[2].path+".1.damaged"); err != nil {
			t.Fatalf("interrupted at operation %d: %v", n, err)
		}
	}
}

func TestInspectTellsATornTailFromDamageAndWritesNothing(t *testing.T) {
	mem := sample(t, 100, false)
	edit(t, mem, segmentsOf(t, mem)[0].path, func(b []byte) []byte { return b[:len(b)-1] })
	counts := measure(mem)
	r := inspect(t, mem)
	if len(r.Damage) > 0 || r.Last != 8 || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "torn tail") {
		t.Errorf("Inspect found %+v", r)
	}
	if counts.ops[vfs.OpWrite]+counts.ops[vfs.OpTruncate]+counts.ops[vfs.OpRemove]+counts.ops[vfs.OpRename] > 0 {
		t.Errorf("Inspect did %v", counts.ops)
	}
}
