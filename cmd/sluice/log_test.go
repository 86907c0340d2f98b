package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/shardlog"
	"github.com/sluice/sluice/internal/shardlog/disk"
)

func expectLogCommand(t *testing.T, verb, dir string, wantCode int, mentions ...string) {
	t.Helper()
	var out bytes.Buffer
	code := run(t.Context(), []string{"log", verb, "--data", dir}, strings.NewReader(""), &out, &out)
	for _, mention := range mentions {
		if code != wantCode || !strings.Contains(out.String(), mention) {
			t.Fatalf("log %s: exit %d; want %d and %q in:\n%s", verb, code, wantCode, mention, &out)
		}
	}
}

func TestLogCommandsNameDamageAndCureIt(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	expectLogCommand(t, "inspect", dir, exitFailure, "not a data folder")

	store, err := disk.Open(dir, disk.Options{})
	check(err)
	log, err := store.Open(t.Context(), shardlog.Name{Stream: "orders"})
	for _, body := range []string{"first", "second", "third"} {
		check(err)
		_, err = log.Append(nil, []byte(body))
	}
	expectLogCommand(t, "repair", dir, exitFailure, "in use")
	check(errors.Join(err, store.Close()))
	expectLogCommand(t, "inspect", dir, exitOK, "orders/0", "1-3", "No damage")

	segments, err := filepath.Glob(filepath.Join(dir, "log", "*", "*.seg"))
	check(err)
	data, err := os.ReadFile(segments[0])
	check(err)
	check(os.WriteFile(segments[0], bytes.Replace(data, []byte("second"), []byte("secant"), 1), 0o600))
	expectLogCommand(t, "inspect", dir, exitPartial, segments[0]+", bytes 41 to 82, record 2", "sluice log repair --data "+dir)
	expectLogCommand(t, "repair", dir, exitOK, "record 2", "kept aside: "+segments[0], "Repaired")
	expectLogCommand(t, "inspect", dir, exitOK, "1-3", "earlier repair: 1", "No damage")
	expectLogCommand(t, "repair", dir, exitOK, "nothing was changed")
}
