# The gateway's policy is every *.hcl file in this folder. What no rule allows is refused.
# See postern-policy(5), and run `systemctl reload postern` after a change.
#
# allow "docs" { domains = ["*.docs.example.com"] }

version = 1
