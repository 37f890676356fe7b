version = 1

client "builder-1" {
  mac       = "52:54:00:12:34:5a"
  addresses = ["10.77.0.5", "fd77::5"]
}

allow "packages" {
  domains = ["packages.example.com"]
  sources = ["10.77.0.5"]
}

inbound "ssh" {
  from  = ["192.0.2.0/24"]
  ports = [22]
}

inbound "monitor" {
  from = ["198.51.100.7", "2001:db8::/64"]
  to   = ["10.77.0.5", "fd77::5"]
}

inbound "logs" {
  from      = ["203.0.113.0/24"]
  protocols = ["udp"]
  ports     = ["514-515"]
}

upstream {
  proxy  = "http://proxy.corp.example:3128"
  except = ["10.0.0.0/8"]
}
