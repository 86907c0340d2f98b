package streaming

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/emulator/store"
)

// Always, as a Rule's Times, keeps it in force until it is stopped.
const Always = math.MaxInt

// Rule says when a fault strikes. A rule counts only its chances: the calls that it
// matches and on which its fault would make a difference. So Rule{Fault: GuardMisses}
// waits for the first guarded call that finds rows buffered, and is then spent.
type Rule struct {
	Fault Fault

	// On, Pipe and Channel each narrow the calls that match, unless they are zero. A
	// status call matches each channel that it names.
	On      Call
	Pipe    store.Name
	Channel string

	// Skip lets that many chances pass first.
	Skip int
	// Times is how often the fault strikes. Zero means once or, with a Rate, Always.
	Times int
	// Rate, if set, is the share of its chances that the rule takes, each with a part of
	// Delay. Which ones depends only on Seed, the call, its pipe and channel, and how
	// many chances came before on those: not on what other goroutines are doing.
	Rate float64
	Seed uint64

	// Delay, Status, Code and Do shape the fault. Each Fault says which it reads.
	Delay  time.Duration
	Status int
	Code   string
	Do     func()
}

// Severity selects the faults of Chaos. At either level a correct client delivers
// every row exactly once with no help from a person.
type Severity uint8

const (
	// Mild is the faults from which a correct client recovers within seconds.
	Mild Severity = iota
	// Harsh adds those that it may notice only by a time-out of minutes, and those that
	// punish reliance on undocumented behaviour. It suits a virtual clock.
	Harsh
)

// Chaos returns rules that strike at random, and the same way for the same seed.
func Chaos(seed uint64, severity Severity) []Rule {
	var rules []Rule
	for _, f := range slices.Sorted(maps.Keys(faults)) {
		t := faults[f]
		on := t.mild
		if severity == Harsh {
			on |= t.harsh
		}
		if on != 0 {
			rules = append(rules, Rule{Fault: f, On: on, Rate: t.rate, Seed: seed, Delay: t.delay})
		}
	}
	return rules
}

// Inject puts rules in force until they are spent or stop is called. It panics on a
// rule that could never strike, since a test with one would prove nothing.
func (s *Server) Inject(rules ...Rule) (stop func()) {
	added := make([]*activeRule, len(rules))
	for i, r := range rules {
		added[i] = activate(r)
	}
	in := &s.faults
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.rules == nil {
		in.rules, in.struck = map[Fault][]*activeRule{}, map[Fault]int{}
	}
	for _, r := range added {
		in.rules[r.Fault] = append(in.rules[r.Fault], r)
	}
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		for _, r := range added {
			r.Times = 0
		}
	}
}

// activeRule counts Skip and Times down.
type activeRule struct {
	Rule
	chances map[chance]*tally
}

type chance struct {
	kind Call
	target
}

func activate(r Rule) *activeRule {
	calls := faults[r.Fault].calls
	if r.On = cmp.Or(r.On, calls) & calls; r.On == 0 {
		panic(fmt.Sprintf("streaming: fault %q strikes only on %q", r.Fault, calls))
	}
	if (r.Fault == Intervene) != (r.Do != nil) {
		panic("streaming: Intervene needs Do, and no other fault takes it")
	}
	if r.Times == 0 {
		if r.Times = 1; r.Rate > 0 {
			r.Times = Always
		}
	}
	return &activeRule{Rule: r, chances: map[chance]*tally{}}
}

// injector holds the rules in force. Its lock is taken under any other.
type injector struct {
	log *slog.Logger

	mu     sync.Mutex
	rules  map[Fault][]*activeRule
	struck map[Fault]int
}

func (in *injector) counts() map[Fault]int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return maps.Clone(in.struck)
}

// ask offers f a chance on a call that names the given channels.
func (in *injector) ask(f Fault, kind Call, t target, channels ...string) (hit, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, r := range in.rules[f] {
		if !r.matches(kind, t.pipe, channels) {
			continue
		}
		if h, ok := r.take(chance{kind, t}); ok {
			in.struck[f]++
			in.log.Debug("emulator injects a fault", "fault", string(f), "call", kind, "pipe", t.pipe.String(), "channel", t.channel)
			return h, true
		}
	}
	return hit{}, false
}

func (r *activeRule) matches(kind Call, pipe store.Name, channels []string) bool {
	named := func(name string) bool { return strings.EqualFold(name, r.Channel) }
	return r.Times > 0 && r.On&kind != 0 &&
		(r.Pipe == store.Name{} || r.Pipe == pipe) &&
		(r.Channel == "" || slices.ContainsFunc(channels, named))
}

func (r *activeRule) take(c chance) (hit, bool) {
	if r.Skip > 0 {
		r.Skip--
		return hit{}, false
	}
	h := hit{Rule: r.Rule}
	if r.Rate > 0 {
		dice := r.roll(c)
		if fraction(dice[0:]) > r.Rate {
			return hit{}, false
		}
		h.Delay = time.Duration(math.Ceil(float64(r.Delay) * fraction(dice[4:])))
		h.variant = int(dice[8])
	}
	r.Times--
	return h, true
}

// roll gives random bytes that depend only on the rule, the chance and its count.
func (r *activeRule) roll(c chance) [sha256.Size]byte {
	t := r.chances[c]
	if t == nil {
		t = &tally{label: fmt.Appendf(nil, "%d %s %d %q %q ", r.Seed, r.Fault, c.kind, c.pipe, c.channel)}
		r.chances[c] = t
	}
	t.count++
	return sha256.Sum256(strconv.AppendUint(t.label, t.count, 10))
}

// A tally counts the chances of one kind that a rule has had.
type tally struct {
	label []byte
	count uint64
}

// fraction maps four random bytes to a number above 0 and at most 1.
func fraction(b []byte) float64 { return (float64(binary.BigEndian.Uint32(b)) + 1) / (1 << 32) }

// hit is one strike of a rule.
type hit struct {
	Rule
	variant int // Picks among a fault's forms where the rule leaves the choice open.
}

var (
	passingStatuses = []int{http.StatusServiceUnavailable, http.StatusInternalServerError, http.StatusGatewayTimeout, http.StatusRequestTimeout, 499}
	reopenCodes     = []string{
		codeMustReopen,
		codeClientSequencer,
		"ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER",
		"ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP",
		"ERR_CHANNEL_NO_LONGER_EXISTS",
		"ERR_CODE_ADDED_LATER",
	}
)

func (h hit) refusal() error {
	status := cmp.Or(h.Status, passingStatuses[h.variant%len(passingStatuses)])
	return refuse(status, cmp.Or(h.Code, codeRetry), "The request failed. This fault was injected.")
}

func (h hit) failureCode() string { return cmp.Or(h.Code, reopenCodes[h.variant%len(reopenCodes)]) }
