package streaming

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestRuleStrikesOnlyWhereAndAsOftenAsAsked(t *testing.T) {
	simulate(t, Config{}, func(r *rig) {
		r.Inject(Rule{Fault: FailBefore, On: Open, Channel: "B", Skip: 1, Times: 2, Status: 500})
		r.Inject(Rule{Fault: FailBefore, Pipe: table, Times: Always})
		var got []int
		for _, name := range strings.Fields("A B A B B B") {
			got = append(got, r.openWith(name, "").status)
			r.statuses(name)
		}
		r.equal(got, []int{200, 200, 200, 500, 500, 200})

		stop := r.Inject(Rule{Fault: Throttle, Channel: "B", Times: Always})
		r.statuses("A")
		r.refused(r.askStatus("A", "B"), 429, "")
		stop()
		r.statuses("A", "B")
	})
}

func TestRuleThatCouldNeverStrikeIsRefused(t *testing.T) {
	for _, rule := range []Rule{{Fault: "unknown"}, {Fault: GuardMisses, On: Append}, {Fault: Intervene}} {
		simulate(t, Config{}, func(r *rig) {
			defer func() { r.equal(recover() != nil, true) }()
			r.Inject(rule)
		})
	}
}

func TestChaosReplaysWhateverTheOrderOfChannels(t *testing.T) {
	const opens = 200
	run := func(seed uint64, order func(i int) string) (trace map[string][]string) {
		trace = map[string][]string{}
		simulate(t, Config{}, func(r *rig) {
			// The host is shared, so moving it shows in the answers of every channel.
			r.Inject(slices.DeleteFunc(Chaos(seed, Harsh), func(rule Rule) bool { return rule.Fault == MoveIngestHost })...)
			for i := range 2 * opens {
				p := r.openWith(order(i), "")
				trace[order(i)] = append(trace[order(i)], fmt.Sprint(p.status, p.fields["code"], p.channel()["channel_status_code"], p.err))
			}
		})
		return trace
	}
	alternating := func(i int) string { return []string{"A", "B"}[i%2] }
	first := run(1, alternating)
	second := run(1, func(i int) string { return []string{"B", "A"}[i/opens] })
	if !slices.Equal(first["A"], second["A"]) || !slices.Equal(first["B"], second["B"]) {
		t.Error("one seed gave two runs")
	}
	if slices.Equal(first["A"], first["B"]) || slices.Equal(first["A"], run(2, alternating)["A"]) {
		t.Error("another channel or seed gave the same run")
	}
}

// deliver is the least that a correct client does: after anything but a plain success
// it reopens, and goes on from the token that the open returns.
func (r *rig) deliver(rows int) {
	for range 100 * rows {
		r.pass(DefaultCommitDelay)
		if host := r.discover(); host.status == 200 && host.err == nil && host.header.Get("Content-Type") == "text/plain" {
			r.ingest = "https://" + strings.ReplaceAll(host.text, "_", "-")
		}
		p, done := r.openGuarded(), 0
		if p.next() == "" {
			continue
		}
		if token, ok := p.channel()["last_committed_offset_token"].(string); ok {
			_, _ = fmt.Sscan(token, &done)
		}
		if done == rows {
			return
		}
		for n := done + 1; n <= rows && p.next() != ""; n++ {
			p = r.send(p.next(), n)
			r.pass(100 * time.Millisecond)
		}
	}
	r.t.Fatal("the rows were never all committed")
}

func TestCorrectClientSurvivesChaos(t *testing.T) {
	const rows = 60
	var want []string
	for n := 1; n <= rows; n++ {
		want = append(want, fmt.Sprint(n))
	}
	struck := 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, Config{}, func(r *rig) {
				r.Inject(Chaos(seed, Severity(seed%2))...)
				r.deliver(rows)
				r.pass(time.Minute)
				r.holds(strings.Join(want, " "))
				r.equal(len(r.Misuses()), 0)
				struck += r.Stats().Faults[ResetAfter]
			})
		})
	}
	if struck == 0 {
		t.Error("chaos never lost an answer")
	}
}

func TestLostAnswersReachAClientOnARealSocket(t *testing.T) {
	r := newRig(t, Config{CommitDelay: time.Hour})
	ingest := httptest.NewServer(r.IngestHandler())
	defer ingest.Close()
	r.ingest, r.transport = ingest.URL, ingest.Client().Transport

	r.refused(r.post("C", r.open(), "", rowOf(6<<20)), 413, codeTooLarge)
	for n, fault := range []Fault{ResetAfter, CutBody} {
		token := r.open()
		r.Inject(Rule{Fault: fault})
		r.equal(r.send(token, n).err != nil, true)
		r.Flush()
	}
	r.holds("0 1")
}

func TestRacingWritersNeverCommitPastAnOpen(t *testing.T) {
	r := newRig(t, Config{CommitDelay: time.Microsecond, NoThrottle: true})
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 100 {
				p, done := r.openWith("C", ""), 0
				_, _ = fmt.Sscan(fmt.Sprint(p.channel()["last_committed_offset_token"]), &done)
				for n := done + 1; n <= done+5; n++ {
					p = r.send(p.next(), n)
				}
			}
		})
	}
	writers.Wait()
	r.Close()
	rows := r.memory.Rows(table)
	for i, row := range rows {
		r.equal(row.Values["N"], fmt.Sprint(i+1))
	}
	r.equal(r.Channels(defaultPipe)[0].OffsetToken, fmt.Sprint(len(rows)))
}

func BenchmarkDiscardedAppend(b *testing.B) {
	var rows strings.Builder
	for i := 0; rows.Len() < 1<<20; i++ {
		fmt.Fprintf(&rows, `{"id":"%x","amount":%d,"note":"%0100d"}`+"\n", uint64(i)*0x9e3779b97f4a7c15, i%977, i)
	}
	body := zstdOf(rows.String())
	r := newRig(b, Config{Discard: true, NoThrottle: true})
	token := r.open()
	b.SetBytes(int64(rows.Len()))
	b.ReportAllocs()
	for b.Loop() {
		token = r.ok(r.post("C", token, "&endOffsetToken=1", body, "Content-Encoding", "zstd")).next()
	}
}
