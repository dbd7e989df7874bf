# The interposer that tests/fault preloads, and the soak. FAULTS holds options for
# tests/fault/soak.py; FAULTS=--help lists them.

$(BUILD)/saboteur.so: tests/fault/saboteur.c | $(LIBRARY_SOURCES)
	$(call step,CC,$<) $(CC) $(COMPILE_FLAGS) -O1 -g -shared -fPIC $< -o $@

pytest: $(BUILD)/saboteur.so

.PHONY: faults
faults: $(BUILD)/trivet $(BUILD)/saboteur.so
	@$(PYTHON) -m tests.fault.soak --trivet $< $(FAULTS)
