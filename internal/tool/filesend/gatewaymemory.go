package filesend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"regexp"

	"github.com/sluice/sluice/internal/intake"
)

// errOvertaken says that a file's position changed between looking at it and replacing it.
var errOvertaken = errors.New("another run is sending it; run this again once that has ended")

var fileProducer = regexp.MustCompile(`(@|:inode-|:content-)[0-9a-f]+$`)

// IsFileProducer reports whether a producer's name has the form of one that holds a file's position or alias.
func IsFileProducer(name string) bool { return fileProducer.MatchString(name) }

// gatewayMemory is the Memory of a Sender. Each position and each alias is the offset token of a producer of its own.
type gatewayMemory struct {
	gateway Gateway
	prefix  string
	peek    func(ctx context.Context, producer string) (offsetToken string, err error) // may be nil
}

func (m gatewayMemory) open(ctx context.Context, key string, lasting bool) (Producer, error) {
	return m.gateway.Open(ctx, ProducerOptions{Name: m.prefix + ":" + key, Expires: !lasting, OnStored: func(string, intake.Result) {}})
}

// read fences any run that is using the key's producer.
func (m gatewayMemory) read(ctx context.Context, key string) (offsetToken string, err error) {
	producer, err := m.open(ctx, key, false)
	if err != nil {
		return "", err
	}
	return producer.Status().OffsetToken, closeProducer(ctx, producer)
}

// glance is read without the fence, and so without a write to the gateway's log. If that fails, read does the retrying.
func (m gatewayMemory) glance(ctx context.Context, key string) (offsetToken string, err error) {
	if m.peek != nil {
		if offsetToken, err := m.peek(ctx, m.prefix+":"+key); err == nil {
			return offsetToken, nil
		}
	}
	return m.read(ctx, key)
}

// write stores a token by a batch of no rows. If was is set, the key must still hold that offset token.
func (m gatewayMemory) write(ctx context.Context, key string, t Token, lasting bool, was *string) error {
	producer, err := m.open(ctx, key, lasting)
	if err != nil {
		return err
	}
	if was != nil && producer.Status().OffsetToken != *was {
		err = errOvertaken
	} else {
		err = producer.SendBatch(ctx, Batch{Data: []byte("\n"), End: t})
	}
	return cmp.Or(closeProducer(ctx, producer), err)
}

func (m gatewayMemory) Position(ctx context.Context, id string) (*Token, error) {
	offsetToken, err := m.read(ctx, id)
	return tokenOrNil(offsetToken), err
}

func (m gatewayMemory) Alias(ctx context.Context, key string) (alias Token, err error) {
	offsetToken, err := m.glance(ctx, key)
	if json.Unmarshal([]byte(offsetToken), &alias) != nil { // There is none.
		return Token{}, err
	}
	return alias, err
}

func (m gatewayMemory) SetAlias(ctx context.Context, key string, alias Token, lasting bool) error {
	return m.write(ctx, key, alias, lasting, nil)
}

// tokenOrNil returns nil for an offset token that is empty, or is not a file's.
func tokenOrNil(offsetToken string) *Token {
	t, err := ParseToken(offsetToken)
	if err != nil {
		return nil
	}
	return &t
}
