package starter

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func askCargo(n *needs, program string) error {
	home := cmp.Or(os.Getenv("CARGO_HOME"), os.Getenv("HOME")+"/.cargo")
	// Only the lines that choose registries are copied. cargo reads the settings of every folder above a project, the root too.
	var settings, table string
	var indexes []string
	for line := range strings.Lines(readSettings(home+"/config.toml", home+"/config")) {
		index := matches(`^\s*(?:index|registry)\s*=\s*["']sparse\+([^"']+)`, line)
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "["):
			table = strings.Join(matches(`^\[(?:source|registries)\.[\w"'.-]+\]`, line), "")
			if table != "" {
				settings += table + "\n"
			}
		case table != "" && index != nil:
			indexes = append(indexes, n.use(index[0]))
			settings += fmt.Sprintf("%s = %q\n", matches(`^\w+`, line)[0], "sparse+"+indexes[len(indexes)-1])
		case table != "" && strings.HasPrefix(line, "replace-with"):
			settings += line + "\n"
		}
	}
	if indexes != nil {
		n.files["/.cargo/config.toml"] = settings
	}
	if !strings.Contains(settings, "replace-with") {
		index, err := n.defaultIndex(program)
		if err != nil {
			return err
		}
		indexes = append(indexes, n.use(index))
	}
	for _, index := range indexes {
		if files := n.crateServer(home, index); n.use(files) == "" {
			n.notes = append(n.notes, "its index did not say where crates come from: the summary of a run will name that server")
		}
	}
	return nil
}

// defaultIndex is not among cargo's settings, so cargo is given a proxy that only notes where it would go.
func (n *needs) defaultIndex(program string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	asked := make(chan string, 1)
	server := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case asked <- "https://" + strings.TrimSuffix(r.Host, ":443") + "/":
		default:
		}
		w.WriteHeader(http.StatusForbidden)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	project := map[string]string{"Cargo.toml": "[package]\nname = \"a\"\nversion = \"1.0.0\"\n[lib]\npath = \"a.rs\"\n[dependencies]\npostern-asks = \"1\"\n[workspace]\n", "a.rs": ""}
	_, err = n.run(project, program, "generate-lockfile", "--config", fmt.Sprintf("http.proxy=%q", listener.Addr()), "--config", "net.retry=0")
	select {
	case index := <-asked:
		return index, nil
	default:
		return "", cmp.Or(err, errSilent)
	}
}

// crateServer reads an index's own settings from cargo's cache, or else from the index.
func (n *needs) crateServer(home, index string) string {
	host := strings.Join(matches(`//(?:[^/]*@)?([^/:]+)`, index), "")
	cached, _ := filepath.Glob(home + "/registry/index/" + host + "-*/config.json")
	var text io.Reader = strings.NewReader(readSettings(cached...))
	if cached == nil {
		ctx, cancel := context.WithTimeout(n.ctx, lookupPatience)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(index, "/")+"/config.json", nil)
		if err != nil {
			return ""
		}
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return ""
		}
		defer reply.Body.Close()
		text = io.LimitReader(reply.Body, 1<<16)
	}
	var settings struct{ DL string }
	_ = json.NewDecoder(text).Decode(&settings) // the caller says so
	return settings.DL
}
