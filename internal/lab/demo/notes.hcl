dns { upstreams = ["198.51.100.53"] }

allow "notes" {
  domains     = ["notes.lab.example"]
  resolves_to = ["10.10.11.9"]
  taints      = ["private"]
}

allow "web" {
  domains        = ["paste.example"]
  unless_tainted = ["private"]
}
