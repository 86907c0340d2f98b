package rowplan

import (
	"io"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/schema"
)

// runTable gives what a table of one date column D makes of a CSV batch: lines, refusals or its error.
func runTable(t *testing.T, dateFormat string, data []byte) string {
	t.Helper()
	plan, err := Compile(schema.Table{Columns: []schema.Column{{Name: "D", Type: schema.Of(schema.Date)}}}, Options{DateFormat: dateFormat})
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	_, err = new(Runner).Run(plan, Batch{Spec: format.Spec{Kind: format.CSV}, Data: data}, Output{
		Chunk:  func(lines []byte, _ int) error { got.Write(lines); return nil },
		Refuse: func(r Refusal) error { got.WriteString("refused: " + r.Message); return nil },
	})
	if err != nil {
		return "whole: " + err.Error()
	}
	return got.String()
}

func TestACellIsNeverTakenForTheWrongDay(t *testing.T) {
	for _, c := range []struct{ dateFormat, cell, want string }{
		{"", "46085", "refused: is a number that is no likely epoch"},
		{"", "20260309", "refused: is a number that is no likely epoch"},
		{"", "20260309140506", "refused: is a number that is no likely epoch"},
		{"YYYYMMDD", "20260309", `{"D":"2026-03-09"}`},
		{"", "1773065106", `{"D":"2026-03-09"}`},
		{"", "09.03.2026", "whole: row 2: D is a date in a form that the stream does not read; set date_format"},
		{"DD.MM.YYYY", "09.03.2026", `{"D":"2026-03-09"}`},
		{"DD.MM.YYYY", "09/03/2026", "whole: "},
		{"", "2026-03-09 noon", "refused: "},
	} {
		if got := runTable(t, c.dateFormat, []byte("d\n"+c.cell)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s under %q: got %s, want %s", c.cell, c.dateFormat, got, c.want)
		}
	}
}

func TestADayFirstDateLateInAFileRefusesItsFirstBatch(t *testing.T) {
	file := "d\n" + strings.Repeat("03/04/2026\n", 100) + "25/04/2026\n"
	reopen := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(file)), nil }
	s, err := format.NewSplitter(strings.NewReader(file), format.SplitOptions{Name: "days.csv", TargetBytes: 200, Reopen: reopen})
	if err != nil {
		t.Fatal(err)
	}
	first, err := s.Next()
	if err != nil || first.End.Rows > 50 {
		t.Fatal(first.End, err)
	}
	for dateFormat, want := range map[string]string{"": "whole: a date further on in the file", "DD/MM/YYYY": `{"D":"2026-04-03"}`} {
		if got := runTable(t, dateFormat, first.Data); !strings.HasPrefix(got, want) {
			t.Errorf("under %q: got %.200s, want %s", dateFormat, got, want)
		}
	}
}
