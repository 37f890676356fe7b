package main

import (
	"strings"
	"testing"
)

func TestProgressBarRedrawsOnlyWhenItChanges(t *testing.T) {
	var screen strings.Builder
	bar := progressBar{out: &screen}
	for _, done := range []int{500, 501, 1000} {
		bar.show("indexing", done, 1000)
	}
	bar.draw("")
	want := "\r\x1b[Kindexing  [===============               ]  50% of 1000" +
		"\r\x1b[Kindexing  [==============================] 100% of 1000\r\x1b[K"
	if screen.String() != want {
		t.Errorf("got %q, want %q", screen.String(), want)
	}
}
