package files

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/tool/filesend"
)

// Among 50,000 files, two are likely to share a digest. The older must not make the newer look forgotten.
func TestFilesThatShareADigestGoByTheLaterBatch(t *testing.T) {
	var name, digest string
	names := map[string]string{}
	for i := 0; ; i++ {
		name = "send:" + strconv.Itoa(i)
		if digest = filesend.FileDigest("t", name); names[digest] != "" {
			break
		}
		names[digest] = name
	}
	times := lastBatchesOf([]intake.ListedProducer{
		{Name: names[digest], Batches: 1, LastSeen: time.UnixMicro(3)},
		{Name: name, Batches: 1, LastSeen: time.UnixMicro(2)},
	}, []string{"t"})
	if times[digest] != 3 {
		t.Errorf("got %v, want the time 3", times)
	}
}

// A position is copied just before its takeover is dated. If the former stream then stores more of the file, the span
// must not end after that copy.
func TestASpanThatGoesOnAfterATakeoverEndsAtARealBatch(t *testing.T) {
	const takeover = 30
	for found, want := range map[span]span{
		{first: 10, last: 20}:       {first: 10, last: 20},
		{first: 10, last: takeover}: {first: 10, last: 10},
		{first: 10, last: 40}:       {first: 10, last: 10},
	} {
		if got := found.before(takeover); got != want {
			t.Errorf("%v: got %v, want %v", found, got, want)
		}
	}
}
