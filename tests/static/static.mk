# What needs the static program: its own tests, and RADV on a faked gfx1013 and gfx1151.

.PHONY: faked test-static isa

faked: static
	@$(MAKE) $(STATIC_VARIANT) $(STATIC)/trivet-faked

test-static: faked
	$(PYTEST_RUN) tests/static

# ISA=--rewrite accepts the counts as the new baseline; ISA=--help lists the rest.
isa: faked
	@$(PYTHON) -m tests.isa.report $(ISA)

FAKE_SOURCES := $(wildcard tests/static/*.c)
FAKE_WRAPPED := aco_compile_shader card_find drmFreeDevice drmFreeDevices drmGetDevice2 drmGetDevices2 \
    drmGetNodeTypeFromFd gpu_compile gpu_dispatch ioctl
MESA_INCLUDES := $(addprefix -isystem $(call source,mesa)/,include src src/amd src/amd/common) \
    $(addprefix -isystem $(call source,libdrm)/,. include/drm)

$(BUILD)/trivet-faked: $(patsubst %.c,$(BUILD)/%.o,$(MAIN) $(FAKE_SOURCES)) \
    $(BUILD)/amdgpu_devices.o $(BUILD)/libtrivet.a $(LIBRARIES)
	$(call step,LINK) $(LINK) $(FAKE_WRAPPED:%=-Wl,-wrap,%)

$(BUILD)/amdgpu_devices.o: image/static.mk | $(call source,mesa) $(call source,libdrm)
	$(call step,CC,amdgpu_devices) $(CC) $(MESA_INCLUDES) -w \
	    -c $(call source,mesa)/src/amd/common/amdgpu_devices.c -o $@

# Only the linker calls a wrapper, so no header declares one.
$(BUILD)/tests/static/%: private COMPILE_FLAGS += $(MESA_INCLUDES) -Wno-missing-prototypes
$(FAKE_SOURCES:%.c=$(BUILD)/%.o): | $(call source,mesa) $(call source,libdrm)
-include $(FAKE_SOURCES:%.c=$(BUILD)/%.d)
