# What needs the static program: its own tests, and RADV on faked AMD GPUs.

.PHONY: faked test-static isa

faked: static
	@$(MAKE) $(STATIC_VARIANT) $(STATIC)/trivet-faked

test-static: faked
	$(PYTEST_RUN) tests/static

# ISA=--rewrite accepts the counts as the new baseline; ISA=--help lists the rest.
isa: | $(RADV)
	@$(MAKE) $(STATIC_VARIANT) $(STATIC)/trivet-listing
	@$(PYTHON) -m tests.isa.report $(ISA)

PIN_mimalloc := d00894960015ab2eecd0a8c738462796d6ef9ec2ec9c3f734eb85d1e57eb1ae3 \
    m/mimalloc/mimalloc_3.0.1+ds.orig.tar.xz

FAKE_SOURCES := $(wildcard tests/static/*.c)
FAKE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(MAIN) $(filter tests/static/fake_%,$(FAKE_SOURCES))) \
    $(BUILD)/amdgpu_devices.o
FAKE_WRAPPED := aco_compile_shader card_find drmFreeDevice drmFreeDevices drmGetDevice2 drmGetDevices2 \
    drmGetNodeTypeFromFd ioctl selftest_run
LISTING_WRAPPED := $(FAKE_WRAPPED) gpu_barrier gpu_compile gpu_dispatch gpu_require launch_op \
    launch_sampling profile_text
MESA_INCLUDES := $(addprefix -isystem $(call source,mesa)/,include src src/amd src/amd/common) \
    $(addprefix -isystem $(call source,libdrm)/,. include/drm)

$(BUILD)/trivet-faked: $(FAKE_OBJECTS) $(BUILD)/libtrivet.a $(LIBRARIES)
	$(call step,LINK) $(LINK) $(FAKE_WRAPPED:%=-Wl,-wrap,%)

$(BUILD)/trivet-listing: $(FAKE_OBJECTS) $(BUILD)/tests/static/listings.o $(BUILD)/mimalloc.o \
    $(BUILD)/libtrivet.a $(LIBRARIES)
	$(call step,LINK) $(LINK) $(LISTING_WRAPPED:%=-Wl,-wrap,%)

# With musl's own allocator the compiler takes twice as long.
$(BUILD)/mimalloc.o: image/static.mk | $(call source,mimalloc)
	$(call step,CC,mimalloc) $(CC) -O2 -w -DNDEBUG -DMI_MALLOC_OVERRIDE -DMI_LIBC_MUSL \
	    -I$(call source,mimalloc)/include -c $(call source,mimalloc)/src/static.c -o $@

$(BUILD)/amdgpu_devices.o: image/static.mk | $(call source,mesa) $(call source,libdrm)
	$(call step,CC,amdgpu_devices) $(CC) $(MESA_INCLUDES) -w \
	    -c $(call source,mesa)/src/amd/common/amdgpu_devices.c -o $@

# Only the linker calls a wrapper, so no header declares one.
$(BUILD)/tests/static/%: private COMPILE_FLAGS += $(MESA_INCLUDES) -Wno-missing-prototypes
$(FAKE_SOURCES:%.c=$(BUILD)/%.o): | $(call source,mesa) $(call source,libdrm)
-include $(FAKE_SOURCES:%.c=$(BUILD)/%.d)
