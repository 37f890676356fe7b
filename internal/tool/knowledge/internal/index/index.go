// Package index writes and searches the SQLite database inside a snapshot. It
// works in memory alone, and must never be given bytes that were not verified.
package index

import (
	"context"
	"database/sql"
	"errors"

	_ "modernc.org/sqlite" // the driver
)

// The words table holds what package words makes of each passage, so that a
// query is folded exactly as the text was. Passages are numbered from 1.
const schema = `
CREATE TABLE info (files INTEGER, passages INTEGER, model TEXT, digest TEXT, dimensions INTEGER) STRICT;
CREATE TABLE passages (id INTEGER PRIMARY KEY, source TEXT, line INTEGER, title TEXT, text TEXT) STRICT;
CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB) STRICT;
CREATE VIRTUAL TABLE words USING fts5(title, text, content = '',
	tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'");`

// Info describes an index.
type Info struct {
	Files, Passages int
	// Model, Digest and Dimensions are zero in an index without vectors.
	Model, Digest string
	Dimensions    int
}

// memory is an in-memory database, which lives as long as its one connection.
type memory struct {
	*sql.Conn
	pool *sql.DB
}

// image is the part of the driver that moves a database to and from bytes.
type image interface {
	Serialize() ([]byte, error)
	Deserialize([]byte) error
}

func openMemory(ctx context.Context) (*memory, error) {
	pool, err := sql.Open("sqlite", ":memory:?_pragma=temp_store(memory)")
	if err != nil {
		return nil, err
	}
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return &memory{conn, pool}, nil
}

func (m *memory) Close() error { return errors.Join(m.Conn.Close(), m.pool.Close()) }
