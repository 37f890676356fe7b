.PHONY: soak test-strain

SEED ?= 1

soak:
	@deploy/setup.sh test
	go test -count=1 -v -timeout 20m -parallel 4 -tags soak -run 'TestSoak|TestUnfinishedOpenings' ./internal/test/e2e

test-strain:
	@deploy/setup.sh test
	go test -count=1 -v -timeout 40m -run 'TestOneJudge|TestRunsAtOnce|KilledWhile' ./internal/test/e2e -seed $(SEED) -policies 100 -runs 100
