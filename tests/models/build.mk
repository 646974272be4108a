# Checks against real models and other implementations. They download what they need, but for
# llama.cpp's tools, which come from PATH.
MODELS_VENV := $(BUILD)/models-venv
# Set this to use an environment that already has requirements.txt.
MODELS_PYTHON ?= $(MODELS_VENV)/bin/python

$(MODELS_VENV)/bin/python: tests/models/requirements.txt
	$(PYTHON) -m venv --clear --copies $(MODELS_VENV)
	$(MODELS_VENV)/bin/pip install --quiet --requirement $<

# The offline tests use this program too.
fixtures: $(BUILD)/tests/model-dump
$(BUILD)/tests/model-dump: $(call objects,tests/models/model-dump.c) $(INFERENCE_ARCHIVES)
	$(link)
$(BUILD)/tests/model-dump: LIBS += $(INFERENCE_LIBS)

$(BUILD)/tests/render-template: $(call objects,tests/models/render-template.c) $(INFERENCE_ARCHIVES)
	$(link)
$(BUILD)/tests/render-template: LIBS += $(INFERENCE_LIBS)

MODELS_VENV_IF_USED := $(filter $(MODELS_VENV)/%,$(MODELS_PYTHON))

.PHONY: test-models tiny-model record-logits
test-models: ## check the worker against real models and other implementations (downloads)
test-models: all fixtures $(BUILD)/tests/render-template $(MODELS_VENV_IF_USED)
	$(Q)$(TEST_ENV) $(MODELS_PYTHON) -m pytest --timeout 1800 $(PYTEST_FLAGS) tests/models

tiny-model: $(MODELS_VENV_IF_USED) ## train the committed tiny model again
	$(MODELS_PYTHON) -m fixtures.models.train_tiny

record-logits: ## record transformers' logits again, for the offline tests
record-logits: $(BUILD)/fixtures/random-model $(MODELS_VENV_IF_USED)
	$(MODELS_PYTHON) -m fixtures.models.record_logits $(BUILD)/fixtures/random-model
	$(MODELS_PYTHON) -m fixtures.models.record_embeddings $(BUILD)/fixtures/random-model
