package streaming

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	maxWireBytes = 4 << 20
	// Snowflake documents no limit after decompression. This one protects our memory.
	maxPlainBytes = 128 << 20
	// maxDrainBytes is how much of an oversized body is read so that its 413 gets through.
	maxDrainBytes = 64 << 20
	// maxPooledBytes keeps one huge body from being held for good.
	maxPooledBytes = 32 << 20
	// decoderSlack is room past the rows, which lets the decoder copy whole words.
	decoderSlack = 64
)

var (
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
	gzipMagic = []byte{0x1f, 0x8b}

	bodies = sync.Pool{New: func() any { return new(body) }}
)

// body is a request body in reusable buffers.
type body struct {
	wire     bytes.Buffer
	tooLarge bool
	rows     []byte // Set by decompress; points into wire or scratch.
	scratch  []byte
}

func readBody(r *http.Request) (*body, error) {
	b, _ := bodies.Get().(*body)
	b.wire.Reset()
	b.rows = nil
	_, err := b.wire.ReadFrom(io.LimitReader(r.Body, maxWireBytes+1))
	if b.tooLarge = b.wire.Len() > maxWireBytes; b.tooLarge {
		_, err = io.Copy(io.Discard, io.LimitReader(r.Body, maxDrainBytes))
	}
	return b, err
}

func (b *body) release() {
	if cap(b.scratch) <= maxPooledBytes {
		bodies.Put(b)
	}
}

// decodeJSON leaves v alone if the body is empty.
func (b *body) decodeJSON(v any) error {
	if b.wire.Len() == 0 {
		return nil
	}
	if err := json.Unmarshal(b.wire.Bytes(), v); err != nil {
		return badRequest("The body is not the JSON object that this call takes: %v.", err)
	}
	return nil
}

// decompress sets b.rows, insisting that the headers describe the body.
func (b *body) decompress(header http.Header, decoder *zstd.Decoder) error {
	mediaType, _, _ := strings.Cut(strings.ToLower(header.Get("Content-Type")), ";")
	if t := strings.TrimSpace(mediaType); t != "application/x-ndjson" && t != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, codeBadRequest, "Send Content-Type: application/x-ndjson.")
	}
	wire, declared := b.wire.Bytes(), header.Get("X-Snowflake-Uncompressed-Content-Length")
	var err error
	switch strings.ToLower(header.Get("Content-Encoding")) {
	case "", "identity":
		if bytes.HasPrefix(wire, zstdMagic) || bytes.HasPrefix(wire, gzipMagic) {
			return badRequest("The body is compressed, but Content-Encoding does not say so.")
		}
		b.rows = wire
	case "gzip":
		b.scratch, err = gunzip(wire, b.scratch[:0])
		b.rows = b.scratch
	case "zstd":
		// The decoder would make room for one frame at a time, copying all before it.
		size, _ := strconv.Atoi(declared) // It is checked below.
		b.scratch, err = decoder.DecodeAll(wire, slices.Grow(b.scratch[:0], max(0, min(size, maxPlainBytes))+decoderSlack))
		b.rows = b.scratch
	default:
		return refuse(http.StatusUnsupportedMediaType, codeBadRequest, "Content-Encoding must be gzip or zstd.")
	}

	switch {
	case len(b.rows) > maxPlainBytes || errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return refuse(http.StatusRequestEntityTooLarge, codeTooLarge, "The body unpacks to over %d bytes.", maxPlainBytes)
	case err != nil:
		return badRequest("The body does not match its Content-Encoding: %v.", err)
	case declared != "" && declared != strconv.Itoa(len(b.rows)):
		return badRequest("The body unpacks to %d bytes, which is not its x-snowflake-uncompressed-content-length.", len(b.rows))
	}
	return nil
}

func gunzip(wire, dst []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(wire))
	if err != nil {
		return dst, err
	}
	out := bytes.NewBuffer(dst)
	_, err = out.ReadFrom(io.LimitReader(r, maxPlainBytes+1))
	return out.Bytes(), err
}

// newZstdDecoder returns a decoder for concurrent DecodeAll calls. Each Server has
// its own, since a decoder holds a channel and so cannot leave its synctest bubble.
func newZstdDecoder() *zstd.Decoder {
	d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxPlainBytes))
	if err != nil {
		panic(err) // Only a bad option fails, and these are constant.
	}
	return d
}
