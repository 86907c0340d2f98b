//go:build !purego

package format

import "golang.org/x/sys/cpu"

// canUseAssembly says whether the functions below may be called. Only tests change it.
var canUseAssembly = cpu.X86.HasAVX2 && cpu.X86.HasBMI2

// scanSpansAVX2 is ScanSpans. It gives up, and leaves scan alone, unless data has capacity for 32 bytes after each span.
//
//go:noescape
func scanSpansAVX2(data []byte, spans []Span, scan *TextScan) (ok bool)

// escapeDoubledAVX2 is EscapeDoubled.
//
//go:noescape
func escapeDoubledAVX2(text []byte)
