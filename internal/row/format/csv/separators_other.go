//go:build !amd64 || purego

package csv

var canUseAssembly = false

func findCellEndsAVX2(text []byte, from int, form recordForm, most int, ends []uint32) (records int) {
	return 0
}
