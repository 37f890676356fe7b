package index

import (
	"context"
	"path"
	"strings"

	"postern/internal/tool/knowledge/internal/passage"
	"postern/internal/tool/knowledge/internal/words"
)

// Write returns the database for the passages. vectors is empty, or has one of
// unit length for each. progress is told how many passages are done.
func Write(ctx context.Context, info Info, passages []passage.Passage, vectors [][]float32, progress func(done int)) ([]byte, error) {
	db, err := openMemory(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	exec := func(statement string, values ...any) {
		if err == nil {
			_, err = db.ExecContext(ctx, statement, values...)
		}
	}
	exec("BEGIN;" + schema)
	exec("INSERT INTO info VALUES (?, ?, ?, ?, ?)", info.Files, info.Passages, info.Model, info.Digest, info.Dimensions)
	for i, p := range passages {
		exec("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", i+1, p.Source, p.Line, p.Title, p.Text)
		name := strings.TrimSuffix(p.Source, path.Ext(p.Source))
		exec("INSERT INTO words (rowid, title, text) VALUES (?, ?, ?)", i+1, words.Plain(name+" "+p.Title), words.Plain(p.Text))
		if len(vectors) > 0 {
			exec("INSERT INTO vectors VALUES (?, ?)", i+1, encode(vectors[i]))
		}
		if err != nil {
			return nil, err
		}
		progress(i + 1)
	}
	exec("INSERT INTO words (words) VALUES ('optimize'); COMMIT")
	if err != nil {
		return nil, err
	}
	var database []byte
	err = db.Raw(func(driver any) (err error) {
		database, err = driver.(image).Serialize()
		return err
	})
	return database, err
}
