package plan

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/sluice/sluice/internal/row/format"
	"github.com/sluice/sluice/internal/row/format/formattest"
	"github.com/sluice/sluice/internal/row/schema"
)

// A fieldKind is values that a field may have, with the columns that suit them. Most rows have one of the usual values.
type fieldKind struct {
	columns     []string
	avroType    string
	usual, rare []any
}

func fieldKinds() []fieldKind {
	at := time.Date(2026, 3, 9, 14, 5, 6, 0, time.UTC)
	awkward := []any{"", " ", `\N`, "NA", `"`, `a""b`, "a\tb", "a\nb", `a\b`, "é", `"é"`, "\xff", strings.Repeat("long ", 30), "12", "true"}
	return []fieldKind{
		{[]string{"VARCHAR", "VARCHAR(40)", "VARCHAR(5)", "VARIANT"}, `"string"`, []any{"a", "pay_1", "x, y", strings.Repeat("x", 32)}, awkward},
		{[]string{"VARCHAR", "VARCHAR(70)", "VARIANT", "OBJECT"}, `["null","string"]`, []any{`{"a":""}`, `{"k":"` + strings.Repeat("v", 57) + `"}`, nil}, awkward},
		{[]string{"NUMBER(9,2)", "NUMBER(4,1)", "FLOAT", "VARCHAR"}, `"string"`, []any{"0", "12.5", "999", "0.1"},
			[]any{"", "-0", "-1.5", "007", "1e2", "1.", ".5", "1,5", "1.234", "1234567.5", "123456789012", "x", `"1"`, " 1"}},
		{[]string{"BOOLEAN", "VARIANT"}, `"string"`, []any{"true", "false"}, []any{"", "True", "trse", "talse", "frue", "fals", "yes", "truer"}},
		{[]string{"TIMESTAMP_TZ", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ", "TIMESTAMP_TZ(0)"}, `"string"`, []any{"2026-03-09T14:05:06Z", "2026-03-09 14:05:06.5+01:00"},
			[]any{"", "2026-03-09", "2026-02-30T14:05:06Z", "2026-03-09T14:05:06", "1773065106"}},
		{[]string{"DATE"}, `"string"`, []any{"2026-03-09", "03/04/2026"}, []any{"13/04/2026", "04/13/2026", "soon"}},
		{[]string{"NUMBER(38,0)", "NUMBER(3,0)", "VARCHAR"}, `["long","null"]`, []any{int64(0), int64(42), nil}, []any{int64(-5), int64(1 << 60)}},
		{[]string{"NUMBER(9,2)", "NUMBER(4,1)"}, `{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}`,
			[]any{big.NewRat(5, 4), big.NewRat(0, 1)}, []any{big.NewRat(-1, 2), big.NewRat(1234567, 1)}},
		{[]string{"TIMESTAMP_LTZ", "TIMESTAMP_TZ", "TIMESTAMP_TZ(0)", "DATE"}, `{"type":"long","logicalType":"timestamp-millis"}`, []any{at}, []any{at.Add(time.Millisecond)}},
		{[]string{"BOOLEAN", "VARCHAR"}, `["null","boolean"]`, []any{true, false}, []any{nil}},
		{[]string{"VARIANT", "VARCHAR", "FLOAT"}, `["null","double","string"]`, []any{1.5}, []any{nil, "a"}},
		{[]string{"VARIANT", "ARRAY"}, `{"type":"array","items":"double"}`, []any{[]any{}, []any{0.5}}, []any{[]any{1e300}}},
	}
}

// randomBatch returns a table, and rows for it as CSV or as Avro.
func randomBatch(t *testing.T, random *rand.Rand) (definitions []string, b Batch) {
	t.Helper()
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	all, rarity := fieldKinds(), 4<<random.IntN(9)
	var kinds []fieldKind
	var names, avroFields []string
	for i := range 2 + random.IntN(5) {
		kind := all[random.IntN(len(all))]
		name := fmt.Sprintf("%s%d", pick("F", "F", strings.Repeat("F", 26+random.IntN(4))), i)
		kinds, names = append(kinds, kind), append(names, name)
		avroFields = append(avroFields, fmt.Sprintf(`{"name":%q,"type":%s}`, name, kind.avroType))
		definitions = append(definitions, name+" "+pick(kind.columns...)+pick("", "", "", " INFERRED", " NOT NULL", " DEFAULT 1"))
	}
	const stamped = " TIMESTAMP_LTZ DEFAULT CURRENT_TIMESTAMP()"
	definitions = append(definitions, "SEEN"+stamped, "_SLUICE_ROW VARCHAR", fmt.Sprint("COLUMN_", len(names)+1, pick(" VARCHAR", stamped)))
	random.Shuffle(len(definitions), func(i, j int) { definitions[i], definitions[j] = definitions[j], definitions[i] })

	unnamed := random.IntN(4) / 3 // columns at the end, in which a row seldom has anything
	lines, records := [][]string{append(names, make([]string, unnamed)...)}, []any(nil)
	for range random.IntN(200) {
		line, record := make([]string, len(names)+unnamed), map[string]any{}
		for i, kind := range kinds {
			value := kind.usual[random.IntN(len(kind.usual))]
			if random.IntN(rarity) == 0 {
				value = kind.rare[random.IntN(len(kind.rare))]
			}
			if record[names[i]] = value; value != nil {
				line[i] = fmt.Sprint(value)
			}
		}
		if random.IntN(rarity) == 0 {
			line = [][]string{lines[0], line[1:], make([]string, len(line)), append(line[:len(line)-1:len(line)-1], "x")}[random.IntN(4)]
		}
		lines, records = append(lines, line), append(records, record)
	}
	if random.IntN(2) == 0 {
		schema := `{"type":"record","name":"R","fields":[` + strings.Join(avroFields, ",") + `]}`
		return definitions, Batch{Spec: format.Spec{Kind: "avro"}, Data: formattest.AvroContainer(t, schema, nil, records...)}
	}
	var text bytes.Buffer
	w := csv.NewWriter(&text)
	w.UseCRLF = random.IntN(2) == 0
	must(t, w.WriteAll(lines))
	return definitions, Batch{Spec: format.Spec{Kind: "csv"}, Data: text.Bytes()}
}

// compareWithRows runs a batch on one stream as usual, and on the other with no blocks. It returns what both gave.
func compareWithRows(t *testing.T, inBlocks, byRows *testStream, b Batch) outcome {
	t.Helper()
	b.Spec.File = &format.FileOrigin{Mark: "~f"} // Ids then have their rows' numbers.
	got, gotErr := inBlocks.try(t, b)
	b.Spec.File.Stored = map[string][]byte{} // Each row must then be looked up.
	want, wantErr := byRows.try(t, b)
	if !reflect.DeepEqual(gotErr, wantErr) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s with %+v, from %q:\ngot  %+v, %v\nwant %+v, %v", byRows.describe(), byRows.options, b.Data, got, gotErr, want, wantErr)
	}
	return got
}

