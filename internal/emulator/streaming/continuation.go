package streaming

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
)

// tokenTrap is in every continuation token, to break a client that fails to escape it.
const tokenTrap = "+/&="

// position is what a continuation token stands for: one append after one open of one
// life of a channel.
type position struct {
	createdOn, opens, appends int64
}

func (ch *channel) position() position {
	return position{ch.state.CreatedOn.UnixMilli(), ch.state.Opens, ch.appends}
}

func (p position) next() position {
	p.appends++
	return p
}

func (p position) sameOpen(other position) bool {
	return p.createdOn == other.createdOn && p.opens == other.opens
}

// encode seals p with a checksum, so that a token cannot be computed by counting or
// borrowed from another channel.
func (ch *channel) encode(p position) string {
	var raw []byte
	for _, n := range [...]int64{p.createdOn, p.opens, p.appends} {
		raw = binary.AppendVarint(raw, n)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", ch.pipe.Name, ch.name, raw))
	return base64.StdEncoding.EncodeToString(sum[:6]) + tokenTrap + base64.StdEncoding.EncodeToString(raw)
}

// decode reports whether token is one that encode made for this channel's name.
func (ch *channel) decode(token string) (position, bool) {
	_, encoded, _ := strings.Cut(token, tokenTrap)
	raw, _ := base64.StdEncoding.DecodeString(encoded) // Damage of any kind shows in the comparison.
	var p position
	for _, field := range [...]*int64{&p.createdOn, &p.opens, &p.appends} {
		n, size := binary.Varint(raw)
		if size <= 0 {
			return position{}, false
		}
		*field, raw = n, raw[size:]
	}
	return p, ch.encode(p) == token
}
