# Claude Code, with an API key or a subscription.

allow "claude-code-model" {
  domains = ["api.anthropic.com"]
  ports   = [443]
}

# Signing in, and renewing that. Open the link on the host, and paste the code back.
allow "claude-code-sign-in" {
  domains = ["platform.claude.com"]
  ports   = [443]
}

deny "claude-code-telemetry" {
  domains = ["http-intake.logs.us5.datadoghq.com", "browser-intake-us5-datadoghq.com", "statsig.anthropic.com"]
  quiet   = true
}

secret "claude-code-key" {
  env       = "ANTHROPIC_API_KEY"
  domains   = ["api.anthropic.com"]
  optional  = true
  exclusive = true
}

secret "claude-code-token" {
  env       = "CLAUDE_CODE_OAUTH_TOKEN"
  domains   = ["api.anthropic.com"]
  optional  = true
  exclusive = true
}

environment {
  pass = ["ANTHROPIC_MODEL"]
  set  = { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = 1 } # no telemetry, and no updates of a program that is read-only here
}

filesystem {
  home       = "~/.local/share/postern/home/claude-code"
  repository = true

  # Editors, shells and agents on the host run these unasked.
  protect = [
    ".mcp.json", ".envrc", ".vscode", ".idea", ".zed", ".cursor", ".devcontainer", ".claude/settings.json", ".claude/settings.local.json",
    ".claude/hooks", ".codex", ".gemini/settings.json", ".opencode", "opencode.json", "opencode.jsonc",
  ]
}

test "claude-code" {
  allow = ["api.anthropic.com:443", "platform.claude.com:443"]
  deny  = ["api.anthropic.com:80", "statsig.anthropic.com:443", "example.com:443"]
}
