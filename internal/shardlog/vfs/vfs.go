// Package vfs is the seam between the disk log and the file system.
//
// OS is the real one. Mem is a double that knows which bytes and directory
// entries are synced, and so can show what a power cut would leave. Killing a
// process cannot: the page cache survives it.
package vfs

import (
	"errors"
	"io"
	"syscall"
)

// ErrLocked means that somebody else holds the lock.
var ErrLocked = errors.New("locked by another process")

// FS is what the log needs of a file system. A created, renamed or removed name
// is durable only once its directory is synced. Errors match fs.ErrNotExist and
// fs.ErrExist as those of package os do.
type FS interface {
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// Create is like Open, but makes the file if it is missing. It never
	// truncates.
	Create(path string) (File, error)
	Mkdir(path string) error
	// List returns a directory's entries in order of name.
	List(dir string) ([]Entry, error)
	// Rename atomically renames a file within its directory.
	Rename(from, to string) error
	Remove(path string) error
	SyncDir(dir string) error
	// Lock takes an exclusive lock on the file, creating it if need be. The lock
	// ends with Close or with the process.
	Lock(path string) (io.Closer, error)
	// Space measures the volume that holds dir.
	Space(dir string) (freeBytes, totalBytes int64, err error)
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate claims space on the volume for the first size bytes of a file
	// whose contents do not matter.
	Allocate(size int64) error
	// Sync makes the contents and size durable. After a failure, earlier writes
	// may be lost although they still read back and a later Sync succeeds.
	Sync() error
}

// Entry is a name in a directory.
type Entry struct {
	Name  string
	Bytes int64
	IsDir bool
}

// IsFull reports whether err means that the volume or a quota is exhausted.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
