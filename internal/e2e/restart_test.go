package e2e

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/emulator"
	"github.com/sluice/sluice/internal/emulator/streaming"
)

func TestACommitThatTheGatewayNeverSawIsNotSentAgain(t *testing.T) {
	t.Parallel()
	// This emulator runs within the test, which can then choose when it commits.
	local := must(emulator.Start(t.Context(), emulator.Options{Dir: t.TempDir()}))
	t.Cleanup(func() { local.Close() })
	snowflake := local.Streaming()
	snowflake.Inject(streaming.Rule{Fault: streaming.StallCommits})
	g := StartGateway(t, Account{ConnectionFile: local.ConnectionFile()}, loadConfig)
	post := func(sequence int) Answer {
		return g.Post("events", numberedBatch("p", sequence), "Sluice-Producer", "p", "Sluice-Sequence", fmt.Sprint(sequence))
	}
	const count = "SELECT COUNT(*) || ' rows, ' || COUNT(DISTINCT n) || ' distinct' FROM events"

	first := post(1)
	Eventually(t, "the batch is appended", func() bool { return snowflake.Stats().Faults[streaming.StallCommits] > 0 })
	equal(t, "committed before the kill", g.Status("events").Rows.Committed, 0)
	g.Kill()
	snowflake.Flush()
	equal(t, "the table after the kill", g.Value(count), "20 rows, 20 distinct")

	// The producer, too, missed its answer.
	g.Start()
	first.Duplicate = true
	repeat := post(1)
	repeat.Committed = false // It may be by now.
	equal(t, "the answer to the repeat", repeat, first)
	post(2)
	equal(t, "counts", g.Settle("events"), Counts{Received: 40, Committed: 40})
	equal(t, "the table at the end", g.Value(count), "40 rows, 40 distinct")
	equal(t, "misuses of the API", len(snowflake.Misuses()), 0)
}
