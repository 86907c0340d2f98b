package auth

import (
	"time"

	"github.com/sluice/sluice/internal/config"
)

// Permission is what a route asks of its caller.
type Permission uint8

// The zero Permission is refused, so a route cannot be public by omission.
const (
	Public  Permission = iota + 1
	Write              // send rows
	Track              // read one producer's status
	Read               // read a stream's status
	Monitor            // read figures that name every stream
	Mint               // exchange a key for a token
	Admin              // operate a stream or, if none is named, the whole gateway
)

// Access is what a request is about to do, with names as the caller wrote them.
//
// An RPC carries its names in its message. It is admitted without them, and
// must then be allowed again, with its stream, before it takes effect.
type Access struct {
	Permission       Permission
	Stream, Producer string
	// Signable is set by a route that calls VerifyBody before it uses the body.
	Signable bool
}

func (a Access) actsAsProducer() bool { return a.Permission == Write || a.Permission == Track }

// Grant is an identified caller. It is never changed, and may be kept for as
// long as a call lasts.
type Grant struct {
	authority *Authority
	principal string
	scope     Scope
	quota     *quota // nil for no limit

	keyID   string    // of a key, or of the key behind a token
	expires time.Time // zero for all but tokens
	webhook *config.Webhook
	public  bool // the caller has shown nothing
}

// Principal names the caller, for the record. It is empty without auth.
func (g *Grant) Principal() string { return g.principal }

// Allow reports why access is refused, if it is. It is cheap, and its answer
// changes once the credential has expired or been revoked.
func (g *Grant) Allow(access Access) error {
	a := g.authority
	switch {
	case access.Permission == Public:
		return nil
	case access.Permission == 0 || g.public:
		return errNoCredential
	case g == a.anyone:
		if access.Permission == Write && a.webhookOf(access.Stream) != nil {
			return refuse(Unauthenticated, "this stream takes only requests that carry its webhook's signature")
		}
		return nil
	case g.webhook != nil:
		if access.Permission != Write || access.Producer != "" {
			return refuse(Forbidden, "a signature does not cover a producer; leave out Sluice-Producer, or use a key")
		}
		return g.scope.permits(access)
	}
	ring := a.ring.Load()
	root, err := g.root(ring)
	if err != nil {
		return err
	}
	if access.Permission == Mint && !g.expires.IsZero() {
		return refuse(Forbidden, "a token cannot make tokens; ask with a key")
	}
	if err := g.scope.permits(access); err != nil {
		return err
	}
	if root != g { // The key may have been narrowed since.
		if err := root.scope.permits(access); err != nil {
			return err
		}
	}
	if access.Stream == "" || !access.actsAsProducer() || access.Permission == Track && g.scope.Admin {
		return nil
	}
	return ring.checkReserved(&root.scope, access.Stream, access.Producer)
}

// root returns the credential that g's rights come from, as it is now: its key,
// or g itself for an identity provider's token.
func (g *Grant) root(ring *keyring) (*Grant, error) {
	switch {
	case !g.expires.IsZero() && !time.Now().Before(g.expires):
		return nil, errExpired
	case ring.unreadable:
		return nil, errKeysUnread
	case g.keyID == "":
		return g, nil
	}
	if key := ring.byID[g.keyID]; key != nil {
		return key, nil
	}
	return nil, errUnknown
}

func (g *Grant) currentQuota() *quota {
	if key := g.authority.ring.Load().byID[g.keyID]; key != nil {
		return key.quota
	}
	return g.quota
}

// CountRequest counts a request, or a further batch of a stream, against the
// quota. It also refuses while the bytes are overdrawn, which spares reading them.
func (g *Grant) CountRequest() error { return g.currentQuota().spend(1, 0) }

// CountBytes counts a batch's uncompressed size against the quota.
func (g *Grant) CountBytes(n int) error { return g.currentQuota().spend(0, n) }
