# What the pods of the namespace "agents" may reach. Everything else is refused.

allow "model" {
  domains = ["api.example.com"]
  ports   = [443]
}

allow "packages" { domains = ["packages.example.com"] }

kill "production" { domains = ["*.prod.example.com"] }
