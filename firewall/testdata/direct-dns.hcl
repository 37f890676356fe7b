allow "resolver" {
  cidrs      = ["10.10.11.2"]
  direct_dns = true
}
