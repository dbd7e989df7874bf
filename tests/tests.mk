# Tests. `make unit-NAME` builds and runs tests/unit/NAME_test.c alone.

TEST_SOURCES := $(wildcard tests/unit/*.c)
UNIT_NAMES := $(patsubst tests/unit/%_test.c,%,$(filter %_test.c,$(TEST_SOURCES)))
UNIT_RUNS := $(UNIT_NAMES:%=unit-%)

.PHONY: test unit $(UNIT_RUNS)
test: unit
unit: $(UNIT_RUNS)

$(BUILD)/tests/unit/helpers.a: $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_test.c,$(TEST_SOURCES)))

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(BUILD)/tests/unit/helpers.a \
    $(BUILD)/libtrivet.a $(LIBRARIES) $(LIBRARY_BUILD)/cmocka.o
	$(call step,LINK) $(LINK)

$(UNIT_RUNS): unit-%: $(BUILD)/tests/unit/%_test
	$(if $(filter gpu_%,$*),tests/with-lavapipe) $<
