package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/shardlog/vfs"
)

// FormatVersion is the version of the disk format that this build writes, and
// the newest that it reads.
const FormatVersion = 1

// Reasons for which a data folder is refused.
var (
	ErrInUse       = errors.New("data folder is in use by another process")
	ErrOtherOwner  = errors.New("data folder belongs to another account")
	ErrNewerFormat = errors.New("data folder was written by a newer version of Sluice")
)

// format is the content of the file that marks a folder as ours.
type format struct {
	Version int    `json:"version"`
	Owner   string `json:"owner"`
}

func lockFolder(fsys vfs.FS, root string) (io.Closer, error) {
	lock, err := fsys.Lock(filepath.Join(root, lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%w: stop the sluice that is running on %s, or choose another folder with --data", ErrInUse, filepath.Dir(root))
	}
	return lock, err
}

func readFormat(fsys vfs.FS, root string) (format, error) {
	path := filepath.Join(root, formatName)
	b, err := readFile(fsys, path)
	if err != nil {
		return format{}, err
	}
	var f format
	err = json.Unmarshal(b, &f)
	if f.Version > FormatVersion {
		return f, fmt.Errorf("%w: %s has format version %d and this build reads up to %d; upgrade Sluice", ErrNewerFormat, filepath.Dir(root), f.Version, FormatVersion)
	}
	if err != nil || f.Version < 1 {
		return f, unreadableFormat(path)
	}
	return f, nil
}

func unreadableFormat(path string) error {
	return fmt.Errorf(`%s is missing or damaged, so the account that the rows are meant for is unknown; write it again as {"version": %d, "owner": "ACCOUNT"}`, path, FormatVersion)
}

// bindFolder checks that the locked folder is owner's, or makes it so if it is
// new.
func bindFolder(fsys vfs.FS, root, owner string) error {
	f, err := readFormat(fsys, root)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return initFolder(fsys, root, owner)
	case err != nil:
		return err
	case !strings.EqualFold(f.Owner, owner):
		return fmt.Errorf("%w: %s holds rows for %q, not %q; use that account, or choose another folder with --data", ErrOtherOwner, filepath.Dir(root), f.Owner, owner)
	}
	return fsys.SyncDir(root) // An earlier process may have died just before it did.
}

func initFolder(fsys vfs.FS, root, owner string) error {
	path := filepath.Join(root, formatName)
	names, err := listLogs(fsys, root)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		return unreadableFormat(path)
	}
	if err := syncAncestors(fsys, root); err != nil {
		return err
	}
	return replaceFile(fsys, path, func(f vfs.File) error {
		return json.NewEncoder(io.NewOffsetWriter(f, 0)).Encode(format{Version: FormatVersion, Owner: owner})
	})
}

// syncAncestors makes the path to dir durable, whoever created it. Directories
// that we may not read, or that cannot be synced, were not made for us just now.
func syncAncestors(fsys vfs.FS, dir string) error {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		err := fsys.SyncDir(parent)
		foreign := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) ||
			errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported)
		if err != nil && !foreign {
			return err
		}
	}
	return nil
}
