package schema

// Policy is the top level of a policy's files. It is made of literals alone, so nothing runs at start-up.
var Policy = &Block{Attributes: []Attribute{{"version", Number}, {"include", List}}, Blocks: []*Block{
	{Type: "locals", AddsUp: true, FreeNames: true},
	{Type: "allow", Form: Labelled, Attributes: rule, Blocks: inRule},
	{Type: "ask", Form: Labelled, Attributes: rule, Blocks: inRule},
	{Type: "deny", Form: Labelled, Attributes: rule, Blocks: inRule},
	{Type: "kill", Form: Labelled, Attributes: rule, Blocks: inRule},
	{Type: "kill_switch", Form: OptionalLabel, Attributes: []Attribute{
		{"on_outbound_dns", Bool}, {"on_unexpected_egress", Bool}, {"on_refused_tool_call", Bool}, {"on_token_budget_exceeded", Number}, {"dry_run", Bool},
		{"sources", List}, {"clients", List},
	}},
	{Type: "limits", Form: OptionalLabel, Attributes: []Attribute{
		{"bytes_out", Size}, {"requests_per_minute", Number}, {"flows_per_minute", Number}, {"open_flows", Number}, {"distinct_names", Number},
		{"sources", List}, {"clients", List}, {"window", String}, {"on_exceeded", String}, {"cost", Number},
	}},
	{Type: "dns", AddsUp: true, Attributes: []Attribute{{"upstreams", List}}, Blocks: []*Block{
		{Type: "zone", Form: Labelled, Attributes: []Attribute{{"upstreams", List}, {"records", Map}}},
		{Type: "tunnelling", Attributes: []Attribute{{"max_bytes", Size}, {"window", String}, {"action", String}}},
	}},
	{Type: "upstream", Attributes: []Attribute{{"proxy", String}, {"except", List}, {"ca_file", String}}},
	{Type: "secret", Form: Labelled, Attributes: []Attribute{
		{"env", String}, {"file", String}, {"placeholder", String}, {"domains", List}, {"headers", List}, {"query", List},
		{"optional", Bool}, {"exclusive", Bool}, {"sources", List}, {"clients", List},
	}},
	{Type: "signature", Form: Labelled, Attributes: []Attribute{{"pattern", String}, {"action", String}}},
	{Type: "alert", Form: Labelled, Attributes: []Attribute{
		{"on", List}, {"webhook", String}, {"webhook_file", String}, {"header_file", String}, {"format", String}, {"command", List}, {"syslog", Mixed},
	}},

	{Type: "client", Form: Labelled, Attributes: []Attribute{{"mac", String}, {"addresses", List}, {"groups", List}, {"monitor", Bool}, {"description", String}}},
	{Type: "inbound", Form: Labelled, Attributes: []Attribute{
		{"from", List}, {"to", List}, {"ports", List}, {"protocols", List}, {"expires", String}, {"description", String},
	}},

	{Type: "filesystem", AddsUp: true, Attributes: []Attribute{
		{"home", String}, {"read", List}, {"write", List}, {"hide", List}, {"protect", List}, {"sockets", List}, {"repository", Bool},
	}},
	{Type: "environment", AddsUp: true, Attributes: []Attribute{{"pass", List}, {"set", Map}}},
	{Type: "file", Form: Labelled, Attributes: []Attribute{{"content", String}}},
	{Type: "host_port", Form: OptionalLabel, Attributes: []Attribute{{"port", Number}, {"methods", List}, {"paths", List}, {"taints", List}, {"unless_tainted", List}}},

	{Type: "agent", Attributes: []Attribute{
		{"model", String}, {"model_digest", String}, {"max_steps", Number}, {"context_tokens", Number}, {"instructions", String},
	}},
	{Type: "knowledge", Attributes: []Attribute{
		{"snapshot", String}, {"public_keys", List}, {"tool", String}, {"description", String}, {"max_results", Number}, {"max_calls", Number},
	}},
	{Type: "tool", Form: Labelled, Attributes: []Attribute{
		{"description", String}, {"command", List}, {"rules", List}, {"scope_cidr", List}, {"allow_flags", List}, {"deny_flags", List},
		{"max_calls", Number}, {"cost", Number}, {"max_runtime_s", Number}, {"max_output", Size}, {"max_memory", Size}, {"max_processes", Number},
		{"seccomp_profile", String}, {"executables", List}, {"read", List}, {"write", List}, {"taints", List}, {"unless_tainted", List},
	}, Blocks: []*Block{
		{Type: "param", Form: Labelled, Attributes: []Attribute{
			{"description", String}, {"type", String}, {"min", Number}, {"max", Number}, {"pattern", String}, {"max_length", Number},
			{"default", Mixed}, {"enum", List}, {"deny", List}, {"rewrite", Map}, {"log", Bool},
		}},
		{Type: "http", Attributes: []Attribute{{"method", String}, {"url", String}, {"headers", Map}, {"body", Mixed}}},
		{Type: "kill_switch", Form: OptionalLabel, Attributes: []Attribute{
			{"on_outbound_dns", Bool}, {"on_unexpected_egress", Bool}, {"on_refused_tool_call", Bool}, {"on_token_budget_exceeded", Number}, {"dry_run", Bool},
		}},
	}},

	{Type: "test", Form: Labelled, Attributes: []Attribute{
		{"allow", List}, {"ask", List}, {"deny", List}, {"kill", List}, {"source", String}, {"client", String}, {"at", String}, {"resolves_to", String},
		{"tainted", List},
	}, Blocks: []*Block{
		{Type: "call", Form: Labelled, Attributes: []Attribute{{"arguments", Map}, {"outcome", String}, {"reason", String}, {"command", List}}},
	}},
}}

// Every kind of rule has the same words, so that the decoder can say where one that is out of place belongs.
var (
	rule = []Attribute{
		{"domains", List}, {"cidrs", List}, {"except", List}, {"ports", List}, {"protocols", List}, {"sources", List}, {"clients", List}, {"resolves_to", List},
		{"direct_dns", Bool}, {"methods", List}, {"paths", List}, {"git", Map}, {"inspect", Bool}, {"timeout_s", Number}, {"quiet", Bool},
		{"domains_file", String}, {"cidrs_file", String}, {"expires", String}, {"description", String},
		{"taints", List}, {"unless_tainted", List}, {"if_tainted", List}, {"mcp", Map},
	}
	inRule = []*Block{{Type: "limits", Form: OptionalLabel, Attributes: []Attribute{
		{"bytes_out", Size}, {"requests_per_minute", Number}, {"flows_per_minute", Number}, {"open_flows", Number}, {"distinct_names", Number},
		{"sources", List}, {"clients", List}, {"window", String}, {"on_exceeded", String},
	}}}
)
