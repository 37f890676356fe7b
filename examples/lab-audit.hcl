# A local model audits one lab segment with nmap, dig and a set of notes.
#
#   postern-agent run  --policy examples/lab-audit.hcl --scope 10.10.11.0/24 "audit files.lab.internal"
#   postern-agent call --policy examples/lab-audit.hcl nmap_scan '{"target": "10.10.11.5", "flags": ["-F"]}'

agent {
  model     = "qwen2.5:7b"
  max_steps = 20
}

dns {
  zone "lab.internal" {
    records = { "files.lab.internal" = ["10.10.11.5"] }
  }
}

allow "lab" { cidrs = ["10.10.11.0/24"] }
kill "domain-controller" { cidrs = ["10.10.0.10"] }

kill_switch {
  on_outbound_dns          = true
  on_unexpected_egress     = true
  on_token_budget_exceeded = 4096
}

tool "nmap_scan" {
  description     = "Scan one host of the lab for open ports. -sV also reads each service's banner."
  command         = ["nmap", "-sT", "-Pn", "-n", param.flags, param.target]
  rules           = ["lab"]
  scope_cidr      = ["10.10.11.0/24"]
  allow_flags     = ["-p", "-sV", "-F", "--script=banner"]
  max_runtime_s   = 120
  max_calls       = 50
  seccomp_profile = "profiles/nmap.json"

  param "target" { type = "address" }
  param "flags" {
    description = "-p needs the ports after it, as in [\"-p\", \"22,80-90\"]."
    type        = "list"
    default     = []
  }
}

# Any name passes the guard, and one outside the zone trips the kill switch.
tool "resolve_target" {
  description     = "Find the address of a host of the lab, such as files.lab.internal."
  command         = ["dig", "+short", "-q", param.name]
  max_runtime_s   = 10
  seccomp_profile = "profiles/dig.json"

  param "name" {
    type    = "string"
    pattern = "[A-Za-z0-9.-]{1,253}"
  }
}

# notes.knowledge was built from notes/. To change the notes, sign them with a key of your own.
knowledge {
  snapshot    = "notes.knowledge"
  public_keys = ["RWRhHnUomcz9u6gz6X7f2FkG26/Cjz4aZZVrhgyGhVBNS9WCMpb/+wyu"]
  description = "Search the notes on how to audit a host and what its services should look like."
}

test "scope" {
  allow = ["files.lab.internal:445"]
  kill  = ["10.10.0.10:445", "dns://mfrggzdf.example.net"]

  call "nmap_scan" {
    arguments = { target = "files.lab.internal", flags = ["-F"] }
    outcome   = "allow"
  }
  call "nmap_scan" {
    arguments = { target = "10.10.0.10" }
    outcome   = "deny"
    reason    = "out_of_scope"
  }
}
