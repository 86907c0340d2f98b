//go:build cgo

package duck

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/emulator/credentials"
	"github.com/sluice/sluice/internal/emulator/sqlapi"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/emulator/sqlvalue"
	"github.com/sluice/sluice/internal/emulator/store"
)

var epoch = time.Date(2026, 3, 9, 12, 0, 0, 0, time.UTC)

// rig is an engine on a clock that only the test moves, with one session.
type rig struct {
	*Engine
	t       testing.TB
	dir     string
	elapsed atomic.Int64
	session sqlapi.Session
	tokens  int
}

func newRig(t testing.TB, dir string) *rig {
	r := &rig{t: t, dir: dir}
	r.open()
	t.Cleanup(func() { r.check(r.Close()) })
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() {
	var err error
	r.Engine, err = Open(Options{
		Dir: r.dir, Database: "DB", Warehouse: "WH",
		Account: credentials.NewAccount("org-test", credentials.User{Name: "ME", DefaultRole: "SYSADMIN"}),
		Now:     func() time.Time { return epoch.Add(time.Duration(r.elapsed.Load())) },
	})
	r.check(err)
	r.session = sqlapi.Session{User: "ME", Role: "SYSADMIN", Warehouse: "WH", Database: "DB", Zone: time.UTC}
	r.check(r.Login(&r.session, nil))
}

// sql gives a statement's rows as "a | b; c | d", or "error" and its number.
func (r *rig) sql(sql string, columns ...string) string {
	result, err := r.Execute(r.t.Context(), &r.session, sqlapi.Request{SQL: sql})
	if err != nil {
		e := sqlerr.From(err)
		return fmt.Sprintf("error %06d %q", e.Number, e.Message)
	}
	var rows []string
	for _, row := range result.Rows {
		var cells []string
		for i, c := range result.Columns {
			if len(columns) == 0 || strings.Contains(" "+columns[0]+" ", " "+c.Name+" ") {
				cells = append(cells, cell(row[i], c.Type))
			}
		}
		rows = append(rows, strings.Join(cells, " | "))
	}
	return strings.Join(rows, "; ")
}

func cell(v any, t sqlvalue.Type) string {
	switch v := v.(type) {
	case nil:
		return "NULL"
	case sqlvalue.JSON:
		return string(v)
	case time.Time:
		if t.Kind.IsTimestamp() {
			return v.Format("2006-01-02T15:04:05.999999" + either(t.Kind == sqlvalue.NTZ, "", "Z07:00"))
		}
	}
	return sqlvalue.ToText(v, t.Kind)
}

// stream commits lines on channel C of a pipe in DB.PUBLIC, under the next offset token.
func (r *rig) stream(pipe, lines string) (store.Channel, error) {
	p, err := r.FindPipe(store.Name{Database: "DB", Schema: "PUBLIC", Object: pipe}, r.session.Role, true)
	if err != nil {
		return store.Channel{}, err
	}
	channels, err := r.Channels(p)
	r.check(err)
	r.tokens++
	return r.Commit(p, append(channels, store.Channel{Name: "C"})[0], []store.Append{{EndToken: fmt.Sprint(r.tokens), Data: []byte(lines)}}, r.now())
}

// step runs one step of a script: SQL, or one of
//
//	wait DURATION           move the clock, refreshing what is due every second
//	restart                 close the engine and open it again
//	stream PIPE ROW ~ ROW   commit rows; gives the channel's inserted and rejected totals
//	pick COLUMNS: SQL       SQL, showing only some columns
func (r *rig) step(text string) string {
	switch verb, rest, _ := strings.Cut(text, " "); verb {
	case "wait":
		d, err := time.ParseDuration(rest)
		r.check(err)
		for range d / time.Second {
			r.elapsed.Add(int64(time.Second))
			r.check(r.RefreshDue(r.t.Context()))
		}
	case "restart":
		r.check(r.Close())
		r.open()
	case "stream":
		pipe, lines, _ := strings.Cut(rest, " ")
		c, err := r.stream(pipe, strings.ReplaceAll(lines, " ~ ", "\n")+"\n")
		if err != nil {
			return "error " + err.Error()
		}
		return fmt.Sprint(c.RowsInserted, " | ", c.RowErrors)
	case "pick":
		columns, sql, _ := strings.Cut(rest, ": ")
		return r.sql(sql, columns)
	default:
		return r.sql(text)
	}
	return ""
}

// TestScripts runs each file of testdata on a new engine. A line is a step, and
// after two spaces and => what it must give; an error need only begin so. Any other must not fail.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			r := newRig(t, t.TempDir())
			script, err := os.ReadFile(file)
			r.check(err)
			for n, line := range strings.Split(string(script), "\n") {
				if line == "" || line[0] == '#' {
					continue
				}
				step, want, checked := strings.Cut(line, "  =>")
				want = strings.TrimSpace(want)
				got := r.step(step)
				if strings.HasPrefix(want, "error ") && strings.HasPrefix(got, want) {
					continue
				}
				if checked && got != want || !checked && strings.HasPrefix(got, "error ") {
					t.Errorf("%s:%d: %s\n got: %s\nwant: %s", file, n+1, step, got, want)
				}
			}
		})
	}
}
