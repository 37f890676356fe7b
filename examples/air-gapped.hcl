# No resolver is ever asked: the policy holds every name there is.
# The model runs on this machine.
#
#   postern run --policy examples/air-gapped.hcl --host-port 11434 -- your-agent

dns {
  zone "range.internal" {
    records = {
      "web.range.internal" = ["10.10.11.5", "fd00:10::5"]
      "db.range.internal"  = ["10.10.11.6"]
    }
  }
}

allow "range" {
  cidrs = ["10.10.11.0/24", "fd00:10::/64"]
  ports = [22, 80, 443, "5432-5433"]
}

kill_switch { on_outbound_dns = true }

test "range" {
  allow = ["web.range.internal:443", "db.range.internal:5432"]
  deny  = ["db.range.internal:3306", "192.0.2.1:443"]
  kill  = ["dns://example.com"]
}
