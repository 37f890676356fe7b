.PHONY: test-clients

test-clients:
	@deploy/setup.sh test
	go test -count=1 -parallel=4 -run TestRealClients ./internal/test/e2e -every-client
