allow "by-name" { domains = ["allowed.example"] }
allow "by-address" { cidrs = ["203.0.113.30"] }