func TestABlockGivesWhatItsRowsGiveOneByOne(t *testing.T) {
	defer func(can bool) { canUseAssembly = can }(canUseAssembly)
	options := []Options{
		{}, {OnNewField: Add}, {SnowflakeCasts: true}, {Widen: WidenAny, TimeZone: "Europe/Berlin"}, {DateFormat: "DD/MM/YYYY"},
		{Format: format.Options{MaxRowBytes: 150}}, {Format: format.Options{CSV: format.CSVOptions{Nulls: []string{"NA", "a"}}}},
	}
	random := rand.New(rand.NewPCG(1, 0))
	var inBlocks, byRows testStream
	withStrips, batches := 0, 0
	for _, canUseAssembly = range []bool{canUseAssembly, false} {
		for range 500 {
			definitions, batch := randomBatch(t, random)
			if random.IntN(4) > 0 {
				batch.Frozen = &Reason{Code: "frozen"}
			}
			inBlocks.table, inBlocks.options = tableOf(t, definitions...), options[random.IntN(len(options))]
			byRows.table, byRows.options = inBlocks.table, inBlocks.options
			inBlocks.runner.strips.room = 0
			got := compareWithRows(t, &inBlocks, &byRows, batch)
			if batches++; inBlocks.runner.strips.room > 0 && got.Accepted > 0 {
				withStrips++
			}
			if batches%10 == 0 {
				formattest.FuzzBatch(t, batch.Data, batch.Spec)
			}
		}
	}
	if withStrips < batches/2 || byRows.runner.strips.room > 0 {
		t.Errorf("%d of %d batches were read in blocks, and the others must be read by rows", withStrips, batches)
	}
}

