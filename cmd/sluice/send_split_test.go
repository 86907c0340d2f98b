package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

// splitAll returns each batch behind the number of rows before it.
func splitAll(input string, maxBytes int) (batches []string, err error) {
	err = splitJSON(strings.NewReader(input), false, maxBytes, func(batch []byte, before int) error {
		batches = append(batches, fmt.Sprintf("%d|%s", before, batch))
		return nil
	})
	return batches, err
}

func gzipText(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return packed.String()
}

func TestSendCutsOnlyBetweenRows(t *testing.T) {
	const row, pretty = `{"a":123456}` + "\n", "{\n\"a\": [\n{},\n{}\n]\n}\n"
	for name, test := range map[string]struct {
		input string
		want  []string
	}{
		"empty":          {" \n", nil},
		"lines":          {row + "\n" + row + row + "{}", []string{"0|" + row + "\n" + row, "3|" + row + "{}"}},
		"gzip members":   {gzipText(byteOrderMark+row) + gzipText(row), []string{"0|" + row + row}},
		"pretty-printed": {pretty + pretty, []string{"0|" + pretty, "6|" + pretty}},
		"array":          {` [{"a":123456}, {"a":123456}, {"a":1.50}]`, []string{`0|[{"a":123456},{"a":123456}]`, `2|[{"a":1.50}]`}},
		"empty array":    {"[]\n", nil},
	} {
		if got, err := splitAll(test.input, 32); err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestSendNamesWhatIsWrongWithAFile(t *testing.T) {
	packed := gzipText(`{"a":1}` + "\n")
	for input, want := range map[string]string{
		packed[:len(packed)-4]:                   "ends too early",
		`[{"a":1}`:                               "ends too early",
		`[{"a":1},{"a":secret}]`:                 "after element 1",
		`[{"a":1}] [{"a":2}]`:                    "more follows",
		`["` + strings.Repeat("x", 99) + `"]`:    "element 1 of the array is over",
		`{"a":"` + strings.Repeat("x", 99) + `"`: "row at line 1",
	} {
		if got, err := splitAll(input, 32); err == nil || !strings.Contains(err.Error(), want) || len(got) > 0 {
			t.Errorf("%q: got %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestSendPassesOnALiveLineAtOnce(t *testing.T) {
	r, w := io.Pipe()
	go func() { _, _ = io.WriteString(w, "{}\n") }()
	err := splitJSON(r, true, 1024, func([]byte, int) error { return w.Close() }) // Only a batch ends the input.
	if err != nil {
		t.Fatal(err)
	}
}
