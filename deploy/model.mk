OLLAMA_VERSION := 0.24.0
OLLAMA := $(TOOLS)/ollama-$(OLLAMA_VERSION)
MODELS := $(TOOLS)/models
HF_ENDPOINT ?= https://huggingface.co
# Any size of SmolLM2 fits the template in deploy/model.
CHAT_MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
EMBED_MODEL := sentence-transformers/all-MiniLM-L6-v2
MODEL_PARTS := config.json tokenizer.json tokenizer_config.json special_tokens_map.json model.safetensors
MODEL_FILES := $(addprefix $(MODELS)/$(CHAT_MODEL)/,$(MODEL_PARTS) generation_config.json) \
	$(addprefix $(MODELS)/$(EMBED_MODEL)/,$(MODEL_PARTS) modules.json 1_Pooling/config.json)

.PHONY: test-model

test-model: $(OLLAMA)/installed $(MODEL_FILES)
	@deploy/setup.sh test
	POSTERN_OLLAMA=$(OLLAMA)/bin/ollama POSTERN_CHAT_MODEL=$(MODELS)/$(CHAT_MODEL) POSTERN_EMBED_MODEL=$(MODELS)/$(EMBED_MODEL) \
		go test -count=1 -v -timeout 60m -tags model -run TestRealModel ./internal/test/e2e

$(OLLAMA)/installed:
	@command -v micromamba >/dev/null || \
		{ echo "Ollama comes from conda-forge: install micromamba, and run this again" >&2; exit 1; }
	@echo "Installing Ollama $(OLLAMA_VERSION) from conda-forge into $(@D)"
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge 'ollama=$(OLLAMA_VERSION)=cpu*'
	touch $@

$(MODEL_FILES): $(MODELS)/%:
	@echo "Downloading $*"
	@curl --fail --location --retry 3 --progress-bar --create-dirs --output $@.part \
		$(HF_ENDPOINT)/$$(echo $* | sed 's|/|/resolve/main/|2')
	@mv $@.part $@
