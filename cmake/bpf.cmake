# Each NAME.bpf.c is compiled for the kernel, and embedded in NAME.skel.h as a struct NAME_bpf.
find_program(BPF_CLANG clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin /sbin REQUIRED)

get_target_property(native_sources ks SOURCES)
set(bpf_sources ${native_sources})
list(FILTER bpf_sources INCLUDE REGEX "\\.bpf\\.c$")
list(FILTER native_sources EXCLUDE REGEX "\\.bpf\\.c$")
set_property(TARGET ks PROPERTY SOURCES ${native_sources})

string(REPLACE x86_64 x86 bpf_arch ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE aarch64 arm64 bpf_arch ${bpf_arch})
set(bpf_flags -target bpf -O2 -g -ffreestanding -Wall -Wextra -Wno-unused-parameter
	$<$<BOOL:${KS_WERROR}>:-Werror> -D__TARGET_ARCH_${bpf_arch} -I${CMAKE_SOURCE_DIR}/src
	-ffile-prefix-map=${CMAKE_SOURCE_DIR}/= -nostdlibinc)
# The kernel's and libbpf's headers for the target, without the other compiler's own.
foreach(folder IN LISTS LIBRARIES_INCLUDE_DIRS CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
	if(NOT folder MATCHES "/(gcc|gcc-cross|clang)/")
		list(APPEND bpf_flags -idirafter${folder})
	endif()
endforeach()

function(add_bpf_skeleton target source)
	set(folder ${CMAKE_BINARY_DIR}/bpf)
	get_filename_component(name ${source} NAME_WE)
	# Linking drops DWARF and keeps BTF. DEPFILE names its target relative to the build folder.
	add_custom_command(OUTPUT ${folder}/${name}.skel.h
		COMMAND ${BPF_CLANG} ${bpf_flags} -MD -MF bpf/${name}.d -MT bpf/${name}.skel.h
			-c ${source} -o bpf/${name}.o
		COMMAND ${BPFTOOL} gen object bpf/${name}.bpf.o bpf/${name}.o
		COMMAND ${BPFTOOL} gen skeleton bpf/${name}.bpf.o > bpf/${name}.skel.h
		DEPENDS ${source}
		DEPFILE ${folder}/${name}.d
		COMMAND_EXPAND_LISTS
	)
	target_sources(${target} PRIVATE ${folder}/${name}.skel.h)
	target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()

file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/bpf)
foreach(source IN LISTS bpf_sources)
	add_bpf_skeleton(ks ${source})
endforeach()
