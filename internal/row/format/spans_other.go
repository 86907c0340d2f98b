//go:build !amd64 || purego

package format

var canUseAssembly = false

func scanSpansAVX2(data []byte, spans []Span, scan *TextScan) (ok bool) { return false }

func escapeDoubledAVX2(text []byte) {}
