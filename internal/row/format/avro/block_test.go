package avro_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/avro/ocf"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/avro"
	"github.com/sluice/sluice/internal/row/format/formattest"
)

// afterFirstRow returns a decoder that has read the first of some rows, which are all in one of a container's blocks.
func afterFirstRow(t *testing.T, schema string, rows ...any) format.BlockDecoder {
	t.Helper()
	file := formattest.AvroContainer(t, schema, []ocf.WriterOpt{ocf.WithBlockCount(len(rows)), ocf.WithBlockBytes(1 << 30)}, rows...)
	d := avro.Format.NewDecoder().(format.BlockDecoder)
	if err := d.Reset(file, format.Spec{Kind: avro.Kind}, format.Options{MaxRowBytes: 100 << 10}.WithDefaults()); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Next(); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestRowsAreReadAheadOnlyWhileEnoughFitABlock(t *testing.T) {
	for _, c := range []struct {
		rows, bytes int
		want        []int // the rows of each block
	}{{100, 10, []int{64, 34}}, {6, 10, []int{4}}, {5, 10, nil}, {20, 10 << 10, []int{7, 7, 4}}, {20, 30 << 10, []int{3}}} {
		d := afterFirstRow(t, `"string"`, slices.Repeat([]any{strings.Repeat("x", c.bytes)}, c.rows)...)
		var got []int
		for {
			block, err := d.PeekBlock()
			if err != nil {
				t.Fatal(err)
			}
			if block == nil {
				break
			}
			got = append(got, block.Rows)
			d.Skip(block.Rows)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("of %d rows of %d bytes, the blocks have %v, want %v", c.rows, c.bytes, got, c.want)
		}
	}
}

func TestARowThatIsTooLargeIsNotCopiedIntoABlock(t *testing.T) {
	const size = 4 << 20
	for _, schema := range []string{`"bytes"`, `["null","bytes"]`} {
		rows := slices.Repeat([]any{[]byte("small")}, 1000)
		rows[10] = make([]byte, size)
		d := afterFirstRow(t, schema, rows...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		block, err := d.PeekBlock()
		runtime.ReadMemStats(&after)
		if err != nil || block == nil || block.Rows != 9 {
			t.Fatalf("%s: got %+v, %v, want the rows before the large one", schema, block, err)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/2 {
			t.Errorf("%s: reading ahead took %d bytes", schema, allocated)
		}
	}
}

func TestSmallRowsAreReadAheadAgainAfterLargeOnes(t *testing.T) {
	d := afterFirstRow(t, `"string"`, slices.Repeat([]any{strings.Repeat("x", 40<<10)}, 10)...)
	if _, err := d.PeekBlock(); err != nil {
		t.Fatal(err)
	}
	later := formattest.AvroContainer(t, `"string"`, nil, slices.Repeat([]any{"x"}, 10)...)
	if err := d.Reset(later, format.Spec{Kind: avro.Kind}, format.Options{}.WithDefaults()); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Next(); err != nil {
		t.Fatal(err)
	}
	if block, err := d.PeekBlock(); block == nil {
		t.Errorf("there is no block: %v", err)
	}
}

func TestBlocksKeepToTheLimitsOnARowAndOnABatch(t *testing.T) {
	spec := format.Spec{Kind: avro.Kind}
	var rows []any
	for i := range 100 {
		rows = append(rows, map[string]any{"short": strings.Repeat("s", i%40), "optional": strings.Repeat("o", i%7*10), "n": i})
	}
	file := formattest.AvroContainer(t, `{"type":"record","name":"R","fields":[{"name":"short","type":"string"},
		{"name":"optional","type":["null","string"]},{"name":"n","type":"long"}]}`, nil, rows...)
	for limit := 60; limit < 110; limit++ {
		formattest.CheckBlocks(t, file, spec, format.Options{MaxRowBytes: limit})
	}

	symbol := strings.Repeat("S", 10<<10) // One byte stands for it.
	file = formattest.AvroContainer(t, `{"type":"enum","name":"E","symbols":["`+symbol+`"]}`,
		[]ocf.WriterOpt{ocf.WithBlockCount(1000)}, slices.Repeat([]any{symbol}, 1000)...)
	_, err := formattest.DecodeAll(file, spec, format.Options{})
	formattest.WantUnreadable(t, err, "thousandfold")
	formattest.CheckBlocks(t, file, spec, format.Options{})
}

func TestConnectsTypesAreDecodedInEveryRowOfALongContainer(t *testing.T) {
	file := formattest.AvroContainer(t, `{"type":"record","name":"R","fields":[
		{"name":"j","type":{"type":"string","connect.name":"io.debezium.data.Json"}}]}`, nil, slices.Repeat([]any{map[string]any{"j": "[1]"}}, 20)...)
	formattest.WantRows(t, formattest.MustDecode(t, file, format.Spec{Kind: avro.Kind}, format.Options{}), slices.Repeat([]string{`{"j":[1]}`}, 20)...)
}
