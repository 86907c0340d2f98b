package formattest

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/decode"
)

// CheckBlocks holds a format.BlockDecoder to its promise: whether a row is seen in a block, or is read after others
// were skipped, it is the one that Next alone yields.
func CheckBlocks(t testing.TB, data []byte, spec format.Spec, o format.Options) {
	t.Helper()
	open := func() format.Decoder {
		d, _ := new(decode.Decoders).Open(data, spec, o) // A batch that cannot be opened has no blocks.
		return d
	}
	blocks, ok := open().(format.BlockDecoder)
	if !ok {
		return
	}
	alone := open()
	check := func(row *format.Row, err error) (more bool) {
		if err == nil {
			checkPlain(t, row)
		}
		if got, want := describe(row, err), describe(alone.Next()); got != want {
			t.Fatalf("with blocks: %s\nwithout: %s", got, want)
		}
		return err == nil
	}
	readNext := func() (more bool) {
		more = check(blocks.Next())
		if more && !bytes.Equal(blocks.Original(), alone.Original()) {
			t.Fatalf("with blocks the original is %q, and without %q", blocks.Original(), alone.Original())
		}
		return more
	}
	for more := true; more; {
		block, err := blocks.PeekBlock()
		switch {
		case err != nil:
			more = check(nil, err)
		case block == nil:
			more = readNext()
		default:
			const readEvery = 5
			seen := 0 // the rows that have yet to be skipped
			for row := 0; row < block.Rows && more; row++ {
				if block.Apart.Has(row) || block.Number(row)%readEvery == 0 {
					blocks.Skip(seen)
					seen, more = 0, readNext()
				} else {
					seen++
					check(rowOf(block, row), nil)
				}
			}
			blocks.Skip(seen)
		}
	}
}

func rowOf(block *format.Block, row int) *format.Row {
	made := format.Row{Number: block.Number(row)}
	for i, f := range block.Row.Fields {
		f.Value = block.Vectors[i].Value(row, new(format.Arena))
		made.Fields = append(made.Fields, f)
	}
	return &made
}

// describe spells out a row. It leaves out Plain, which may differ between two readings.
func describe(row *format.Row, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case row.Fault != nil || row.Skip:
		return fmt.Sprint(row.Number, row.Fault, row.Skip)
	}
	text := fmt.Appendf(nil, "%d", row.Number)
	for _, f := range row.Fields {
		text = fmt.Appendf(text, " %s %v=%d %d %q", f.Name, f.Declared, f.Type, f.Cell, f.Data)
	}
	return string(text)
}

func checkPlain(t testing.TB, row *format.Row) {
	t.Helper()
	if row.Fault != nil {
		return
	}
	for _, f := range row.Fields {
		if f.Plain && f.Type == format.String && len(format.AppendString(nil, f.Data)) != len(f.Data)+len(`""`) {
			t.Fatalf("%q is taken for plain", f.Data)
		}
	}
}
