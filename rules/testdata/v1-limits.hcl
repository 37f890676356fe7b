version = 1

dns {
  zone "lab.internal" {
    upstreams = ["10.10.11.2"]
    records   = { "files.lab.internal" = ["10.10.11.5"] }
  }
  tunnelling {
    max_bytes = "2KB"
    window    = "1h"
    action    = "kill"
  }
}

limits {
  bytes_out           = "50MB"
  requests_per_minute = 600
  flows_per_minute    = 300
  open_flows          = 64
  distinct_names      = 200
  window              = "1h"
  on_exceeded         = "kill"
}

limits "builders" {
  sources   = ["10.77.0.0/28"]
  bytes_out = "1MiB"
}

limits "tools" { cost = 20 }

allow "anything" { domains = ["*.example.com"] }

allow "uploads" {
  domains = ["upload.example.com"]

  limits { bytes_out = "64KB" }
  limits "burst" { requests_per_minute = 10 }
}

allow "lab" {
  cidrs = ["10.10.11.0/24"]

  limits { open_flows = 8 }
}
