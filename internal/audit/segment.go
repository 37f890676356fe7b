package audit

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"aead.dev/minisign"
)

const (
	// segmentBytes is the size at which a segment is sealed. The line that crosses it is still let in.
	segmentBytes = 1 << 20
	// MaxSegment bounds a segment's file.
	MaxSegment = segmentBytes + maxLine + 1024

	segmentMagic   = "postern audit segment "
	segmentHeader  = segmentMagic + "1 "
	signatureLines = 4
)

// Segment names a piece of a log: the bytes From up to To of a stream, which is one
// log's way through a spool. Its file is a header line, the lines of a minisign signature
// whose trusted comment repeats the header, and those bytes.
type Segment struct {
	Stream   string
	From, To int64
}

// Name is the name of the segment's file. Names sort in the order of their bytes.
func (s Segment) Name() string { return fmt.Sprintf("%s.%016d-%016d.segment", s.Stream, s.From, s.To) }

const streamPattern = `\d{8}-\d{6}-[a-z2-7]{12}`

var segmentName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(` + streamPattern + `)\.(\d{16})-(\d{16})\.segment$`)
})

// ParseSegment undoes Name. The stream of the result is safe to use as a file's name.
func ParseSegment(name string) (s Segment, ok bool) {
	parts := segmentName().FindStringSubmatch(name)
	if parts == nil {
		return s, false
	}
	s.Stream = parts[1]
	s.From, _ = strconv.ParseInt(parts[2], 10, 64) // sixteen digits fit
	s.To, _ = strconv.ParseInt(parts[3], 10, 64)
	return s, true
}

// Seal returns the content of the segment's file.
func (s Segment) Seal(key minisign.PrivateKey, lines []byte) []byte {
	header := segmentHeader + s.Name()
	return slices.Concat([]byte(header+"\n"), minisign.SignWithComments(key, lines, header, "signature of a postern audit segment"), lines)
}

// Unseal returns the lines in a file's content, if one of the keys sealed them as this very segment.
func (s Segment) Unseal(content []byte, trusted []minisign.PublicKey) ([]byte, error) {
	parts := bytes.SplitAfterN(content, []byte("\n"), signatureLines+2)
	header := string(bytes.TrimSuffix(parts[0], []byte("\n")))
	switch {
	case bytes.HasSuffix(parts[0], []byte("\r\n")), bytes.HasPrefix(content, []byte("\ufeff")), bytes.HasPrefix(content, []byte("\xff\xfe")):
		return nil, errors.New("it has gained CRLF line ends or a byte order mark: copy it again, as a binary file")
	case !bytes.HasPrefix(content, []byte(segmentMagic)):
		return nil, errors.New("it is not a segment")
	case !bytes.HasPrefix(content, []byte(segmentHeader)):
		return nil, errors.New("it is of a version that this release does not know: upgrade postern")
	case len(parts) < signatureLines+2:
		return nil, errors.New("it is cut short: copy it again")
	}
	lines := parts[signatureLines+1]
	switch err := checkSigned(lines, content[len(parts[0]):len(content)-len(lines)], header, trusted); {
	case errors.Is(err, ErrForged):
		return nil, errors.New("it was forged, changed or cut short: its signature does not fit")
	case err != nil:
		return nil, err
	case header != segmentHeader+s.Name() || int64(len(lines)) != s.To-s.From:
		return nil, errors.New("it is a replay of another segment under this name")
	}
	return lines, nil
}
