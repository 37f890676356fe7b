.PHONY: bench-knowledge

bench: bench-knowledge

bench-knowledge:
	go test -run '^$$' -bench . -benchtime 101x ./internal/tool/knowledge
