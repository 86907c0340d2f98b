//go:build !purego

package plan

import "golang.org/x/sys/cpu"

// canUseAssembly says whether joinStripsAVX2 may be called. Only tests change it.
var canUseAssembly = cpu.X86.HasAVX2

// joinStripsAVX2 is joinStrips. It checks no bounds, and copies 32 bytes at a time, so it reads and writes up to
// format.SpareBytes past the end of a value.
//
//go:noescape
func joinStripsAVX2(line []byte, strips []strip, row int) (size int)
