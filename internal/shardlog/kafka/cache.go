package kafka

import (
	"bytes"
	"sync"
)

// The caches are shared by a store's logs. Heads are kept far longer than
// bodies, since they are read again when Snowflake commits.
const (
	headCacheBytes  = 8 << 20
	pieceCacheBytes = 24 << 20
	// cacheOverhead is about what an item costs besides its bytes.
	cacheOverhead = 160
)

// A record is what is known of a whole record without its body. It never changes.
type record struct {
	at    int64 // the Kafka offset of its first piece; the others follow
	head  []byte
	bytes int // of head and body
}

func newRecord(l label, at int64, firstPiece []byte) *record {
	return &record{at, bytes.Clone(firstPiece[:l.headBytes]), l.bytes}
}

func (r *record) end() int64 { return r.at + int64(label{bytes: r.bytes}.pieces()) }

// A cacheKey is an offset within one opening of one log.
type cacheKey struct{ opening, offset int64 }

// A cache forgets its oldest items first.
type cache[V any] struct {
	limit int

	mu    sync.Mutex
	items map[cacheKey]V
	order []cached
	bytes int
}

type cached struct {
	key   cacheKey
	bytes int
}

func newCache[V any](limit int) *cache[V] {
	return &cache[V]{limit: limit, items: map[cacheKey]V{}}
}

func (c *cache[V]) get(key cacheKey) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.items[key]
	return v, ok
}

func (c *cache[V]) put(key cacheKey, v V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.items[key]; ok {
		return
	}
	c.items[key] = v
	c.order = append(c.order, cached{key, bytes + cacheOverhead})
	for c.bytes += bytes + cacheOverhead; c.bytes > c.limit; c.order = c.order[1:] {
		delete(c.items, c.order[0].key)
		c.bytes -= c.order[0].bytes
	}
}
