# The tests. `make unit-NAME` runs tests/unit/NAME_test.c alone, and `make pytest PYTEST=...`
# passes arguments to pytest.

TEST_SOURCES := $(wildcard tests/unit/*.c)
UNIT_NAMES := $(patsubst tests/unit/%_test.c,%,$(filter %_test.c,$(TEST_SOURCES)))
UNIT_RUNS := $(UNIT_NAMES:%=unit-%)
PYTHON := image/setup/python tests/requirements.txt
PYTEST := tests
PYTEST_RUN = $(PYTHON) -m pytest --config-file tests/pytest.ini --quiet --trivet $(BUILD)/trivet

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# As a shared library beside ASan's, UBSan ignores log_path, where conftest.py looks for reports.
SANITIZED := BUILD=$(BUILD)/sanitized LIBRARY_BUILD=$(LIBRARY_BUILD) CC=gcc \
    CFLAGS='-O1 -g -Werror $(SANITIZERS)' LDFLAGS='-static-libasan -static-libubsan'

.PHONY: test unit $(UNIT_RUNS) test-kernels pytest sanitized kl trained-models

# The passes take turns, each with every core.
test: $(BUILD)/trivet trained-models
	@$(MAKE) unit
	@$(MAKE) pytest PYTEST='tests --numprocesses=$(shell nproc) --dist=worksteal'
	@$(MAKE) sanitized

unit: $(UNIT_RUNS)

# Adds the cases that take minutes on a CPU: each board's own profile at every width, and more shapes.
test-kernels:
	@TRIVET_ALL_KERNELS=1 $(MAKE) $(filter unit-gpu_%,$(UNIT_RUNS))
	@$(MAKE) pytest PYTEST='tests/fault/test_tuner.py -m long'

pytest: $(BUILD)/trivet
	$(PYTEST_RUN) $(PYTEST)

sanitized: $(LIBRARIES) $(LIBRARY_BUILD)/cmocka.o
	@$(MAKE) $(SANITIZED) $(BUILD)/sanitized/trivet $(filter-out unit-gpu_%,$(UNIT_RUNS))
	@$(MAKE) $(SANITIZED) pytest \
	    PYTEST='tests --numprocesses=$(shell nproc) -m "not unsanitized and not gpu and not long"'
	@$(MAKE) $(SANITIZED) pytest \
	    PYTEST='tests/model/test_tiny.py --numprocesses=$(shell nproc) -k "llama_cpps and gpu"'

kl: $(BUILD)/trivet
	$(PYTEST_RUN) tests/trained tests/model -m long -k '$(KL)' \
	    --timeout=1800 -rP --show-capture=stdout

trained-models:
	@$(PYTHON) -m tests.trained.twins smol.Q8_0 smol-rotated.PQ2_0 smol-ternary.PQ2_0 \
	    smol-experts.Q4_K >/dev/null

$(BUILD)/tests/unit/helpers.a: $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_test.c,$(TEST_SOURCES)))

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(BUILD)/tests/unit/helpers.a \
    $(BUILD)/libtrivet.a $(LIBRARIES) $(LIBRARY_BUILD)/cmocka.o
	$(call step,LINK) $(LINK)

$(UNIT_RUNS): unit-%: $(BUILD)/tests/unit/%_test
	$(if $(filter gpu_%,$*),tests/with-lavapipe) $<

# BENCH holds options for tests/bench/compare.py; BENCH=--help lists them.
.PHONY: bench
bench: $(BUILD)/trivet
	@peer=$(or $(PEER),$$(tests/bench/peer-bundle)) && $(PYTHON) -m tests.bench.compare \
	    --trivet $< --peer "$$peer" --json $(BUILD)/bench.json $(BENCH)
