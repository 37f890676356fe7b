version: "2"

run:
  build-tags:
    - soak
    - kubernetes
    - model
    - agents

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The layers of docs/architecture.md, from the top. Each may import itself and those below its row.
    # No list has internal/test or an unplaced folder, so only tests can import them.
    depguard:
      rules:
        cmd:
          files: ["${config-path}/cmd/**", "!$test"]
          list-mode: lax
          deny: &ours [{pkg: postern/, desc: "a folder imports only from the rows below its own in docs/architecture.md"}]
          allow: [
            postern/cmd, postern/agent, postern/internal/lab, postern/internal/supervisor, postern/internal/operator,
            postern/internal/review, postern/internal/tool, postern/internal/sandbox, postern/dnsguard, postern/proxy,
            postern/firewall, postern/internal/session, postern/internal/judge, postern/internal/inspect,
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        agent:
          files: ["${config-path}/agent/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/agent, postern/internal/lab, postern/internal/supervisor, postern/internal/operator,
            postern/internal/review, postern/internal/tool, postern/internal/sandbox, postern/dnsguard, postern/proxy,
            postern/firewall, postern/internal/session, postern/internal/judge, postern/internal/inspect,
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        lab:
          files: ["${config-path}/internal/lab/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/lab, postern/internal/supervisor, postern/internal/operator, postern/internal/review,
            postern/internal/tool, postern/internal/sandbox, postern/dnsguard, postern/proxy, postern/firewall,
            postern/internal/session, postern/internal/judge, postern/internal/inspect, postern/internal/audit,
            postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        supervisor:
          files: ["${config-path}/internal/supervisor/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/supervisor, postern/internal/operator, postern/internal/review, postern/internal/tool,
            postern/internal/sandbox, postern/dnsguard, postern/proxy, postern/firewall, postern/internal/session,
            postern/internal/judge, postern/internal/inspect, postern/internal/audit, postern/internal/reason, postern/rules,
            postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        operator:
          files: ["${config-path}/internal/operator/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/operator, postern/internal/review, postern/internal/tool, postern/internal/sandbox,
            postern/dnsguard, postern/proxy, postern/firewall, postern/internal/session, postern/internal/judge,
            postern/internal/inspect, postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang,
            postern/internal/net, postern/internal/plain
          ]
        review:
          files: ["${config-path}/internal/review/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/review, postern/internal/tool, postern/internal/sandbox, postern/dnsguard, postern/proxy,
            postern/firewall, postern/internal/session, postern/internal/judge, postern/internal/inspect,
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        tool:
          files: ["${config-path}/internal/tool/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/tool, postern/internal/sandbox, postern/dnsguard, postern/proxy, postern/firewall,
            postern/internal/session, postern/internal/judge, postern/internal/inspect, postern/internal/audit,
            postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        sandbox:
          files: ["${config-path}/internal/sandbox/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/sandbox, postern/dnsguard, postern/proxy, postern/firewall, postern/internal/session,
            postern/internal/judge, postern/internal/inspect, postern/internal/audit, postern/internal/reason, postern/rules,
            postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        dnsguard:
          files: ["${config-path}/dnsguard/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/dnsguard, postern/internal/session, postern/internal/judge, postern/internal/inspect,
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        proxy:
          files: ["${config-path}/proxy/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/proxy, postern/internal/session, postern/internal/judge, postern/internal/inspect, postern/internal/audit,
            postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        firewall:
          files: ["${config-path}/firewall/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/firewall, postern/internal/session, postern/internal/judge, postern/internal/inspect,
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        session:
          files: ["${config-path}/internal/session/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/session, postern/internal/judge, postern/internal/inspect, postern/internal/audit,
            postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain
          ]
        judge:
          files: ["${config-path}/internal/judge/**", "!$test"]
          # The judge is pure, so it gets only packages that compute, of the standard library too.
          list-mode: strict
          allow: [
            cmp$, errors$, fmt$, iter$, maps$, net/netip$, slices$, strconv$, strings$,
            postern/internal/reason$, postern/rules$, postern/internal/lang/budget$, postern/internal/lang/urlpath$,
            postern/internal/lang/outline$, postern/internal/net/address$, postern/internal/net/packet$
          ]
        inspect:
          files: ["${config-path}/internal/inspect/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/inspect, postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang,
            postern/internal/net, postern/internal/plain
          ]
        audit:
          files: ["${config-path}/internal/audit/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [
            postern/internal/audit, postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net,
            postern/internal/plain
          ]
        reason:
          files: ["${config-path}/internal/reason/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [postern/internal/reason, postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain]
        rules:
          files: ["${config-path}/rules/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [postern/rules, postern/internal/lang, postern/internal/net, postern/internal/plain]
        lang:
          files: ["${config-path}/internal/lang/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [postern/internal/lang, postern/internal/net, postern/internal/plain]
        net:
          files: ["${config-path}/internal/net/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [postern/internal/net]
        plain:
          files: ["${config-path}/internal/plain/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [postern/internal/plain]
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^rules\.Policy\.Decide
          msg: ask internal/judge for a plan
        # What is not pure in the packages that the judge may import.
        - pattern: ^(budget\.(NewLedger|Ledger)|address\.Own|fmt\.(Print|Scan))
          msg: the judge uses no lock, clock or terminal
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The judge, and the reviews that reason about rules with no client in mind.
      - linters: [forbidigo]
        path: ^rules/|^internal/(judge|review/(diff|lint))/[^/]*$
        text: Decide
      # These name the verdict for something that they have counted or found. None can allow a flow.
      - linters: [forbidigo]
        path: ^(agent/(call|toolbox)_linux|internal/session/limits|internal/tool/toolguard/decide|proxy/request)\.go$
        text: \.Decide(Exceeded|RefusedCall|Signature|Tokens|Tunnelling)`
      - linters: [forbidigo]
        path-except: ^internal/judge/
        text: the judge uses no
      - linters: [forbidigo]
        path: _test\.go$

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - postern

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
