//go:build !purego

package csv

import "golang.org/x/sys/cpu"

// canUseAssembly says whether findCellEndsAVX2 may be called. Only tests change it.
var canUseAssembly = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasPCLMULQDQ && cpu.X86.HasPOPCNT

// findCellEndsAVX2 is findCellEnds, except that it may leave out the records that end within 64 bytes of the end of text.
//
//go:noescape
func findCellEndsAVX2(text []byte, from int, form recordForm, most int, ends []uint32) (records int)
