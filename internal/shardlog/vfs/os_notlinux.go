//go:build !linux

package vfs

// Sync is that of os.File, which on macOS flushes the drive's cache too.

func (f osFile) Allocate(size int64) error { return f.fill(size) }