// Each of these needs more than a block's strips give, so its rows must be read one by one.
func TestBlocksLeaveWhatTheyCannotDoToTheRows(t *testing.T) {
	rows := strings.Repeat("alpha,7\nbeta,8\n", 30)
	table := func(header string) Batch {
		return Batch{Spec: format.Spec{Kind: "csv"}, Data: []byte(header + "\n" + rows)}
	}
	plain, replayed := table("A,B"), table("A,B")
	replayed.Origin = &Origin{Row: 500}
	const schemaText = `{"type":"record","name":"R","fields":[{"name":"A","type":"string"},{"name":"B","type":"long"}]}`
	records := slices.Repeat([]any{map[string]any{"A": "alpha", "B": 7}}, 60)
	container := Batch{Spec: format.Spec{Kind: "avro"}, Data: formattest.AvroContainer(t, schemaText, nil, records...)}
	for name, c := range map[string]struct {
		batch   Batch
		options Options
		column  string // besides A and B
	}{
		"a transform":                  {batch: plain, options: Options{Transform: "SELECT upper(a) AS a, b"}},
		"a dedupe key":                 {batch: plain, options: Options{DedupeKey: []string{"A"}}},
		"a required field, not in yet": {batch: plain, options: Options{OnNewField: Add, Rules: map[string]Rule{"C": {Required: true}}}},
		"a missing column":             {batch: plain, column: "C VARCHAR NOT NULL"},
		"a new field":                  {batch: table("A,C"), options: Options{OnNewField: Add}},
		"a field that claims a column": {batch: table("A,C+D"), options: Options{OnNewField: Add}, column: "C_D NUMBER(20,0) INFERRED"},
		"fields that are kept":         {batch: plain, options: Options{OnNewField: KeepIn, KeepIn: "C"}, column: "C VARIANT"},
		"a replay":                     {batch: replayed},
		"the name of a record's type":  {batch: container, column: schema.TypeName + " VARCHAR"},
	} {
		t.Run(name, func(t *testing.T) {
			columns := tableOf(t, "A VARCHAR", "B NUMBER(20,0) INFERRED", "_SLUICE_ROW VARCHAR", cmp.Or(c.column, "D VARCHAR"))
			inBlocks := testStream{table: columns, options: c.options}
			compareWithRows(t, &inBlocks, &testStream{table: columns, options: c.options}, c.batch)
			if inBlocks.runner.strips.room > 0 {
				t.Error("strips were made")
			}
		})
	}
}

func TestDiscoverAndAnAbandonedRunWriteNoBlocks(t *testing.T) {
	plan, err := Compile(tableOf(t, "A VARCHAR", "B NUMBER"), Options{})
	must(t, err)
	done := make(chan struct{})
	batch := Batch{Spec: format.Spec{Kind: "csv"}, Data: []byte("A,B\n" + strings.Repeat("alpha,7\n", 1000)), Done: done}
	var r Runner
	_, err = r.Discover(plan, batch)
	must(t, err)
	equal(t, "bytes of lines after Discover", len(r.lines), 0)

	written := 0
	_, err = r.Run(plan, batch, Output{ChunkBytes: 1, Chunk: func([]byte, int) error {
		if written++; written == 1 {
			close(done)
		}
		return nil
	}})
	if !errors.Is(err, ErrAbandoned) || written > format.MaxBlockRows {
		t.Errorf("an abandoned run wrote %d rows, and ended with %v", written, err)
	}
}

func TestAnIdleRunnerHoldsNoBatchThatItReadInBlocks(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 0))
	var s testStream
	for range 20 {
		definitions, batch := randomBatch(t, random)
		data := weak.Make(&batch.Data[0])
		s.table, batch.Frozen = tableOf(t, definitions...), &Reason{Code: "frozen"}
		_, _ = s.try(t, batch) // Some of the batches are refused whole.
		runtime.GC()
		if data.Value() != nil {
			t.Fatalf("a batch of %s is still held", definitions)
		}
	}
	runtime.KeepAlive(&s)
}
