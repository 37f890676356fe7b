package git

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

var errIndex = errors.New("it is not an index of version 2, 3 or 4 that names its submodules")

// The parts of an entry, from gitformat-index(5).
const (
	headerSize   = 12
	modeOffset   = 24
	statSize     = 40
	flagExtended = 0x4000
	nameMask     = 0xfff
	typeMask     = 0o170000
	typeGitlink  = 0o160000
)

// gitlinks lists the paths at which the index has another repository. git status runs git in each.
func (r Repository) gitlinks() (paths []string, err error) {
	hashSize := 20
	for _, s := range readConfig(r.Common + "/config") {
		if s.key == "extensions.objectformat" && s.value == "sha256" {
			hashSize = 32
		}
	}
	shared, _ := fs.Glob(os.DirFS(r.Folder), "sharedindex.*")
	for _, name := range append(shared, "index") {
		content, err := readFile(filepath.Join(r.Folder, name), maxIndex)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return paths, err
		}
		found, err := parseGitlinks(content, hashSize)
		paths = append(paths, found...)
		if err != nil {
			return paths, err
		}
	}
	return paths, nil
}

func parseGitlinks(index []byte, hashSize int) (paths []string, err error) {
	if len(index) < headerSize || string(index[:4]) != "DIRC" {
		return nil, errIndex
	}
	version, rest := binary.BigEndian.Uint32(index[4:]), index[headerSize:]
	if version < 2 || version > 4 {
		return nil, errIndex
	}
	var name []byte
	for range binary.BigEndian.Uint32(index[8:]) {
		start := statSize + hashSize + 2
		if len(rest) < start+2 {
			return paths, errIndex
		}
		mode, flags := binary.BigEndian.Uint32(rest[modeOffset:]), binary.BigEndian.Uint16(rest[start-2:])
		if flags&flagExtended != 0 {
			start += 2
		}
		kept := 0
		if version == 4 { // a name begins with a part of the one before
			dropped, size := offsetNumber(rest[start:])
			kept, start = len(name)-dropped, start+size
		}
		length := bytes.IndexByte(rest[start:], 0)
		// git believes the stated length, so an index in which the two differ could show it other entries.
		if length < 0 || kept < 0 || min(kept+length, nameMask) != int(flags&nameMask) {
			return paths, errIndex
		}
		name = append(name[:kept], rest[start:start+length]...)
		end := start + length + 1
		if version < 4 {
			end = (end + 7) &^ 7
		}
		rest = rest[min(end, len(rest)):]
		if mode&typeMask == typeGitlink && len(name) == 0 { // a split index changes an entry of its shared one
			err = errIndex
		} else if mode&typeMask == typeGitlink {
			paths = append(paths, string(name))
		}
	}
	return paths, err
}

// offsetNumber reads git's variable-width number, of at most four bytes.
func offsetNumber(data []byte) (number, size int) {
	for size < min(len(data), 4) {
		number = number<<7 | int(data[size]&0x7f)
		size++
		if data[size-1]&0x80 == 0 {
			break
		}
		number++
	}
	return number, size
}
