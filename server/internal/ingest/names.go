package ingest

import (
	"strings"
	"unicode/utf8"
)

const (
	maxStreamBytes   = 128
	maxProducerBytes = 256
	maxKeyBytes      = 256
	maxTokenBytes    = 1024
	// Each dead letter carries its descriptor, and must fit one append.
	maxDescriptorBytes = 512 << 10
)

func spelledWith(name string, maxBytes int, marks string) bool {
	for _, c := range []byte(name) {
		if ('a' > c|0x20 || c|0x20 > 'z') && ('0' > c || c > '9') && strings.IndexByte(marks, c) < 0 {
			return false
		}
	}
	return name != "" && len(name) <= maxBytes
}

// FoldName checks a stream's name, and returns it in lower case.
func FoldName(stream string) (string, error) {
	if !spelledWith(stream, maxStreamBytes, "_.-") {
		return "", refuse(Invalid, "invalid_stream", "a stream's name is 1 to %d letters, digits and _ . -", maxStreamBytes)
	}
	return strings.ToLower(stream), nil
}

func checkProducer(name string) error {
	if !spelledWith(name, maxProducerBytes, "_.:@-") {
		return refuse(Invalid, "invalid_producer", "a producer's name is 1 to %d letters, digits and _ . : @ -", maxProducerBytes)
	}
	return nil
}

// check refuses a batch whose labels break the contract.
func (b *Batch) check() error {
	switch {
	case b.Producer == "" && b.Sequence != 0:
		return refuse(Invalid, "invalid_producer", "a sequence needs a producer; send both, or neither")
	case b.Producer == "" && (b.After != nil || b.OffsetToken != ""):
		return refuse(Invalid, "invalid_producer", "an offset token or an expected last sequence needs a producer and a sequence")
	case b.Producer != "" && (b.Sequence == 0 || b.Sequence > MaxSequence):
		return refuse(Invalid, "invalid_sequence", "a producer needs a sequence from 1 to 2^53 that counts its batches")
	case len(b.Key) > maxKeyBytes:
		return refuse(Invalid, "invalid_key", "the idempotency key has %d bytes, and the limit is %d; send a hash of it", len(b.Key), maxKeyBytes)
	case len(b.OffsetToken) > maxTokenBytes || !utf8.ValidString(b.OffsetToken):
		return refuse(Invalid, "invalid_offset_token", "an offset token is UTF-8 text of at most %d bytes", maxTokenBytes)
	case len(b.Format.Descriptor) > maxDescriptorBytes:
		return refuse(TooLarge, "descriptor_too_large", "the descriptor has %d bytes, and the limit is %d; leave out source info and unused files", len(b.Format.Descriptor), maxDescriptorBytes)
	case b.Producer != "":
		return checkProducer(b.Producer)
	}
	return nil
}
