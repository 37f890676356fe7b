# A gateway for the agents on 10.77.0.0/24. A lookup that no rule allows quarantines the client that made it.
#
#   sudo postern serve --policy examples/gateway.hcl --interface eth1 --masquerade

client "builder-1" {
  mac       = "52:54:00:12:34:56"
  addresses = ["10.77.0.5"]
}

allow "docs" { domains = ["*.docs.example.com"] }

allow "packages" {
  domains = ["packages.example.com"]
  sources = ["10.77.0.5"]
}

# The kernel forwards these, so scanners work as they do through any router.
allow "targets" { cidrs = ["10.10.11.0/24"] }
kill "domain-controller" { cidrs = ["10.10.0.10"] }

# The machines' own routine lookups are refused quietly.
deny "housekeeping" { domains = ["time.example.com", "*.updates.example.com"] }

inbound "operators" {
  from  = ["192.0.2.0/24"]
  ports = [22]
}

kill_switch { on_outbound_dns = true }

test "builder" {
  source = "10.77.0.5"
  allow  = ["packages.example.com:443", "go.docs.example.com:443", "10.10.11.5:22"]
  deny   = ["dns://time.example.com"]
  kill   = ["10.10.0.10:445"]
}

test "other-clients" {
  source = "10.77.0.6"
  kill   = ["dns://packages.example.com"]
}
