package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"postern/cmd/internal/cli"
	"postern/internal/audit/keys"
	"postern/internal/tool/knowledge"
)

const keyPasswordVariable = "POSTERN_KEY_PASSWORD"

func knowledgeKeygen() *cobra.Command {
	var encrypt bool
	command := &cobra.Command{
		Use:     "keygen [--encrypt] NAME",
		Short:   "Write a new key pair to NAME.key and NAME.pub, and print the public key",
		Example: "  postern-agent knowledge keygen ~/keys/lab",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			var password string
			if encrypt {
				if password, err = keyPassword("Password for the new key: ", "Again: "); err != nil {
					return cli.Exit(cli.StatusCannotRun, err)
				}
			}
			name := strings.TrimSuffix(args[0], ".key")
			public, err := keys.Generate(name+".key", name+".pub", password)
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			fmt.Fprintf(os.Stderr, "Wrote %s.key and %[1]s.pub. Keep the first out of the lab, and put this in public_keys:\n", name)
			fmt.Println(public)
			return nil
		},
	}
	command.Flags().BoolVar(&encrypt, "encrypt", false, "protect the secret key with a password, typed or in $"+keyPasswordVariable)
	return command
}

// keyPassword asks once for each prompt, unless the environment has the answer.
func keyPassword(prompts ...string) (string, error) {
	password := os.Getenv(keyPasswordVariable)
	if password != "" {
		return password, nil
	}
	if !term.IsTerminal(syscall.Stdin) {
		return "", errors.New("the key needs a password: use a terminal, or set " + keyPasswordVariable)
	}
	for _, prompt := range prompts {
		fmt.Fprint(os.Stderr, prompt)
		typed, err := term.ReadPassword(syscall.Stdin)
		fmt.Fprintln(os.Stderr)
		switch {
		case err != nil:
			return "", err
		case len(typed) == 0:
			return "", errors.New("the password is empty")
		case password != "" && password != string(typed):
			return "", errors.New("the passwords differ")
		}
		password = string(typed)
	}
	return password, nil
}

func knowledgeBuild() *cobra.Command {
	var recipe knowledge.Recipe
	var keyPath string
	command := &cobra.Command{
		Use:     "build --key FILE --output SNAPSHOT [--embed-model NAME] FOLDER",
		Short:   "Index a folder of text, Markdown and JSON Lines into one signed snapshot",
		Example: "  postern-agent knowledge build --key lab.key --output lab.knowledge notes",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if recipe.Model == "" && command.Flags().Changed("ollama") {
				return errors.New("--ollama does nothing without --embed-model")
			}
			if recipe.Embedder, err = embedderOf(command); err != nil {
				return err
			}
			if recipe.Key, err = keys.Secret(keyPath, func() (string, error) { return keyPassword("Password for " + keyPath + ": ") }); err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			bar := progressBar{out: io.Discard}
			if term.IsTerminal(syscall.Stderr) {
				bar.out = os.Stderr
			}
			recipe.Folder, recipe.Progress = args[0], bar.show
			recipe.Skipped = func(note string) { fmt.Fprintln(os.Stderr, "skipped", note) }
			// An interrupted build removes its unfinished file.
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			summary, err := knowledge.Build(ctx, recipe)
			bar.draw("")
			if err != nil && ctx.Err() != nil {
				err = errors.New("interrupted, and nothing was written")
			}
			if err != nil {
				return cli.Exit(cli.StatusCannotRun, err)
			}
			fmt.Printf("wrote %s: %s\n", recipe.Output, summary)
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&keyPath, "key", "", "sign with the secret key in this `file`")
	flags.StringVarP(&recipe.Output, "output", "o", "", "write the snapshot to this `file`")
	flags.StringVar(&recipe.Model, "embed-model", "", "add vectors from the Ollama model of this `name`, such as nomic-embed-text")
	ollamaFlag(command)
	_ = errors.Join(command.MarkFlagRequired("key"), command.MarkFlagRequired("output")) // both were just added
	return command
}

// progressBar keeps to one line of a terminal.
type progressBar struct {
	out  io.Writer
	line string
}

func (b *progressBar) show(stage string, done, total int) {
	const width = 30
	b.draw(fmt.Sprintf("%-9s [%-*s] %3d%% of %d", stage, width, strings.Repeat("=", width*done/total), 100*done/total, total))
}

func (b *progressBar) draw(line string) {
	if line != b.line {
		fmt.Fprintf(b.out, "\r\x1b[K%s", line)
		b.line = line
	}
}
