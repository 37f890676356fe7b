.PHONY: bench-audit

bench: bench-audit

bench-audit:
	go test -run '^$$' -bench . ./internal/audit
