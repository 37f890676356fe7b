package console

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"postern/internal/operator/control"
	"postern/internal/review/explain"
)

// maxBody leaves a request room on the control socket, however its text is escaped there.
const maxBody = 2048

//go:embed page
var page embed.FS

// Console is a page that is ready to be served.
type Console struct {
	listener net.Listener
	token    string
	follower follower
}

// Listen takes a loopback address, for the supervisor at socket. That need not be running yet.
func Listen(address, socket string) (*Console, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(address))
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return nil, fmt.Errorf("--listen %q is not an address with a port: write one such as 127.0.0.1:7070", address)
	}
	if !isLoopback(host) {
		return nil, fmt.Errorf("--listen %q is not on loopback, where agents cannot reach it: write 127.0.0.1:%s, and use ssh -L from another machine", address, port)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1" // no resolver gets a say
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("%w: name another address with --listen", err)
	}
	return &Console{listener: listener, token: rand.Text(), follower: follower{socket: socket}}, nil
}

func isLoopback(host string) bool {
	a, _ := netip.ParseAddr(host)
	return a.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Link opens the page. Its token is in the fragment, which browsers send to no server.
func (c *Console) Link() string { return "http://" + c.listener.Addr().String() + "/#token=" + c.token }

// Serve answers until ctx ends. notify is told when a supervisor comes or goes.
func (c *Console) Serve(ctx context.Context, notify func(string)) error {
	files, err := fs.Sub(page, "page")
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /", http.FileServerFS(files))
	routes.HandleFunc("GET /api/view", func(w http.ResponseWriter, _ *http.Request) { respond(w, c.follower.view()) })
	routes.HandleFunc("POST /api/{command}", c.command)
	server := http.Server{
		Handler: guard(c.token, routes), ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	following.Go(func() {
		c.follower.follow(ctx, notify)
		_ = server.Close()
	})
	if err := server.Serve(c.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (c *Console) command(w http.ResponseWriter, r *http.Request) {
	var body struct {
		ID         string `json:"id"`
		Target     string `json:"target"`
		Source     string `json:"source"`
		ResolvesTo string `json:"resolves_to"`
	}
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&body) != nil {
		http.Error(w, fmt.Sprintf("a request must be JSON of at most %d bytes: shorten it", maxBody), http.StatusBadRequest)
		return
	}
	var reply control.Reply
	var err error
	switch command := r.PathValue("command"); command {
	case "explain":
		reply, err = control.Explain(c.follower.socket, explain.Question{
			Target: strings.TrimSpace(body.Target), Source: strings.TrimSpace(body.Source), ResolvesTo: strings.TrimSpace(body.ResolvesTo),
		})
	case "approve", "reject", "withdraw", "kill", "release", "untaint":
		reply, err = control.Call(c.follower.socket, command, body.ID)
	default:
		http.NotFound(w, r)
		return
	}
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadGateway)
	case reply.Refusal != "":
		http.Error(w, reply.Refusal, http.StatusConflict)
	case reply.Answer.Verdict != "":
		respond(w, reply.Answer)
	default:
		respond(w, struct{}{})
	}
}

func respond[T view | explain.Answer | struct{}](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}
