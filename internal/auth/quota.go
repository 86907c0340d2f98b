package auth

import (
	"fmt"
	"sync"
	"time"
)

// Limits are a credential's quota on each node. Zero means no limit.
type Limits struct {
	RequestsPerSecond int64 `json:"requests_per_second,omitempty"`
	BytesPerSecond    int64 `json:"bytes_per_second,omitempty"`
}

// burst is how much unused time a quota saves up.
const burst = time.Second

// A quota lets its last spender overdraw, and makes the next wait until that is
// paid off. So no batch is too large for it, and the long-run rate still holds.
type quota struct {
	limits Limits

	mu sync.Mutex
	// The times up to which each allowance is spent.
	requests, bytes time.Time
}

func newQuota(limits Limits) *quota {
	if limits == (Limits{}) {
		return nil
	}
	return &quota{limits: limits}
}

func (q *quota) spend(requests, bytes int) error {
	if q == nil {
		return nil
	}
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	if wait := q.bytes.Sub(now); wait >= 0 {
		return overQuota(q.limits.BytesPerSecond, "bytes", wait)
	}
	if wait := q.requests.Sub(now); wait >= 0 && requests > 0 {
		return overQuota(q.limits.RequestsPerSecond, "requests", wait)
	}
	q.requests = advance(q.requests, now, requests, q.limits.RequestsPerSecond)
	q.bytes = advance(q.bytes, now, bytes, q.limits.BytesPerSecond)
	return nil
}

func advance(spent, now time.Time, amount int, perSecond int64) time.Time {
	if perSecond == 0 {
		return spent
	}
	if earliest := now.Add(-burst); spent.Before(earliest) {
		spent = earliest
	}
	// Rounded up, so that the burst is never exceeded.
	return spent.Add(time.Duration((int64(amount)*int64(time.Second) + perSecond - 1) / perSecond))
}

func overQuota(perSecond int64, unit string, wait time.Duration) error {
	return &Error{
		Kind:       OverQuota,
		Message:    fmt.Sprintf("the credential is over its quota of %d %s a second; resend after the delay", perSecond, unit),
		RetryAfter: wait + time.Millisecond,
	}
}
