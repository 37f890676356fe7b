TOOLS := $(CURDIR)/.tools
LINT_VERSION := 2.12.2
SRT_VERSION := 0.0.78
LINT := $(TOOLS)/lint-$(LINT_VERSION)/bin/golangci-lint

# With one set of flags for every target, each package is compiled once.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# The tests in which most goroutines meet.
RACE_PACKAGES := ./dnsguard ./internal/audit ./internal/lang/budget ./internal/net/stagger ./internal/session ./proxy
RACE_TESTS := Reload|Kill|Bulk|BothWays|Approv|Streams|WebSocket|Limit|OneJudge

# An ordinary user installs into their home.
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)

.PHONY: build install test-agents cross demo test test-race test-race-quick lint bench bench-peers

build:
	@deploy/setup.sh run
	go build -o bin/ ./cmd/...

install: build
	install -D -t $(DESTDIR)$(PREFIX)/bin bin/postern bin/postern-agent

cross:
	GOARCH=arm64 go build -o bin/linux-arm64/ ./cmd/...
	GOOS=darwin GOARCH=arm64 go build -o bin/darwin-arm64/ ./cmd/...

demo: build
	bin/postern demo

# The end-to-end tests build postern themselves, which the test cache cannot see.
test:
	@deploy/setup.sh test
	go test -vet=off -count=1 -parallel=6 ./...

# The presets follow their vendors, so this takes the latest release of each agent.
test-agents:
	@deploy/setup.sh test
	npm install --silent --global --prefix $(TOOLS)/agents @anthropic-ai/claude-code@latest @openai/codex@latest @google/gemini-cli@latest opencode-ai@latest
	POSTERN_AGENTS=$(TOOLS)/agents go test -count=1 -v -parallel=2 -tags agents -run TestRealAgents ./internal/test/e2e

test-race:
	@deploy/setup.sh test
	CGO_ENABLED=1 go test -vet=off -count=1 -parallel=4 -timeout=30m -race ./...

test-race-quick:
	@deploy/setup.sh test
	CGO_ENABLED=1 go test -vet=off -count=1 -race $(RACE_PACKAGES)
	go test -vet=off -count=1 -parallel=6 -run '$(RACE_TESTS)' ./internal/test/e2e -race-postern

# The linter caches findings with their full paths. Those from a checkout in another place
# would match no path in .golangci.yml, so each place has a cache of its own.
lint: $(LINT)
	GOLANGCI_LINT_CACHE=$(TOOLS)/lint-cache$(CURDIR) $< run ./...

# conda-forge's build saves minutes of compiling.
$(LINT):
	if command -v micromamba >/dev/null; then micromamba create -q -y -p $(@D:/bin=) -c conda-forge golangci-lint=$(LINT_VERSION); \
	else GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); fi

bench-peers: bench

bench:
	@deploy/setup.sh bench
	npm install --silent --prefix $(TOOLS) @anthropic-ai/sandbox-runtime@$(SRT_VERSION)
	go test -run '^$$' -bench . ./rules | tee $(TOOLS)/bench.txt
	go test -run '^$$' -bench . -benchtime 1x -timeout 1h -p 1 ./internal/review/... | tee -a $(TOOLS)/bench.txt
	POSTERN_BENCH_PEERS=$(TOOLS) go test -run '^$$' -bench . -benchtime 5x -timeout 1h ./internal/test/e2e | tee -a $(TOOLS)/bench.txt
	go run ./internal/test/e2e/scoreboard docs/performance.svg < $(TOOLS)/bench.txt

-include deploy/*.mk
