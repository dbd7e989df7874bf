# The C libraries: upstream's sources, pinned by hash and compiled with the program's own compiler.
#
# A pin is a SHA-256 and a path in Debian's pool, or a URL. $(call source,NAME) is the folder that
# it unpacks to, and making that folder fetches it.

PIN_cmocka := 810570eb0b8d64804331f82b29ff47c790ce9cd6b163e98d47a4807047ecad82 \
    c/cmocka/cmocka_1.1.7.orig.tar.xz
PIN_inih := 062279922805f5e9a369551a08d5ddb506140fe50774183ffdbb7c22bb97e3f4 \
    libi/libinih/libinih_59.orig.tar.gz
# llhttp's own tarball needs Node to generate its C. aiohttp's release carries 9.2.1 generated.
PIN_llhttp := 16f8a2c9538c14a557b4d309ed4d0a7c60f0253e8ed7b6c9a2859a7582f8b1b8 \
    p/python-aiohttp/python-aiohttp_3.11.16.orig.tar.gz
PIN_utf8proc := 18c1626e9fc5a2e192311e36b3010bfc698078f692888940f1fa150547abb0c1 \
    u/utf8proc/utf8proc_2.9.0.orig.tar.gz
PIN_volk := 2a563c9dd926c804d91d7b84c59516678ccb32d039038049fc20eb22547c88fb \
    v/vulkan-volk/vulkan-volk_1.4.304.0.orig.tar.gz
PIN_vulkan := 6e37284e5c8ef5f06cef273cc207f0b31cb3b63c1ea2875639e843b01da4e6d7 \
    v/vulkan-loader/vulkan-loader_1.4.309.0.orig.tar.xz
PIN_xxhash := aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80 \
    x/xxhash/xxhash_0.8.3.orig.tar.gz
PIN_yyjson := ae6fde69a193e10afab426ef13f113d6903446405f9db9ee98bfb572bd6c961a \
    y/yyjson/yyjson_0.10.0+ds.orig.tar.xz

source = $(TRIVET_CACHE)/sources/$1/$(firstword $(PIN_$1))

$(TRIVET_CACHE)/sources/%:
	@image/setup/fetch-source $@ $(PIN_$(*D))

LLHTTP := $(call source,llhttp)/vendor/llhttp
LIBRARY_SOURCES := $(foreach name,cmocka inih llhttp utf8proc volk vulkan xxhash yyjson, \
    $(call source,$(name)))
LIBRARY_FLAGS := $(addprefix -isystem ,$(call source,cmocka)/include $(call source,inih) \
    $(LLHTTP)/build $(call source,utf8proc) $(call source,volk) \
    $(call source,vulkan)/vulkan-headers/include $(call source,xxhash) $(call source,yyjson)/src)

FILE_cmocka := $(call source,cmocka)/src/cmocka.c
FILE_inih := $(call source,inih)/ini.c
FILE_llhttp := $(LLHTTP)/build/c/llhttp.c
FILE_llhttp-api := $(LLHTTP)/src/native/api.c
FILE_llhttp-http := $(LLHTTP)/src/native/http.c
FILE_utf8proc := $(call source,utf8proc)/utf8proc.c
FILE_volk := $(call source,volk)/volk.c
FILE_xxhash := $(call source,xxhash)/xxhash.c
FILE_yyjson := $(call source,yyjson)/src/yyjson.c

# What cmocka's own configuration step finds on any Linux.
FLAGS_cmocka := $(addprefix -DHAVE_,CLOCK_REALTIME GCC_THREAD_LOCAL_STORAGE INTTYPES_H MALLOC_H \
    SIGLONGJMP SIGNAL_H STRINGS_H STRSIGNAL STRUCT_TIMESPEC)

# A variant with the same compiler may point LIBRARY_BUILD at the ordinary build's.
LIBRARY_BUILD := $(BUILD)/libraries
LIBRARIES := $(LIBRARY_BUILD)/libraries.a

$(LIBRARIES): $(patsubst %,$(LIBRARY_BUILD)/%.o,inih llhttp llhttp-api llhttp-http utf8proc volk \
    xxhash yyjson)

$(LIBRARY_BUILD)/%.o: image/libraries.mk | $(LIBRARY_SOURCES)
	$(call step,CC,$*) $(CC) $(LANGUAGE) $(LIBRARY_FLAGS) $(FLAGS_$*) $(CFLAGS) -g0 -w \
	    -c $(FILE_$*) -o $@
