# `make static`: one musl executable with RADV inside. docs/static.md describes it.

PIN_mesa := 5296b88a0f1e012e2cb9ada150a2bbadf728ca81e5a4fb2ab43c83a4d2158606 \
    m/mesa/mesa_26.1.6.orig.tar.xz
PIN_libdrm := ac36293f61ca4aafaf4b16a2a7afff312aa4f5c37c9fbd797de9e3c0863ca379 \
    libd/libdrm/libdrm_2.4.124.orig.tar.xz

# Named after all that goes into it, comments apart.
RADV := $(TRIVET_CACHE)/radv/$(shell { echo $(PIN_mesa) $(PIN_libdrm); \
    grep -hv '^ *\#' image/build-radv image/radv-requirements.txt; } | sha256sum | cut -c1-12)

$(RADV): | $(call source,mesa) $(call source,libdrm)
	@image/build-radv $@ $(call source,mesa) $(call source,libdrm)

# RADV's entry points are weak, so only the whole archive brings them in. Zig would define NDEBUG,
# and forbid 512-bit vectors even to the functions that ask for them.
STATIC := $(BUILD)/static
STATIC_VARIANT := BUILD=$(STATIC) DRIVER=runtime/gpu/driver_static.c \
    CC=$(RADV)/bin/musl-cc AR=$(RADV)/bin/musl-ar \
    CFLAGS='-O2 -g -UNDEBUG -mevex512 -ffunction-sections -fdata-sections' \
    LDFLAGS='-static -Wl,--gc-sections -Wl,-z,stack-size=8388608' \
    LDLIBS='-Wl,--whole-archive $(RADV)/libradv.a -Wl,--no-whole-archive \
        $(RADV)/usr/lib/libdrm_amdgpu.a $(RADV)/usr/lib/libdrm.a -lc++'

.PHONY: static
static: | $(RADV)
	@$(MAKE) $(STATIC_VARIANT) $(STATIC)/trivet
	$(call step,STRIP,$(BUILD)/trivet-static) strip -o $(BUILD)/trivet-static $(STATIC)/trivet

# Inside the variant: a new Mesa, compiler or flag makes everything anew.
ifeq ($(DRIVER),runtime/gpu/driver_static.c)
$(OBJECTS) $(BUILD)/$(MAIN:.c=.o): $(CC) image/static.mk
endif

include tests/static/static.mk
