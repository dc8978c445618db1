# Each fuzz/NAME.c is the libFuzzer target fuzz_NAME. fuzz/run builds them, with clang.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)

# Every build compiles them, so that they keep up with the headers and the linters know them.
add_library(fuzz_objects OBJECT ${fuzz_sources})
target_link_libraries(fuzz_objects PRIVATE ks)

if(KS_SANITIZE MATCHES "fuzzer-no-link")
	foreach(file IN LISTS fuzz_sources)
		get_filename_component(name ${file} NAME_WE)
		add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${file})
		target_link_libraries(fuzz_${name} PRIVATE ks)
		target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
	endforeach()
endif()
