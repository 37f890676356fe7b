package shared

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"postern/internal/plain"
)

// patience is how long a member has to answer before the next is tried.
const patience = 1500 * time.Millisecond

// Config says where etcd is.
type Config struct {
	URLs []string
	// CA, Cert and Key are files in PEM.
	CA, Cert, Key string
	// Prefix sets apart the keys of one group of nodes.
	Prefix string
}

// etcd speaks the JSON form of etcd's API. Its own client would link gRPC, and so slow the start of every wrapped command.
type etcd struct {
	client  http.Client
	members []string
}

func dial(c Config) (*etcd, error) {
	e, secured := new(etcd), false
	for text := range strings.SplitSeq(strings.Join(c.URLs, ","), ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
			return nil, errors.New("--etcd takes the URL of a member, with its port: write one such as https://10.0.0.2:2379")
		}
		a, _ := netip.ParseAddr(u.Hostname())
		if !a.IsLoopback() && u.Hostname() != "localhost" && (u.Scheme != "https" || c.Cert == "") {
			return nil, fmt.Errorf("--etcd %s is not on loopback, so it needs mutual TLS: use https, with --etcd-ca, --etcd-cert and --etcd-key", u)
		}
		e.members, secured = append(e.members, u.Scheme+"://"+u.Host), secured || u.Scheme == "https"
	}
	if !secured && c.CA+c.Cert+c.Key != "" {
		return nil, errors.New("--etcd-ca, --etcd-cert and --etcd-key are for https: write that in --etcd")
	}
	secure, err := c.tls()
	e.client.Transport = &http.Transport{TLSClientConfig: secure}
	e.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return e, err
}

func (c Config) tls() (*tls.Config, error) {
	config := new(tls.Config)
	if c.CA != "" {
		text, err := os.ReadFile(c.CA)
		config.RootCAs = x509.NewCertPool()
		if err == nil && !config.RootCAs.AppendCertsFromPEM(text) {
			err = errors.New(c.CA + " holds no certificate in PEM")
		}
		if err != nil {
			return nil, fmt.Errorf("--etcd-ca: %w", err)
		}
	}
	if c.Cert+c.Key == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { // each time, since it may be renewed
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		return &pair, err
	}
	if _, err := config.GetClientCertificate(nil); err != nil {
		return nil, fmt.Errorf("--etcd-cert and --etcd-key must name a certificate and its key: %w", err)
	}
	return config, nil
}

// pair is a key with its value, in a request or a reply.
type pair struct {
	Key     []byte `json:"key"`
	End     []byte `json:"range_end,omitempty"`
	Value   []byte `json:"value,omitempty"`
	Lease   int64  `json:"lease,omitempty,string"`
	Created int64  `json:"create_revision,omitempty,string"`
	From    int64  `json:"start_revision,omitempty,string"`
}

type operation struct {
	Put    *pair `json:"request_put,omitempty"`
	Delete *pair `json:"request_delete_range,omitempty"`
}

type event struct {
	Type string `json:"type"`
	Pair pair   `json:"kv"`
}

// request and reply each have the fields of all the calls that postern makes.
type (
	request struct {
		*pair
		Operations []operation `json:"success,omitempty"`
		Watch      *pair       `json:"create_request,omitempty"`
		Lease      int64       `json:"ID,omitempty,string"`
		Seconds    int64       `json:"TTL,omitempty,string"`
	}
	reply struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
		Pairs    []pair  `json:"kvs"`
		Events   []event `json:"events"`
		Canceled bool    `json:"canceled"`
		Lease    int64   `json:"ID,string"`
		Seconds  int64   `json:"TTL,string"`
		// A call that streams wraps each of its replies.
		Result *reply          `json:"result"`
		Error  json.RawMessage `json:"error"`
	}
)

func (e *etcd) call(ctx context.Context, member, method string, r request) (last reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = e.stream(ctx, member, method, r, func(one reply) { last = one })
	return last, err
}

// stream passes on each reply, until there is no more.
func (e *etcd) stream(ctx context.Context, member, method string, r request, take func(reply)) error {
	body, _ := json.Marshal(r) // no field can fail
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, member+"/v3/"+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	post.Header.Set("Grpc-Metadata-Hasleader", "true") // a member that is cut off from the others must say so
	response, err := e.client.Do(post)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound && method == "lease/grant" {
		return fmt.Errorf("%s has no JSON API: start it with enable-grpc-gateway set to true", member)
	}
	for replies := json.NewDecoder(response.Body); ; {
		var one reply
		switch err := replies.Decode(&one); {
		case response.StatusCode != http.StatusOK, one.Error != nil:
			return fmt.Errorf("%s answered %s %s", member, response.Status, plain.Text(plain.Clip(string(one.Error), 200)))
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", member, err)
		case one.Result != nil:
			one = *one.Result
		}
		if one.Canceled {
			return fmt.Errorf("%s has ended the watch", member)
		}
		take(one)
	}
}
