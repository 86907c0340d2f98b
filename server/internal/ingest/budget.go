package ingest

import "github.com/sluice/sluice/internal/config"

// reservedPart is the inverse of the part of the disk budget that is set aside,
// in equal shares, so that no stream can take another's last room. The rest goes
// to whoever needs it.
const reservedPart = 4

// charge notes a change in the size of the stream's logs.
func (st *stream) charge(bytes int64) {
	st.used.Add(bytes)
	st.gateway.used.Add(bytes)
}

// share returns the disk that the stream can count on.
func (st *stream) share() int64 {
	if own := int64(st.settings().MaxDisk); own > 0 {
		return min(own, st.gateway.fairShare())
	}
	return st.gateway.fairShare()
}

func (g *Gateway) fairShare() int64 {
	cfg := g.config()
	g.mu.RLock()
	defer g.mu.RUnlock()
	return int64(cfg.Buffer.MaxDisk) / reservedPart / int64(max(1, len(g.streams)+unborn(cfg)))
}

// unborn is the number of shares kept for streams that do not exist yet.
func unborn(cfg *config.Config) int {
	if _, ok := cfg.Streams[config.Wildcard]; ok {
		return 1
	}
	return 0
}

// full reports whether the stream must refuse rows for lack of disk. It is asked
// before a batch is stored, so the logs can pass the budget by the batches in
// progress, and a batch larger than the whole budget still gets through.
func (st *stream) full() bool {
	g := st.gateway
	cfg := g.config()
	limit, total, used := int64(cfg.Buffer.MaxDisk), g.used.Load(), st.used.Load()
	switch own := int64(st.settings().MaxDisk); {
	// Another stream's last batch may have run over into this one's share.
	case total >= limit+min(limit, int64(cfg.Limits.FinishedBytes)), own > 0 && used >= own:
		return true
	case total < limit-limit/reservedPart:
		return false
	}
	share := g.fairShare()
	if used < share {
		return false
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	total += int64(unborn(cfg)) * share
	for _, other := range g.streams {
		total += max(0, share-other.used.Load())
	}
	return total >= limit
}

// MaxDisk returns the budget of all the logs together.
func (g *Gateway) MaxDisk() int64 { return int64(g.config().Buffer.MaxDisk) }

func errFull(stream string) *Error {
	return refuse(Exhausted, "buffer_full", "stream %s has filled its share of the gateway's disk with rows that Snowflake has yet to commit; "+
		"send the batch again later. The stream's status says what holds delivery up", stream)
}
