package view

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"postern/internal/lang/outline"
)

const (
	maxScript = 64 << 10
	maxWords  = 2000
)

// Lacking goes by what the user wrote: the command line and, if that names one, a script. A command
// could leave traces that ask for anything. given holds the command's variables, as NAME=VALUE.
func (v *View) Lacking(args, given []string) []outline.Lack {
	text := strings.Join(args, " ")
	for _, arg := range args[:min(2, len(args))] {
		if !v.scriptMayHaveChanged(arg) {
			text += " " + readScript(arg)
		}
	}
	missed := slices.Clone(v.Missed)
	add := func(m outline.Lack) {
		if !slices.Contains(missed, m) {
			missed = append(missed, m)
		}
	}
	addFile := func(path string) {
		if found, err := resolve(path); err == nil && !v.showsAnyOf(found.actual) && !within(v.Home, found.actual) {
			add(outline.Lack{What: path, Flag: "--read", Value: path})
		}
	}
	words := regexp.MustCompile(`[\w~/.$-]+`).FindAllString(strings.NewReplacer("${", "$", "$HOME/", "~/").Replace(text), maxWords)
	for i, word := range words {
		switch rest, inHome := strings.CutPrefix(word, "~/"); {
		case inHome:
			addFile(filepath.Join(v.Home, rest))
		case filepath.IsAbs(word) && word != "/", strings.HasPrefix(word, "../"):
			whole, _ := filepath.Abs(word) // the working directory is known
			addFile(whole)
		case word == "ssh" && os.Getenv("SSH_AUTH_SOCK") != "" && !hasVariable(given, "SSH_AUTH_SOCK"):
			add(outline.Lack{What: "your SSH keys", Flag: "--ssh-agent"})
		case i == 0 && word != "ssh" && word != "gnupg" && !strings.Contains(word, "/"):
			for _, settings := range []string{"." + word, "." + word + "rc", "." + word + "config", ".config/" + word} {
				if !isShell(word) {
					addFile(filepath.Join(v.Home, settings))
				}
			}
		}
	}
	own := strings.ToUpper(filepath.Base(args[0])) + "_"
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		isUsed := slices.ContainsFunc(words, func(word string) bool {
			return word == "$"+name || strings.HasPrefix(word, "$"+name+"/") || word == name && strings.Contains(strings.Trim(name, "_"), "_")
		})
		if (isUsed || strings.HasPrefix(strings.ToUpper(name), own) && own != "SSH_") && !hasVariable(given, name) && name != "_" && name != "SHLVL" && name != "OLDPWD" {
			add(outline.Lack{What: "$" + name, Flag: "--env", Value: name})
		}
	}
	return missed
}

func isShell(name string) bool {
	return slices.Contains([]string{"sh", "bash", "zsh", "fish", "dash"}, name)
}

func hasVariable(given []string, name string) bool {
	return slices.ContainsFunc(given, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
}

// scriptMayHaveChanged is true of a file that was written after the view was planned.
func (v *View) scriptMayHaveChanged(path string) bool {
	info, err := os.Stat(path)
	return err != nil || !info.Mode().IsRegular() || info.Size() > maxScript || changedSince(info, v.planned)
}

func readScript(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxScript))
	if slices.Contains(content, 0) {
		return ""
	}
	return string(content)
}

// showsAnyOf reports whether the view has a host's path, or something of its own there, or something below it.
func (v *View) showsAnyOf(path string) bool {
	var nearest Mount
	for _, m := range v.Mounts {
		if m.Kind < NoRename && within(path, m.Path) && len(m.Path) >= len(nearest.Path) {
			nearest = m
		}
		if within(m.Path, path) {
			return true
		}
	}
	return nearest.Path != "" && nearest.Kind != Scratch && (!nearest.binds() || nearest.Source == nearest.Path) || within(path, "/dev")
}
