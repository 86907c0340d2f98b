// Package formattest helps to test a format. MustDecode and FuzzBatch hold a decoder to what every one promises.
package formattest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/decode"
)

// Row is a row that outlives its decoder: as JSON, or !code, or Skipped.
type Row struct {
	Number   int
	Text     string
	Original []byte
	Spec     format.Spec // of Original
}

// Skipped is the Text of input that by design makes no row.
const Skipped = "-"

// DecodeAll returns every row of a batch.
func DecodeAll(data []byte, spec format.Spec, o format.Options) ([]Row, error) {
	d, err := new(decode.Decoders).Open(data, spec, o)
	if err != nil {
		return nil, err
	}
	defer d.Release()
	var rows []Row
	for {
		row, err := d.Next()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, err
		}
		rows = append(rows, Row{Number: row.Number, Text: rowText(row), Original: bytes.Clone(d.Original()), Spec: format.OriginalSpec(d, spec)})
	}
}

// rowText writes the cells of a table that are numbers beyond doubt without quotes.
func rowText(row *format.Row) string {
	if row.Fault != nil {
		return "!" + row.Fault.Code
	}
	if row.Skip {
		return Skipped
	}
	text := []byte{'{'}
	for _, f := range row.Fields {
		if plain, evident, _ := format.ReadNumeral(f.Value, new(format.Arena)); f.Untyped() && evident && format.NumberEnd(plain, 0) == len(plain) {
			f.Value = format.Value{Type: format.Number, Data: plain}
		}
		text = append(format.AppendJSON(append(format.AppendString(text, f.Name), ':'), f.Value), ',')
	}
	return string(format.CloseNested(text, '}'))
}

// JoinRows returns the text of the rows, one to a line.
func JoinRows(rows []Row) string {
	texts := make([]string, len(rows))
	for i, row := range rows {
		texts[i] = row.Text
	}
	return strings.Join(texts, "\n")
}

// MustDecode also holds the decoder to what it promises of every row.
func MustDecode(t testing.TB, data []byte, spec format.Spec, o format.Options) string {
	t.Helper()
	rows, err := DecodeAll(data, spec, o)
	if err != nil {
		t.Fatal(err)
	}
	checkSeenRows(t, rows, o)
	CheckBlocks(t, data, spec, o)
	return JoinRows(rows)
}

// checkSeenRows checks that each row is well formed, and that its original is a batch of that row alone.
func checkSeenRows(t testing.TB, rows []Row, o format.Options) {
	t.Helper()
	for _, row := range rows {
		if row.Text == Skipped {
			continue
		}
		if row.Text[0] != '!' && (!json.Valid([]byte(row.Text)) || !utf8.ValidString(row.Text)) {
			t.Fatalf("row %d is not well formed: %q", row.Number, row.Text)
		}
		again, err := DecodeAll(row.Original, row.Spec, o)
		if got := JoinRows(again); err != nil || got != row.Text {
			t.Fatalf("row %d is %s, but its original %q gives %s, %v", row.Number, row.Text, row.Original, got, err)
		}
	}
}

// WantRows fails the test unless got is those lines.
func WantRows(t testing.TB, got string, want ...string) {
	t.Helper()
	if got != strings.Join(want, "\n") {
		t.Errorf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

// WantUnreadable fails the test unless err is a *format.Error with those words.
func WantUnreadable(t testing.TB, err error, words string) {
	t.Helper()
	if _, ok := errors.AsType[*format.Error](err); !ok || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an *Error that says %q", err, words)
	}
}

// FuzzBatch checks any batch that can be read, under limits small enough to be met.
func FuzzBatch(t *testing.T, data []byte, spec format.Spec) {
	o := format.Options{MaxRowBytes: 4096, MaxDepth: 8, MaxBatchBytes: 1 << 16}
	rows, err := DecodeAll(data, spec, o)
	if _, ok := errors.AsType[*format.Error](err); err != nil && !ok {
		t.Fatalf("%v is not an *Error", err)
	}
	checkSeenRows(t, rows[:min(len(rows), 20)], o)
	CheckBlocks(t, data, spec, o)
}

// DeclaredTypes returns the column types that the format declares for the first row.
func DeclaredTypes(t testing.TB, data []byte, spec format.Spec) string {
	t.Helper()
	d, err := new(decode.Decoders).Open(data, spec, format.Options{})
	if err != nil {
		t.Fatal(err)
	}
	row, err := d.Next()
	if err != nil {
		t.Fatal(err)
	}
	var types []string
	for _, f := range row.Fields {
		name, _, _ := strings.Cut(f.Declared.String(), "(")
		if name == "NUMBER" {
			name = f.Declared.String()
		}
		types = append(types, name)
	}
	return strings.Join(types, " ")
}

// InUTF16 converts text to UTF-16.
func InUTF16(s string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

// MarkedUTF16 converts text to little-endian UTF-16 with a byte-order mark.
func MarkedUTF16(text string) string { return InUTF16("\ufeff"+text, binary.LittleEndian) }

// AvroContainer returns a container file of the rows, written by the Avro library.
func AvroContainer(t testing.TB, schema string, options []ocf.WriterOpt, rows ...any) []byte {
	t.Helper()
	parsed, err := avro.Parse(schema)
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	w, err := ocf.NewWriter(&file, parsed, append(options, ocf.WithSchema(schema))...)
	for i := 0; i < len(rows) && err == nil; i++ {
		err = w.Encode(rows[i])
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// SourceRows gives the rows of pieces, each after its number in the source.
func SourceRows(t testing.TB, pieces ...format.Piece) string {
	t.Helper()
	var all strings.Builder
	for _, p := range pieces {
		rows, err := DecodeAll(p.Data, p.Spec, format.Options{})
		if err != nil {
			t.Fatalf("%q: %v", p.Data, err)
		}
		for _, row := range rows {
			if row.Text != Skipped {
				fmt.Fprintln(&all, int64(row.Number)+p.RowShift, row.Text)
			}
		}
	}
	return all.String()
}

// AvroSchema has a field of each way in which Avro nests values.
const AvroSchema = `{"type":"record","name":"R","fields":[{"name":"s","type":"string"},
{"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
{"name":"m","type":{"type":"map","values":["null","double","R",{"type":"array","items":{"type":"int","logicalType":"date"}}]}}]}`
