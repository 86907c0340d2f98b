package auth

import (
	"crypto/sha256"
	"sync"
	"time"
)

const (
	cachedTokens = 16 << 10
	// cacheTime bounds how long a token outlives the provider's key that signed it.
	cacheTime = time.Minute
)

// tokenCache spares checking a token's signature at every request. Expiry and
// revocation are not its business: Allow sees to those each time.
type tokenCache struct {
	mu      sync.RWMutex
	entries map[[sha256.Size]byte]cachedToken
}

type cachedToken struct {
	grant *Grant
	at    time.Time
}

func (c *tokenCache) get(hash [sha256.Size]byte) *Grant {
	c.mu.RLock()
	entry := c.entries[hash]
	c.mu.RUnlock()
	if entry.grant == nil || time.Since(entry.at) > cacheTime {
		return nil
	}
	return entry.grant
}

func (c *tokenCache) put(hash [sha256.Size]byte, g *Grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[[sha256.Size]byte]cachedToken{}
	}
	if len(c.entries) >= cachedTokens {
		for victim := range c.entries { // A random one.
			delete(c.entries, victim)
			break
		}
	}
	c.entries[hash] = cachedToken{g, time.Now()}
}
