package wrap

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"postern/rules"
)

const (
	// gitSystem stands in for the system's settings, so that the user's and a repository's still beat it.
	gitSystem = "/etc/postern-git/system"
	// gitGlobal says the same to an agent that makes git pass over those, and over credential helpers.
	gitGlobal = "/etc/postern-git/global"
)

// gitFiles gives git the placeholder of each secret as a password, and with identity the user's name and address.
func gitFiles(secrets []*rules.Secret, identity bool) map[string][]byte {
	const user = "x-access-token"
	if len(secrets) == 0 && !identity {
		return nil
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	system, global := "[include]\n\tpath = /etc/gitconfig\n", ""
	for _, s := range secrets {
		helper := fmt.Sprintf(`!f() { echo username=%s; printf 'password=%%s\n' '%s'; }; f`, user, strings.ReplaceAll(s.Placeholder, "'", `'\''`))
		for _, domain := range s.Domains() {
			system += fmt.Sprintf("[credential \"https://%s\"]\n\thelper = \"%s\"\n", domain, quote(helper))
			global += fmt.Sprintf("[url \"https://%s@%s/\"]\n\tinsteadOf = https://%[2]s/\n", url.UserPassword(user, s.Placeholder), domain)
		}
	}
	var who string
	if identity {
		for entry := range strings.SplitSeq(askGit("--null", "--get-regexp", `^user\.(name|email)$`), "\x00") {
			if key, value, found := strings.Cut(strings.TrimPrefix(entry, "user."), "\n"); found {
				who += fmt.Sprintf("[user]\n\t%s = \"%s\"\n", key, quote(value))
			}
		}
	}
	return map[string][]byte{gitSystem: []byte(system + who), gitGlobal: []byte(global + who + "[include]\n\tpath = ~/.gitconfig\n")}
}

// askGit reads settings, for which git runs no program. PATH may hold folders that a command has written to.
func askGit(args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second) // a setting can include a pipe
	defer cancel()
	for _, folder := range []string{"/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin"} {
		if output, err := exec.CommandContext(ctx, folder+"/git", append([]string{"config"}, args...)...).Output(); !errors.Is(err, os.ErrNotExist) {
			return string(output)
		}
	}
	return ""
}

// lendAgent adds the user's SSH agent, and the keys of the servers that they know, to what a command is granted.
func lendAgent(granted *rules.Sandbox, notify func(string)) error {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if info, err := os.Stat(socket); err != nil || info.Mode().Type() != os.ModeSocket {
		return errors.New("--ssh-agent: $SSH_AUTH_SOCK names no socket: start an agent, and add a key with ssh-add")
	}
	granted.Sockets, granted.Pass = append(granted.Sockets, socket), append(granted.Pass, "SSH_AUTH_SOCK")
	if _, err := os.Stat(os.Getenv("HOME") + "/.ssh/known_hosts"); err == nil {
		granted.Read = append(granted.Read, "~/.ssh/known_hosts")
	}
	notify("--ssh-agent: the command can sign in as you, with any key in your agent, wherever the policy lets it connect, and can add and remove keys")
	return nil
}
