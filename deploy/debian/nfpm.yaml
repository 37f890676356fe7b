# build.sh sets the variables, and generates what is under $STAGE.
name: postern
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: net
priority: optional
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |
  egress filter for AI agents
  postern owns the DNS resolver, the proxy and the iptables rules of one command
  or of a network segment, and lets a flow leave only if a policy allows it.
  postern-agent lets a local model use tools behind the same filter.
depends: [iptables]
suggests: [keepalived]
umask: 0o022

contents:
  - {src: "${STAGE}/bin/*", dst: /usr/bin/, expand: true}
  - {src: "${STAGE}/man/*.1.gz", dst: /usr/share/man/man1/, expand: true}
  - {src: "${STAGE}/man/*.5.gz", dst: /usr/share/man/man5/, expand: true}
  - {src: "${STAGE}/man/*.7.gz", dst: /usr/share/man/man7/, expand: true}
  - {src: "${STAGE}/bash/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${STAGE}/zsh/*", dst: /usr/share/zsh/vendor-completions/, expand: true}
  - {src: "${STAGE}/fish/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}

  - {src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/}
  - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/postern.conf}
  - {src: deploy/systemd/default, dst: /etc/default/postern, type: config|noreplace}
  - {src: deploy/debian/local.hcl, dst: /etc/postern/policy.d/local.hcl, type: config|noreplace}
  - {src: deploy/debian/apparmor, dst: /usr/share/postern/apparmor}

  # Left for the operator to copy, since they change how the machine's network is managed.
  - {src: deploy/systemd/networkd.conf, dst: /usr/share/postern/networkd.conf}
  - {src: deploy/systemd/containers/*, dst: /usr/share/postern/containers/}
  - {src: deploy/keepalived/*, dst: /usr/share/postern/keepalived/}

  - {src: examples/*.hcl, dst: /usr/share/doc/postern/examples/}
  - {src: LICENSE, dst: /usr/share/doc/postern/copyright}

scripts:
  postinstall: deploy/debian/postinst.sh
  preremove: deploy/debian/prerm.sh
  postremove: deploy/debian/postrm.sh

deb:
  triggers:
    # AppArmor 4 may arrive after postern does.
    interest_noawait: [/etc/apparmor.d/abi]
