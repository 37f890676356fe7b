# make test runs only the seeds, and the inputs that are kept in testdata/fuzz.
FUZZTIME ?= 30s
FUZZ ?= Fuzz

.PHONY: fuzz

fuzz:
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sed 's|/[^/]*:func | |' | grep -e '$(FUZZ)' | sort | { \
	  status=2; \
	  while read -r package target; do \
	    echo "== $$package $$target"; \
	    [ $$status = 1 ] || status=0; \
	    go test -vet=off -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $(FUZZFLAGS) $$package || status=1; \
	  done; \
	  [ $$status != 2 ] || echo 'no fuzz target matches FUZZ=$(FUZZ)' >&2; \
	  exit $$status; }
