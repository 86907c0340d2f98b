package columnar_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/columnar"
	"github.com/sluice/sluice/internal/row/format/decode"
	"github.com/sluice/sluice/internal/row/format/formattest"
)

// writeColumn has Arrow's library write a file of one optional column of random values, with random codec, page size and
// version of pages. It returns the file and its rows. value makes a value, and its JSON.
func writeColumn[T parquet.ColumnTypes](t *testing.T, random *rand.Rand, node pqschema.Node, encoding parquet.Encoding, value func() (T, string)) (data []byte, rows []string) {
	t.Helper()
	codecs := []compress.Compression{compress.Codecs.Uncompressed, compress.Codecs.Snappy}
	options := []parquet.WriterProperty{
		parquet.WithCompression(codecs[random.IntN(len(codecs))]), parquet.WithDataPageVersion(parquet.DataPageVersion(random.IntN(2))),
		parquet.WithDataPageSize(1 << random.IntN(14)), parquet.WithBatchSize(1 + random.Int64N(300)),
		parquet.WithDictionaryPageSizeLimit(1 << random.IntN(16)), // Past it, a chunk goes on without its dictionary.
	}
	if encoding != parquet.Encodings.RLEDict {
		options = append(options, parquet.WithDictionaryDefault(false), parquet.WithEncoding(encoding))
	}
	var out bytes.Buffer
	root := pqschema.MustGroup(pqschema.NewGroupNode("row", parquet.Repetitions.Required, pqschema.FieldList{node}, -1))
	w := file.NewParquetWriter(&out, root, file.WithWriterProps(parquet.NewWriterProperties(options...)))
	for range 2 {
		var values []T
		levels, nullShare := make([]int16, 1+random.IntN(700)), []float64{0, 0, 0.3, 0.99}[random.IntN(4)]
		for i := range levels {
			v, text := value()
			if random.Float64() < nullShare {
				text = "null"
			} else {
				values, levels[i] = append(values, v), 1
			}
			rows = append(rows, `{"v":`+text+`}`)
		}
		group, err := w.AppendRowGroupChecked()
		if err != nil {
			t.Fatal(err)
		}
		column, err := group.NextColumn()
		if err != nil {
			t.Fatal(err)
		}
		type batchWriter interface {
			WriteBatch([]T, []int16, []int16) (int64, error)
		}
		if _, err := column.(batchWriter).WriteBatch(values, levels, nil); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), rows
}

func checkEncodings[T parquet.ColumnTypes](t *testing.T, logical pqschema.LogicalType, value func(*rand.Rand, int) (T, string), encodings ...parquet.Encoding) {
	const filesEach, fixedLength = 5, 3
	physical := parquet.GetColumnType[T]()
	node := pqschema.MustPrimitive(pqschema.NewPrimitiveNodeLogical("v", parquet.Repetitions.Optional, logical, physical, fixedLength, -1))
	for _, encoding := range append(encodings, parquet.Encodings.Plain, parquet.Encodings.RLEDict) {
		t.Run(fmt.Sprint(physical, " in ", encoding), func(t *testing.T) {
			for seed := range uint64(filesEach) {
				random := rand.New(rand.NewPCG(seed, uint64(encoding)))
				bits := int(seed) * 64 / (filesEach - 1) // of randomness in each value
				data, rows := writeColumn(t, random, node, encoding, func() (T, string) { return value(random, bits) })
				formattest.WantRows(t, formattest.MustDecode(t, data, format.Spec{Kind: columnar.ParquetKind}, format.Options{}), rows...)
			}
		})
	}
}

func TestEveryEncodingGivesTheValuesThatWereWritten(t *testing.T) {
	e, none := parquet.Encodings, pqschema.NoLogicalType{}
	checkEncodings(t, none, func(r *rand.Rand, bits int) (bool, string) {
		v := r.IntN(1+bits) == 0
		return v, strconv.FormatBool(v)
	}, e.RLE)
	checkEncodings(t, none, func(r *rand.Rand, bits int) (int32, string) {
		v := int32(r.Uint64() >> (64 - bits/2))
		return v, fmt.Sprint(v)
	}, e.DeltaBinaryPacked, e.ByteStreamSplit)
	checkEncodings(t, none, func(r *rand.Rand, bits int) (int64, string) {
		v := int64(r.Uint64()>>(64-bits)) + math.MaxInt64 // Their differences wrap around.
		return v, fmt.Sprint(v)
	}, e.DeltaBinaryPacked, e.ByteStreamSplit)
	checkEncodings(t, none, func(r *rand.Rand, bits int) (float64, string) {
		v := float64(r.Uint64()>>(64-bits/2)) / 4
		return v, strconv.FormatFloat(v, 'f', -1, 64)
	}, e.ByteStreamSplit)
	checkEncodings(t, pqschema.StringLogicalType{}, func(r *rand.Rand, bits int) (parquet.ByteArray, string) {
		v := strings.Repeat("ab", r.IntN(1+bits)) + []string{"", "", "c", `"`, "é"}[r.IntN(3+bits%3)]
		text, _ := json.Marshal(v)
		return []byte(v), string(text)
	}, e.DeltaLengthByteArray, e.DeltaByteArray)
	checkEncodings(t, none, func(r *rand.Rand, bits int) (parquet.FixedLenByteArray, string) {
		v := []byte{7, byte(r.IntN(1 + bits)), byte(r.IntN(1 + bits))}
		return v, fmt.Sprintf(`"%x"`, v)
	}, e.ByteStreamSplit) // The library cannot write these in DELTA_BYTE_ARRAY; types-deltas.parquet has that.
}

