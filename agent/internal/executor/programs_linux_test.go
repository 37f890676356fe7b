package executor

import (
	"strings"
	"testing"
)

func TestInterpretersOfScripts(t *testing.T) {
	for start, want := range map[string]string{
		"#!/bin/sh\nid":                           "/bin/sh",
		"#! /bin/sh -e id":                        "/bin/sh",
		"#!/usr/bin/env python3\n":                "/usr/bin/env python3",
		"#!/usr/bin/env -S -u id A=b python3 -I ": "/usr/bin/env python3",
		"#!/usr/bin/env -Spython3 -I":             "/usr/bin/env python3",
		"#!/usr/bin/env\nid":                      "/usr/bin/env",
		"#!\nid":                                  "",
		"id":                                      "",
	} {
		if got := strings.Join(interpreters(start), " "); got != want {
			t.Errorf("%q gave %q, want %q", start, got, want)
		}
	}
}
