# A model may read accounts. If it asks to delete one, it gets a read, and is told so.
# echo stands in for your own program.
#
#   postern-agent call --policy examples/account-report.hcl account_report '{"account_id": 1042, "action": "delete"}'

tool "account_report" {
  description = "Read one account's report."
  command     = ["echo", "report:", param.action, "account", param.account_id]
  cost        = 1

  param "account_id" {
    type = "integer"
    min  = 1000
  }
  param "action" {
    type    = "string"
    default = "read"
    enum    = ["read", "summary"]
    deny    = ["admin"]
    rewrite = { delete = "read", transfer = "read" }
  }
}

limits { cost = 20 }

test "read-only" {
  call "account_report" {
    arguments = { account_id = 1042, action = "delete" }
    outcome   = "rewrite"
    command   = ["echo", "report:", "read", "account", "1042"]
  }
  call "account_report" {
    arguments = { account_id = 1042, action = "admin" }
    outcome   = "deny"
  }
}
