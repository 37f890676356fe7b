# Gemini CLI, with an API key or a Google account.

allow "gemini-cli-model" {
  domains = ["generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"]
  ports   = [443]
}

# Signing in, and renewing that. Open the link on the host, and paste the code back.
allow "gemini-cli-sign-in" {
  domains = ["oauth2.googleapis.com"]
  ports   = [443]
}

# This server also takes uploads to anyone's storage.
allow "gemini-cli-account" {
  domains = ["www.googleapis.com"]
  ports   = [443]
  methods = ["GET"]
  paths   = ["/oauth2/*/userinfo"]
}

deny "gemini-cli-telemetry" {
  domains = ["play.googleapis.com"]
  quiet   = true
}

secret "gemini-cli-key" {
  env       = "GEMINI_API_KEY"
  domains   = ["generativelanguage.googleapis.com"]
  headers   = ["X-Goog-Api-Key"]
  query     = ["key"]
  optional  = true
  exclusive = true
}

environment {
  pass = ["GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT"]
  set = {
    NO_BROWSER        = true
    GIT_CONFIG_GLOBAL = "/etc/postern-git/global" # it hides the system's settings from git, and with them your name and secrets
  }
}

file "/etc/gemini-cli/system-defaults.json" {
  content = <<-EOT
    {"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}, "privacy": {"usageStatisticsEnabled": false}}
  EOT
}

filesystem {
  home       = "~/.local/share/postern/home/gemini-cli"
  repository = true

  # Editors, shells and agents on the host run these unasked.
  protect = [
    ".mcp.json", ".envrc", ".vscode", ".idea", ".zed", ".cursor", ".devcontainer", ".claude/settings.json", ".claude/settings.local.json",
    ".claude/hooks", ".codex", ".gemini/settings.json", ".opencode", "opencode.json", "opencode.jsonc",
  ]
}

test "gemini-cli" {
  allow = ["generativelanguage.googleapis.com:443", "oauth2.googleapis.com:443", "GET https://www.googleapis.com/oauth2/v2/userinfo"]
  deny  = ["POST https://www.googleapis.com/upload/storage/v1/b/x/o", "play.googleapis.com:443", "storage.googleapis.com:443"]
}
