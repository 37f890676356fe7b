# Version 1 of the policy format. Every later release must read this file unchanged.
version = 1

locals {
  builders = ["10.77.0.0/28"]
  web      = [80, 443]
}

dns {
  upstreams = ["198.51.100.53"]
  zone "lab.internal" {
    upstreams = ["10.10.11.2"]
    records   = { "files.lab.internal" = ["10.10.11.5"] }
  }
}

allow "payments" {
  domains = ["pay.example.com", "*.cdn.example.com"]
  except  = ["beta.cdn.example.com"]
  ports   = [443]
}

allow "lab" {
  cidrs  = ["10.0.0.0/8"]
  except = ["10.0.0.0/24", "10.20.0.0/15"]
}

allow "wiki" {
  domains     = ["wiki.corp.example"]
  resolves_to = ["10.20.0.0/16"]
  ports       = concat(local.web, ["8000-8100"])
  sources     = local.builders
}

allow "resolver" {
  cidrs      = ["192.0.2.53"]
  protocols  = ["udp"]
  direct_dns = true
}

deny "telemetry" { domains = ["metrics.cdn.example.com"] }
kill "domain-controller" { cidrs = ["10.10.0.10"] }

kill_switch {
  on_outbound_dns      = true
  on_unexpected_egress = true
}

kill_switch "trial" {
  sources = local.builders
  dry_run = true
}

filesystem {
  home    = "~/.local/share/agent-home"
  read    = ["~/.gitconfig"]
  write   = ["~/.cache/agent"]
  hide    = [".env"]
  sockets = []
}

environment { pass = ["CI", "MY_APP_*"] }
