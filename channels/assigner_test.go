package channels_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/channels"
)

const mb = 1_000_000

func TestAssignerFollowsLoad(t *testing.T) {
	type load = channels.Load
	type spell struct {
		seconds int
		each    load
	}
	busy := spell{10, load{Bytes: 50 * mb}}
	for _, tc := range []struct {
		name   string
		spells []spell
		want   int
	}{
		{"idle", []spell{{100, load{}}}, 1},
		{"a trickle", []spell{{100, load{Bytes: mb}}}, 1},
		{"50 MB/s has enough after one second", []spell{{1, load{Bytes: 50 * mb}}}, 3},
		{"50 MB/s has room to spare after four", []spell{{4, load{Bytes: 50 * mb}}}, 5},
		{"50 MB/s stays there", []spell{{300, load{Bytes: 50 * mb}}}, 5},
		{"one large batch", []spell{{1, load{Bytes: 16 * mb}}, {5, load{}}}, 1},
		{"falling behind", []spell{{10, load{Bytes: 10 * mb, Backlog: 100 * mb}}}, 3},
		{"a trickle behind a great backlog", []spell{{10, load{Bytes: mb, Backlog: 5000 * mb}}}, 1},
		{"more than the limit", []spell{{10, load{Bytes: 5000 * mb}}}, 32},
		{"an outage", []spell{{60, load{Bytes: 50 * mb, Backlog: 3000 * mb, Failing: true}}}, 1},
		{"throttled adds only what the rate needs", []spell{{10, load{Bytes: 50 * mb, Backlog: 900 * mb, Throttled: true}}}, 3},
		{"a short lull", []spell{busy, {50, load{}}}, 5},
		{"quiet for good", []spell{busy, {130, load{}}}, 1},
		{"half the load", []spell{busy, {130, load{Bytes: 25 * mb}}}, 3},
		{"quiet but behind", []spell{busy, {300, load{Backlog: 500 * mb}}}, 5},
		{"quiet but failing", []spell{busy, {300, load{Failing: true}}}, 5},
	} {
		t.Run(tc.name, func(t *testing.T) {
			a, now := channels.NewAssigner(32), time.Unix(1e9, 0)
			a.Observe(now, load{})
			for _, s := range tc.spells {
				for range s.seconds {
					now = now.Add(time.Second)
					a.Observe(now, s.each)
				}
			}
			if got := a.Count(); got != tc.want {
				t.Errorf("%d channels, want %d", got, tc.want)
			}
		})
	}
}

// grown returns an Assigner that is using all of n channels.
func grown(n int) *channels.Assigner {
	a := channels.NewAssigner(n)
	a.Observe(time.Unix(1, 0), channels.Load{})
	a.Observe(time.Unix(2, 0), channels.Load{Bytes: 1 << 50})
	return a
}

func TestAssignerStaysWithinAPipesLimit(t *testing.T) {
	if got := grown(5000).Count(); got != 2000 {
		t.Errorf("%d channels, want 2000", got)
	}
}

func TestKeysSpreadEvenlyAndMoveOnlyToNewChannels(t *testing.T) {
	four, six := grown(4), grown(6)
	random := rand.New(rand.NewPCG(1, 2))
	var keys, turns [6]int
	for range 6000 {
		key := random.Uint64()
		before, after := four.Pick(key), six.Pick(key)
		if after != before && after < 4 {
			t.Fatalf("key %d moved from channel %d to the older channel %d", key, before, after)
		}
		keys[after]++
		turns[six.Next()]++
	}
	for i := range keys {
		if keys[i] < 900 || keys[i] > 1100 || turns[i] != 1000 {
			t.Errorf("channel %d got %d keys and %d turns of 6000", i, keys[i], turns[i])
		}
	}
}
