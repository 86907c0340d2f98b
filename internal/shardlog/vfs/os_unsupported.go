//go:build !(linux || darwin || freebsd)

package vfs

import (
	"errors"
	"os"
)

var errPlatform = errors.New("the disk log needs Linux, macOS or FreeBSD; run the gateway in a container")

func lockFile(*os.File) error { return errPlatform }

func (osFS) Space(string) (freeBytes, totalBytes int64, err error) { return 0, 0, errPlatform }
