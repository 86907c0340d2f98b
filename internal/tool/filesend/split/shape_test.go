package split

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/csv"
	"github.com/sluice/sluice/internal/row/format/formattest"
)

func TestTheFirstBatchHasWhatOnlyTheEndOfItsFileShows(t *testing.T) {
	lines := repeated(`{"id":%d,"d":"03/04/2026"}`+"\n", 60)
	late := lines + `{"d":"25/04/2026"}`
	dayFirst := &format.FileShape{DayFirst: []string{"d"}}
	for name, c := range map[string]struct {
		data string
		want *format.FileShape
	}{
		"lines":       {"\ufeff" + late, dayFirst},
		"utf16":       {formattest.MarkedUTF16(late), dayFirst},
		"packed":      {string(zstd.EncodeTo(nil, []byte(late))), dayFirst},
		"escaped":     {strings.ReplaceAll(late, "/", `\/`), dayFirst},
		"array":       {"[" + strings.ReplaceAll(late, "\n", ",") + "]", dayFirst},
		"nested":      {lines + `{"in":[" 4/25/26 11:00"]}`, &format.FileShape{MonthFirst: []string{"in"}}},
		"other text":  {`{"v":"1.2.10","w":"1.13.20","04/25/2026":"\"04/25/2026"}` + "\n" + late, dayFirst},
		"never shown": {lines, nil},
		"no doubt":    {repeated(`{"id":%d,"e":"25/04/2026","f":"04/04/2026"}`+"\n", 60), nil},
		"table": {
			"id;kg;d\n" + repeated("%d;1.234;03/04/2026\n", 60) + "61;0,5;25/04/2026\n",
			&format.FileShape{Delimiter: ";", DecimalMarks: "?,?", DayFirst: []string{"d"}},
		},
	} {
		pieces, err := splitAll(strings.NewReader(c.data), fileOptions(c.data, 400), format.Position{})
		if err != nil || len(pieces) < 3 {
			t.Fatalf("%s: %d pieces, %v", name, len(pieces), err)
		}
		if got := pieces[0].Spec.Shape; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestALiveSourceGoesByTheRowsThatHavePassed(t *testing.T) {
	for _, text := range []string{"{\"d\":\"25/04/2026\"}\n{\"d\":\"03/04/2026\"}\n", "id,d\n1,25/04/2026\n2,03/04/2026\n"} {
		pieces, err := splitAll(iotest.OneByteReader(strings.NewReader(text)), Options{Live: true}, format.Position{})
		if err != nil || len(pieces) != 2 || !reflect.DeepEqual(pieces[1].Spec.Shape.DayFirst, []string{"d"}) {
			t.Errorf("%+v, %v", pieces, err)
		}
	}
}

func TestLinesThatAreNoRowsAreReportedFromAFileAndFromAPipe(t *testing.T) {
	const text = "name,kg\n,(kg)\na,1\nb,2\n,\n,\n,3\nc,4\nTotal,10\nExported on Monday\n"
	const want = "[{2 2 the units of the columns} {5 6 nothing but delimiters} {9 9 a total of the lines above} {10 10 below the total}]"
	for name, o := range map[string]Options{"file": fileOptions(text, 16), "pipe": {TargetBytes: 16}} {
		s, err := New(strings.NewReader(text), o)
		var rows strings.Builder
		for err == nil {
			var p format.Piece
			if p, err = s.Next(); err == nil {
				rows.WriteString(formattest.SourceRows(t, p))
			}
		}
		if got := fmt.Sprint(s.TakePassed()); !errors.Is(err, io.EOF) || got != want {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
		formattest.WantRows(t, rows.String(), `3 {"name":"a","kg":1}`, `4 {"name":"b","kg":2}`, `7 {"name":null,"kg":3}`, `8 {"name":"c","kg":4}`+"\n")
	}
}

func TestAFileInADeclaredEncodingIsCutAndResumedByItsOwnBytes(t *testing.T) {
	text := "id|name\n" + repeated("%d|\x83\x7c\x83\x5c\n", 40) // The second bytes are | and \ in ASCII.
	o := fileOptions(text, 50)
	o.Encoding = "shift_jis"
	pieces, err := splitAll(strings.NewReader(text), o, format.Position{})
	if err != nil || pieces[len(pieces)-1].End.Offset != int64(len(text)) || pieces[0].Spec.Encoding != format.UTF8 {
		t.Fatalf("%+v, %v", pieces, err)
	}
	if got := formattest.SourceRows(t, pieces...); strings.Count(got, `"name":"ポソ"`) != 40 {
		t.Errorf("got %s", got)
	}
	if rest, err := splitAll(strings.NewReader(text), o, pieces[0].End); err != nil || !reflect.DeepEqual(rest, pieces[1:]) {
		t.Errorf("resumed: %+v, %v", rest, err)
	}
}

func TestAPipeWithATitleIsReadAsATableHoweverItsBytesArrive(t *testing.T) {
	const text = "T\n\nid,kg\n8,1\n9,2\nTotal,3"
	for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
		pieces, err := splitAll(source, Options{Live: true}, format.Position{})
		if err != nil {
			t.Fatal(err)
		}
		formattest.WantRows(t, formattest.SourceRows(t, pieces...), `4 {"id":8,"kg":1}`, `5 {"id":9,"kg":2}`+"\n")
	}
}

// Such a table is surveyed many records at a time, where the short ones of other tests are surveyed one by one.
func TestTheTotalsOfALongTableAreFoundWhereverItIsCut(t *testing.T) {
	text := "name,kg\n" + repeated("row %d,2\n", 300) + "Subtotal,600\n" + repeated("row %d,1\n", 300) + "Total,900\n"
	want := formattest.SourceRows(t, format.Piece{Data: []byte(text), Spec: format.Spec{Kind: csv.Kind}})
	if rows := strings.Count(want, "\n"); rows != 600 {
		t.Fatalf("the whole table has %d rows", rows)
	}
	for target := 300; target < 3000; target += 450 {
		for _, o := range []Options{fileOptions(text, target), {TargetBytes: target}} {
			pieces, err := splitAll(strings.NewReader(text), o, format.Position{})
			if err != nil {
				t.Fatal(err)
			}
			formattest.WantRows(t, formattest.SourceRows(t, pieces...), want)
		}
	}
}

func TestALongHeaderLimitsTheRowsOfABatch(t *testing.T) {
	header := "name," + strings.Repeat("n", 100<<10)
	most := format.MaxRowsPerBatch(2 * len(header))
	pieces, err := splitAll(strings.NewReader(header+"\n"+repeated("row %d,2\n", 3*most)), Options{Name: "long.csv"}, format.Position{})
	if err != nil || len(pieces) < 3 {
		t.Fatalf("%d pieces, %v", len(pieces), err)
	}
	for _, p := range pieces {
		if rows := strings.Count(string(p.Data), "\n") - 1; rows > most {
			t.Errorf("a batch has %d rows, and the limit is %d", rows, most)
		}
	}
}
