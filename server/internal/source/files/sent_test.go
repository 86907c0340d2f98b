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
