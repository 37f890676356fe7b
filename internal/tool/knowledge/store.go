package knowledge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"postern/internal/lang/tooling"
	"postern/internal/plain"
	"postern/internal/tool/knowledge/internal/index"
	"postern/internal/tool/knowledge/internal/passage"
	"postern/internal/tool/knowledge/internal/words"
)

const (
	maxQueryLength = 1000
	maxQueryWords  = 200
	// MaxResults is the most hits that one search may ask for.
	MaxResults = 50
	// NoHits is the text of a search that finds nothing.
	NoHits = "No note matches the query.\n"
)

var (
	// ErrQuery marks a fault in the query itself, which its author can mend.
	ErrQuery = errors.New("bad query")
	// ErrNoWords is the ErrQuery of a query with no letter or digit.
	ErrNoWords = fmt.Errorf("%w: it has no words: say in plain words what to look for", ErrQuery)
)

// Store is a verified snapshot and the process that serves it. It is safe for concurrent use.
type Store struct {
	server *server
	info   index.Info
	signer string
	embed  Embedder
	limit  int
}

// Serve verifies the snapshot, and then starts the process that serves it until
// Close; ctx bounds only the start. embed is not used before the first search,
// and may be nil if the snapshot has no vectors.
func Serve(ctx context.Context, k *tooling.Knowledge, embed Embedder) (*Store, error) {
	if k.MaxResults < 1 || k.MaxResults > MaxResults {
		return nil, fmt.Errorf("the number of results must be from 1 to %d, not %d", MaxResults, k.MaxResults)
	}
	database, signer, err := verify(k.Snapshot, k.PublicKeys)
	if err != nil {
		return nil, err
	}
	server, err := startServer()
	if err != nil {
		return nil, err
	}
	reply, err := server.ask(ctx, request{Size: len(database)}, database)
	if err != nil {
		server.close()
		return nil, fmt.Errorf("open %s: %w", k.Snapshot, err)
	}
	return &Store{server: server, info: reply.Info, signer: signer, embed: embed, limit: k.MaxResults}, nil
}

// String says what the snapshot holds, and which key signed it.
func (s *Store) String() string { return describe(s.info) + ", signed by " + s.signer }

// Close ends the serving process, and any search that is under way.
func (s *Store) Close() { s.server.close() }

// Search returns the best passages for the query's words, each under its file and line.
func (s *Store) Search(ctx context.Context, query string) (text string, err error) {
	terms, err := normalise(query)
	if err != nil {
		return "", err
	}
	q := index.Query{Terms: terms, Limit: s.limit}
	if s.info.Model != "" {
		if s.embed == nil {
			return "", fmt.Errorf("the snapshot needs the embedding model %q, and no Ollama is named", s.info.Model)
		}
		// Checked each time, since a pull can put other weights under the name.
		if err := sameModel(ctx, s.embed, s.info); err != nil {
			return "", err
		}
		vectors, err := unitVectors(ctx, s.embed, s.info.Model, s.info.Dimensions, []string{strings.Join(terms, " ")})
		if err != nil {
			return "", err
		}
		q.Vector = vectors[0]
	}
	reply, err := s.server.ask(ctx, request{Query: q}, nil)
	if err != nil {
		return "", err
	}
	return format(reply.Hits[:min(len(reply.Hits), s.limit)]), nil
}

func normalise(query string) ([]string, error) {
	if utf8.RuneCountInString(query) > maxQueryLength {
		return nil, fmt.Errorf("%w: it is longer than %d characters: use a few words", ErrQuery, maxQueryLength)
	}
	terms := words.Split(query)
	switch count := len(strings.Fields(strings.Join(terms, " "))); {
	case count == 0:
		return nil, ErrNoWords
	case count > maxQueryWords:
		return nil, fmt.Errorf("%w: it has more than %d words: use a few", ErrQuery, maxQueryWords)
	}
	return terms, nil
}

func sameModel(ctx context.Context, embed Embedder, info index.Info) error {
	digest, err := embed.Digest(ctx, info.Model)
	if err == nil && digest != info.Digest {
		return fmt.Errorf("the snapshot's vectors are from %q with digest %.12q, but that name now has digest %.12q: install the same model, or build the snapshot again",
			info.Model, info.Digest, digest)
	}
	return err
}

// format indents the text, so that a note cannot forge the line that names a source.
func format(hits []passage.Passage) string {
	if len(hits) == 0 {
		return NoHits
	}
	var out strings.Builder
	for i, hit := range hits {
		if i > 0 {
			out.WriteByte('\n')
		}
		fmt.Fprintln(&out, strings.TrimSpace(plain.Text(fmt.Sprintf("[%d] %s:%d  %s", i+1, hit.Source, hit.Line, hit.Title))))
		for line := range strings.SplitSeq(strings.ReplaceAll(hit.Text, "\t", "    "), "\n") {
			fmt.Fprintln(&out, strings.TrimRight("    "+plain.Text(line), " "))
		}
	}
	return out.String()
}
