package knowledge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ollama/ollama/api"

	"postern/internal/plain"
)

// embedTimeout leaves time to load a model and embed a batch without a GPU.
const embedTimeout = 5 * time.Minute

// shortestSplit is a length in bytes that any model has room for.
const shortestSplit = 32

// Embedder turns texts into vectors.
type Embedder interface {
	// Digest identifies the weights that the name stands for now.
	Digest(ctx context.Context, model string) (string, error)
	// Embed returns one vector for each text.
	Embed(ctx context.Context, model string, texts []string) ([][]float32, error)
}

// Ollama returns the Embedder at base. It uses no proxy and follows no redirect.
func Ollama(base *url.URL) Embedder {
	return newOllama(base, &http.Transport{IdleConnTimeout: time.Minute})
}

type ollama struct {
	client *api.Client
	base   *url.URL
}

func newOllama(base *url.URL, transport http.RoundTripper) ollama {
	return ollama{base: base, client: api.NewClient(base, &http.Client{
		Transport:     transport,
		Timeout:       embedTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("it redirects elsewhere") },
	})}
}

func (o ollama) Digest(ctx context.Context, model string) (string, error) {
	list, err := o.client.List(ctx)
	if err != nil {
		return "", o.explain(err)
	}
	for _, m := range list.Models {
		if !strings.EqualFold(m.Name, model) && !strings.EqualFold(m.Name, model+":latest") {
			continue
		}
		if m.RemoteHost != "" {
			return "", fmt.Errorf("the model %q runs on another host, which would see the text: use a local one", model)
		}
		return m.Digest, nil
	}
	return "", fmt.Errorf("the Ollama server at %s has no model %q: get it with ollama pull", o.base.Redacted(), model)
}

// Embed lets Ollama drop the end of no text. One that the model has no room for gets the sum of its halves.
func (o ollama) Embed(ctx context.Context, model string, texts []string) ([][]float32, error) {
	reply, err := o.client.Embed(ctx, &api.EmbedRequest{Model: model, Input: texts, Truncate: new(false)})
	tooLong := err != nil && strings.Contains(err.Error(), "context length")
	switch {
	case tooLong && len(texts) > 1:
		return o.embedApart(ctx, model, texts)
	case tooLong && len(texts[0]) > shortestSplit:
		letters := []rune(texts[0])
		halves, err := o.embedApart(ctx, model, []string{string(letters[:len(letters)/2]), string(letters[len(letters)/2:])})
		if err != nil || len(halves) != 2 || len(halves[0]) != len(halves[1]) {
			return nil, err
		}
		for i, x := range halves[1] {
			halves[0][i] += x
		}
		return halves[:1], nil
	case err != nil:
		return nil, o.explain(err)
	}
	return reply.Embeddings, nil
}

func (o ollama) embedApart(ctx context.Context, model string, texts []string) (vectors [][]float32, _ error) {
	for _, text := range texts {
		vector, err := o.Embed(ctx, model, []string{text})
		if err != nil {
			return nil, err
		}
		vectors = append(vectors, vector...)
	}
	return vectors, nil
}

func (o ollama) explain(err error) error {
	if cause := new(url.Error); errors.As(err, &cause) {
		return fmt.Errorf("cannot reach Ollama at %s: %w: start it, or name another with --ollama", o.base.Redacted(), cause.Err)
	}
	return fmt.Errorf("the Ollama server at %s failed: %s", o.base.Redacted(), plain.Text(plain.Clip(err.Error(), 300)))
}

// unitVectors embeds the texts and scales each vector to length 1, so that a dot
// product is a cosine. Zero dimensions stands for those of the first vector.
func unitVectors(ctx context.Context, embed Embedder, model string, dimensions int, texts []string) ([][]float32, error) {
	vectors, err := embed.Embed(ctx, model, texts)
	if err != nil {
		return nil, err
	}
	if len(vectors) != len(texts) {
		return nil, fmt.Errorf("the model %q gave %s for %s: is it an embedding model?", model, plain.Count(len(vectors), "vector"), plain.Count(len(texts), "text"))
	}
	dimensions = cmp.Or(dimensions, len(vectors[0]))
	for _, vector := range vectors {
		if len(vector) != dimensions {
			return nil, fmt.Errorf("the model %q gave a vector of %d dimensions, and the snapshot has %d", model, len(vector), dimensions)
		}
		var sum float64
		for _, x := range vector {
			sum += float64(x) * float64(x)
		}
		length := math.Sqrt(sum)
		if length == 0 || math.IsNaN(length) || math.IsInf(length, 0) {
			return nil, fmt.Errorf("the model %q gave a vector with no direction: is it an embedding model?", model)
		}
		for i, x := range vector {
			vector[i] = float32(float64(x) / length)
		}
	}
	return vectors, nil
}
