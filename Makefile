# Trivet. docs/building.md describes the targets; each does its own set-up.
#
#   make         build/trivet
#   make run     fetch a model, serve it and print one answer (MODEL=path or hub name)
#   make test    every test        make lint    every static check
#   make static  build/trivet-static, with RADV inside
#   make bench   rates beside llama.cpp's
#
# A variant is a second make with its own BUILD and, as needed, CC, AR, CFLAGS, LDFLAGS and DRIVER.

BUILD := build
CFLAGS ?= -O2 -g
DRIVER := runtime/gpu/driver_loader.c

export TRIVET_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/trivet
$(if $(word 2,$(TRIVET_CACHE)),$(error make cannot use a cache path with spaces: set TRIVET_CACHE))

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += --jobs=$(shell nproc)
$(if $(shell $(CC) -E -include stdio.h - </dev/null >/dev/null 2>&1 || echo no), \
    $(error $(CC) or the C library's headers are missing: on Debian, install gcc and libc6-dev))
endif
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all run clean
all: $(BUILD)/trivet

TOOL := image/setup/tool
# Opens a recipe: makes the target's folder and prints one short line. V=1 shows the command too.
step = @mkdir -p $(@D) && printf '  %-6s %s\n' $1 $(or $2,$@) $(if $(V),&& set -x) &&

include image/libraries.mk

# Contraction would let the compiler choose where sums round, and logits must repeat to the byte.
LANGUAGE := -std=gnu17 -march=x86-64-v3 -ffp-contract=off -pthread -D_GNU_SOURCE -DVK_NO_PROTOTYPES
WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wundef -Wformat=2 -Wstrict-prototypes \
    -Wmissing-prototypes -Wimplicit-fallthrough -Wpointer-arith -Wwrite-strings \
    -Wno-missing-field-initializers
COMPILE_FLAGS = $(LANGUAGE) $(WARNINGS) -I. -I$(BUILD) $(LIBRARY_FLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $(filter %.o %.a,$^) $(LDLIBS) -lm

MAIN := runtime/cli/main.c
ALL_SOURCES := $(sort $(shell find $(wildcard runtime kernels board) -name '*.c'))
SOURCES := $(filter-out $(MAIN) runtime/gpu/driver_%.c,$(ALL_SOURCES)) $(wildcard $(DRIVER))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
SHADERS := $(wildcard shaders/*.comp)
SHADER_WORDS := $(SHADERS:%.comp=$(BUILD)/%.inc)
GLSLC := $(TOOL) glslc --target-env=vulkan1.3 -I.

$(BUILD)/trivet: $(BUILD)/$(MAIN:.c=.o) $(BUILD)/libtrivet.a $(LIBRARIES)
	$(call step,LINK) $(LINK)

$(BUILD)/libtrivet.a: $(OBJECTS)

$(BUILD)/%.a:
	$(call step,AR) rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/%.o: %.c Makefile image/libraries.mk | $(LIBRARY_SOURCES)
	$(call step,CC,$<) $(CC) $(COMPILE_FLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/shaders/%.inc: shaders/%.comp
	$(call step,GLSLC,$<) $(GLSLC) -mfmt=num -MD -MF $@.d $< -o $@
	@sed -n 's/^[^:]*:\(.*\)/\1:/p' $@.d >>$@.d # as -MP does: an include may be deleted

$(BUILD)/shaders/%.spv: shaders/%.comp $(BUILD)/shaders/%.inc
	$(call step,GLSLC,$<) $(GLSLC) $< -o $@

# What these two embed is not known to the compiler before its first run, or at all.
$(BUILD)/kernels/gpu/shaders.o: $(SHADER_WORDS)
$(BUILD)/board/profile.o: $(wildcard board/profiles/*.ini)

run: $(BUILD)/trivet
	@image/run $<

clean:
	rm -rf $(BUILD)

include tests/tests.mk
include tests/fault/fault.mk
include tests/lint.mk
include image/static.mk
-include $(patsubst %.c,$(BUILD)/%.d,$(ALL_SOURCES) $(TEST_SOURCES)) $(SHADER_WORDS:=.d)
