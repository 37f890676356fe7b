# The Debian package and the VM image. See docs/deploy.md.
NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)
DIST := bin/dist
PACKAGE := $(DIST)/postern.deb

BOOTSTRAP_NEEDS := mmdebstrap debian-archive-keyring uidmap
IMAGE_NEEDS := $(BOOTSTRAP_NEEDS) dosfstools e2fsprogs fakeroot fdisk mtools qemu-utils
LAB_NEEDS := busybox curl dnsmasq-base genisoimage iproute2 openssh-client ovmf qemu-system-x86
RECIPE_PACKAGES := apparmor busybox-static docker.io docker-cli podman keepalived

.PHONY: package image test-package test-image test-recipes

package: build $(NFPM)
	@deploy/debian/need.sh lowdown
	deploy/debian/build.sh $(NFPM) $(PACKAGE)

$(NFPM):
	GOBIN=$(TOOLS) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv $(TOOLS)/nfpm $@

image: package
	@deploy/debian/need.sh $(IMAGE_NEEDS)
	deploy/image/build.sh $(PACKAGE) $(DIST)/postern.qcow2 $(IMAGE_PACKAGES)

test-package: package
	@deploy/debian/need.sh $(BOOTSTRAP_NEEDS)
	deploy/debian/test/package.sh $(PACKAGE)
	deploy/debian/test/go-install.sh

test-image: image
	@deploy/debian/need.sh $(LAB_NEEDS)
	deploy/image/test/gateway.sh $(DIST)/postern.qcow2

test-recipes: package
	@deploy/debian/need.sh $(IMAGE_NEEDS) $(LAB_NEEDS)
	deploy/image/build.sh $(PACKAGE) $(DIST)/recipes.qcow2 $(RECIPE_PACKAGES)
	deploy/image/test/containers.sh $(DIST)/recipes.qcow2
	deploy/image/test/failover.sh $(DIST)/recipes.qcow2
