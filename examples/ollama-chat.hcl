# A third-party agent may talk to the host's Ollama, and cannot make it pull, push or fetch.
# Start Ollama with OLLAMA_NO_CLOUD=1, or a chat with a cloud model is itself a way out.
#
#   postern run --policy examples/ollama-chat.hcl -- some-agent

host_port "ollama-chat" {
  port    = 11434
  methods = ["POST"]
  paths   = ["/api/chat", "/api/generate", "/api/embed", "/api/show", "/v1/chat/completions", "/v1/embeddings"]
}

host_port "ollama-models" {
  port    = 11434
  methods = ["GET", "HEAD"]
  paths   = ["/", "/api/tags", "/api/version", "/v1/models"]
}
