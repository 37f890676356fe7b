KUBERNETES_VERSION := 1.34.3
ETCD_VERSION := 3.4.16
KUBERNETES_TOOLS := $(TOOLS)/kubernetes-$(KUBERNETES_VERSION)-etcd-$(ETCD_VERSION)

.PHONY: container-files test-kubernetes

# An inspected server's certificate must chain to one of the roots that this machine trusts.
container-files: build
	cp $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt) no-root-certificates) bin/roots.pem

test-kubernetes: container-files $(KUBERNETES_TOOLS)/installed
	@deploy/setup.sh test
	POSTERN_KUBERNETES_TOOLS=$(KUBERNETES_TOOLS)/bin go test -count=1 -v -tags kubernetes ./deploy/kubernetes

$(KUBERNETES_TOOLS)/installed:
	@command -v micromamba >/dev/null || \
		{ echo "Kubernetes and etcd come from conda-forge: install micromamba, and run this again" >&2; exit 1; }
	@echo "Installing Kubernetes $(KUBERNETES_VERSION) and etcd $(ETCD_VERSION) from conda-forge into $(@D)"
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge \
		kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION) etcd=$(ETCD_VERSION)
	touch $@
