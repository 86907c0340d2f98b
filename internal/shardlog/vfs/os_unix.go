//go:build linux || darwin || freebsd

package vfs

import (
	"errors"
	"os"
	"syscall"
)

func lockFile(f *os.File) error {
	err := withDescriptor(f, func(fd int) error { return syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) })
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func (osFS) Space(dir string) (freeBytes, totalBytes int64, err error) {
	var s syscall.Statfs_t
	if err := syscall.Statfs(dir, &s); err != nil {
		return 0, 0, pathError("statfs", dir, err)
	}
	return blockBytes(s.Bavail, s.Bsize), blockBytes(s.Blocks, s.Bsize), nil
}

// blockBytes is generic because each platform has its own types in Statfs_t.
func blockBytes[N, S int32 | uint32 | int64 | uint64](blocks N, size S) int64 {
	return int64(blocks) * int64(size)
}

// withDescriptor makes a system call on f, again if a signal interrupts it.
func withDescriptor(f *os.File, call func(fd int) error) error {
	for {
		if err := call(int(f.Fd())); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
