// Package cli is what the commands share: exit statuses, and the flags of a
// policy. It must never exit: only main does.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/lang/preset"
	"postern/internal/plain"
	"postern/rules"
)

// The exit statuses.
const (
	// StatusNo and StatusCannotRun are for commands that answer a question.
	StatusNo        = 1
	StatusCannotRun = 2
	// StatusFailed keeps postern's own failures apart from a wrapped command's.
	StatusFailed = 125
)

// ControlUsage is the help for a flag that several commands have.
const ControlUsage = "answer postern ctl at this `socket`"

type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

// Exit is an error that sets the exit status. err may be nil if all has been said.
func Exit(status int, err error) error { return exit{status, err} }

// Failure gives an error, if there is one, its exit status.
func Failure(status int, err error) error {
	if err != nil {
		return exit{status, err}
	}
	return nil
}

// Group makes a command that only holds others.
func Group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("a subcommand is missing") },
	}
}

const enforcing = "enforcing"

// Enforcing marks a command whose misuse exits with StatusFailed.
func Enforcing(command *cobra.Command) *cobra.Command {
	command.Annotations = map[string]string{enforcing: "true"}
	return command
}

// Execute runs a program's command line, and returns its exit status.
func Execute(name, short string, commands ...*cobra.Command) int {
	root := &cobra.Command{Use: name, Short: short, Version: version(), SilenceErrors: true, SilenceUsage: true}
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.AddCommand(append(commands, versionCommand(name))...)
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	var e exit
	if !errors.As(err, &e) {
		e = exit{StatusCannotRun, fmt.Errorf("%w\nSee '%s --help'", err, command.CommandPath())}
		if command.Annotations[enforcing] != "" {
			e.status = StatusFailed
		}
	}
	if e.err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, e.err)
	}
	return e.status
}

func versionCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(*cobra.Command, []string) { fmt.Println(name, version()) },
	}
}

func version() string {
	build, _ := debug.ReadBuildInfo() // every program that is built with modules has it
	return build.Main.Version + " " + build.GoVersion
}

// Remark tells the user something, apart from a command's output.
func Remark(notice string) { fmt.Fprintln(os.Stderr, "postern:", plain.Text(notice)) }

// Load reads a policy that is only to be looked at.
func Load(in rules.Input) (*rules.Policy, error) {
	policy, err := rules.Load(in)
	if err == nil {
		policy.Parts().Remark(Remark)
	}
	return policy, err
}

// PolicyFlags adds --policy, --preset and --scope.
func PolicyFlags(command *cobra.Command, in *rules.Input) {
	flags := command.Flags()
	add := func(spell func(string) string) func(string) error {
		return func(text string) error {
			in.Paths = append(in.Paths, spell(text))
			return nil
		}
	}
	flags.Func("policy", "read the policy from this file, or folder of *.hcl files: a `path`", add(strings.Clone))
	flags.Func("preset", "add the preset with this `name`, which postern policy presets lists", add(preset.Path))
	flags.StringArrayVar(&in.Scope, "scope", nil, "let no allow rule match outside this `CIDR`")
}

// AuditFlags adds --audit, --audit-key and --audit-spool.
func AuditFlags(command *cobra.Command, log, key, spool *string) {
	flags := command.Flags()
	flags.StringVar(log, "audit", "", "write the audit log to this `file` (default: a new one under $XDG_STATE_HOME/postern)")
	flags.Var((*Word)(key), "audit-key", "sign the audit log with the secret key in this `file`")
	flags.Var((*Word)(spool), "audit-spool", "also put the audit log in this `folder`, as sealed segments for postern audit pull")
}

// Word is a flag that may not be empty, so that an unset variable in a script turns no safeguard off.
type Word string

// Type is for the help.
func (w *Word) Type() string { return "string" }

func (w *Word) String() string { return string(*w) }

// Set takes the flag's value.
func (w *Word) Set(text string) error {
	if text == "" {
		return errors.New("it is empty: give a value, or leave the flag out")
	}
	*w = Word(text)
	return nil
}
