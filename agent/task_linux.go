package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"postern/agent/internal/loop"
	"postern/internal/lang/tooling"
)

// Task is what a model is to do. Model and MaxSteps, unless zero, take the place of the policy's.
type Task struct {
	Text     string
	Model    string
	MaxSteps int
	// Native uses Ollama's tool API in place of a schema. Plan has the model commit to its steps first.
	Native, Plan bool
	// Transcript, if set, is the path of a file to add the conversation to.
	Transcript string
}

// Run lets the model work on a task, and prints its answer.
func (s Session) Run(ctx context.Context, task Task) (status int, err error) {
	c := loop.Config{Ollama: s.Ollama, Task: task.Text, Native: task.Native, Plan: task.Plan, Progress: s.Stderr}
	var private []string
	if task.Transcript != "" {
		file, err := os.OpenFile(task.Transcript, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return tooling.StatusFailed, fmt.Errorf("--transcript: %w", err)
		}
		defer file.Close()
		c.Transcript, private = file, []string{task.Transcript}
	}
	return s.do(ctx, private, func(ctx context.Context, box *toolbox) (int, error) {
		c.Tools, c.Agent = box, box.supervisor.Session.Policy().Tooling().Agent
		if c.MaxSteps > 0 && task.MaxSteps > c.MaxSteps {
			return 0, errors.New("--max-steps can only lower the policy's max_steps: raise it there")
		}
		c.Model, c.MaxSteps = cmp.Or(task.Model, c.Model), cmp.Or(task.MaxSteps, c.MaxSteps)
		answer, err := loop.Run(ctx, c)
		if err == nil {
			_, err = fmt.Fprintln(s.Stdout, answer)
		}
		return 0, err
	})
}
