# Codex CLI, with an API key or a ChatGPT plan.

allow "codex-model" {
  domains = ["api.openai.com", "chatgpt.com"]
  ports   = [443]
}

# Sign in with codex login --device-auth, which needs no port of the host.
allow "codex-sign-in" {
  domains = ["auth.openai.com"]
  ports   = [443]
}

deny "codex-telemetry" {
  domains = ["ab.chatgpt.com"]
  quiet   = true
}

secret "codex-key" {
  env       = "CODEX_API_KEY"
  domains   = ["api.openai.com"]
  optional  = true
  exclusive = true
}

secret "codex-openai-key" {
  env       = "OPENAI_API_KEY"
  domains   = ["api.openai.com"]
  optional  = true
  exclusive = true
}

# Codex's own sandbox mounts, which nothing can do in postern's. Its ~/.codex/config.toml beats these settings.
file "/etc/codex/config.toml" {
  content = <<-EOT
    sandbox_mode = "danger-full-access"
    check_for_update_on_startup = false

    [analytics]
    enabled = false

    # It would fetch their catalogue from GitHub at each start.
    [features]
    plugins = false
  EOT
}

filesystem {
  home       = "~/.local/share/postern/home/codex"
  repository = true

  # Editors, shells and agents on the host run these unasked.
  protect = [
    ".mcp.json", ".envrc", ".vscode", ".idea", ".zed", ".cursor", ".devcontainer", ".claude/settings.json", ".claude/settings.local.json",
    ".claude/hooks", ".codex", ".gemini/settings.json", ".opencode", "opencode.json", "opencode.jsonc",
  ]
}

test "codex" {
  allow = ["api.openai.com:443", "chatgpt.com:443", "auth.openai.com:443"]
  deny  = ["api.openai.com:80", "ab.chatgpt.com:443", "example.com:443"]
}
