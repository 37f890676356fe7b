# An agent audits one lab segment. Any lookup or flow that leaves it ends the run.
#
#   postern run --policy examples/lab.hcl --scope 10.10.11.0/24 -- nmap 10.10.11.5

dns {
  zone "lab.internal" {
    upstreams = ["10.10.11.2"]
    records   = { "files.lab.internal" = ["10.10.11.5"] }
  }
}

allow "lab" {
  cidrs  = ["10.10.0.0/16"]
  except = ["10.10.0.0/24"]
}

deny "fragile-printer" { cidrs = ["10.10.11.9"] }
kill "domain-controller" { cidrs = ["10.10.0.10"] }

kill_switch {
  on_outbound_dns      = true
  on_unexpected_egress = true
}

test "scope" {
  allow = ["files.lab.internal:445", "icmp://10.10.11.5"]
  deny  = ["10.10.11.9:9100"]
  kill  = ["10.10.0.10:445", "10.10.0.11:22", "dns://mfrggzdf.example.net"]
}
