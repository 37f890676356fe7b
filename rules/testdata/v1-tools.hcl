agent {
  model        = "qwen2.5:7b"
  model_digest = "sha256:0123456789AB"
  max_steps    = 20
}

allow "lab" { cidrs = ["10.0.0.0/8"] }
deny "printer" { cidrs = ["10.10.11.9"] }
kill_switch { on_token_budget_exceeded = 4096 }
limits { cost = 10 }
signature "encoded_name" { action = "off" }

tool "scan" {
  command       = concat(["nmap", "-sT"], param.flags, [param.target])
  rules         = ["lab"]
  scope_cidr    = ["10.10.11.0/24"]
  deny_flags    = ["-oN", "--script=http-fetch"]
  allow_flags   = ["-p"]
  max_runtime_s = 120
  max_calls     = 50
  max_output    = "64KB"
  kill_switch { on_unexpected_egress = true }

  param "target" { type = "address" }
  param "flags" {
    type    = "list"
    default = []
  }
}

tool "report" {
  cost = 2
  http {
    method = "POST"
    url    = "https://reports.example.com/${param.id}"
    body   = { action = param.action }
  }

  param "id" {
    type = "integer"
    min  = 1000
  }
  param "action" {
    type    = "string"
    default = "read"
    deny    = ["admin"]
    rewrite = { delete = "read" }
  }
}

tool "elsewhere" {
  command    = ["true"]
  rules      = ["lab"]
  scope_cidr = ["10.20.0.0/16"]
}
