package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"
)

// tailBytes is room for two records of the largest size.
const tailBytes = 64 << 10

// chain numbers records and links each to the line before it.
type chain struct {
	out  io.Writer
	size int64 // of the current file
	seq  uint64
	prev [sha256.Size]byte
	line []byte
}

// next makes the next record, and its line, which is good until the next call.
func (c *chain) next(entry Entry) (Record, []byte) {
	if entry.Count == 1 {
		entry.Count = 0
	}
	record := Record{Version: formatVersion, Seq: c.seq + 1, Time: time.Now().UTC(), Entry: entry, Prev: c.head()}
	c.line = record.appendTo(c.line[:0])
	return record, c.line
}

func (c *chain) head() string {
	var text [2 * sha256.Size]byte
	hex.Encode(text[:], c.prev[:])
	return string(text[:])
}

func (c *chain) append(line []byte) error {
	if _, err := c.out.Write(line); err != nil {
		return err
	}
	c.size += int64(len(line))
	c.seq, c.prev = c.seq+1, sha256.Sum256(line[:len(line)-1])
	return nil
}

// resume continues the chain of a file that has records. A line that a crash
// left unfinished stays, and is part of the chain.
func (c *chain) resume(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	tail := make([]byte, min(size, tailBytes))
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return err
	}
	tail, whole := bytes.CutSuffix(tail, []byte("\n"))
	lines := bytes.Split(tail, []byte("\n"))
	for i := range lines {
		lines[i] = asWritten(lines[i])
	}
	c.prev = sha256.Sum256(lines[len(lines)-1])
	c.seq, err = lastSeq(lines)
	if err != nil || whole {
		return err
	}
	_, err = c.out.Write([]byte("\n"))
	return err
}

func lastSeq(lines [][]byte) (uint64, error) {
	for i := len(lines) - 1; i >= 0; i-- {
		line := lines[i]
		if len(line) == 0 || !opensRecord(line) {
			return 0, errors.New("it holds something other than a version 1 audit log: name a new file")
		}
		var record Record
		if json.Unmarshal(line, &record) == nil {
			return record.Seq, nil
		}
	}
	return 0, nil
}
