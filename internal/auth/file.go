package auth

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

const lockPatience = 30 * time.Second

// underLock runs change while no other process is changing the file. If path is
// a link, change is given its target, so that replacing the file keeps the link.
func underLock(path string, change func(path string) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	lock := flock.New(path+".lock", flock.SetPermissions(0o644)) // Empty, and opened by every user who edits.
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	defer lock.Close()
	return change(path)
}

// replaceFile leaves the old text or the new one, whenever the power fails. The
// file keeps its owner and mode, so that an edit by root cannot lock the gateway
// out; a new one is private, and belongs to its folder's owner if it can.
func replaceFile(path string, text []byte) error {
	dir := filepath.Dir(path)
	file, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if old, statErr := os.Stat(path); statErr == nil {
		err = errors.Join(file.Chmod(old.Mode().Perm()), copyOwner(file, old))
	} else if folder, statErr := os.Stat(dir); statErr == nil {
		_ = copyOwner(file, folder) // Only root may give a file away.
	}
	if err == nil {
		_, err = file.Write(text)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // It cannot sync a folder.
		return nil
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
