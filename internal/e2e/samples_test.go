package e2e

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func gunzip(path string) string {
	file := must(os.Open(path))
	defer file.Close()
	return string(must(io.ReadAll(must(gzip.NewReader(file)))))
}

func needCurl(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("needs curl")
	}
}

func TestSensorReadingsArriveExactlyThroughSend(t *testing.T) {
	t.Parallel()
	path := SharedFile(t, "data/sensor-readings.ndjson.gz")
	g := StartDev(t, "")
	g.SQL("CREATE TABLE readings (sensor VARCHAR, ts TIMESTAMP_NTZ, value FLOAT)")
	if out := Run(t, "send", "readings", path, "--url", g.URL, "--wait"); out.Code != 0 {
		t.Fatalf("%+v", out)
	}

	// Some readings repeat, so compare how often each occurs.
	tally := func(rows []Row) map[string]int {
		counts := map[string]int{}
		for _, row := range rows {
			ts := strings.Replace(row["ts"].(string), " ", "T", 1)
			counts[fmt.Sprintf("%s %s %b", row["sensor"], ts, must(row["value"].(json.Number).Float64()))]++
		}
		return counts
	}
	stored := g.SQL(`SELECT sensor AS "sensor", ts AS "ts", value AS "value" FROM readings`)
	equal(t, "rows", len(stored), 45_626)
	if !maps.Equal(tally(stored), tally(DecodeRows(t, gunzip(path)))) {
		t.Error("the table's values differ from the file's")
	}
	equal(t, "counts", g.Settle("readings"), Counts{Received: 45_626, Committed: 45_626})
}

func TestWebhooksArriveIntactThroughCurl(t *testing.T) {
	t.Parallel()
	path := SharedFile(t, "data/github-webhooks.ndjson.gz")
	needCurl(t)
	g := StartDev(t, "")
	out := RunProgram(t, "", "", "curl", "-sS", "-H", "Content-Encoding: gzip", "--data-binary", "@"+path, g.URL+"/v1/streams/webhooks/rows?wait=committed")
	var answer Answer
	if err := json.Unmarshal([]byte(out.Stdout), &answer); err != nil || answer.Accepted != 270 || !answer.Committed {
		t.Fatalf("%+v", out)
	}

	want := map[[2]any]any{}
	for _, row := range DecodeRows(t, gunzip(path)) {
		want[[2]any{row["event"], row["example"]}] = row["payload"]
	}
	stored := g.SQL("SELECT event, example, payload FROM webhooks")
	equal(t, "rows", len(stored), 270)
	for _, row := range stored {
		key := [2]any{row["EVENT"], row["EXAMPLE"]}
		if !reflect.DeepEqual(row["PAYLOAD"], want[key]) {
			t.Errorf("the payload of %v changed, or arrived twice", key)
		}
		delete(want, key)
	}
	equal(t, "a nested path", g.Value("SELECT COUNT(payload:repository.created_at) FROM webhooks"), "233")
}
