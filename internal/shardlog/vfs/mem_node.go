package vfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorBytes is the unit in which unsynced writes survive or vanish. It is
// far below any real sector, so that small records tear too.
const sectorBytes = 32

// node is a file or a directory, both as a process sees it and as it is stored.
type node struct {
	cached    []byte
	stored    []byte
	dirty     []span // written since the last sync
	truncated bool   // since the last sync, to no less than shortest
	shortest  int
	allocated int64

	entries       map[string]*node // nil for a file
	storedEntries map[string]*node
	changes       []dirChange // since the last sync
}

type span struct{ from, to int }

// dirChange is atomic. With both names set it is a rename.
type dirChange struct {
	remove, add string
	node        *node
}

func (c dirChange) apply(entries map[string]*node) {
	delete(entries, c.remove)
	if c.add != "" {
		entries[c.add] = c.node
	}
}

func newDir() *node {
	return &node{entries: map[string]*node{}, storedEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }
func (n *node) size() int64 { return max(int64(len(n.cached)), n.allocated) }

func (n *node) totalBytes() int64 {
	total := n.size()
	for _, child := range n.entries {
		total += child.totalBytes()
	}
	return total
}

func (n *node) change(c dirChange) {
	c.apply(n.entries)
	n.changes = append(n.changes, c)
}

func (n *node) storeEntries(survives func() bool) {
	for _, c := range n.changes {
		if survives() {
			c.apply(n.storedEntries)
		}
	}
	n.changes = nil
}

func (n *node) write(p []byte, pos int) {
	if len(p) == 0 {
		return
	}
	n.cached = resized(n.cached, max(len(n.cached), pos+len(p)))
	copy(n.cached[pos:], p)
	n.dirty = append(n.dirty, span{pos, pos + len(p)})
}

func (n *node) truncate(size int) {
	if !n.truncated || size < n.shortest {
		n.truncated, n.shortest = true, size
	}
	n.cached, n.allocated = resized(n.cached, size), 0
}

func (n *node) storeSize() {
	if n.truncated {
		n.stored = n.stored[:min(len(n.stored), n.shortest)]
	}
	n.stored, n.truncated = resized(n.stored, len(n.cached)), false
}

func (n *node) sync() {
	n.storeSize()
	for _, s := range n.dirty {
		if to := min(s.to, len(n.cached)); s.from < to {
			copy(n.stored[s.from:to], n.cached[s.from:to])
		}
	}
	n.dirty = n.dirty[:0]
}

// storeSectors stores some of the dirty sectors, and marks them all clean.
func (n *node) storeSectors(survives func() bool) {
	for _, s := range n.dirty {
		end := min(s.to, len(n.cached), len(n.stored))
		for from := s.from; from < end; {
			to := min(end, (from/sectorBytes+1)*sectorBytes)
			if survives() {
				copy(n.stored[from:to], n.cached[from:to])
			}
			from = to
		}
	}
	n.dirty = nil
}

// failSync does what Linux may: the pages that were not stored count as clean,
// and read back until they happen to be evicted.
func (n *node) failSync(rng *rand.Rand) {
	n.storeSize()
	n.storeSectors(randomOdds(rng))
	if rng.IntN(4) == 0 {
		n.cached = slices.Clone(n.stored)
	}
}

func (n *node) cutPower(rng *rand.Rand) {
	if n.isDir() {
		n.storeEntries(randomOdds(rng))
		n.entries = maps.Clone(n.storedEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			n.entries[name].cutPower(rng)
		}
		return
	}
	switch grown := len(n.cached) - len(n.stored); rng.IntN(3) {
	case 0:
		n.storeSize()
	case 1:
		n.stored = resized(n.stored, len(n.stored)+rng.IntN(max(grown, 0)+1))
	}
	n.storeSectors(randomOdds(rng))
	n.cached, n.truncated = slices.Clone(n.stored), false
}

func always() bool { return true }

// randomOdds returns a coin with a random bias, so that "nothing", "nearly all"
// and "all" are common outcomes even for many tosses.
func randomOdds(rng *rand.Rand) func() bool {
	odds := [...]float64{0, 0.5, 0.9, 1}[rng.IntN(4)]
	return func() bool { return rng.Float64() < odds }
}

// resized cuts b to size, or pads it with zeros.
func resized(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}
