# Fetching from GitHub: clones, releases, files and the REST API. Nothing can be pushed or posted.

allow "github-git" {
  domains = ["github.com"]
  ports   = [443]
  git     = { fetch = ["*/*"] }
}

allow "github-downloads" {
  domains = ["github.com"]
  ports   = [443]
  methods = ["GET", "HEAD"]
  paths   = ["/*/*/archive/**", "/*/*/raw/**", "/*/*/releases/**"]
}

# GraphQL is left out, since its queries and its changes are all POSTs.
allow "github-files" {
  domains = ["api.github.com", "codeload.github.com", "raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com"]
  ports   = [443]
  methods = ["GET", "HEAD"]
}

# For git and gh: GH_TOKEN=$(gh auth token) postern run ...
secret "github-token" {
  env      = "GH_TOKEN"
  domains  = ["github.com", "api.github.com"]
  optional = true
}

environment {
  set = { GH_NO_UPDATE_NOTIFIER = 1 }
}

test "github" {
  allow = ["POST https://github.com/acme/widgets.git/git-upload-pack", "GET https://github.com/acme/widgets/archive/v1.zip", "GET https://api.github.com/repos/acme/widgets"]
  deny  = ["POST https://github.com/acme/widgets.git/git-receive-pack", "POST https://api.github.com/gists", "github.com:22"]
}
