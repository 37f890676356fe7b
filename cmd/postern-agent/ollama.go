package main

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/ollama/ollama/envconfig"
	"github.com/spf13/cobra"
)

// ollamaFlag adds --ollama, and returns how to read it.
func ollamaFlag(command *cobra.Command) func() (*url.URL, error) {
	flag := command.Flags().String("ollama", "", "the `URL` of the Ollama server (default: $OLLAMA_HOST, or http://127.0.0.1:11434)")
	return func() (*url.URL, error) {
		if !command.Flags().Changed("ollama") {
			return envconfig.Host(), nil
		}
		base, err := url.Parse(strings.TrimSpace(*flag))
		if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
			return nil, fmt.Errorf("--ollama %q is not a URL such as http://127.0.0.1:11434", *flag)
		}
		return base, nil
	}
}