// A decoder keeps a schema with its cursors, which must carry nothing over from a batch that was left at any point.
func TestABatchIsReadAlikeWhateverCameBefore(t *testing.T) {
	var decoders decode.Decoders
	originals := func(decoders *decode.Decoders, name string, most int) (all []string) {
		data, spec := read(t, name)
		d, err := decoders.Open(data, spec, format.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer d.Release()
		for len(all) < most {
			if _, err := d.Next(); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			all = append(all, string(d.Original()))
		}
		return all
	}
	for _, name := range []string{"many.parquet", "many-deltas.parquet", "many-lz4.parquet", "types.parquet", "many.parquet"} {
		if !slices.Equal(originals(&decoders, name, math.MaxInt), originals(new(decode.Decoders), name, math.MaxInt)) {
			t.Errorf("%s is read differently by a decoder that was used before", name)
		}
		originals(&decoders, name, 131)
	}
}

// Starting gzip or Brotli takes as long as decoding kilobytes, however small the page.
func TestTinyCompressedPagesCountAsWork(t *testing.T) {
	node := pqschema.NewInt32Node("v", parquet.Repetitions.Required, -1)
	root := pqschema.MustGroup(pqschema.NewGroupNode("row", parquet.Repetitions.Required, pqschema.FieldList{node}, -1))
	for _, codec := range []compress.Compression{compress.Codecs.Gzip, compress.Codecs.Brotli} {
		var out bytes.Buffer
		w := file.NewParquetWriter(&out, root, file.WithWriterProps(parquet.NewWriterProperties(
			parquet.WithCompression(codec), parquet.WithDictionaryDefault(false), parquet.WithDataPageSize(1), parquet.WithBatchSize(1))))
		group, err := w.AppendRowGroupChecked()
		if err != nil {
			t.Fatal(err)
		}
		column, err := group.NextColumn()
		if err != nil {
			t.Fatal(err)
		}
		_, err = column.(*file.Int32ColumnChunkWriter).WriteBatch(make([]int32, 80), nil, nil)
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		spec := format.Spec{Kind: columnar.ParquetKind}
		formattest.MustDecode(t, out.Bytes(), spec, format.Options{})
		_, err = formattest.DecodeAll(out.Bytes(), spec, format.Options{MaxBatchBytes: 16 << 10})
		formattest.WantUnreadable(t, err, "sluice send")
	}
}

// The limit on a batch is met in the middle of a block, which a panic then leaves half made.
func TestABatchThatWasTooLargeSpoilsNoLaterOne(t *testing.T) {
	random, spec := rand.New(rand.NewPCG(1, 0)), format.Spec{Kind: columnar.ParquetKind}
	node := pqschema.NewInt64Node("v", parquet.Repetitions.Optional, -1)
	numbers, _ := writeColumn(t, random, node, parquet.Encodings.RLEDict, func() (int64, string) { return 7, "7" })
	later, _ := read(t, "types.parquet")
	values := func(decoders *decode.Decoders, data []byte, o format.Options) (text []byte, err error) {
		d, err := decoders.Open(data, spec, o)
		if err != nil {
			return nil, err
		}
		defer d.Release()
		for {
			row, err := d.Next()
			if err != nil {
				return text, err
			}
			for _, f := range row.Fields {
				text = append(append(text, f.Data...), ' ')
			}
		}
	}
	want, _ := values(new(decode.Decoders), later, format.Options{})
	for limit := 500; limit < 1000; limit += 50 {
		var decoders decode.Decoders
		_, _ = values(&decoders, later, format.Options{}) // Its buffers grow to their full size.
		_, err := values(&decoders, numbers, format.Options{MaxBatchBytes: limit})
		formattest.WantUnreadable(t, err, "once decoded")
		if got, _ := values(&decoders, later, format.Options{}); !bytes.Equal(got, want) {
			t.Fatalf("after a limit of %d:\ngot  %q\nwant %q", limit, got, want)
		}
	}
}

func TestOnlyTheRowsOfABlockThatAreTooLargeAreRefused(t *testing.T) {
	const limit = 1000
	node := pqschema.MustPrimitive(pqschema.NewPrimitiveNodeLogical("v", parquet.Repetitions.Optional, pqschema.StringLogicalType{}, parquet.Types.ByteArray, -1, -1))
	for seed := range uint64(8) {
		random, letter := rand.New(rand.NewPCG(seed, 0)), []string{"e", "é"}[seed%2]
		data, rows := writeColumn(t, random, node, parquet.Encodings.Plain, func() (parquet.ByteArray, string) {
			v := strings.Repeat(letter, 1+random.IntN(20)+limit*(random.IntN(100)/99))
			return []byte(v), `"` + v + `"`
		})
		for i, row := range rows {
			if len(row) > limit {
				rows[i] = "!" + format.CodeRowTooLarge
			}
		}
		formattest.WantRows(t, formattest.MustDecode(t, data, format.Spec{Kind: columnar.ParquetKind}, format.Options{MaxRowBytes: limit}), rows...)
	}
}
