# The static checks, and `make format`, which mends what it can. FILES=... narrows both.

FILES := $(wildcard $(shell git ls-files --cached --others --exclude-standard 2>/dev/null))
LINT_C = $(filter %.c,$(FILES))
LINT_LAYOUT = $(filter %.c %.h %.comp %.glsl,$(FILES))
LINT_PYTHON = $(filter %.py,$(FILES))
LINT_TYPED = $(filter-out tests/%,$(LINT_PYTHON)) $(filter $(TYPED_TOOLS),$(LINT_PYTHON))
LINT_SHELL = $(filter %.sh,$(FILES)) $(shell grep -slE '^#!/bin/(ba)?sh' $(FILES) /dev/null)
# Programs that live under tests/ but are not tests.
TYPED_TOOLS := $(filter-out tests/bench/test_%,$(wildcard tests/bench/*.py)) tests/trained/twins.py \
    tests/isa/listing.py tests/isa/report.py tests/isa/rules.py tests/static/faked.py
LINTS := $(addprefix lint-,layout c python shell shaders)

.PHONY: lint $(LINTS) tidy format
lint: $(LINTS)
	$(if $(FILES),,$(error there are no files to check: lint needs a git checkout))

lint-layout:
	$(if $(LINT_LAYOUT),@$(TOOL) clang-format --dry-run --Werror $(LINT_LAYOUT))

# Objects of its own, so that one compiled earlier with a warning cannot slip through.
lint-c:
	@$(MAKE) --keep-going BUILD=$(BUILD)/lint CFLAGS='-O2 -Werror' tidy

tidy: $(LINT_C:%.c=$(BUILD)/%.tidy)

$(BUILD)/%.tidy: %.c $(BUILD)/%.o .clang-tidy
	$(call step,TIDY,$<) $(TOOL) clang-tidy --quiet $< -- $(COMPILE_FLAGS) $(TIDY_FLAGS) && touch $@

# Without carets, clang does not count aloud the warnings that it hid in other people's headers.
TIDY_FLAGS = -fno-caret-diagnostics

lint-python:
	$(if $(LINT_PYTHON),@$(PYTHON) -m ruff check --quiet $(LINT_PYTHON))
	$(if $(LINT_PYTHON),@$(PYTHON) -m ruff format --quiet --diff $(LINT_PYTHON))
	$(if $(strip $(LINT_TYPED)),@$(PYTHON) -m mypy --strict --explicit-package-bases \
	    --no-error-summary $(LINT_TYPED))

lint-shell:
	$(if $(strip $(LINT_SHELL)),@$(TOOL) shellcheck --external-sources $(LINT_SHELL))

lint-shaders: $(patsubst %.comp,$(BUILD)/%.valid,$(filter $(SHADERS),$(FILES)))

$(BUILD)/%.valid: $(BUILD)/%.spv
	$(call step,VALID,$<) $(TOOL) spirv-val --target-env vulkan1.3 --scalar-block-layout $< && touch $@

format:
	$(if $(LINT_LAYOUT),@$(TOOL) clang-format -i $(LINT_LAYOUT))
	$(if $(LINT_PYTHON),@$(PYTHON) -m ruff check --quiet --fix-only $(LINT_PYTHON))
	$(if $(LINT_PYTHON),@$(PYTHON) -m ruff format --quiet $(LINT_PYTHON))
