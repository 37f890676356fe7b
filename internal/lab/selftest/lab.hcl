dns { upstreams = ["198.51.100.53"] }
upstream { ca_file = "/run/selftest/ca.pem" }

allow "web" { domains = ["*.allowed.test"] }

allow "public-part" {
  domains = ["inspected.test"]
  paths   = ["/public/**"]
}

allow "service" {
  cidrs     = ["198.51.100.7", "2001:db8:1:7::7"]
  ports     = [7000]
  protocols = ["tcp", "udp"]
}

client "trusted" {
  mac       = "02:77:00:00:00:99"
  addresses = ["10.77.0.99"]
}

allow "trusted" {
  cidrs   = ["203.0.113.0/24"]
  sources = ["10.77.0.99"]
}
