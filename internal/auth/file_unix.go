//go:build unix

package auth

import (
	"os"
	"syscall"
)

func copyOwner(to *os.File, from os.FileInfo) error {
	owner, ok := from.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	return to.Chown(int(owner.Uid), int(owner.Gid))
}
