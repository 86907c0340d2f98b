package sample

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestASeedRepeatsItsRowsAndNoIDIsUsedTwice(t *testing.T) {
	for _, shape := range Shapes() {
		first := shape.New(1).Append(nil, 200)
		if !bytes.Equal(first, shape.New(1).Append(nil, 200)) {
			t.Errorf("%s: one seed gave different rows", shape.Name)
		}
		ids := map[any]bool{}
		for line := range bytes.Lines(shape.New(2).Append(first, 200)) {
			var row map[string]any
			if err := json.Unmarshal(line, &row); err != nil || len(row) != len(shape.Columns()) {
				t.Fatalf("%s: %d fields, %v", shape.Name, len(row), err)
			}
			ids[[2]any{row["payment_id"], row["id"]}] = true
		}
		if len(ids) != 400 {
			t.Errorf("%s: 400 rows have %d ids", shape.Name, len(ids))
		}
	}
}

// The published speeds are for rows of this size.
func TestPaymentsAverage318Bytes(t *testing.T) {
	if size := (len(Payments.New(1).Append(nil, 1000)) + 500) / 1000; size != 318 {
		t.Errorf("a payment averages %d bytes", size)
	}
}
