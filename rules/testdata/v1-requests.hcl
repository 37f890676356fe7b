allow "docs" {
  domains = ["docs.example.com"]
  methods = ["get", "HEAD"]
  paths   = ["/acme/widgets/**", "/*.txt"]
}

allow "repo" {
  domains = ["git.example.com"]
  git     = { fetch = ["acme/*"], push = ["acme/widgets.git"] }
}

allow "site" {
  domains   = ["*.site.example"]
  ports     = [22, 443]
  protocols = ["tcp", "udp"]
}

deny "admin" {
  domains = ["www.site.example"]
  ports   = [443]
  paths   = ["/admin/**"]
  methods = ["POST"]
}

ask "rest" {
  domains   = ["*.example.org"]
  timeout_s = 30
}

secret "api-token" {
  env     = "API_TOKEN"
  domains = ["api.site.example"]
  headers = ["authorization"]
}

host_port "ollama" {
  port    = 11434
  methods = ["POST"]
  paths   = ["/api/chat"]
}

upstream { ca_file = "corp.pem" }
