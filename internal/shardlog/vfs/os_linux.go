package vfs

import (
	"errors"
	"syscall"
)

// Sync uses fdatasync, which covers the size and spares the time stamps.
func (f osFile) Sync() error {
	return pathError("fdatasync", f.Name(), withDescriptor(f.File, syscall.Fdatasync))
}

func (f osFile) Allocate(size int64) error {
	err := withDescriptor(f.File, func(fd int) error { return syscall.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.fill(size)
	}
	return pathError("fallocate", f.Name(), err)
}
