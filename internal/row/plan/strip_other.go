//go:build !amd64 || purego

package plan

var canUseAssembly = false

func joinStripsAVX2(line []byte, strips []strip, row int) (size int) { return 0 }
