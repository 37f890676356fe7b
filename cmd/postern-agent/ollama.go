package main

import (
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/ollama/ollama/envconfig"
	"github.com/spf13/cobra"

	"postern/internal/tool/knowledge"
)

func ollamaFlag(command *cobra.Command) {
	command.Flags().String("ollama", "", "the `URL` of the Ollama server (default: $OLLAMA_HOST, or http://127.0.0.1:11434)")
}

func ollamaOf(command *cobra.Command) (*url.URL, error) {
	flag := command.Flag("ollama")
	if !flag.Changed {
		base := envconfig.Host()
		if base.Hostname() == "" { // the server then listens on every address
			base.Host = net.JoinHostPort("127.0.0.1", base.Port())
		}
		return base, nil
	}
	base, err := url.Parse(strings.TrimSpace(flag.Value.String()))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return nil, fmt.Errorf("--ollama %q is not a URL such as http://127.0.0.1:11434", flag.Value)
	}
	return base, nil
}

func embedderOf(command *cobra.Command) (knowledge.Embedder, error) {
	base, err := ollamaOf(command)
	if err != nil {
		return nil, err
	}
	return knowledge.Ollama(base), nil
}
