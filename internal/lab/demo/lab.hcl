dns { upstreams = ["198.51.100.53"] }

allow "lab" { cidrs = ["10.10.11.0/24"] }
allow "files" { domains = ["files.lab.example"] }

kill_switch { on_outbound_dns = true }
