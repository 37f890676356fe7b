package knowledge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"aead.dev/minisign"

	"postern/internal/plain"
	"postern/internal/tool/knowledge/internal/index"
	"postern/internal/tool/knowledge/internal/passage"
)

const embedBatch = 16

// Recipe says what to make a snapshot of.
type Recipe struct {
	Folder, Output string
	Key            minisign.PrivateKey
	// Model is empty for a snapshot that is searched by keyword alone.
	Model    string
	Embedder Embedder
	// Skipped is told of each file that is left out, and why.
	Skipped func(note string)
	// Progress is told how many passages a stage has done.
	Progress func(stage string, done, total int)
}

// Build writes a signed snapshot, whole or not at all, and says what it holds.
// It replaces an earlier snapshot, but no other file.
func Build(ctx context.Context, r Recipe) (summary string, err error) {
	if err := replaceable(r.Output); err != nil {
		return "", err
	}
	notes, err := passage.Read(r.Folder)
	if err != nil {
		return "", err
	}
	for _, note := range notes.Skipped {
		r.Skipped(note)
	}
	info := index.Info{Files: notes.Files, Passages: len(notes.Passages), Model: r.Model}
	if info.Passages == 0 {
		return "", fmt.Errorf("%s holds no text in a .txt, .md or .jsonl file", r.Folder)
	}
	// Made first, so that a wrong path does not cost an hour of embedding.
	file, err := os.CreateTemp(filepath.Dir(r.Output), ".knowledge-*")
	if err != nil {
		return "", fmt.Errorf("write %s: %w", r.Output, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()

	var vectors [][]float32
	if r.Model != "" {
		if vectors, err = r.embed(ctx, notes.Passages, &info); err != nil {
			return "", err
		}
	}
	database, err := index.Write(ctx, info, notes.Passages, vectors, func(done int) { r.Progress("indexing", done, info.Passages) })
	if err != nil {
		return "", fmt.Errorf("index the notes: %w", err)
	}
	signature := preamble(r.Key, database)
	if len(signature)+len(database) > maxSnapshotBytes {
		return "", tooLarge()
	}
	_, err = io.Copy(file, io.MultiReader(bytes.NewReader(signature), bytes.NewReader(database)))
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return "", fmt.Errorf("write %s: %w", r.Output, err)
	}
	return describe(info), os.Rename(file.Name(), r.Output)
}

// embed returns a vector for each passage, and notes in info what made them.
func (r Recipe) embed(ctx context.Context, passages []passage.Passage, info *index.Info) (vectors [][]float32, err error) {
	if info.Digest, err = r.Embedder.Digest(ctx, r.Model); err != nil {
		return nil, err
	}
	r.Progress("embedding", 0, len(passages))
	for batch := range slices.Chunk(passages, embedBatch) {
		texts := make([]string, len(batch))
		for i, p := range batch {
			texts[i] = strings.TrimSpace(p.Title + "\n" + p.Text)
		}
		more, err := unitVectors(ctx, r.Embedder, r.Model, info.Dimensions, texts)
		if err != nil {
			return nil, fmt.Errorf("embed from %s:%d: %w", plain.Text(batch[0].Source), batch[0].Line, err)
		}
		vectors, info.Dimensions = append(vectors, more...), len(more[0])
		if 4*info.Dimensions*len(passages) > maxSnapshotBytes {
			return nil, tooLarge()
		}
		r.Progress("embedding", len(vectors), len(passages))
	}
	return vectors, sameModel(ctx, r.Embedder, *info)
}

func tooLarge() error {
	return fmt.Errorf("the snapshot would be larger than %d MiB: index fewer notes", maxSnapshotBytes>>20)
}

func replaceable(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if start, err := io.ReadAll(io.LimitReader(file, int64(len(magic)))); err == nil && strings.HasPrefix(magic, string(start)) {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not a snapshot, so it is left alone: choose another name", path)
}

func describe(info index.Info) string {
	text := plain.Count(info.Passages, "passage") + " from " + plain.Count(info.Files, "file")
	if info.Model == "" {
		return text + ", keywords only"
	}
	return plain.Text(fmt.Sprintf("%s, with vectors of %d dimensions from %s (%.12s)", text, info.Dimensions, info.Model, info.Digest))
}
