TOOLS := $(CURDIR)/.tools
LINT_VERSION := v2.15.0
SRT_VERSION := 0.0.78

.PHONY: build demo test test-race lint bench

build:
	@deploy/setup.sh run
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/...

demo: build
	bin/postern demo

# The end-to-end tests build postern themselves, which the test cache cannot see.
test:
	@deploy/setup.sh test
	go test -count=1 -parallel=4 ./...

test-race:
	@deploy/setup.sh test
	go test -count=1 -parallel=4 -race ./...

lint: $(TOOLS)/golangci-lint-$(LINT_VERSION)
	$< run ./...

$(TOOLS)/golangci-lint-$(LINT_VERSION):
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv $(TOOLS)/golangci-lint $@

bench:
	@deploy/setup.sh bench
	npm install --silent --prefix $(TOOLS) @anthropic-ai/sandbox-runtime@$(SRT_VERSION)
	go test -run '^$$' -bench . ./rules
	POSTERN_BENCH_PEERS=$(TOOLS) go test -run '^$$' -bench . -benchtime 21x ./internal/e2e

-include deploy/*.mk
