# opencode, with its own models or a key for Anthropic's, OpenAI's or Google's.

allow "opencode-models" {
  domains = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"]
  ports   = [443]
}

# The rest of this server shares sessions with the public.
allow "opencode-zen" {
  domains = ["opencode.ai"]
  ports   = [443]
  paths   = ["/zen/**"]
}

allow "opencode-catalogue" {
  domains = ["models.opencode.ai"]
  ports   = [443]
  methods = ["GET"]
}

secret "opencode-key" {
  env       = "OPENCODE_API_KEY"
  domains   = ["opencode.ai"]
  optional  = true
  exclusive = true
}

secret "opencode-anthropic-key" {
  env       = "ANTHROPIC_API_KEY"
  domains   = ["api.anthropic.com"]
  optional  = true
  exclusive = true
}

secret "opencode-openai-key" {
  env       = "OPENAI_API_KEY"
  domains   = ["api.openai.com"]
  optional  = true
  exclusive = true
}

secret "opencode-google-key" {
  env       = "GEMINI_API_KEY"
  domains   = ["generativelanguage.googleapis.com"]
  headers   = ["X-Goog-Api-Key"]
  query     = ["key"]
  optional  = true
  exclusive = true
}

environment {
  set = { OPENCODE_DISABLE_AUTOUPDATE = 1, OPENCODE_DISABLE_LSP_DOWNLOAD = 1 }
}

filesystem {
  home       = "~/.local/share/postern/home/opencode"
  repository = true

  # Editors, shells and agents on the host run these unasked.
  protect = [
    ".mcp.json", ".envrc", ".vscode", ".idea", ".zed", ".cursor", ".devcontainer", ".claude/settings.json", ".claude/settings.local.json",
    ".claude/hooks", ".codex", ".gemini/settings.json", ".opencode", "opencode.json", "opencode.jsonc",
  ]
}

test "opencode" {
  allow = ["api.anthropic.com:443", "POST https://opencode.ai/zen/v1/messages", "GET https://models.opencode.ai/api.json"]
  deny  = ["POST https://opencode.ai/api/share", "example.com:443"]
}
