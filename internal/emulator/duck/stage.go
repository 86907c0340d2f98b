//go:build cgo

package duck

import (
	"cmp"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/emulator/catalog"
	"github.com/sluice/sluice/internal/emulator/sqlapi"
	"github.com/sluice/sluice/internal/emulator/sqlerr"
	"github.com/sluice/sluice/internal/snowsql"
)

// stagesFolder has a folder for each stage, into which drivers copy files themselves.
const stagesFolder = "stages"

// A place is a path within a stage.
type place struct {
	stage  string // its folder in stagesFolder
	label  string // what LIST puts before a file's path
	prefix string
}

// A stagedFile is a file of a stage.
type stagedFile struct {
	path     string // within the stage
	local    string
	size     int64
	modified time.Time
}

func objectFolder(o *catalog.Object) string { return fmt.Sprint("object-", o.ID) }

// place resolves a stage. A table's stage is its owner's alone.
func (s *statement) place(stage *snowsql.Stage, privilege string) (p place, err error) {
	if p.prefix = stage.Path; p.prefix != "" && !fs.ValidPath(strings.TrimSuffix(p.prefix, "/")) {
		return p, sqlerr.NotEmulated(`paths in a stage that have empty parts, "." or ".."`)
	}
	if stage.Name == nil {
		p.stage = fmt.Sprintf("user-%.16x", sha256.Sum256([]byte(s.User)))
		return p, nil
	}
	o, err := s.existing(either(stage.Table, snowsql.KindTable, snowsql.KindStage), stage.Name, false, either(stage.Table, catalog.Ownership, privilege))
	if err != nil {
		return p, err
	}
	p.stage, p.label = objectFolder(o), either(stage.Table, "", strings.ToLower(o.Path.Name())+"/")
	return p, nil
}

// filesAt returns the files whose paths begin with the place's, in order.
func (e *Engine) filesAt(p place) (files []stagedFile, err error) {
	root := filepath.Join(e.opts.Dir, stagesFolder, p.stage)
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasPrefix(path, p.prefix) {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				files = append(files, stagedFile{path, filepath.Join(root, filepath.FromSlash(path)), info.Size(), info.ModTime()})
			}
		}
		return either(errors.Is(err, fs.ErrNotExist), nil, err) // A stage has no folder until it has a file.
	})
	return files, err
}

func (f stagedFile) md5() (string, error) {
	file, err := os.Open(f.local)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := md5.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// readOptions returns properties in upper case. allowed gives each key's values,
// the default first, or nothing for a key that the caller reads itself.
func readOptions(what string, given snowsql.Properties, allowed map[string]string) (map[string]string, error) {
	options := map[string]string{}
	for key, values := range allowed {
		options[key], _, _ = strings.Cut(values, " ")
	}
	for _, p := range given {
		values, known := allowed[p.Key]
		options[p.Key] = strings.ToUpper(p.Value.Text)
		if !known || values != "" && !slices.Contains(strings.Fields(values), options[p.Key]) {
			return nil, sqlerr.NotEmulated("%s with %s", what, strings.TrimSpace(p.Key+" "+options[p.Key]))
		}
	}
	return options, nil
}

func (s *statement) put(stmt *snowsql.Put) (*sqlapi.Result, error) {
	p, err := s.place(stmt.Stage, "WRITE")
	if err != nil {
		return nil, err
	}
	options, err := readOptions("PUT", stmt.Properties, map[string]string{
		"AUTO_COMPRESS": "TRUE FALSE", "OVERWRITE": "FALSE TRUE", "SOURCE_COMPRESSION": "AUTO_DETECT GZIP ZSTD NONE", "PARALLEL": "",
	})
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Join(s.opts.Dir, stagesFolder, p.stage, filepath.FromSlash(p.prefix)))
	if err != nil {
		return nil, err
	}
	result := done()
	result.Upload = &sqlapi.Upload{
		Source: stmt.File, Folder: folder, Compression: strings.ToLower(options["SOURCE_COMPRESSION"]),
		Compress: options["AUTO_COMPRESS"] == "TRUE", Overwrite: options["OVERWRITE"] == "TRUE",
	}
	return result, os.MkdirAll(folder, 0o700)
}

// matching is the first step of LIST and REMOVE.
func (s *statement) matching(verb, privilege string, stage *snowsql.Stage, options snowsql.Properties) (place, []stagedFile, error) {
	p, err := s.place(stage, privilege)
	if _, badOption := readOptions(verb, options, nil); err != nil || badOption != nil {
		return p, nil, cmp.Or(err, badOption)
	}
	files, err := s.filesAt(p)
	return p, files, err
}

func (s *statement) listFiles(stmt *snowsql.List) (*sqlapi.Result, error) {
	p, files, err := s.matching("LIST", "READ", stmt.Stage, stmt.Properties)
	if err != nil {
		return nil, err
	}
	r := newReport("name, size:number, md5, last_modified")
	return r.Result, forEach(files, func(f stagedFile) error {
		sum, err := f.md5()
		r.add(p.label+f.path, f.size, sum, f.modified.UTC().Format(http.TimeFormat))
		return err
	})
}

func (s *statement) removeFiles(stmt *snowsql.Remove) (*sqlapi.Result, error) {
	p, files, err := s.matching("REMOVE", "WRITE", stmt.Stage, stmt.Properties)
	if err != nil {
		return nil, err
	}
	r := newReport("name, result")
	return r.Result, forEach(files, func(f stagedFile) error {
		r.add(p.label+f.path, "removed")
		err := os.Remove(f.local)
		_ = os.Remove(filepath.Dir(f.local)) // It stays if it holds more.
		return err
	})
}

// sweepStages deletes the files of stages and tables that have been dropped.
func (t *tx) sweepStages() error {
	live := map[string]bool{}
	for _, o := range t.cat.List("", catalog.Path{}) {
		live[objectFolder(o)] = true
	}
	root := filepath.Join(t.opts.Dir, stagesFolder)
	folders, err := fs.Glob(os.DirFS(root), "object-*")
	if err != nil {
		return err
	}
	return forEach(slices.DeleteFunc(folders, func(name string) bool { return live[name] }), func(name string) error {
		return os.RemoveAll(filepath.Join(root, name))
	})
}
