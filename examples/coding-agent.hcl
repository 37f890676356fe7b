# A coding agent may reach its model, the package mirror and the git server.
# Refusals are quiet, and are listed when it exits.
#
#   postern run --policy examples/coding-agent.hcl -- your-agent

locals {
  packages = ["packages.example.com", "*.cdn.example.com"]
}

allow "web" {
  domains = concat(["api.example.com"], local.packages)
  ports   = [443]
}

allow "git" {
  domains     = ["git.corp.example"]
  resolves_to = ["10.20.0.0/16"]
  ports       = [22, 443]
}

deny "telemetry" { domains = ["metrics.cdn.example.com"] }

filesystem {
  home = "~/.local/share/agent-home"
  read = ["~/.gitconfig"]
  hide = [".env", ".env.local"]
}

environment { pass = ["CI", "MY_APP_*"] }

test "work" {
  allow = ["api.example.com:443", "https://eu.cdn.example.com/a.tgz", "ssh://git.corp.example"]
  deny  = ["metrics.cdn.example.com:443", "api.example.com:80", "dns://paste.example.net"]
}

test "rebinding" {
  resolves_to = "169.254.169.254"
  deny        = ["api.example.com:443", "git.corp.example:443"]
}
