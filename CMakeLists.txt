cmake_minimum_required(VERSION 3.18)
project(kvmscope VERSION 0.1.0 LANGUAGES C)

option(KS_WERROR "Treat warnings as errors" OFF)
set(KS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE Release)
endif()
# Assertions guard against our own bugs, and stay in.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
	-fstack-protector-strong $<$<BOOL:${KS_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# The lab's programs run in bare guests: static, and never sanitized.
add_subdirectory(lab/programs lab)

if(KS_SANITIZE)
	# Instrumented code draws false warnings from gcc, so only the plain build fails on one.
	# Their reports need only line numbers, and without the rest they build faster.
	add_compile_options(-O1 -g1 -fsanitize=${KS_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer -Wno-error)
	add_link_options(-fsanitize=${KS_SANITIZE})
else()
	add_compile_definitions(_FORTIFY_SOURCE=2)
endif()

pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
	jansson
	libbpf
	libelf
	libevent_core
	libevent_extra
	liblzma
	libprotobuf-c
	libxxhash
	libzstd
	ncursesw
	zlib
)
find_library(LIBIBERTY iberty REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cli/main\\.c$")
add_library(ks STATIC ${sources})
target_include_directories(ks PUBLIC src ${CMAKE_BINARY_DIR}/generated)
target_link_libraries(ks PUBLIC PkgConfig::LIBRARIES ${LIBIBERTY} Threads::Threads m ${CMAKE_DL_LIBS})

configure_file(cmake/version.h.in generated/version.h)

add_executable(kvmscope src/cli/main.c)
target_link_libraries(kvmscope PRIVATE ks)

file(GLOB parts CONFIGURE_DEPENDS cmake/*.cmake)
foreach(part IN LISTS parts)
	include(${part})
endforeach()

enable_testing()
add_subdirectory(tests/unit)
