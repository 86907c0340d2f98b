package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"
)

var table = Name{"DB", "S", "T"}

// open returns the default pipe of a new table, with channel C opened on it.
func open(t *testing.T, m *Memory, columns ...Column) Pipe {
	t.Helper()
	m.CreateTable(table, columns...)
	p, err := m.FindPipe(table.DefaultPipe(), "R", true)
	if err = errors.Join(err, m.SaveChannel(p, Channel{Name: "C"})); err != nil {
		t.Fatal(err)
	}
	return p
}

func commit(m *Memory, p Pipe, line string) error {
	_, err := m.Commit(p, Channel{Name: "C"}, []Append{{EndToken: "1", Data: []byte(line + "\r\n\n")}}, time.Time{})
	return err
}

func TestRowsLoadByColumnName(t *testing.T) {
	integer := func(v json.RawMessage) error { return json.Unmarshal(v, new(int)) }
	for line, want := range map[string]map[string]string{
		`{"a":1,"B":{"k":[2]}}`: {"A": "1", "B": `{"k":[2]}`},
		`{"A":1,"unknown":2}`:   {"A": "1"},
		`{"A":1,"B":"\\N"}`:     {"A": "1"},
		`{"A":null}`:            nil,
		`{"B":1}`:               nil,
		`{"A":"x"}`:             nil,
		`{"A":1,"A":2}`:         nil,
		`{"A":1}{"A":2}`:        nil,
		`[{"A":1}]`:             nil,
		"{\"A\":1,\"\xff\":2}":  nil,
	} {
		m := &Memory{}
		if err := commit(m, open(t, m, Column{Name: "A", NotNull: true, Check: integer}, Column{Name: "B"}), line); err != nil {
			t.Fatal(err)
		}
		all := append(m.Rows(table), m.ErrorRows(table)...)
		if len(all) != 1 || all[0].Line != line || !maps.Equal(all[0].Values, want) || (all[0].Error != "") != (want == nil) {
			t.Errorf("%s became %+v, want the values %v", line, all, want)
		}
	}
}

func TestReplacedTableRefusesItsOldPipeAndRemembersItsRows(t *testing.T) {
	m := &Memory{}
	old := open(t, m)
	if err := commit(m, old, "{}"); err != nil {
		t.Fatal(err)
	}
	open(t, m)
	if err := commit(m, old, "{}"); !errors.Is(err, ErrNotFound) {
		t.Errorf("commit through the old pipe: %v", err)
	}
	if now, ever := len(m.Rows(table)), len(m.EverInserted(table)); now != 0 || ever != 1 {
		t.Errorf("%d rows now and %d ever, want 0 and 1", now, ever)
	}
}

func TestPinnedChannelSeesANewColumnOnlyOnceReopened(t *testing.T) {
	m := &Memory{PinColumns: true}
	p := open(t, m, Column{Name: "A"})
	err := errors.Join(m.AddColumns(table, Column{Name: "B"}), commit(m, p, `{"B":1}`),
		m.SaveChannel(p, Channel{Name: "C"}), commit(m, p, `{"B":2}`))
	if rows := m.Rows(table); err != nil || rows[0].Values["B"] != "" || rows[1].Values["B"] != "2" {
		t.Errorf("got %+v, %v", rows, err)
	}
}

func TestTableTakesTenPipes(t *testing.T) {
	m := &Memory{}
	m.CreateTable(table)
	for i := range 10 {
		if err := m.CreatePipe(Name{"DB", "S", fmt.Sprint("P", i)}, table); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := m.FindPipe(table.DefaultPipe(), "R", true); !errors.Is(err, ErrTooManyPipes) {
		t.Errorf("an eleventh pipe: %v", err)
	}
}
